"""The truncated SVD against the exact one and scikit-learn's, by each of its solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn import decomposition as peer

from fastml.decomposition import TruncatedSVD
from fastml_kernels.factorization import svd
from fastml_kernels.factorization.svd import Search, prefers_scatter

TALL, LONG, SQUARE, WIDE = (300, 12), (2000, 130), (720, 700), (150, 700)
ATTRIBUTES = ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_")
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
each_algorithm = pytest.mark.parametrize("algorithm", ["randomized", "arpack"])


def counts(shape, seed=0):
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.3, size=(shape[0], 5)) @ rng.gamma(0.3, size=(5, shape[1]))
    return rng.poisson(rates / 8).astype(float)


def assert_same_model(found, expected, tolerance):
    for name in ATTRIBUTES:
        value = getattr(expected, name)
        assert_allclose(getattr(found, name), value, atol=tolerance * value.max(), err_msg=name)


@pytest.mark.parametrize("n_iter", [5, None])
def test_the_shapes_reach_both_solvers(n_iter):
    for shape, expected in ((TALL, True), (LONG, True), (SQUARE, False), (WIDE, False)):
        for X in (counts(shape), sparse.csr_array(counts(shape))):
            assert prefers_scatter(X, 4, Search(0, n_iter, 10)) is expected


@pytest.mark.sweep
@each_container
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (TALL, {}),
        *((shape, {"algorithm": "arpack"}) for shape in (SQUARE, WIDE)),
        *((shape, {"n_iter": n_iter}) for shape in (SQUARE, WIDE) for n_iter in (0, 1, 5)),
    ],
)
def test_a_seed_gives_the_peers_model(container, shape, settings):
    X = container(counts(shape))
    ours, theirs = (
        kind(4, random_state=1, **settings) for kind in (TruncatedSVD, peer.TruncatedSVD)
    )
    coordinates = ours.fit_transform(X)
    assert_allclose(coordinates, theirs.fit_transform(X), atol=1e-9)
    assert_allclose(coordinates, ours.transform(X), atol=1e-11)
    assert_same_model(ours, theirs, 1e-10)
    rebuilt = theirs.inverse_transform(coordinates)
    assert_allclose(ours.inverse_transform(coordinates), rebuilt, atol=1e-9)


@pytest.mark.sweep
@each_container
@each_algorithm
@pytest.mark.parametrize("shape", [TALL, LONG, SQUARE, WIDE])
@pytest.mark.parametrize("stamp", [1.7e9, 1.7e15])
def test_small_columns_beside_time_stamps(container, algorithm, shape, stamp):
    X = counts(shape)
    X[:, 3] = stamp + stamp / 1e4 * np.random.default_rng(0).random(len(X))
    # The stamps' column is the first left vector, to 18 digits. The others are those of the rest.
    first = X[:, 3] / linalg.norm(X[:, 3])
    rest = np.delete(X, 3, axis=1)
    U, values, _ = sparse.linalg.svds(rest - np.outer(first, first @ rest), 3, rng=0)
    U, values = U[:, ::-1], values[::-1]
    model = TruncatedSVD(4, algorithm=algorithm, n_iter=15, random_state=0).fit(container(X))
    assert_allclose(model.singular_values_, [linalg.norm(X[:, 3]), *values], rtol=1e-7)
    variances = [X[:, 3].var(), *(U * values).var(axis=0)]
    assert_allclose(model.explained_variance_, variances, rtol=1e-6)
    assert_allclose(model.transform(container(X)).var(axis=0), variances, rtol=1e-6)


@pytest.mark.parametrize("shape", [TALL, SQUARE, WIDE])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_float32(shape, offset):
    X = counts(shape) + offset
    narrow = TruncatedSVD(4, random_state=0).fit(X.astype(np.float32))
    wide = TruncatedSVD(4, random_state=0).fit(X)
    assert narrow.components_.dtype == narrow.transform(X.astype(np.float32)).dtype == np.float32
    assert_allclose(narrow.singular_values_, wide.singular_values_, rtol=1e-5)
    assert_allclose(narrow.explained_variance_ratio_, wide.explained_variance_ratio_, rtol=1e-4)


@pytest.mark.sweep
@each_container
@each_algorithm
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("fill", [0, 3])
def test_a_rank_below_the_components(container, algorithm, shape, fill):
    X = np.zeros(shape)
    X[:, :2] = fill
    model = TruncatedSVD(4, algorithm=algorithm, random_state=0)
    coordinates = model.fit_transform(container(X))
    assert_allclose(model.singular_values_, [linalg.norm(X), 0, 0, 0], atol=1e-11)
    assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-12)
    assert_allclose(model.inverse_transform(coordinates), X, atol=1e-12)
    assert_array_equal(model.explained_variance_ratio_, 0)


@each_algorithm
@pytest.mark.parametrize("unit", [2.0**-380, 2.0**450])
def test_extreme_units(algorithm, unit):
    X, model = sparse.csr_array(counts(WIDE)), TruncatedSVD(3, algorithm=algorithm, random_state=0)
    assert_allclose(model.fit_transform(X * unit) / unit, model.fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("n_features", [6, 400])
def test_fewer_rows_than_components(n_features):
    X = np.random.default_rng(0).random((3, n_features))
    assert_same_model(TruncatedSVD(5).fit(X), peer.TruncatedSVD(5, random_state=0).fit(X), 1e-12)


def test_the_same_bits_on_any_threads():
    X = sparse.random_array((3000, 2500), density=0.01, format="csr", rng=0)
    one, three = (TruncatedSVD(40, random_state=0, n_jobs=n).fit_transform(X) for n in (1, 3))
    assert_array_equal(one, three)


@pytest.mark.parametrize("shape", [SQUARE, WIDE])
def test_lanczos_by_blocks_of_rows(shape, monkeypatch):
    X = counts(shape).astype(np.float32)
    monkeypatch.setattr(svd, "MAX_WHOLE_VALUES", 0)
    model = TruncatedSVD(4, algorithm="arpack").fit(X)
    assert_allclose(model.singular_values_, linalg.svdvals(X.astype(float))[:4], rtol=1e-6)


def test_too_many_components():
    with pytest.raises(ValueError, match="n_components=13 is more than n_features=12"):
        TruncatedSVD(13).fit(counts(TALL))
    with pytest.raises(ValueError, match="Use algorithm='randomized'"):
        TruncatedSVD(12, algorithm="arpack").fit(counts(TALL))
    with pytest.raises(ValueError, match="3 columns, but TruncatedSVD has 2 components"):
        TruncatedSVD().fit(counts(TALL)).inverse_transform(np.ones((1, 3)))
