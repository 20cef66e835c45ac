"""`shap_values` and `shap_interaction_values` on fitted models."""

import _thread
import functools
import pickle
import threading

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
import sklearn.linear_model
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder, PolynomialFeatures, StandardScaler

import fastml
from fastml import ensemble, linear_model, svm, tree
from fastml.discriminant_analysis import LinearDiscriminantAnalysis
from fastml.inspection import shap_interaction_values, shap_values
from fastml.naive_bayes import GaussianNB
from fastml_kernels.reference import shap as reference
from tests.saving.models import GOLDEN
from tests.tables import mixed, noisy

FRAME, FRAME_CLASSES, FRAME_SCORES = mixed(300)
X, CLASSES, SCORES = noisy(200, n_classes=3)
FEW = {"n_estimators": 4, "random_state": 0}


def targets(kind, classes, scores):
    return {
        "values": scores,
        "positive": np.exp(scores / 3),
        "fractions": special.expit(scores),
        "two values": np.column_stack([scores, classes]),
        "two": np.array(["no", "yes"])[classes % 2],
        "three": np.array(["a", "b", "c"])[classes],
        "two outputs": np.column_stack([classes, classes % 2]),
    }[kind]


def output_of(model, output, rows):
    """Return what an explanation says that it explains, by the model's public methods."""
    if output == "probability":
        probabilities = model.predict_proba(rows)
        return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities
    if hasattr(model, "classes_"):
        return model.decision_function(rows)
    links = {"log of the target": np.log, "log-odds": special.logit}
    return links.get(output, np.asarray)(model.predict(rows))


def assert_adds_up(model, explanation, rows):
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, output_of(model, explanation.output, rows), atol=1e-11, strict=True)


def assert_is_interventional(model, rows, background):
    """Compare with the definition, for which the model predicts every mixture of two rows."""
    found = shap_values(model, rows, background=background)
    pairs = np.indices((len(rows), len(background))).reshape(2, -1)

    @functools.cache
    def game(known):
        if isinstance(rows, np.ndarray):
            is_known = np.isin(range(rows.shape[1]), list(known))
            mixtures = np.where(is_known, rows[pairs[0]], background[pairs[1]])
        else:
            mixtures = background.iloc[pairs[1]].reset_index(drop=True)
            for name in rows.columns[list(known)]:
                mixtures[name] = rows[name].array[pairs[0]]
        outputs = output_of(model, found.output, mixtures)
        return outputs.reshape(len(rows), len(background), -1).mean(axis=1)

    assert_adds_up(model, found, rows)
    expected = reference.shapley_values(game, rows.shape[1])
    assert_allclose(found.values.reshape(expected.shape), expected, atol=1e-11)
    expected = reference.interaction_values(game, rows.shape[1])
    found = shap_interaction_values(model, rows, background=background)
    assert_allclose(found.values.reshape(expected.shape), expected, atol=1e-11)


def name_of(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "kind", "output"),
    [
        (tree.DecisionTreeRegressor(), "values", "target"),
        (tree.DecisionTreeRegressor(max_depth=5), "two values", "target"),
        (tree.DecisionTreeClassifier(), "two", "probability"),
        (tree.DecisionTreeClassifier(max_depth=6), "two outputs", "probability"),
        (ensemble.RandomForestClassifier(**FEW), "three", "probability"),
        (ensemble.RandomForestClassifier(max_depth=4, voting="hard", **FEW), "two", "probability"),
        (ensemble.RandomForestRegressor(**FEW), "values", "target"),
        (ensemble.ExtraTreesClassifier(**FEW), "three", "probability"),
        (ensemble.ExtraTreesRegressor(**FEW), "two values", "target"),
        (ensemble.BaggingClassifier(max_features=3, **FEW), "three", "probability"),
        (ensemble.BaggingRegressor(bootstrap_features=True, **FEW), "values", "target"),
        (ensemble.AdaBoostClassifier(**FEW), "two", "decision function"),
        (
            ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=3), **FEW),
            "three",
            "decision function",
        ),
        (ensemble.GradientBoostingRegressor(subsample=0.7, **FEW), "values", "target"),
        (ensemble.GradientBoostingClassifier(**FEW), "three", "logit"),
        (ensemble.GradientBoostingClassifier(loss="exponential", **FEW), "two", "half log-odds"),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), "two", "log-odds"),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), "three", "logit"),
        (ensemble.HistGradientBoostingRegressor(max_iter=4), "values", "target"),
        (
            ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=4),
            "positive",
            "log of the target",
        ),
        (
            ensemble.HistGradientBoostingRegressor(loss="log_loss", max_iter=4),
            "fractions",
            "log-odds",
        ),
    ],
    ids=name_of,
)
def test_trees_on_categories_and_missing_values(model, kind, output):
    model.fit(FRAME, targets(kind, FRAME_CLASSES, FRAME_SCORES))
    before = pickle.dumps(model)
    rows = mixed(40, seed=1)[0]
    rows.loc[0, "shop"] = "unseen"
    explanation = shap_values(model, rows)
    assert explanation.output == output
    assert_adds_up(model, explanation, rows)
    pairs = shap_interaction_values(model, rows).values
    assert_allclose(pairs.sum(axis=2), explanation.values, atol=1e-12)
    assert_array_equal(pairs, pairs.swapaxes(1, 2))
    assert_is_interventional(model, rows[:7], rows[7:])
    assert pickle.dumps(model) == before


