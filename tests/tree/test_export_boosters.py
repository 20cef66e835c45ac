import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import fastml
from fastml import ensemble, tree
from tests.rules import conclusions
from tests.tables import mixed
from tests.tree.test_export import CATEGORY, LABEL, NAME

BOOSTERS = [
    ensemble.HistGradientBoostingClassifier(max_iter=3, max_leaf_nodes=6),
    ensemble.HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=6),
    ensemble.GradientBoostingClassifier(n_estimators=3, max_depth=2),
    ensemble.GradientBoostingRegressor(n_estimators=3, max_depth=2, loss="huber"),
]


def leaf_values(model, rows):
    """Return the (n_rows, n_trees) values of the one rule of each tree that each row meets."""
    trees = re.split(r"^tree \d+.*\n", tree.export_rules(model), flags=re.MULTILINE)[1:]
    found = [[conclusions(rules, row) for rules in trees] for _, row in rows.iterrows()]
    return np.array(found, float).reshape(len(rows), len(trees))


@pytest.mark.parametrize("model", BOOSTERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_leaves_of_a_row_add_up_to_its_raw_prediction(model, missing, tmp_path):
    X, y, _ = mixed(400, missing=missing)
    fastml.save(model.fit(X, y), tmp_path / "model")
    rows = mixed(25, 1, missing=0.3)[0].replace({"shop": {"s1": "unseen", "s2": "unseen"}})
    raw = getattr(model, "decision_function", model.predict)(rows).reshape(len(rows), -1)
    values = leaf_values(fastml.load(tmp_path / "model"), rows)
    assert_allclose(values.reshape(len(rows), 3, -1).sum(axis=1), raw, atol=1e-12)


def test_infinities_are_told_from_numbers_and_from_missing_values():
    X = pd.DataFrame({"ratio": [-np.inf, 0, 1, np.inf, np.nan] * 20})
    model = ensemble.HistGradientBoostingRegressor(max_iter=1, learning_rate=1)
    model.fit(X, [5, 1, 2, 9, 30] * 20)
    assert_allclose(leaf_values(model, X[:5])[:, 0], [5, 1, 2, 9, 30])
    assert max(map(len, tree.export_text(model).splitlines())) < 60


def test_a_stump_in_each_form():
    X = pd.DataFrame({"age": [1, 1, np.nan, 3] * 20})
    model = ensemble.HistGradientBoostingRegressor(max_iter=2, learning_rate=0.5)
    model.fit(X, [0, 0, 0, 8] * 20)
    second = (
        "tree 1\n"
        "|--- (age <= 2.00 or age is missing)\n"
        "|   |--- value: [-0.50]\n"
        "|--- age >  2.00\n"
        "|   |--- value: [1.50]\n"
    )
    first = second.replace("tree 1", "tree 0").replace("-0.50", "1.00").replace("1.50", "5.00")
    assert tree.export_text(model, tree_index=1) == second
    assert tree.export_text(model) == first + second

    boxes = [
        "tree 1\nage <= 2.0\nTrue if missing\ngain = 240.0\nsamples = 80\nvalue = 0.0",
        "samples = 60\nvalue = -0.5",
        "samples = 20\nvalue = 1.5",
    ]
    source = tree.export_graphviz(model, tree_index=1).replace("\\n", "\n")
    assert re.findall(r'\[label="([^"]*)"', source) == boxes
    drawn = tree.plot_tree(model, tree_index=1, filled=True, ax=Figure().subplots())
    assert [each.get_text() for each in drawn if "\n" in each.get_text()] == boxes


def test_headings_name_the_class_and_the_users_words_stay_text(tmp_path):
    X = pd.DataFrame({NAME: [CATEGORY, "y", "z"] * 30})
    model = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, ["a\nb", LABEL, "c"] * 30)
    headings = re.findall(r"^tree .*", tree.export_text(model), re.MULTILINE)
    labels = [LABEL, "a\\nb", "c"] * 2
    assert headings == [f"tree {i}, for class {label}" for i, label in enumerate(labels)]
    assert tree.export_rules(model, tree_index=4, class_names=[*"ABC"]).startswith(
        f"tree 4, for class B\nif {NAME}"
    )
    outside_strings = re.sub(r'"((?:[^"\\]|\\.)*)"', "", tree.export_graphviz(model))
    assert not set(outside_strings) & set('"\\<$é')
    figure = Figure()
    assert NAME in tree.plot_tree(model, ax=figure.subplots())[0].get_text()
    figure.savefig(tmp_path / "tree.png")  # the name would fail as mathematics

    model.fit(X, ["no", "yes", "no"] * 30)
    assert tree.export_text(model).startswith("tree 0, for class yes\n")


@pytest.mark.parametrize("export", [tree.export_text, tree.export_rules, tree.export_graphviz])
def test_bad_input(export):
    X, y, _ = mixed(100)
    model = ensemble.HistGradientBoostingClassifier(max_iter=2)
    with pytest.raises(NotFittedError):
        export(model)
    with pytest.raises(ValueError, match="tree_index must be below 6"):
        export(model.fit(X, y), tree_index=6)
    with pytest.raises(ValueError, match="'tree_index' parameter"):
        export(model, tree_index=-1)
    with pytest.raises(ValueError, match="class_names must contain 3"):
        export(model, class_names=["one"])
    with pytest.raises(ValueError, match="tree_index must be below 1"):
        export(tree.DecisionTreeClassifier().fit(X, y), tree_index=1)
    with pytest.raises(TypeError, match="gradient booster"):
        export(ensemble.RandomForestClassifier())
