import numpy as np
import pytest

from fastml import tree
from fastml.ensemble import AdaBoostClassifier, GradientBoostingRegressor
from fastml.tree import C45Classifier, DecisionTreeClassifier, ID3Classifier
from tests.textbook.facts import EXAMPLES, Example


def rules_of(book, path=()):
    """Yield the (column, value or bounds) on the way to each leaf of a tree, and its class."""
    if not isinstance(book, dict):
        yield path, book
        return
    ((name, branches),) = book.items()
    if "threshold" in branches:
        threshold = branches["threshold"]
        yield from rules_of(branches["le"], (*path, (name, (-np.inf, threshold))))
        yield from rules_of(branches["gt"], (*path, (name, (threshold, np.inf))))
    else:
        for value, below in branches.items():
            yield from rules_of(below, (*path, (name, value)))


def written(path, label):
    words = {}
    for name, value in path:
        if isinstance(value, str):
            words[name] = f"{name} == {value!r}"
            continue
        low, high = np.transpose([bounds for other, bounds in path if other == name])
        low, high = low.max(), high.min()
        if low == -np.inf:
            words[name] = f"{name} <= {high:.4f}"
        elif high == np.inf:
            words[name] = f"{name} > {low:.4f}"
        else:
            words[name] = f"{low:.4f} < {name} <= {high:.4f}"
    return f"if {' and '.join(words.values())} then {label}"


def check_tree(example, name, model, **names):
    expected = sorted(written(*rule) for rule in rules_of(example.expected[name]["value"]))
    assert sorted(tree.export_rules(model, decimals=4, **names).splitlines()) == expected
    assert model.get_n_leaves() == len(expected)


def each_column(measure, X, *y):
    return {name: measure(X[name], *y) for name in X}


def root_of(model):
    return tree.export_rules(model).split()[1]


@pytest.mark.parametrize("name", ["loan_information_gain", "watermelon_information_gain"])
def test_information_gain(name):
    e = Example(name)
    e.check("entropy", tree.entropy(e.y))
    e.check("gain", each_column(tree.information_gain, e.X, e.y))
    e.check("gain", {k: tree.entropy(e.y) - tree.conditional_entropy(e.X[k], e.y) for k in e.X})
    e.check("best_feature", root_of(ID3Classifier().fit(e.X, e.y)))


@pytest.mark.parametrize("name", ["loan_id3", "watermelon_id3"])
def test_id3(name):
    e = Example(name)
    ((column, value),) = e.settings["branch"].items()
    rows = e.X[column] == value
    e.check("branch_gain", each_column(tree.information_gain, e.X[rows], e.y[rows]))
    check_tree(e, "tree", ID3Classifier().fit(e.X, e.y))


def test_gini():
    e = Example("loan_gini")
    pairs = [(name, value) for name in e.X for value in set(e.X[name])]
    e.check("gini_index", {f"{k}={v}": tree.gini_index(e.X[k] == v, e.y) for k, v in pairs})
    model = DecisionTreeClassifier().fit(e.X, e.y)
    e.check("best_split", f"{root_of(model)}=yes")
    assert model.get_n_leaves() == 3


def test_gain_ratio():
    e = Example("watermelon_gain_ratio")
    e.check("intrinsic_value", each_column(tree.intrinsic_value, e.X))
    e.check("gain_ratio", each_column(tree.gain_ratio, e.X, e.y))
    e.check("row_number_gain", tree.information_gain(e.X.index, e.y))
    e.check("row_number_intrinsic_value", tree.intrinsic_value(e.X.index))
    gains = each_column(tree.information_gain, e.X, e.y)
    e.check("above_average_gain", [k for k in gains if gains[k] > np.mean([*gains.values()])])
    e.check("c45_feature", root_of(C45Classifier().fit(e.X, e.y)))
    numbered = e.X.assign(row=e.X.index.astype(str))
    assert root_of(ID3Classifier().fit(numbered, e.y)) == "row"
    assert root_of(C45Classifier().fit(numbered, e.y)) == "texture"


@pytest.mark.parametrize(
    ("pruning", "name"),
    [(None, "unpruned"), ("pre", "pre_pruned"), ("reduced_error", "post_pruned")],
)
def test_pruning(pruning, name):
    e = Example("watermelon_pruning")
    # The book's ties go to these columns in this order, and to "yes".
    X, y = e.X[e.settings["feature_priority"]], (e.y == "no").to_numpy()
    train, held = (np.array(e.settings[key]) - 1 for key in ("train_rows", "validation_rows"))
    given = {"X_val": X.iloc[held], "y_val": y[held]} if pruning else {}
    model = ID3Classifier(pruning=pruning).fit(X.iloc[train], y[train], **given)
    check_tree(e, f"{name}_tree", model, class_names=["yes", "no"])
    e.check(f"{name}_accuracy", model.score(X.iloc[held], y[held]))


