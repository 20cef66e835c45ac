import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
import sklearn.tree
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import inspection as peer
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastml import ensemble, tree
from fastml.inspection import PartialDependenceDisplay, _dependence_methods, partial_dependence
from fastml_kernels.inspection import dependence
from tests.tables import mixed, noisy

X, CLASSES, SCORES = noisy(200, 4, 3)
FRAME, FRAME_CLASSES, FRAME_SCORES = mixed(200)
WEIGHTS = np.random.default_rng(0).exponential(size=200)
FEW = {"n_estimators": 5, "random_state": 0}
ROUNDS = {"max_iter": 5, "min_samples_leaf": 5}
TREES = {
    "tree": (tree.DecisionTreeClassifier(), FRAME_CLASSES),
    "forest": (ensemble.RandomForestClassifier(**FEW), FRAME_CLASSES > 0),
    "outputs": (ensemble.RandomForestRegressor(**FEW), np.c_[FRAME_SCORES, FRAME_CLASSES]),
    "bagging": (ensemble.BaggingRegressor(max_features=3, **FEW), FRAME_SCORES),
    "adaboost": (ensemble.AdaBoostClassifier(**FEW), FRAME_CLASSES),
    "binary": (ensemble.GradientBoostingClassifier(**FEW), FRAME_CLASSES > 0),
    "classes": (ensemble.HistGradientBoostingClassifier(**ROUNDS), FRAME_CLASSES),
    "poisson": (ensemble.HistGradientBoostingRegressor(loss="poisson", **ROUNDS), FRAME_CLASSES),
}


@pytest.mark.sweep
@pytest.mark.parametrize("features", ["age", ["size", "pay"]], ids=str)
@pytest.mark.parametrize("name", TREES)
def test_trees_give_what_plain_predictions_do(name, features, monkeypatch):
    model, y = TREES[name]
    before = pickle.dumps(model.fit(FRAME, y))
    monkeypatch.setattr(dependence, "ROWS_PER_TASK", 64)
    monkeypatch.setattr(dependence, "PAIRS_PER_CALL", 1000)
    monkeypatch.setattr(dependence, "POINTS_PER_CALL", 7)
    settings = {"method": "brute", "grid_resolution": 4, "sample_weight": WEIGHTS}
    for response in ["auto", "decision_function"][: 1 + hasattr(model, "decision_function")]:
        settings["response_method"] = response
        plain = partial_dependence(make_pipeline(model), FRAME, features, kind="both", **settings)
        with monkeypatch.context() as patch:
            patch.delattr(_dependence_methods, "editable")  # which only the plain route calls
            both = partial_dependence(model, FRAME, features, kind="both", **settings)
            mean = partial_dependence(model, FRAME, features, **settings)
        assert_allclose(both.individual, plain.individual, rtol=1e-14)
        assert_allclose([both.average, mean.average], [plain.average] * 2, atol=1e-13)
        assert both.units == plain.units
    assert pickle.dumps(model) == before


# On independent columns of few values, both libraries grow the same trees.
LEVELS = np.random.default_rng(0).integers(4, size=(600, 3)).astype(float)
SIGNAL = LEVELS @ [1, 0.6, 0.3] + np.random.default_rng(1).normal(size=600)
STUMPS = {"n_estimators": 5, "max_depth": 2}
HISTOGRAMS = {"max_iter": 5, "max_depth": 2}
NAMESAKES = [
    ("DecisionTreeRegressor", {"max_depth": 3}, SIGNAL, "target"),
    ("DecisionTreeClassifier", {"max_depth": 3}, SIGNAL > 4, "probability"),
    ("RandomForestRegressor", {"bootstrap": False, **STUMPS}, SIGNAL, "target"),
    ("GradientBoostingRegressor", STUMPS, SIGNAL, "target"),
    ("GradientBoostingClassifier", STUMPS, SIGNAL > 4, "log-odds"),
    ("GradientBoostingClassifier", {"init": "zero", **STUMPS}, SIGNAL > 4, "probability"),
    ("HistGradientBoostingRegressor", HISTOGRAMS, SIGNAL, "target"),
    ("HistGradientBoostingClassifier", HISTOGRAMS, SIGNAL > 4, "log-odds"),
]


