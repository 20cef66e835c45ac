"""Fits on a cluster of two processes, and on local schedulers, against fits in memory."""

import contextlib
import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import has_fit_parameter

from fastml import cluster as clusters
from fastml import (
    decomposition,
    ensemble,
    imbalance,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
)
from fastml._dask import _arrays, _passes, _rows, _schedulers
from fastml_kernels.cluster.kmeans import sampling
from fastml_kernels.runtime.arrays import dense
from tests.estimators import COMBINERS, answers, assert_same, for_each, sample
from tests.linear_model.test_collinear import events, resolved

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANDOM = np.random.default_rng(0)
CODES = np.sort(RANDOM.integers(3, size=3000))  # so that most chunks lack a class
X = abs(RANDOM.normal(size=(3000, 4)) + 2 * np.eye(4)[CODES]).round(2)
LABELS = np.array(["a", "bb", "ccc"])[CODES]
VALUES = X[:, 0] * X[:, 1] + CODES
WEIGHTS = RANDOM.random(3000).round(1)
CHUNKS = (700, 0, 1, 1999, 300), (3, 1)
MODELS = [
    clusters.KMeans(5, random_state=0),
    clusters.KMeans(3, init=[X[0], X[1], X[1] + 99]),
    mixture.GaussianMixture(3, random_state=0, max_iter=5),
    mixture.GaussianMixture(2, covariance_type="diag", means_init=X[[0, -1]], max_iter=3),
    linear_model.LinearRegression(verbose=1),
    linear_model.Ridge(),
    linear_model.LogisticRegression(tol=1e-10, class_weight="balanced"),
    decomposition.PCA(2),
    naive_bayes.GaussianNB(verbose=1),
    naive_bayes.MultinomialNB(),
    naive_bayes.BernoulliNB(binarize=1),
    naive_bayes.MixedNB(categorical_features=[3]),
    ensemble.RandomForestClassifier(15, oob_score=True, random_state=0),
    ensemble.ExtraTreesRegressor(3, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=2, max_leaf_nodes=9, class_weight="balanced"),
    ensemble.HistGradientBoostingRegressor(max_iter=3, max_features=0.7, random_state=0),
    ensemble.HistGradientBoostingRegressor("poisson", max_iter=2, monotonic_cst=[1, 0, 0, 0]),
]


def fitted(model, rows, y, weights=None):
    extra = {"sample_weight": weights} if has_fit_parameter(model, "sample_weight") else {}
    return clone(model).fit(rows, y, **extra)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_it_is_the_fit_in_memory(model, scheduler):
    y = VALUES if is_regressor(model) else LABELS
    found = fitted(model, da.from_array(X, CHUNKS), da.from_array(y, 1100), WEIGHTS)
    expected = fitted(model, X, y, WEIGHTS)
    assert vars(found).keys() == vars(expected).keys()
    assert_same(answers(found, X), answers(expected, X), 1e-8 * ("Forest" not in repr(model)))
    assert getattr(found, "oob_score_", 0) == getattr(expected, "oob_score_", 0)


@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1, "solver": "saga"}, {"C": np.inf}])
def test_two_classes_of_raw_columns(settings, scheduler, random):
    rows = random.normal(size=(90_000, 3)) * [1, 1e3, 1e-3] + [1.7e9, 0, 0]
    y = rows[:, 1] + 1e3 * random.normal(size=len(rows)) > 0
    model = linear_model.LogisticRegression(**settings)
    assert_allclose(
        fitted(model, da.from_array(rows, 40_000), y).coef_, fitted(model, rows, y).coef_, 1e-6
    )


@pytest.mark.parametrize("n_classes", [2, 7])
def test_hessians_of_many_columns_from_a_few_taken_rows(n_classes, scheduler, random):
    rows, y = random.normal(size=(900, 200)), np.arange(900) % n_classes
    rows[:, :2] = 1e6 * rows[:, :1] + np.column_stack([rows[:, 1], y])
    model = linear_model.LogisticRegression(C=0.1)
    found, expected = fitted(model, da.from_array(rows, 400), y), fitted(model, rows, y)
    assert_allclose(found.predict_proba(rows), expected.predict_proba(rows), atol=2e-3)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_two_time_stamps_that_are_a_moment_apart(l1_ratio):
    rows, y = events(2, duration=0.1)
    model = linear_model.LogisticRegression(l1_ratio=l1_ratio)
    found, expected = fitted(model, da.from_array(rows, 200), y), fitted(model, resolved(rows), y)
    assert_allclose(found.coef_, expected.coef_, rtol=1e-3)


