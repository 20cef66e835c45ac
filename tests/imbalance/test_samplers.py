import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from fastml.imbalance import (
    SMOTE,
    EasyEnsembleClassifier,
    MinimumRiskClassifier,
    RandomUnderSampler,
)
from fastml.linear_model import LogisticRegression
from fastml.metrics import cost_sensitive_error, recall_score
from fastml.svm import LinearSVC
from tests.estimators import SAMPLERS

y = np.repeat(list("abc"), [8, 20, 12])
X = np.random.default_rng(0).integers(99, size=(40, 3)).astype(float)
each = pytest.mark.parametrize("sampler", SAMPLERS)


@pytest.mark.parametrize(
    ("kind", "strategy", "counts"),
    [
        (RandomUnderSampler, "auto", [8, 8, 8]),
        (RandomUnderSampler, "majority", [8, 8, 12]),
        (RandomUnderSampler, "not majority", [8, 20, 8]),
        (RandomUnderSampler, {"c": 3}, [8, 20, 3]),
        (SMOTE, "auto", [20, 20, 20]),
        (SMOTE, "minority", [20, 20, 12]),
        (SMOTE, lambda y: {"b": len(y)}, [8, 40, 12]),
        (SMOTE, 0.5, [10, 20]),
        (RandomUnderSampler, 0.5, [8, 16]),
    ],
)
def test_strategies(kind, strategy, counts):
    n = 28 if len(counts) == 2 else 40
    rows, labels = kind(sampling_strategy=strategy).fit_resample(X[:n], y[:n])
    assert (len(rows), Counter(labels)) == (sum(counts), dict(zip("abc", counts, strict=False)))


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_new_rows_lie_between_neighbours_of_their_class(offset):
    rows, labels = SMOTE(k_neighbors=2, sampling_strategy={"a": 999}).fit_resample(X + offset, y)
    assert_array_equal(rows[:40], X + offset)
    apart, away = cdist(X[:8], X[:8]), cdist(rows[40:] - offset, X[:8])
    first, second = np.repeat(range(8), 2), apart.argsort()[:, 1:3].ravel()
    is_on = abs(away[:, first] + away[:, second] - apart[first, second]) < 1e-5
    assert is_on.any(axis=1).all()
    assert is_on.any(axis=0).all()
    assert set(labels[40:]) == {"a"}


@each
@pytest.mark.parametrize(
    "container",
    [pd.DataFrame, pl.DataFrame, sparse.csr_matrix, sparse.csc_array, np.float32, np.uint8],
)
def test_containers(sampler, container):
    expected, labels = clone(sampler).fit_resample(X, y)
    found, again = clone(sampler).fit_resample(given := container(X), pd.Series(y, name="kind"))
    assert (type(found), again.name, again.tolist()) == (type(given), "kind", labels.tolist())
    assert_allclose(found.toarray() if sparse.issparse(found) else found, expected, 1e-6)


@each
def test_pickles_and_parameters(sampler):
    fitted = pickle.loads(pickle.dumps(clone(sampler).fit(X, y)))
    assert fitted.sampling_strategy_ in ({"b": 8, "c": 8}, {"a": 12, "c": 8})
    for name in sampler.get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            clone(sampler).set_params(**{name: object()}).fit(X, y)


def test_categories_are_not_interpolated():
    frame = pd.DataFrame({"x": X[:, 0], "zip": pd.Categorical(X[:, 1].astype(int))})
    with pytest.raises(ValueError, match="'zip' holds text or categories"):
        SMOTE().fit_resample(frame, y)


def test_under_sampling_keeps_any_table():
    frame = pd.DataFrame({"text": y, "missing": np.nan}, index=range(100, 140))
    rows, labels = (sampler := RandomUnderSampler()).fit_resample(frame, frame.text)
    assert rows.equals(frame.iloc[sampler.sample_indices_])
    assert labels.equals(rows.text)


@each
def test_in_imbalanced_learns_pipeline(sampler):
    pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline(sampler, LogisticRegression())
    expected = LogisticRegression().fit(*clone(sampler).fit_resample(X, y)).predict_proba(X)
    assert_allclose(clone(pipeline).fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (SMOTE(k_neighbors=8), "Class 'a' has 8"),
        (SMOTE(sampling_strategy={"a": 2}), "only add"),
        (SMOTE(sampling_strategy={"a": 10**13}), "GiB"),
        (RandomUnderSampler(sampling_strategy={"z": 2}), "'z'"),
        (SMOTE(sampling_strategy=lambda y: "x"), "must return a dict"),
        (RandomUnderSampler(sampling_strategy=0.5), "two classes"),
        (MinimumRiskClassifier(cost_matrix=np.eye(2)), "3 classes"),
        (MinimumRiskClassifier(priors={"a": 1, "b": 1, "z": 1}), "priors"),
        (MinimumRiskClassifier(LinearSVC()), "predict_proba"),
    ],
)
def test_bad_input(sampler, message):
    with pytest.raises(ValueError, match=message):
        sampler.fit(X, y)


def test_the_rare_class_is_found(random):
    labels = np.arange(20_000) % 40 == 0
    rows = random.normal(2.0 * labels)[:, None]
    plain = LogisticRegression().fit(rows, labels)
    assert recall_score(labels, plain.predict(rows)) < 0.35
    for model in (EasyEnsembleClassifier(random_state=0), MinimumRiskClassifier(priors="uniform")):
        assert recall_score(labels, model.fit(rows, labels).predict(rows), average="macro") > 0.82
    assert_allclose(model.predict_proba([[1]]), 0.5, atol=0.03)
    costs = [[0, 1], [9, 0]]
    found = (
        MinimumRiskClassifier(FrozenEstimator(plain), cost_matrix=costs)
        .fit(rows, labels)
        .predict(rows)
    )
    assert_array_equal(found, plain.predict_proba(rows)[:, 1] > 0.1)
    assert cost_sensitive_error(labels, found, costs) < 0.8 * cost_sensitive_error(
        labels, plain.predict(rows), costs
    )


def test_labelled_priors_and_costs_are_read_by_name():
    priors = pd.Series(y).value_counts(normalize=True)  # the commonest class is first
    costs = pd.DataFrame(np.arange(9).reshape(3, 3), list("abc"), list("abc"))
    model = MinimumRiskClassifier(priors=priors, cost_matrix=costs.iloc[::-1, [1, 0, 2]]).fit(X, y)
    assert_allclose(model.prior_ratios_, 1)
    assert_array_equal(model.cost_matrix_, costs)