@pytest.mark.parametrize(("name", "settings", "y", "units"), NAMESAKES, ids=lambda v: str(v)[:31])
def test_the_units_are_those_of_the_namesake(name, settings, y, units):
    modules = (tree, sklearn.tree) if "Tree" in name else (ensemble, sklearn.ensemble)
    ours, theirs = (getattr(module, name)(**settings).fit(LEVELS, y) for module in modules)
    expected = peer.partial_dependence(theirs, LEVELS, [0, 1]).average
    for model in (ours, theirs):
        found = partial_dependence(model, LEVELS, [0, 1])
        assert_allclose(found.average, expected, atol=1e-6)
        assert found.units == units
        assert found.excludes_baseline == ("Boosting" in name and "init" not in settings)


def test_the_recursion_of_stumps_is_the_training_mean_less_the_baseline():
    model = ensemble.HistGradientBoostingClassifier(max_depth=1, max_iter=20)
    model.fit(FRAME, FRAME_CLASSES)
    for feature in ("size", "age"):
        found = partial_dependence(model, FRAME, feature)
        brute = partial_dependence(
            model, FRAME, feature, method="brute", response_method="decision_function"
        )
        assert np.ptp(found.average, axis=1).any()
        assert_allclose(found.average + model._baseline[:, None], brute.average, atol=1e-12)


def test_the_recursion_is_on_the_scale_of_the_link():
    model = ensemble.HistGradientBoostingRegressor(loss="poisson", **ROUNDS).fit(X[:, :1], CLASSES)
    found = partial_dependence(model, X[:, :1], 0)
    expected = np.log(model.predict(found.grid_values[0][:, None]) / CLASSES.mean())
    assert_allclose(found.average[0], expected)
    assert found.units == "log of the target"


def test_the_recursion_follows_the_training_weights():
    model = tree.DecisionTreeRegressor(max_depth=1).fit(X, SCORES, sample_weight=WEIGHTS)
    untested = (model.tree_.feature[0] + 1) % 4
    found = partial_dependence(model, X, int(untested)).average
    assert_allclose(found, np.average(SCORES, weights=WEIGHTS))


@pytest.mark.parametrize(
    ("model", "y", "units"),
    [
        (LinearRegression(), np.c_[SCORES, CLASSES], "target"),
        (LogisticRegression(), CLASSES, "probability"),
        (RidgeClassifier(), CLASSES > 0, "decision function"),
    ],
)
def test_other_estimators_get_scikit_learns_results(model, y, units):
    settings = {
        "kind": "both",
        "grid_resolution": 4,
        "percentiles": (0.2, 0.7),
        "sample_weight": WEIGHTS,
        "custom_values": {0: [3, -1]},
    }
    found = partial_dependence(model.fit(X, y), X, [2, 0], **settings)
    expected = peer.partial_dependence(model, X, [2, 0], **settings)
    assert_allclose(found.individual, expected.individual)
    assert_allclose(found.average, expected.average)
    assert_array_equal(np.concatenate(found.grid_values), np.concatenate(expected.grid_values))
    assert found.units == units


def test_the_units_of_a_pipelines_decision_function_are_its_last_steps():
    model = make_pipeline(ensemble.GradientBoostingClassifier(loss="exponential", **FEW))
    settings = {"response_method": "decision_function", "grid_resolution": 2}
    assert partial_dependence(model.fit(X, CLASSES > 0), X, 0, **settings).units == "half log-odds"


def test_a_pipeline_gets_its_frame_with_the_same_dtypes():
    frame = FRAME.fillna({"age": 0, "pay": 0})
    categories = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer((OneHotEncoder(), categories), remainder="passthrough")
    model = make_pipeline(encoder, LinearRegression()).fit(frame, FRAME_SCORES)
    found = partial_dependence(model, frame, "size")
    assert found.grid_values[0][:3].tolist() == ["huge", "large", "small"]
    expected = [model.predict(frame.assign(size=size)).mean() for size in found.grid_values[0][:3]]
    assert_allclose(found.average[0, :3], expected)
    assert pd.isna(found.grid_values[0][3])
    custom = partial_dependence(model, frame, 3, custom_values={"size": ["small", "huge"]})
    assert_allclose(custom.average[0], [expected[2], expected[0]])