def test_separable_classes_warn(scheduler):
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        linear_model.LogisticRegression(C=np.inf).fit(da.from_array(X, CHUNKS), X[:, 0] > 1)


@pytest.mark.parametrize(
    "model",
    [
        naive_bayes.MixedNB(),
        ensemble.HistGradientBoostingClassifier(max_iter=2),
        ensemble.RandomForestClassifier(3, random_state=0),
    ],
)
def test_frames_with_categories_and_gaps(model, scheduler):
    frame = pd.DataFrame(
        {"x": np.where(X[:, 1] > 2, np.nan, X[:, 0]), "kind": np.roll(LABELS, 99), "y": LABELS}
    )
    lazy = dd.from_pandas(frame, 4)
    lazy, frame = lazy[lazy.y != "bb"], frame[frame.y != "bb"]
    found, expected = (fitted(model, own[["x", "kind"]], own.y) for own in (lazy, frame))
    assert_allclose(
        found.predict_proba(lazy[["x", "kind"]]).compute(),
        expected.predict_proba(frame[["x", "kind"]]),
        1e-8,
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_boosting_with_packed_sums_and_early_stopping(loss, random):
    rows = random.normal(size=(30_000, 4))
    y = np.sin(2 * rows[:, 0]) + rows[:, 1] + random.normal(size=len(rows))
    model = ensemble.HistGradientBoostingRegressor(
        loss, learning_rate=0.4, n_iter_no_change=3, random_state=0
    )
    found, expected = (
        fitted(model, own[:20_000], y[:20_000]) for own in (da.from_array(rows, 7000), rows)
    )
    assert found.n_iter_ == len(found.validation_score_) - 1 < 50
    assert found.score(rows[20_000:], y[20_000:]) == pytest.approx(
        expected.score(rows[20_000:], y[20_000:]), abs=0.005
    )


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ensemble.HistGradientBoostingRegressor(), "max_iter"),
        (ensemble.RandomForestRegressor(random_state=0), "n_estimators"),
    ],
)
def test_warm_starts(model, name):
    found = fitted(clone(model).set_params(**{name: 2}), X, VALUES).set_params(
        warm_start=True, **{name: 4}
    )
    expected = fitted(clone(model).set_params(**{name: 4}), X, VALUES)
    assert_allclose(found.fit(da.from_array(X, CHUNKS), VALUES).predict(X), expected.predict(X))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[6]])
def test_only_a_bounded_sample_of_rows_is_fetched(model, monkeypatch):
    fetch, counts = _arrays.Parts.__getitem__, []
    monkeypatch.setattr(
        _arrays.Parts,
        "__getitem__",
        lambda *given: counts.append(len(found := fetch(*given))) or found,
    )
    monkeypatch.setattr(sampling, "SAMPLED_VALUES", 2000)
    fitted(model, da.from_array(X, CHUNKS), LABELS)
    assert 0 < sum(counts) < 1000


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(MODELS[0], marks=pytest.mark.unsampled),
        pytest.param(MODELS[6], marks=pytest.mark.full),
        MODELS[-1],
    ],
)
def test_losing_a_worker_changes_nothing(model, cluster, monkeypatch):
    total, calls, y = _passes.Passes.total, [], VALUES if is_regressor(model) else LABELS
    pids = cluster.run(os.getpid)

    def with_a_loss(self, *given):
        if len(calls) == 4:
            holders = cluster.who_has(self._part_states[:1])
            os.kill(pids[next(iter(holders.values()))[0]], 9)
        calls.append(None)
        return total(self, *given)

    with dask.config.set(scheduler="distributed"):
        expected = fitted(model, da.from_array(X, CHUNKS), y)
        monkeypatch.setattr(_passes.Passes, "total", with_a_loss)
        found = fitted(model, da.from_array(X, CHUNKS), y)
    assert len(calls) > 5
    assert_same(answers(found, X), answers(expected, X))
    cluster.wait_for_workers(2)


