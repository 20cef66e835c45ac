"""A small part of the data is learned beside a large one, and an empty part does no harm."""

import numpy as np
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from tests.estimators import for_each, sample, takes_weights


def is_supervised(case):
    return is_classifier(case.estimator) or is_regressor(case.estimator)


def sees_every_row(case):
    """Return whether it is made of trees that are grown to fit all the rows."""
    settings = case.estimator.get_params()
    return case.ranks_rows and not settings.get("bootstrap") and "estimator" not in settings


@for_each(lambda case: is_supervised(case) and get_tags(case.estimator).input_tags.allow_nan)
def test_a_nearly_empty_column_of_noise_does_no_harm(case, random):
    X, y = sample(case, 3000)
    noise = np.where(random.random(len(X)) < 0.02, random.integers(6, size=len(X)), np.nan)
    without, beside = (
        case.new().fit(rows[:1500], y[:1500]).score(rows[1500:], y[1500:])
        for rows in (X, np.column_stack([X, noise]))
    )
    assert beside > without - 0.02


@for_each(sees_every_row)
def test_a_rare_value_is_learned(case):
    X = np.zeros((400_000, 8), np.uint8)
    rare = 1 + 40_000 * np.arange(8)[:, None] + np.arange(6)
    X[rare, np.arange(8)[:, None]] = 1
    settings = {"early_stopping": False, "max_depth": None, "max_features": 1.0}
    model = case.new(**{k: v for k, v in settings.items() if k in case.estimator.get_params()})
    model.fit(X, X.sum(axis=1))
    np.testing.assert_allclose(model.predict(np.eye(9, 8)), [1] * 8 + [0], atol=0.1)


@for_each(lambda case: sees_every_row(case) and takes_weights(case))
def test_a_light_group_is_learned_beside_a_heavy_one(case):
    group = np.arange(12_000) % 3
    X, y = np.column_stack([group == 1, group == 2]), 1 * (group == 1)
    model = case.new(**{"early_stopping": False} if hasattr(case.estimator, "max_bins") else {})
    model.fit(X[::-1], y[::-1], sample_weight=np.where(group == 0, 1e6, 1)[::-1])
    np.testing.assert_allclose(model.predict(X[:3]), y[:3], atol=0.1)


@for_each(lambda case: case.ranks_rows or case.name in ("LogisticRegression", "MaxEntClassifier"))
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_outlier_does_not_hide_a_mostly_zero_column(case, n_classes, random):
    y = np.where(random.random(6000) < 0.1, 1, 2 * (n_classes - 2) * random.integers(2, size=6000))
    X = np.column_stack([y == 1, y == 2, random.normal(size=len(y))]).astype(float)
    spoilt = X.copy()
    spoilt[np.argmax(y == 1), 0] = 999_999_999
    clean, found = (case.new().fit(rows, y).score(X, y) for rows in (X, spoilt))
    assert found > clean - 0.02