def test_a_ranker_explains_its_scores():
    model = ensemble.HistGradientBoostingRanker(max_iter=3)
    model.fit(X, CLASSES, qid=np.arange(200) // 20)
    assert shap_values(model, X).output == "score"
    assert_is_interventional(model, X[:5], X[5:20])


def test_covers_are_the_training_weights(random):
    weights = random.lognormal(size=200)
    model = tree.DecisionTreeRegressor(max_depth=4).fit(X, SCORES, sample_weight=weights)
    assert_allclose(shap_values(model, X[:1]).base_values, np.average(SCORES, weights=weights))


@pytest.mark.parametrize("kind", [tree.ID3Classifier, tree.C45Classifier])
def test_a_multiway_tree_spreads_an_unknown_feature_as_it_does_a_missing_value(kind):
    model = kind().fit(FRAME, FRAME_CLASSES)
    rows = mixed(60, seed=1)[0]
    rows.loc[0, "shop"] = "unseen"

    @functools.cache
    def game(known):
        is_known = np.isin(range(4), list(known))
        return model.predict_proba(rows.where(np.tile(is_known, (len(rows), 1))))

    explanation = shap_values(model, rows)
    assert_adds_up(model, explanation, rows)
    assert_allclose(explanation.values, reference.shapley_values(game, 4), atol=1e-12)
    pairs = shap_interaction_values(model, rows).values
    assert_allclose(pairs, reference.interaction_values(game, 4), atol=1e-12)

    complete = FRAME.dropna()
    assert_is_interventional(model, complete[:8], complete[8:30])
    for explained, background in ((rows, complete), (complete, rows)):
        with pytest.raises(ValueError, match="only without a background"):
            shap_values(model, explained, background=background)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "kind", "output"),
    [
        (linear_model.LinearRegression(), "two values", "target"),
        (linear_model.Ridge(), "values", "target"),
        (linear_model.Lasso(0.1), "values", "target"),
        (linear_model.LogLinearRegression(), "positive", "log of the target"),
        (linear_model.GeneralizedLinearModel(family="poisson"), "positive", "log of the target"),
        (linear_model.LogisticRegression(), "two", "log-odds"),
        (linear_model.LogisticRegression(), "three", "logit"),
        (linear_model.Perceptron(), "three", "decision function"),
        (LinearDiscriminantAnalysis(), "three", "logit"),
        (svm.LinearSVC(), "two", "decision function"),
        (linear_model.RidgeCV(), "values", "target"),
        (linear_model.LassoCV(alphas=2, cv=2), "values", "target"),
        (linear_model.SGDClassifier("log_loss", random_state=0), "three", "log-odds"),
        (linear_model.SGDRegressor(random_state=0), "values", "target"),
        (svm.SVC(kernel="linear"), "two", "decision function"),
        (svm.SVR(kernel="linear"), "values", "target"),
        (svm.NuSVR(kernel="linear"), "values", "target"),
    ],
    ids=name_of,
)
@pytest.mark.filterwarnings("ignore:The perceptron still misclassifies")
def test_linear_models(model, kind, output):
    model.fit(X, targets(kind, CLASSES, SCORES))
    by_default = shap_values(model, X)
    assert by_default.output == output
    assert_array_equal(by_default.values, shap_values(model, X, background=X).values)
    assert_is_interventional(model, X[:5], X[5:30])
    with pytest.raises(ValueError, match="Pass background=X_train"):
        shap_values(model, X[:1])


