"""The scalers, against exact arithmetic and scikit-learn's."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import sklearn.preprocessing
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml.preprocessing import MinMaxScaler, StandardScaler

both = pytest.mark.parametrize("kind", [StandardScaler, MinMaxScaler])


def peer_of(model):
    settings = {k: v for k, v in model.get_params().items() if k not in ("n_jobs", "verbose")}
    return getattr(sklearn.preprocessing, type(model).__name__)(**settings)


def incomplete(random, n_rows=60, n_columns=5):
    X = random.normal(3, 2, (n_rows, n_columns))
    X[random.random(X.shape) < 0.2] = np.nan
    return X


def exact_moments(x, weights):
    pairs = [(Fraction(float(v)), Fraction(w)) for v, w in zip(x, weights, strict=True) if v == v]
    total = sum(w for _, w in pairs)
    mean = sum(v * w for v, w in pairs) / total
    return float(mean), float(sum((v - mean) ** 2 * w for v, w in pairs) / total)


@pytest.mark.parametrize(
    "model",
    [
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        StandardScaler(with_mean=False, with_std=False),
        MinMaxScaler((-2, 3)),
        MinMaxScaler(clip=True),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_columns", [1, 3, 11])
def test_same_as_scikit_learn(model, n_columns, random):
    X, new = incomplete(random, 60, n_columns), 3 * incomplete(random, 7, n_columns)
    theirs = peer_of(model).fit(X)
    model.fit(X)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            assert getattr(model, name) == (None if value is None else pytest.approx(value, 1e-13))
    assert_allclose(model.transform(new), theirs.transform(new), 1e-12)
    assert_allclose(model.inverse_transform(new), theirs.inverse_transform(new), 1e-12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("case", ["plain", "nearly all missing", "weightless majority"])
def test_moments_of_time_stamps(container, case, random):
    x, weights = 1.7e9 + random.normal(0, 1e-3, 200), random.uniform(0.1, 1, 200)
    if case == "nearly all missing":
        x[np.arange(200) % 50 != 1] = np.nan
    if case == "weightless majority":
        x[:150], weights[:150] = -1e150, 0
    model = StandardScaler(with_mean=False).fit(container(x[:, None]), sample_weight=weights)
    mean, variance = exact_moments(x, weights)
    assert_allclose(model.mean_, mean, 2e-16)
    assert_allclose([model.var_[0], model.scale_[0] ** 2], variance, 1e-13)


@both
def test_float32_far_from_zero_is_rounded_once(kind, random):
    near = random.integers(0, 8, (500, 2)).astype(np.float64)
    found = kind().fit_transform((near + 2**23).astype(np.float32))
    assert found.dtype == np.float32
    assert_allclose(found, kind().fit_transform(near), atol=1e-7)


@both
def test_constant_and_empty_columns(kind):
    X = np.array([[1.7e9 + 0.1, np.nan, 0.3, 0], [1.7e9 + 0.1, np.nan, 0.1 + 0.2, 0]] * 50)
    model = kind().fit(X)
    assert_array_equal(model.scale_, [1, np.nan, 1, 1])
    assert_allclose(model.transform(X[:2]), [[0, np.nan, 0, 0]] * 2, atol=1e-16)


@both
def test_partial_fit_gives_the_whole_fit(kind, random):
    X = incomplete(random) + np.array([0, 0, 0, 0, 1.7e9])
    X[:20, 0] = X[20:40, 1] = np.nan
    whole, model = kind().fit(X), kind()
    for batch in np.split(X, [1, 20, 40]):
        model.partial_fit(batch)
    assert_array_equal(model.n_samples_seen_, whole.n_samples_seen_)
    assert_allclose(model.transform(X)[:, :4], whole.transform(X)[:, :4], atol=1e-14)
    assert_allclose(model.transform(X), whole.transform(X), atol=1e-6)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
def test_sparse_rows_stay_sparse(container, random):
    X = incomplete(random) * (random.random((60, 5)) < 0.5)
    given, weights = container(X), random.random(60)
    model = StandardScaler(with_mean=False).fit(given, sample_weight=weights)
    expected = peer_of(model).fit(X, sample_weight=weights).transform(X)
    found = model.transform(given)
    assert sparse.isspmatrix(found) == sparse.isspmatrix(given)
    assert_allclose(found.toarray(), expected, 1e-13)
    assert_allclose(model.inverse_transform(found).toarray(), X, 1e-13)
    assert_array_equal(given.toarray(), X)
    with pytest.raises(ValueError, match="with_mean=False"):
        StandardScaler().fit(given)
    with pytest.raises(TypeError, match="MaxAbsScaler"):
        MinMaxScaler().fit(given)


@both
@pytest.mark.parametrize("order", ["C", "F"])
def test_without_a_copy(kind, order, random):
    X = np.array(incomplete(random), order=order)
    expected, model = kind().fit_transform(X), kind(copy=False).fit(X)
    spoiled = np.vstack([X, np.full(5, np.inf)])
    with pytest.raises(ValueError, match="infinity"):
        model.transform(spoiled)
    assert_array_equal(spoiled[:-1], X)
    assert model.transform(X) is X
    assert_array_equal(X, expected)


@both
def test_dask_rows_are_fitted_in_parts(kind, random):
    X = incomplete(random)
    found = kind().fit_transform(da.from_array(X, 25))
    assert_allclose(found.compute(scheduler="sync"), kind().fit_transform(X), atol=1e-14)


def test_statistics_set_by_hand(random):
    X = random.normal(size=(9, 3))
    standard = StandardScaler()
    standard.mean_, standard.scale_ = np.array([[1, 2, 3], [2, 2, 4]])
    assert_array_equal(standard.transform(X), (X - [1, 2, 3]) / [2, 2, 4])
    assert_array_equal(fastml.to_sklearn(standard).transform(X), standard.transform(X))

    whole, single = MinMaxScaler().fit(X), MinMaxScaler()
    single.min_, single.scale_ = whole.min_[1], whole.scale_[1]
    assert_allclose(single.inverse_transform(whole.transform(X)[:, [1]]), X[:, [1]])
    whole.min_ = whole.min_ + np.array([0, 1, 0])
    assert_allclose(whole.transform(X), X * whole.scale_ + whole.min_, atol=1e-15)


@both
def test_one_columns_inverse_serves_for_many(kind, random):
    X = random.normal(size=(9, 3))
    model = kind().fit(X[:, :1])
    assert_allclose(model.inverse_transform(X), peer_of(model).fit(X[:, :1]).inverse_transform(X))
    with pytest.raises(ValueError, match=r"2 features, but .* 3"):
        kind().fit(X).inverse_transform(X[:, :2])


@pytest.mark.parametrize(
    ("kind", "size", "fault"),
    [
        (StandardScaler, 1e200, "too large"),
        (StandardScaler, 1e-200, "too small"),
        (MinMaxScaler, 1e308, "too large"),
        (MinMaxScaler, 1e-320, "too small"),
    ],
)
def test_values_beyond_float64(kind, size, fault):
    with pytest.raises(ValueError, match=f"column 1 are {fault}"):
        kind().fit([[0, -size], [1, size]])


def test_a_statistic_that_the_fit_left_out():
    model = StandardScaler(with_std=False).fit([[0.0], [2.0]]).set_params(with_std=True)
    with pytest.raises(ValueError, match="leave out scale_"):
        model.transform([[1.0]])


def test_callbacks():
    calls = []

    class Recorder:
        def setup(self, estimator, context):
            calls.append("setup")

        def on_fit_task_begin(self, estimator, context):
            calls.append("begin")

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            calls.append(fitted_estimator.mean_.tolist())

        def teardown(self, estimator, context):
            calls.append("teardown")

    StandardScaler().set_callbacks(Recorder()).fit([[0.0], [2.0]])
    assert calls == ["setup", "begin", [1.0], "teardown"]
