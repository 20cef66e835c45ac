import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import naive_bayes as peer
from sklearn.exceptions import DataConversionWarning

from fastml import naive_bayes
from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MixedNB, MultinomialNB

random = np.random.default_rng(0)
y, weights = random.integers(3, size=300), random.random(300)
X = random.poisson(1 + random.random((3, 7))[y] * 2).astype(float)
frame = pd.DataFrame(
    {"size": X[:, 0], "kind": np.array(list("abcdefghijklm"))[X[:, 1].astype(int)]}
)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("GaussianNB", {}),
        ("GaussianNB", {"priors": [0.2, 0.3, 0.5]}),
        ("MultinomialNB", {"alpha": np.arange(7) / 3}),
        ("MultinomialNB", {"fit_prior": False}),
        ("BernoulliNB", {"binarize": 1.5, "class_prior": [0.2, 0.3, 0.5]}),
        ("CategoricalNB", {"alpha": 0.3, "min_categories": 9}),
    ],
)
def test_the_peers_answers_at_once_and_in_batches(name, settings):
    theirs = getattr(peer, name)(**settings).fit(X, y, weights)
    whole, batched = (getattr(naive_bayes, name)(**settings) for _ in range(2))
    for rows in np.array_split(np.lexsort([X.max(axis=1), y]), 7):
        batched.partial_fit(sparse.csr_array(X[rows]), y[rows], [0, 1, 2], weights[rows])
    for model in (whole.fit(X, y, weights), batched):
        for method in ("predict_proba", "predict_log_proba", "predict_joint_log_proba", "predict"):
            assert_allclose(getattr(model, method)(X), getattr(theirs, method)(X), 1e-8)


def test_columns_in_units_far_apart_all_count():
    units = 1e9 ** (np.arange(7) % 2)
    found = GaussianNB().fit(X * units, y).predict_proba(X * units)
    assert_allclose(found, GaussianNB().fit(X, y).predict_proba(X), atol=1e-3)
    ours, theirs = (
        kind(var_smoothing=1e-9).fit(X * units, y) for kind in (GaussianNB, peer.GaussianNB)
    )
    assert_allclose(ours.var_, theirs.var_)


def test_a_constant_column_cannot_drown_the_others():
    model = GaussianNB().fit(np.column_stack([X, np.full(300, 1.7e9)]), y)
    found = model.predict_proba(np.column_stack([X, np.full(300, 1.8e9)]))
    assert_allclose(found, GaussianNB().fit(X, y).predict_proba(X), 1e-12)
    assert_allclose(GaussianNB().fit(0 * X, y).predict_proba(X[:1])[0], np.bincount(y) / 300)


def test_an_outlier_without_weight_costs_no_digits():
    with_outliers, light = X.copy(), np.where(np.arange(300) < 256, 0, weights)
    with_outliers[:256] = 1e12
    assert_allclose(
        GaussianNB().fit(with_outliers, y, light).var_, GaussianNB().fit(X, y, light).var_, 1e-12
    )


def test_mixed_is_the_product_of_its_parts():
    numbers = GaussianNB().fit(X[:, :1], y).predict_joint_log_proba(X[:, :1])
    kinds = CategoricalNB().fit(frame[["kind"]], y).predict_joint_log_proba(frame[["kind"]])
    for table in (frame, pl.from_pandas(frame), frame.astype({"kind": "category"})):
        model = MixedNB().fit(table, y)
        assert_allclose(
            model.predict_joint_log_proba(table) + np.log(model.class_prior_), numbers + kinds
        )
    assert_allclose(model.predict_joint_log_proba(frame.assign(size=np.nan)), kinds)
    for unknown in (None, "new"):
        assert_allclose(model.predict_joint_log_proba(frame.assign(kind=unknown)), numbers)


def test_missing_values_are_left_out_of_each_columns_estimates():
    is_known = np.arange(300) % 4 > 0
    model, rest = MixedNB().fit(frame.where(pd.Series(is_known), axis=0), y), frame[is_known]
    expected = MixedNB().fit(rest, y[is_known])
    assert_allclose(model.var_, expected.var_)
    assert_allclose(model.feature_log_prob_, expected.feature_log_prob_)
    assert_array_equal(model.class_count_, np.bincount(y))


@pytest.mark.parametrize("kind", [MixedNB, CategoricalNB])
def test_later_batches_may_bring_new_categories(kind):
    model, order = kind(), frame["kind"].argsort().to_numpy()[::-1]
    for rows in np.array_split(order, 5):
        model.partial_fit(frame.iloc[rows], y[rows], [0, 1, 2])
    assert_allclose(model.predict_proba(frame), kind().fit(frame, y).predict_proba(frame))