def test_a_linear_model_keeps_the_digits_of_time_stamps():
    seconds = np.arange(3000)[:, None] % 7
    model = linear_model.LinearRegression().fit(1.7e9 + seconds, seconds[:, 0])
    found = shap_values(model, 1.7e9 + seconds[:7], background=1.7e9 + seconds).values
    assert_allclose(found, (seconds[:7] - seconds.mean()) * model.coef_, atol=1e-13, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        sklearn.tree.DecisionTreeClassifier(random_state=0),
        sklearn.ensemble.RandomForestClassifier(**FEW),
        sklearn.ensemble.GradientBoostingClassifier(**FEW),
        sklearn.ensemble.HistGradientBoostingClassifier(max_iter=3),
        sklearn.linear_model.LogisticRegression(),
    ],
    ids=name_of,
)
def test_scikit_learns_own_models(model):
    assert_is_interventional(model.fit(X, CLASSES), X[:5], X[5:30])


@pytest.mark.parametrize(
    "name",
    [
        "AdaBoostClassifier",
        "BaggingRegressor",
        "C45Classifier",
        "DecisionTreeRegressor",
        "GradientBoostingClassifier",
        "HistGradientBoostingRegressor",
        "LogisticRegression",
        "RandomForestClassifier",
    ],
)
def test_a_model_from_a_file_of_format_1(name):
    model = fastml.load(GOLDEN / "1" / f"{name}.fastml")
    rows = np.load(GOLDEN / "1" / f"{name}.npz")["X"]
    assert_adds_up(model, shap_values(model, rows), rows)


def test_a_search_over_a_pipeline_is_explained_by_the_given_columns():
    frame = FRAME[["shop", "size"]].astype(object).assign(age=FRAME["age"].round())
    steps = OrdinalEncoder(), SimpleImputer(), StandardScaler(), tree.DecisionTreeRegressor()
    grid = {"decisiontreeregressor__max_depth": [3, 5]}
    search = GridSearchCV(make_pipeline(*steps), grid, cv=[(np.arange(300), np.arange(300))])
    search.fit(frame, FRAME_SCORES)
    assert_is_interventional(search, frame[:5], frame[5:30])
    explanation = shap_values(search, frame)
    assert explanation.feature_names == ["shop", "size", "age"]
    assert explanation.data[:, 0].tolist() == frame["shop"].tolist()


@pytest.fixture(scope="module")
def forest():
    return ensemble.RandomForestRegressor(**FEW).fit(X, SCORES)


@pytest.mark.parametrize("is_linear", [False, True])
def test_any_container_gives_the_same_values(forest, is_linear, tmp_path):
    model = linear_model.Ridge().fit(X, SCORES) if is_linear else forest
    rows = X.round()
    np.save(tmp_path / "rows.npy", rows)
    expected = shap_values(model, rows, background=rows)
    for given in (
        rows.tolist(),
        rows.astype(np.int8),
        rows.astype(">f4"),
        np.asfortranarray(rows),
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        sparse.coo_matrix(rows),
        pd.DataFrame(rows),
        da.from_array(rows, chunks=(70, 4)),
    ):
        found = shap_values(model, given, background=given)
        assert_allclose(found.values, expected.values, atol=1e-14)
        assert_array_equal(found[3].data, rows[3])


@pytest.mark.parametrize("n_rows", [1, 100])
def test_data_holds_a_frames_own_values(n_rows):
    frame = mixed(100, missing=0)[0].astype({"size": str})
    model = tree.DecisionTreeRegressor(max_depth=3).fit(frame, SCORES[:100])
    frame.loc[0, "shop"] = "unseen"
    frame = frame[:n_rows]
    for given in (frame, pl.DataFrame(frame.to_dict("list"))):
        explanation = shap_values(model, given)
        assert explanation.feature_names == ["age", "shop", "pay", "size"]
        assert explanation.data.tolist() == frame.to_numpy().tolist()


