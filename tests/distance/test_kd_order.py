import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml_kernels.distance import kd_order as module


def by_sorting(X, indices, node_size, leaf_size):
    """Return the order of a node's points, from stable median splits on the widest feature."""
    if node_size <= leaf_size or len(indices) == 0:
        return indices
    order = np.argsort(X[indices, np.ptp(X[indices], axis=0).argmax()], kind="stable")
    halves = (np.sort(half) for half in np.split(order, [node_size // 2]))
    return np.concatenate([by_sorting(X, indices[h], node_size // 2, leaf_size) for h in halves])


@pytest.mark.parametrize("n_samples", [1, 33, 1025, 2051, 5000])
@pytest.mark.parametrize("misleads_sample", [False, True])
@pytest.mark.parametrize(("n_values", "piece_values"), [(3, 400), (10**6, 400), (100, 2**13)])
def test_the_order_is_that_of_stable_splits(
    n_samples, misleads_sample, n_values, piece_values, random, monkeypatch
):
    monkeypatch.setattr(module, "PIECE_VALUES", piece_values)
    monkeypatch.setattr(module, "MIN_SUBTREE_SIZE", 32)
    X = random.integers(n_values, size=(n_samples, 3)).astype(float)
    if misleads_sample:  # the rows that bracket the first median are the lowest
        X[:: int(2 * n_samples ** (1 / 3)) | 1] -= n_values
    expected = by_sorting(X, np.arange(n_samples), 1 << (n_samples - 1).bit_length(), 32)
    for n_threads in (1, 3):
        assert_array_equal(module.kd_order(X, 32, n_threads), [*X[expected].T, expected])
