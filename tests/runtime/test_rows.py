import functools
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.seeding import kmeans_plusplus
from fastml_kernels.data import rows as row_source
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows, block_spans
from fastml_kernels.runtime.streams import stream


class RowsOnDisk(ArrayRows):
    """A source that has no whole array to give: it converts one part of a file at a time."""

    def __init__(self, X, folder):
        np.save(folder / "X.npy", np.asfortranarray(X))
        super().__init__(np.load(folder / "X.npy", mmap_mode="r"))

    def _converted_by_threads(self, X):
        assert len(X) < self.shape[0] / 2, "only a part may be read"
        return super()._converted_by_threads(X)

    def take(self, rows):
        assert len(rows) < 300, "only a few rows may be taken"
        return super().take(rows)


def test_kmeans_needs_no_whole_array(tmp_path, random, monkeypatch):
    monkeypatch.setattr(row_source, "MAX_BLOCK_VALUES", 2**15)
    monkeypatch.setattr("fastml_kernels.data.chunks.MAX_CHUNK_ROWS", 2000)
    X = random.normal(size=(30_000, 10))

    def fit(source):
        start = kmeans_plusplus(source, 9, stream(0)).centres
        start[-1] = 1e3  # so that a cluster is left empty
        return lloyd(source, start, 10, 1e-4)

    for found, expected in zip(fit(RowsOnDisk(X, tmp_path)), fit(ArrayRows(X)), strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 10**7), (65_537, 2), (10**7 + 1, 33)])
def test_blocks_cover_the_rows_and_are_bounded(shape):
    cuts = block_spans(shape[0], shape[0] * shape[1])
    assert [cut.start for cut in cuts] + [shape[0]] == [0] + [cut.stop for cut in cuts]
    assert (cuts[0].stop - 1) * shape[1] <= row_source.MAX_BLOCK_VALUES


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
def test_blocks_are_converted_and_summed_in_order(container, random):
    X = random.integers(-9, 9, (70_000, 5))
    source = ArrayRows(container(X), random.random(len(X)), n_jobs=3)
    assert set(source.map(lambda block: block.X.dtype, np.inf)) == {np.dtype(float)}

    def weighted_sum(block):
        return (block.X * block.sample_weight[:, None]).sum()

    expected = functools.reduce(operator.add, source.map(weighted_sum, 0))
    assert source.total(weighted_sum, np.inf) == expected


def test_magnitude():
    assert max_abs(np.int8([[-128, 5]])) == 128
    assert max_abs(sparse.csr_array((3, 3))) == 0
    X = np.ones((300_000, 2))
    X[-1] = np.nan, -4
    assert np.isnan(max_abs(X))
    assert max_abs(X, skip_nan=True) == 4


@pytest.mark.parametrize(
    ("form", "is_kept"), [("fortran", True), ("integers", True), ("float32", False), ("map", False)]
)
def test_only_odd_arrays_in_memory_stay_converted(form, is_kept, tmp_path):
    X = np.arange(12.0).reshape(4, 3)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    given = {
        "fortran": np.asfortranarray(X),
        "integers": X.astype(int),
        "float32": np.float32(X),
        "map": np.load(tmp_path / "X.npy", "r"),
    }
    source = ArrayRows(given[form], dtype=float)
    seen = [source.map(lambda block: block.X, 0)[0] for _ in range(4)]
    assert_array_equal(seen, [X] * 4)
    assert seen[0] is not seen[1]
    assert (seen[2] is seen[3]) == is_kept
    assert source.astype(np.float32).map(lambda block: block.X.dtype, 0) == [np.float32]


@pytest.mark.parametrize("n_threads", [1, 2])
def test_a_total_leaves_its_terms_alone(n_threads):
    """The terms may be a block's own state, and a later one may have a wider dtype."""
    terms = [(np.full(3, i + 0.5 if i > 40 else i), [i]) for i in range(50)]
    sums, listed = row_source.ordered_total(terms.__getitem__, range(50), n_threads)
    assert sums.tolist() == [1225 + 4.5] * 3
    assert listed == [int(term[0]) for term, _ in terms] == list(range(50))


@pytest.mark.parametrize("order", "CF")
def test_many_rows_are_taken_and_reordered_by_threads(order, random):
    X = np.asarray(random.normal(size=(40_000, 11)), order=order)
    source, rows = ArrayRows(X, n_jobs=3), random.integers(len(X), size=30_000)
    assert_array_equal(source.take(rows), X[rows])
    block, _ = source.in_one_block(0, X.size)
    assert block.X.flags.c_contiguous
    assert_array_equal(block.X, X)