def test_the_tie_at_the_root_decides_the_accuracy():
    e = Example("watermelon_pruning")
    train, held = (np.array(e.settings[key]) - 1 for key in ("train_rows", "validation_rows"))
    X, y = e.X.iloc[train], (e.y == "no").to_numpy()
    gains = each_column(tree.information_gain, X, y[train])
    e.check("tied_at_root", [k for k in gains if np.isclose(gains[k], max(gains.values()))])
    for name, model in {
        "unpruned_accuracy_with_column_order": ID3Classifier(),
        "single_leaf_accuracy": ID3Classifier(min_samples_split=len(X) + 1),
    }.items():
        e.check(name, model.fit(X, y[train]).score(e.X.iloc[held], y[held]))


def test_continuous():
    e = Example("watermelon_continuous")
    found = {name: tree.threshold_gains(e.X[name], e.y) for name in ("density", "sugar")}
    for name, (thresholds, _) in found.items():
        e.check(f"{name}_candidates", thresholds)
    e.check("gain", each_column(tree.information_gain, e.X, e.y))
    e.check(
        "threshold",
        {name: thresholds[gains.argmax()] for name, (thresholds, gains) in found.items()},
    )
    check_tree(e, "tree", model := ID3Classifier().fit(e.X, e.y))
    e.check("best_feature", root_of(model))


@pytest.mark.parametrize("model", [ID3Classifier(), DecisionTreeClassifier(criterion="entropy")])
def test_numeric_columns_are_reused(model):
    e = Example("watermelon_numeric_tree")
    check_tree(e, "tree", model.fit(e.X, e.y))


def test_missing_values():
    e = Example("watermelon_missing_values")
    known = e.X["color"].notna()
    e.check("color_known_entropy", tree.entropy(e.y[known]))
    e.check("color_known_gain", tree.information_gain(e.X["color"][known], e.y[known]))
    e.check("gain", each_column(tree.information_gain, e.X, e.y))
    model = ID3Classifier(max_depth=1).fit(e.X, e.y)
    e.check("best_feature", root_of(model))
    fractions, rows = e.expected["shared_row_weights"]["value"], e.expected["branch_rows"]["value"]
    shared, is_ripe, mixture = np.array(e.expected["shared_rows"]["value"]) - 1, e.y == "yes", 0
    for value, fraction in fractions.items():
        own = np.array(rows[value]) - 1
        expected = (is_ripe[own].sum() + fraction * is_ripe[shared].sum()) / (
            len(own) + 2 * fraction
        )
        assert model.predict_proba(e.X.iloc[own])[:, 1] == pytest.approx(expected, abs=1e-6)
        mixture += fraction * expected
    assert model.predict_proba(e.X.iloc[shared])[:, 1] == pytest.approx(mixture, abs=1e-6)


@pytest.mark.parametrize("name", ["adaboost_1d", "adaboost_2d"])
def test_adaboost(name):
    e, stump = Example(name), DecisionTreeClassifier(criterion="error", max_depth=1)
    model = AdaBoostClassifier(stump, n_estimators=3, store_sample_weights=True).fit(e.X, e.y)
    assert EXAMPLES[name]["expected"]["stumps"]["value"] == [
        [root_of(m), m.tree_.threshold[0], m.classes_[m.tree_.value[1].argmax()]] for m in model
    ]
    e.check("errors", errors := model.estimator_errors_)
    e.check("alphas", model.estimator_weights_ / 2)
    for m in (1, 2, 3):
        e.check(f"weights_after_round_{m}", model.sample_weights_[m])
    e.check("training_mistakes", [(found != e.y).sum() for found in model.staged_predict(e.X)])
    assert model.error_bounds_ == pytest.approx(np.cumprod(2 * np.sqrt(errors * (1 - errors))))


def test_boosting_tree():
    e = Example("boosting_tree")
    model = GradientBoostingRegressor(n_estimators=6, max_depth=1, learning_rate=1, init="zero")
    stages, trees = list(model.fit(e.X, e.y).staged_predict(e.X)), model.estimators_[:, 0]
    e.check("thresholds", [m.tree_.threshold[0] for m in trees])
    e.check("leaf_values", [m.tree_.value[1:, 0, 0] for m in trees])
    e.check("residuals_after_round_1", e.y - stages[0])
    e.check("squared_loss", model.train_score_ * len(e.y))
    e.check("fitted", stages[-1])
    sides = [threshold < e.X for threshold in np.arange(1.5, 10)]
    losses = [model.set_params(n_estimators=1).fit(X, e.y).train_score_[0] for X in sides]
    e.check("first_round_loss_by_threshold", np.multiply(losses, len(e.y)))
