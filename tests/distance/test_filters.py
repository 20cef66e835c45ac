import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastml.metrics import pairwise_distances
from fastml.neighbors import NearestNeighbors
from fastml_kernels.distance.int16_filter import RADIUS_IN_STEPS, Int16Filter
from fastml_kernels.reference import distance as reference
from tests.awkward import matrices


def bounds(X, queries):
    """Return the int16 filter's bound for every pair, by NumPy's own integers."""
    int16_filter = Int16Filter(X)
    points, halves = int16_filter.quantise_queries(queries)
    rows = int16_filter.references[: len(X)]
    x, y = (np.array(a).view(np.int16).astype(np.int64) for a in (points.X, rows[:, :-1]))
    totals = x @ y.T + rows[:, -1]
    assert abs(totals).max() < 2**31 - 2
    return int16_filter.lower_bounds(totals + halves[:, None])


@given(X=matrices(st.sampled_from([1, 33, 200]), st.integers(1, 35)))
def test_a_bound_is_never_above_the_square(X):
    queries = np.vstack([X[-20:], X[:21] * -1.25]).astype(float)
    assert (bounds(X, queries) <= pairwise_distances(queries, X.astype(float), "sqeuclidean")).all()


def test_an_outlier_leaves_the_other_bounds_close(random):
    X = random.normal(size=(400, 25))
    X[0] *= 1e9
    slack = pairwise_distances(X[1:]) - np.sqrt(bounds(X, X)[1:, 1:])
    assert np.quantile(slack, 0.99) < 100 / RADIUS_IN_STEPS


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda X: X, id="plain"),
        pytest.param(lambda X: X + 1.7e9, id="far"),
        pytest.param(lambda X: X * 1e-120, id="tiny"),
        pytest.param(lambda X: X / np.roll(X[:, :1], 1) ** 3, id="heavy tails"),
        pytest.param(lambda X: X + 1e4 * np.sign(X[:, :1]), id="finer than int16"),
        pytest.param(lambda X: X + 1e9 * np.sign(X[:, :1]), id="finer than float32"),
        pytest.param(lambda X: 1.0 * (X > 0), id="ties"),
    ],
)
def test_every_stage_gives_the_exact_neighbours(spoil, random):
    queries, X = np.split(spoil(random.normal(size=(1203, 21))), [101])
    model = NearestNeighbors(n_neighbors=4, algorithm="brute").fit(X)
    smallest, expected = reference.nearest(pairwise_distances(queries, X, "sqeuclidean"), 4)
    for _ in range(2):  # the second time, it may have given the int16 filter up
        assert_array_equal(model.kneighbors(queries), (np.sqrt(smallest), expected))
