import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml_kernels.linalg import symmetry
from fastml_kernels.runtime.arrays import dense


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(symmetry, "BLOCK_SIDE", 2)
    monkeypatch.setattr(symmetry, "ENTRIES_PER_BAND", 10)


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_array])
def test_one_odd_entry_is_found_in_any_block(container):
    even = -8.0 - np.add.outer(range(5), range(5))
    assert symmetry.is_symmetric(container(even), 0, 0, n_threads=1)
    for place in itertools.permutations(range(5), 2):
        odd = even.copy()
        odd[place] += 0.5
        A = container(odd)
        assert not symmetry.is_symmetric(A, rtol=0.01, atol=0.1, n_threads=1)
        assert symmetry.is_symmetric(A, rtol=0.1, atol=0, n_threads=1)
        assert symmetry.is_symmetric(A, rtol=0, atol=0.5, n_threads=1)
        mean, asymmetry = symmetry.symmetrised(A, n_threads=2)
        assert asymmetry == symmetry.asymmetry_of(A, n_threads=1) == 0.5
        assert_array_equal(dense(mean), (odd + odd.T) / 2)


def test_infinity_must_be_mirrored():
    A = np.array([[0, np.inf, 1], [np.inf, 0, 1], [1, 1, 0]])
    A[0, 2] += 1e-9
    assert symmetry.is_symmetric(A, rtol=1e-7, atol=0, n_threads=1)
    A[1, 0] = 1e300
    assert not symmetry.is_symmetric(A, rtol=1e-7, atol=0, n_threads=1)
