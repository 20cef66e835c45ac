import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from fastml.cluster import kmeans_plusplus
from fastml_kernels.cluster.kmeans import seeding
from fastml_kernels.cluster.kmeans.sampling import stratified_sample
from fastml_kernels.data.rows import ArrayRows, all_weights
from fastml_kernels.reference.cluster import greedy_kmeans_plusplus
from fastml_kernels.runtime.streams import stream
from tests.awkward import matrices


def test_pooled_draws_follow_the_law_of_plain_ones():
    """The third centre comes from a pool that was drawn before the second was known."""
    x, weights, n_draws = np.array([0.0, 1, 3, 4]), np.array([1.0, 2, 1, 3]), 1200

    def probability(order):
        product = weights[order[0]] / weights.sum()
        for i in (1, 2):
            masses = weights * np.square(x[:, None] - x[list(order[:i])]).min(axis=1)
            product *= masses[order[i]] / masses.sum()
        return product

    source = ArrayRows(x[:, None], weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastml_kernels.cluster.kmeans.seeding.POOL_MULTIPLE", 1)
        seen = Counter(
            tuple(seeding.kmeans_plusplus(source, 3, stream(i), 1).indices) for i in range(n_draws)
        )
    orders = list(itertools.permutations(range(4), 3))
    expected = [n_draws * probability(order) for order in orders]
    assert stats.chisquare([seen[order] for order in orders], expected).pvalue > 0.01


@given(
    matrices(
        st.just(5003), st.integers(8, 40), ["plain", "far from zero", "far groups", "mixed units"]
    )
)
def test_the_best_candidate_is_chosen(X):
    seeds = seeding.kmeans_plusplus(ArrayRows(X), 14, stream(0))
    assert_array_equal(
        seeds.indices,
        greedy_kmeans_plusplus(X, np.ones(len(X)), seeds.indices[0], seeds.candidates),
    )


def test_rows_without_weight_are_never_chosen(random):
    X, weights = random.normal(size=(500, 2)), np.arange(500) % 10 == 3
    centres, rows = kmeans_plusplus(X, 50, sample_weight=weights, random_state=0)
    assert sorted(rows) == np.flatnonzero(weights).tolist()
    assert_array_equal(centres, X[rows])


def test_a_stratified_sample_keeps_a_rare_group_and_the_total_weight(random):
    X, weights = random.normal(size=(5000, 2)), random.uniform(1, 2, 5000)
    X[1:4] += 100
    indices = np.arange(0, 5000, 50)
    sample = stratified_sample(ArrayRows(X, weights), indices, weights[indices], X[:1])
    is_rare = sample.take(np.arange(sample.shape[0]))[:, 0] > 50
    assert sorted(all_weights(sample)[is_rare]) == sorted(weights[1:4])
    assert all_weights(sample).sum() == pytest.approx(weights.sum())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "extreme"), [(np.float32, 3e38), (np.float64, 1e100)])
def test_lists_that_overflow_and_bounds_that_do(container, dtype, extreme, random, monkeypatch):
    monkeypatch.setattr(seeding, "LIST_CAPACITY", 0)
    X = random.normal(size=(1500, 3)).astype(dtype)
    X[:2, 0] = extreme, -extreme
    seeds = seeding.kmeans_plusplus(ArrayRows(container(X)), 12, stream(0))
    assert sorted(seeds.indices[1:3]) == [0, 1]
    expected = greedy_kmeans_plusplus(X, np.ones(len(X)), seeds.indices[0], seeds.candidates)
    assert_array_equal(seeds.indices, expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_steps_in_python_choose_the_same_seeds(container, random, monkeypatch):
    X = container(random.normal(size=(9000, 6)))
    expected = kmeans_plusplus(X, 30, random_state=0)[1]
    monkeypatch.setattr(seeding, "MAX_VALUES_IN_ONE_CALL", 0)
    assert_array_equal(kmeans_plusplus(X, 30, random_state=0)[1], expected)