@pytest.mark.parametrize("method", ["brute", "recursion"])
def test_containers(method):
    import dask.array

    def average(model, X, features):
        return partial_dependence(model, X, features, method=method, grid_resolution=4).average

    model = tree.DecisionTreeRegressor().fit(X, SCORES)
    for same in (X.tolist(), sparse.csr_array(X), dask.array.from_array(X, 100)):
        assert_allclose(average(model, same, [1, 0]), average(model, X, [1, 0]))
    model.fit(FRAME, FRAME_SCORES)
    expected = average(model, FRAME, ["age", "size"])
    assert_allclose(average(model, pl.from_pandas(FRAME), ["age", "size"]), expected)
    if method == "brute":
        assert_allclose(average(make_pipeline(model), pl.from_pandas(FRAME), [0, 3]), expected)


def test_grids_of_raw_columns():
    frame = pd.DataFrame(
        {
            "stamp": 1.7e9 + X[:, 0],
            "patchy": np.where(X[:, 1] > 0, np.nan, X[:, 2]),
            "count": np.arange(200),
            "code": np.arange(200.0),
        }
    )
    model = tree.DecisionTreeRegressor(categorical_features=["code"]).fit(frame, SCORES)
    stamp, patchy, count, code = (
        partial_dependence(model, frame, name, grid_resolution=9).grid_values[0] for name in frame
    )
    assert 2 < np.ptp(stamp) < 5
    assert np.isfinite(patchy).all()
    assert_array_equal(count, count.round())
    assert_array_equal(code, frame.code)


def test_fractions_are_not_rounded_to_fit_an_integer_array():
    rows = np.arange(20)[:, None]
    model = LinearRegression().fit(rows, rows[:, 0])
    assert_allclose(partial_dependence(model, rows, 0, custom_values={0: [0.5]}).average, 0.5)


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr(dependence, "ROWS_PER_TASK", 8)
    model = ensemble.RandomForestRegressor(120, random_state=0).fit(X, SCORES)
    for settings in ({}, {"method": "brute"}, {"kind": "both"}):
        one, three = (
            partial_dependence(model.set_params(n_jobs=n), X, 0, **settings).average for n in (1, 3)
        )
        assert_array_equal(one, three)


def test_what_the_recursion_cannot_see_gives_a_warning():
    model = ensemble.GradientBoostingRegressor(init=LinearRegression(), **FEW).fit(X, SCORES)
    assert partial_dependence(model, X, 0, grid_resolution=2).method == "brute"
    with pytest.warns(UserWarning, match="init predictor"):
        partial_dependence(model, X, 0, method="recursion")


@pytest.mark.parametrize("categorical", [[2], None])
def test_scikit_learns_category_splits_and_missing_values_are_followed(categorical):
    rows = np.where(LEVELS == 3, np.nan, LEVELS)
    y = LEVELS[:, 0] + 5 * np.isin(LEVELS[:, 2], [0, 3])
    model = sklearn.ensemble.HistGradientBoostingRegressor(
        categorical_features=categorical, max_depth=1, max_iter=10
    ).fit(rows, y)
    found, brute = (partial_dependence(model, rows, 2, method=m) for m in ("auto", "brute"))
    assert found.method == "recursion"
    assert_allclose(found.average + y.mean(), brute.average)


def test_scikit_learns_trees_of_several_outputs_give_each_output():
    model = sklearn.tree.DecisionTreeRegressor(max_depth=2).fit(LEVELS[:, :1], LEVELS[:, :2])
    found = partial_dependence(model, LEVELS[:, :1], 0)
    assert found.method == "recursion"
    assert_allclose(found.average.T, model.predict(found.grid_values[0][:, None]), strict=True)


def test_a_ranker_gives_scores_alone_and_in_a_pipeline():
    model = ensemble.HistGradientBoostingRanker(max_iter=1)
    model.fit(X, CLASSES, qid=np.arange(200) // 20)
    for given in (model, make_pipeline(model)):
        assert partial_dependence(given, X, 0, grid_resolution=2).units == "score"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": 4}, r"in \[0, 3\]"),
        ({"features": "age"}, "'age' not in feature_names, which are 'x0'"),
        ({"features": [0, 0]}, "different columns"),
        ({"features": [True, False]}, "a flag for each of the 4"),
        ({"custom_values": {0: []}}, "0 values"),
        ({"percentiles": (0.9, 0.1)}, "increasing"),
        ({"percentiles": (0, 1e-9)}, "too close.*column 'x0'"),
        ({"grid_resolution": 1}, "at least 2"),
        ({"response_method": "predict_proba"}, "pass method='brute'"),
        ({"method": "recursion", "kind": "both"}, "Use 'brute'"),
        ({"method": "recursion", "sample_weight": WEIGHTS}, "Use 'brute'"),
        ({"X": X[:, :3]}, "expecting 4 features"),
        ({"features": [0, 1, 2, 3], "custom_values": dict.fromkeys(range(4), range(999))}, "GiB"),
    ],
)
def test_bad_input(settings, message):
    model = ensemble.HistGradientBoostingClassifier(max_iter=1).fit(X, CLASSES)
    with pytest.raises(ValueError, match=message):
        partial_dependence(model, **{"X": X, "features": 0, **settings})