def test_rows_and_classes_can_be_taken():
    model = tree.DecisionTreeClassifier().fit(X, targets("three", CLASSES, SCORES))
    explanation = shap_values(model, X[:9])
    assert explanation.output_names == ["a", "b", "c"]
    assert explanation.feature_names == ["x0", "x1", "x2", "x3"]
    assert (explanation.shape, explanation.base_values.shape) == ((9, 4, 3), (9, 3))
    assert len(list(explanation)) == len(explanation) == 9
    assert_array_equal(explanation[X[:9, 0] > 0].data, X[:9][X[:9, 0] > 0])
    for one in (explanation[-2].for_output("b"), explanation.for_output("b")[7]):
        assert one.is_one_row
        assert not one.has_interactions
        assert_array_equal(one.values, explanation.values[7, :, 1])
        assert one.base_values == explanation.base_values[7, 1]
    assert shap_interaction_values(model, X[:9])[0].has_interactions
    with pytest.raises(IndexError, match="for_output"):
        explanation[:, :, 1]
    with pytest.raises(ValueError, match=r"names are \['a', 'b', 'c'\]"):
        explanation.for_output(1)
    with pytest.raises(TypeError, match="one row"):
        explanation[0][0]


def test_a_tree_of_one_leaf_has_no_contributions():
    model = tree.DecisionTreeRegressor().fit(X, np.full(200, 3.0))
    for background in (None, X):
        explanation = shap_interaction_values(model, X[:2], background=background)
        assert not explanation.values.any()
        assert explanation.base_values.tolist() == [3, 3]


def test_a_shortened_forest_is_explained_as_it_predicts():
    model = ensemble.RandomForestRegressor(**FEW).fit(X, SCORES)
    del model.estimators_[1:3]
    assert_adds_up(model, shap_values(model, X), X)


class Doubled(tree.DecisionTreeRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


class DoubledPipeline(Pipeline):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GaussianNB(), "GaussianNB has no exact SHAP values.*permutation_importance"),
        (DummyRegressor(), "DummyRegressor.*shap.Explainer"),
        (Doubled(), "its own predict"),
        (DoubledPipeline([("model", linear_model.Ridge())]), "its own predict"),
        (tree.ObliqueTreeClassifier(max_depth=1), "several features at once"),
        (ensemble.BaggingClassifier(GaussianNB(), 2), "members are GaussianNB"),
        (ensemble.GradientBoostingRegressor(init=linear_model.Ridge(), **FEW), "init=None"),
        (svm.SVC(), "not linear"),
        (svm.SVC(kernel="linear"), "vote in pairs"),
        (make_pipeline(PolynomialFeatures(), linear_model.Ridge()), r"pipeline\[:-1\].transform"),
        (GridSearchCV(linear_model.Ridge(), {}, cv=2, refit=False), "refit=True"),
    ],
    ids=name_of,
)
def test_other_models_are_refused_with_advice(model, message):
    with pytest.raises(NotFittedError):
        shap_values(model, X, background=X)
    with pytest.raises(TypeError, match=message):
        shap_values(model.fit(X, CLASSES), X, background=X)


def test_an_imputer_that_drops_a_column_is_refused():
    rows = X * [1, np.nan, 1, 1]
    model = make_pipeline(SimpleImputer(), tree.DecisionTreeRegressor(max_depth=2))
    with pytest.warns(UserWarning, match="Skipping"):
        model.fit(rows, SCORES)
    with pytest.raises(TypeError, match="SimpleImputer may mix, add or drop"):
        shap_values(model, rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, :3]}, "X has 3 features"),
        ({"X": X[:0]}, "0 sample"),
        ({"X": X[0]}, "Reshape"),
        ({"X": X * np.inf}, "infinity"),
        ({"X": X, "background": X[:0]}, "background must have at least one row"),
        ({"X": X, "background": X[:, :3]}, "background must .* the columns that X has"),
        ({"X": X, "n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input(forest, arguments, message):
    with pytest.raises(ValueError, match=message):
        shap_values(forest, **arguments)


def test_arguments_in_the_wrong_order(forest):
    with pytest.raises(TypeError, match="must be a fitted estimator, not ndarray"):
        shap_values(X, forest)


def test_verbose_shows_a_bar(forest, capsys):
    shap_values(forest, X, verbose=1)
    assert "100%" in capsys.readouterr().err


def test_ctrl_c_stops_long_work(forest):
    shap_values(forest, X, background=X)
    rows = np.tile(X, (2000, 1))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        shap_interaction_values(forest, rows, background=rows, n_jobs=2)