@pytest.mark.parametrize("light", [0, 1e-9])
def test_the_sample_for_seeds_has_the_few_heavy_rows(light, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLED_VALUES", 0)
    rows, weights = X.copy(), np.full(len(X), float(light))
    rows[[5, 1500, 2900]], weights[[5, 1500, 2900]] = 100 + 100 * np.eye(3, 4), 1
    model = clusters.KMeans(3, random_state=0, max_iter=1)
    assert fitted(model, da.from_array(rows, CHUNKS), None, weights).inertia_ < 1


def test_many_chunks_are_added_on_the_workers(cluster):
    with dask.config.set(scheduler="distributed"):
        parts = _arrays.parts_of({"X": da.from_array(X, 70)}, _schedulers.active_scheduler())
        starts = _rows.DaskRows(parts["X"]).map(lambda block: block.start)
    assert starts == list(range(0, 3000, 70))


def test_bad_input(scheduler, monkeypatch):
    spoilt, model = X.copy(), linear_model.LogisticRegression()
    spoilt[705, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN, first in column 2, row 4.*701"):
        model.fit(da.from_array(spoilt, CHUNKS), LABELS)
    with pytest.raises(ValueError, match="NaN, first in column 2"):
        model.fit(da.ma.masked_array(da.from_array(X, 900), np.isnan(spoilt)), LABELS)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(da.from_array(X, CHUNKS), da.from_array(LABELS[1:]))
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(da.from_array(X[:0]), [])
    with pytest.raises(NotFittedError):
        model.predict(da.from_array(X))
    monkeypatch.setattr(_schedulers.Cluster, "workers", _schedulers.Local.workers)
    monkeypatch.setattr(_schedulers, "memory_limit", lambda: 10**5)
    with pytest.raises(ValueError, match="each worker"):
        ensemble.RandomForestClassifier().fit(da.from_array(X, CHUNKS), LABELS)


@for_each(lambda case: hasattr(case.estimator, "predict") or hasattr(case.estimator, "transform"))
def test_answers_are_lazy(case):
    rows, y = sample(case)
    model, touched = case.new().fit(rows, y), []
    chunked = da.from_array(rows, ((40, 0, 50), (2, 3)))
    chunked = chunked.map_blocks(lambda block: touched.append(1) or block, meta=rows[:0])
    for name in {"predict", "predict_proba", "decision_function", "transform"} & set(dir(model)):
        with contextlib.suppress(AttributeError):
            touched.clear()
            lazy, expected = getattr(model, name)(chunked), getattr(model, name)(rows)
            assert (touched, lazy.shape, lazy.dtype) == ([], expected.shape, expected.dtype)
            assert_allclose(dense(lazy.compute(scheduler="sync")), dense(expected), 1e-9, 1e-12)


@pytest.mark.parametrize(
    "model",
    [model for model in COMBINERS if type(model).__module__.startswith("fastml")],
    ids=lambda model: type(model).__name__,
)
def test_combined_answers_are_lazy(model):
    model = clone(model).fit(X[::9], (VALUES if is_regressor(model) else LABELS)[::9])
    found, expected = (answers(model, rows) for rows in (da.from_array(X[::9], 200), X[::9]))
    method = model.predict if hasattr(model, "predict") else model.transform
    assert isinstance(method(da.from_array(X)), da.Array)
    assert_same(dask.compute(found)[0], expected, 1e-9)


def test_a_forest_keeps_categories_that_differ_by_partition():
    frame = pd.DataFrame({"code": CODES})
    lazy, frame = (own.astype("category") for own in (dd.from_pandas(frame, 4), frame))
    model = ensemble.RandomForestClassifier(1)
    assert fitted(model, lazy, LABELS)._schema == fitted(model, frame, LABELS)._schema


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_boosting_refuses_a_scorer(scoring):
    model = ensemble.HistGradientBoostingRegressor(early_stopping=True, scoring=scoring)
    with pytest.raises(ValueError, match="follows the loss"):
        model.fit(da.from_array(X, CHUNKS), VALUES)


@pytest.mark.filterwarnings("error", "ignore:Running on a single-machine scheduler")
def test_samplers_and_wrappers_compute_a_frame():
    frame = pd.DataFrame({"u": X[::9, 0], "v": X[::9, 1], "y": LABELS[::9]})
    lazy, columns = dd.from_pandas(frame, 3), ["u", "v"]
    for sampler in (imbalance.SMOTE(random_state=0), imbalance.RandomUnderSampler(random_state=0)):
        found, expected = (sampler.fit_resample(own[columns], own.y) for own in (lazy, frame))
        assert found[0].equals(expected[0])
        assert found[1].tolist() == expected[1].tolist()
    model = multiclass.ECOCClassifier(naive_bayes.GaussianNB()).fit(lazy[columns], lazy.y)
    assert_array_equal(model.distances(lazy[columns]), model.distances(frame[columns]))


def test_a_later_fit_changes_no_earlier_answer(scheduler):
    model = naive_bayes.GaussianNB().fit(X, LABELS)
    lazy, expected = model.predict(da.from_array(X, CHUNKS)), model.predict(X)
    model.fit(X, CODES % 2)
    assert_array_equal(lazy.compute(), expected)


def test_criteria_of_a_frame():
    model = mixture.GaussianMixture().fit(frame := dd.from_array(X, 700))
    assert model.bic(frame) == pytest.approx(model.bic(X))