def test_models_that_have_no_partial_dependence():
    with pytest.raises(NotFittedError):
        partial_dependence(tree.DecisionTreeRegressor(), X, 0)
    with pytest.raises(ValueError, match="regressor or classifier"):
        partial_dependence(OneHotEncoder().fit(LEVELS), LEVELS, 0)
    with pytest.raises(ValueError, match="a model for each output"):
        partial_dependence(tree.DecisionTreeClassifier().fit(X, np.c_[CLASSES, CLASSES]), X, 0)
    with pytest.raises(ValueError, match="Only the following"):
        partial_dependence(LinearRegression().fit(X, SCORES), X, 0, method="recursion")


def draw(model, X, features, **settings):
    ax = settings.pop("ax") if "ax" in settings else Figure().subplots()
    return PartialDependenceDisplay.from_estimator(
        model, X, features, ax=ax, grid_resolution=5, **settings
    )


def test_the_display_draws_the_class_and_states_the_units():
    model = ensemble.HistGradientBoostingClassifier(**ROUNDS).fit(X, np.array(list("abc"))[CLASSES])
    display = draw(model, X, [0, 1, (0, 1)], target="c", kind=["average", "both", "average"])
    first, second, pair = display.axes_[0]
    expected = partial_dependence(model, X, 0, grid_resolution=5).average[2]
    assert_array_equal(first.lines[0].get_ydata(), expected)
    assert first.get_ylabel() == "Partial dependence\n(logit − baseline)"
    assert second.get_ylabel() == "Partial dependence\n(probability)"
    assert pair.get_title() == "logit − baseline"
    with pytest.raises(ValueError, match=r"one of \['a', 'b', 'c'\]"):
        draw(model, X, [0])


def test_a_new_figure_has_room_for_long_categories_and_units_after_a_pair():
    frame = FRAME.assign(shop=FRAME.shop.str[:2] + " and a long name after it")
    model = tree.DecisionTreeRegressor(max_depth=4).fit(frame, FRAME_SCORES)
    display = draw(model, frame, [("age", "pay"), "shop", "age", "pay"], ax=None, n_cols=2)
    pyplot.close(display.figure_)
    display.figure_.draw_without_rendering()
    upper, lower = display.axes_[:, 1]
    assert upper.xaxis.get_tightbbox().y0 > lower.bbox.y1
    assert upper.get_ylabel() == "Partial dependence\n(target)"


def test_the_display_keeps_a_users_label_and_names_a_second_models_units():
    axes = Figure().subplots(1, 2)
    axes[0].set_ylabel("Mine")
    for model in (ensemble.GradientBoostingClassifier(**FEW), LogisticRegression()):
        draw(model.fit(X, CLASSES > 0), X, [0, 1], ax=axes)
    labels = [ax.get_ylabel() for ax in axes]
    assert labels == ["Mine", "Partial dependence\n(log-odds − baseline; probability)"]


def test_the_display_takes_text_missing_values_and_odd_names():
    odd = r"$\nonsense$"
    frame = FRAME.assign(shop=FRAME.shop.str[:2] + odd).rename(columns={"age": odd})
    model = tree.DecisionTreeRegressor(max_depth=4).fit(frame, FRAME_SCORES)
    frame["pay"] = frame["pay"].round().clip(-1, 1)
    display = draw(model, frame, [odd, "shop", ("shop", "size"), (odd, "pay")])
    assert display.axes_[1, 0].get_ylim() == (-1, 1)
    display.figure_.savefig(io.BytesIO(), format="svg")
    assert np.isfinite(display.deciles[0]).all()
    assert display.axes_[0, 1].get_xticklabels()[-1].get_text() == "missing"
