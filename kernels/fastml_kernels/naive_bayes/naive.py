"""Naive Bayes on numeric and category columns: what a pass learns, and how new rows are weighed."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import count_by_class
from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.mixture.gaussians import STRIP, Gaussians
from fastml_kernels.naive_bayes.codes import Coding, coded, coding_of
from fastml_kernels.naive_bayes.lookup import look_up, one_product
from fastml_kernels.naive_bayes.normals import USUAL_SMOOTHING, Normals, measure
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import convert, lanes, load, load_masked, maximum, store
from fastml_kernels.runtime.threads import check_interrupt, spans

# Sparse rows are made dense so many values at a time.
DENSE_VALUES = 2**19


class Summary(NamedTuple):
    """All that naive Bayes needs to know of some rows."""

    totals: Floats  # each class's weight
    normals: Normals  # of the numeric columns
    counts: Floats  # (classes, the category columns' codes end to end)

    def joined(self, other: "Summary") -> "Summary":
        """Return the summary of both sets of rows."""
        return Summary(*map(operator.add, self, other))


def _dense_pieces(X: Matrix) -> Iterator[tuple[slice, Floats]]:
    if isinstance(X, np.ndarray):
        yield slice(0, len(X)), X
        return
    for cut in spans(X.shape[0], DENSE_VALUES / X.shape[1]):
        check_interrupt()
        yield cut, row_range(X, cut).toarray()


def _some(X: Floats, columns: Ints) -> Floats:
    return X if len(columns) == X.shape[1] else X.take(columns, axis=1)


@kernel
def _survey(X: Floats, found: Floats) -> None:
    n_columns, width = X.shape[1], lanes(found)
    for i in range(len(X)):
        for j in range(0, n_columns, width):
            x = convert(load_masked(X, (i, j), width, n_columns - j), found)
            whole = (x + 2.0**52) - 2.0**52
            store(found, (0, j), maximum(x, load(found, (0, j), width)))
            oddness = maximum(maximum(x - whole, whole - x), maximum(x - 2.0**51, 0 - x))
            store(found, (1, j), maximum(oddness, load(found, (1, j), width)))


def largest_codes(source: RowSource) -> tuple[Floats, Ints]:
    """Return each column's greatest value, and whether it has any but codes and gaps."""

    def of_block(block: Block) -> Floats:
        found = np.zeros((2, round_up(source.shape[1], STRIP)))
        for _, X in _dense_pieces(block.X):
            _survey(frozen(X), found)
        return found[:, : source.shape[1]]

    largest, oddness = np.max(source.map(of_block, 8 * source.size), axis=0)
    return largest, oddness > 0


def summarise(
    source: RowSource,
    labels: Ints,
    k: int,
    numeric: Ints,
    coding: Coding,
    has_gaps: bool,
    advance: Advance = silent,
) -> Summary:
    """Return the summary of all the rows. Without `has_gaps`, a NaN makes its squares NaN."""

    def of_piece(X: Floats, own: Ints, weights: Floats) -> Summary:
        totals = np.bincount(own, weights, k)
        normals, counts = Normals(*np.empty((3, k, 0))), np.empty((k, 0))
        if len(numeric):
            normals = measure(_some(X, numeric), own, weights, totals, has_gaps)
        if len(coding.columns):
            counts = count_by_class(coded(coding, X), own, weights, k, coding.sizes)
        return Summary(totals, normals, counts)

    def of_block(block: Block) -> Summary:
        own, found = frozen(labels[block.cut], int), None
        for cut, X in _dense_pieces(block.X):
            piece = of_piece(X, own[cut], block.weights[cut])
            found = piece if found is None else found.joined(piece)
        advance(len(own))
        assert found is not None
        return found

    return source.total(of_block, 8 * source.shape[0] * source.shape[1])


class Columns:
    """The classes as a mixture's components: Gaussians of some columns, and tables of others.

    Unless `is_whole`, a column that is alike in all the classes is left out, so that a far value
    there cannot drown the others.
    """

    def __init__(
        self,
        numeric: Ints,
        means: Floats,
        variances: Floats,
        has_gaps: bool,
        columns: Sequence[int],
        tables: Sequence[Floats],
        is_whole: bool,
    ) -> None:
        self.n_components = k = len(means)
        kept = (means != means[0]).any(axis=0) | (variances != variances[0]).any(axis=0) | is_whole
        self._numeric, self._gaussians, self._products = numeric[kept], None, None
        if kept.any():
            if not (variances > 0).all():  # a point is the limit of ever narrower normals
                spread = variances.max(axis=0) + means.var(axis=0)
                variances = np.where(variances > 0, variances, USUAL_SMOOTHING * spread + 1e-300)
            self._gaussians = Gaussians(means[:, kept], variances[:, kept], has_gaps)
        if tables:
            self._coding = coding_of(columns, np.array([own.shape[1] for own in tables]))
            seen = [np.where(own.max(axis=0) > -np.inf, own, 0)[:, None] for own in tables]
            self._products = one_product(seen, [-1] * len(tables))
        self.row_cost = k * (32 + 4 * len(numeric)) + (32 + k) * len(tables)

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln P(x | class) as (classes, rows padded to strips)."""
        if self._gaussians and not self._products and isinstance(X, np.ndarray):
            return self._gaussians.weigh(_some(X, self._numeric), scratch)
        table = scratch("columns' table", self.n_components, round_up(X.shape[0], STRIP))
        table[:] = 0
        for cut, rows in _dense_pieces(X):
            if self._gaussians:
                found = self._gaussians.weigh(_some(rows, self._numeric), scratch)
                table[:, cut] += found[:, : len(rows)]
            if self._products:
                codes = coded(self._coding, rows)
                table[:, cut] += look_up(self._products, codes, self.n_components).T
        return table
