"""An outlier or a small group does not spoil k-means, and is not lost by it."""

import numpy as np
import pytest
from scipy import sparse

from fastml.cluster import KMeans, MiniBatchKMeans


@pytest.mark.parametrize("n_distant", [1, 2000])
def test_distant_rows_do_not_end_the_run(n_distant):
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 2)) + 3 * random.normal(size=(6, 2))[np.arange(6000) % 6]
    X[:n_distant] += 1e9
    found, converged = (KMeans(7, tol=tol, random_state=0).fit(X) for tol in (1e-4, 0))
    assert found.inertia_ < 1.002 * converged.inertia_


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [3, 60])
def test_mini_batches_keep_a_small_distant_group(size, container):
    random = np.random.default_rng(1)
    X = random.normal(size=(30_000, 4)) + 10 * np.eye(4)[np.arange(30_000) % 4]
    X[:size] = 300 + random.normal(size=(size, 4))
    for seed in range(3):
        labels = MiniBatchKMeans(5, random_state=seed).fit(container(X)).labels_
        assert np.flatnonzero(labels == labels[0]).tolist() == list(range(size))


def test_a_centre_that_no_row_uses_is_reassigned():
    X = np.random.default_rng(2).normal(size=(3000, 2))
    model = MiniBatchKMeans(3, init=[[0, 0], [1, 1], [1e6, 0]], random_state=0).fit(X)
    assert abs(model.cluster_centers_).max() < 5