def test_a_code_past_the_last_drops_out():
    model = CategoricalNB().fit(X[:, :2], y)
    expected = CategoricalNB().fit(X[:, :1], y).predict_proba(X[:, :1])
    for code in (99, 1e18, np.nan):
        assert_allclose(
            model.predict_proba(np.column_stack([X[:, 0], np.full(300, code)])), expected
        )


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_maximum_likelihood_gives_zeros_and_no_nan(kind, container):
    model = kind(alpha=0).fit(container([[1, 0], [1, 0], [0, 1]]), [0, 0, 1])
    rows, expected = container([[1, 0], [0, 1], [1, 1]]), [[1, 0], [0, 1], [2 / 3, 1 / 3]]
    assert_allclose(model.predict_proba(rows), expected)
    assert_allclose(np.exp(model.predict_log_proba(rows)), expected)


def test_long_documents_do_not_underflow():
    logs = MultinomialNB().fit(X, y).predict_log_proba(X * 1e5)
    assert np.isfinite(logs).all()
    assert_allclose(np.exp(logs).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (CategoricalNB(), X - (np.arange(7) == 4), "Negative values.* column 4"),
        (MultinomialNB(), sparse.csr_array(X - (np.arange(7) == 4)), "Negative values.* column 4"),
        (CategoricalNB(), X + 1e13 * (np.arange(7) == 2), "column 2.* GiB.* category dtype"),
        (BernoulliNB(binarize=None), X, "from 0 to 1"),
        (MultinomialNB(alpha=[1, 2]), X, "alpha is an array"),
        (MultinomialNB(class_prior=[1, -1, 1]), X, "non-negative"),
        (GaussianNB(priors=[0.5, 0.5, 0.5]), X, "sum of the priors"),
    ],
)
def test_bad_input(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y)


@pytest.mark.parametrize("kind", [GaussianNB, MixedNB, MultinomialNB, BernoulliNB, CategoricalNB])
def test_many_sorted_classes_in_any_container_and_on_any_threads(kind, random):
    labels = np.sort(random.integers(37, size=30_011))
    rows = random.poisson(1 + random.random((37, 11))[labels])
    name = "GaussianNB" if kind is MixedNB else kind.__name__
    expected = getattr(peer, name)().fit(rows, labels).predict_proba(rows)
    for matrix in (rows, np.float32(rows), sparse.csr_array(rows)):
        one, two = (kind(n_jobs=n).fit(matrix, labels).predict_proba(matrix) for n in (1, 2))
        assert_array_equal(one, two)
        assert_allclose(one, expected, 1e-9, 1e-300)


def test_classes_too_rare_to_sample_keep_their_digits(random):
    rows, labels = random.normal(size=(50_000, 3)), np.zeros(50_000, int)
    labels[1:4] = 1
    rows[1:4] += 1e9
    found = GaussianNB(var_smoothing=0).fit(rows, labels).var_[1]
    assert_allclose(found, (rows[1:4] - 1e9).var(axis=0), 1e-9)


def test_fractions_are_not_dropped_in_silence():
    with pytest.warns(DataConversionWarning, match="column 1"):
        CategoricalNB().fit(X + 0.5 * (np.arange(7) == 1), y)


def test_a_bad_batch_loses_nothing():
    model = GaussianNB().partial_fit(X, y, [0, 1, 2])
    before = model.predict_proba(X)
    for rows, labels, classes in [(X * np.nan, y, None), (X, y + 1, None), (X, y, [0, 1])]:
        with pytest.raises(ValueError, match=r"NaN|labels \[3\]|not the same"):
            model.partial_fit(rows, labels, classes)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_value_over_1_is_no_presence(form):
    rows = 1.0 * (X > 2)
    model = BernoulliNB(binarize=None).fit(form(rows), y)
    rows[5, 3] = 2
    for call in (lambda rows: model.fit(rows, y), model.predict):
        with pytest.raises(ValueError, match="from 0 to 1, but column 3 has 2"):
            call(form(rows))


def test_weights_that_leave_no_degree_of_freedom_keep_the_variances():
    fractions = weights / np.bincount(y, weights)[y]
    assert_allclose(
        GaussianNB(ddof=1).fit(X, y, fractions).var_, GaussianNB().fit(X, y, fractions).var_
    )


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("others", [["size"], ["size", "kind"]])
def test_a_frames_booleans_are_counted(kind, others):
    rows = kind({**{name: frame[name].tolist() for name in others}, "flag": (y == 0).tolist()})
    model = MixedNB().fit(rows, y)
    assert list(model.categories_) == [*others[1:], "flag"]
    assert_array_equal(model.category_count_[-1], np.bincount(y)[:, None] * np.eye(2)[[1, 0, 0]])
    assert model.predict_proba(rows).min() > 1e-9
