"""Naive Bayes and mixtures."""

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture as peer
from sklearn.base import clone

import fastml
from fastml import mixture, naive_bayes
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    table,
)


@pytest.mark.parametrize(
    "model",
    [
        naive_bayes.GaussianNB(var_smoothing=0),
        naive_bayes.MultinomialNB(),
        naive_bayes.BernoulliNB(binarize=1),
        naive_bayes.CategoricalNB(),
    ],
)
def test_partial_fit_goes_on_in_the_other_library(model):
    X, y, _, _ = table()
    X = abs(2 * X).round()
    whole = clone(model).fit(X, y)
    theirs = exported(clone(model).fit(X[:40], y[:40])).partial_fit(X[40:], y[40:])
    ours = imported(exported(model).fit(X[:40], y[:40])).partial_fit(X[40:], y[40:])
    assert_same_answers(theirs, whole, X)
    assert_same_answers(ours, whole, X)


def test_smoothing_is_not_counted_twice():
    X, y, _, queries = table()
    model = naive_bayes.GaussianNB(var_smoothing=0.1)
    ours = imported(exported(model).fit(X[:40], y[:40])).partial_fit(X[40:], y[40:])
    assert_same_answers(ours, model.fit(X, y), queries)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (naive_bayes.GaussianNB(var_smoothing=0), "var_smoothing above 0"),
        (naive_bayes.MultinomialNB(alpha=0), "alpha above 0"),
        (naive_bayes.BernoulliNB(alpha=0), "alpha above 0"),
    ],
)
def test_a_model_whose_namesake_would_give_nan_is_refused(model, advice):
    with pytest.raises(ValueError, match=advice):
        fastml.to_sklearn(clone(model).fit([[0.0, 1], [0, 2], [1, 3], [2, 0]], [0, 0, 1, 1]))


def test_category_columns_are_refused():
    ours = naive_bayes.CategoricalNB().fit(pd.DataFrame({"sky": ["sun", "rain"]}), [0, 1])
    with pytest.raises(ValueError, match=r"column 'sky' holds categories.*OrdinalEncoder"):
        fastml.to_sklearn(ours)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_covariance_types(covariance_type, tmp_path):
    X, _, _, queries = table()
    ours = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    theirs, _ = check_both_ways(ours, X, None, queries, tmp_path)
    assert theirs.bic(queries) == pytest.approx(ours.bic(queries))
    assert theirs.set_params(warm_start=True).fit(X).n_iter_ <= 2


def test_a_float32_mixture(tmp_path):
    X, _, _, queries = table()
    theirs = peer.GaussianMixture(3, random_state=0).fit(X.astype(np.float32))
    ours = imported(theirs, tmp_path)
    assert_close(ours.score_samples(queries), theirs.score_samples(queries), 1e-5)


def test_covariances_that_were_changed_in_place():
    X, _, _, queries = table()
    ours = mixture.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    ours.covariances_ *= 2
    assert_same_answers(exported(ours), ours, queries)
