"""The kernels for a CRF's features: scoring tokens, and summing the features' expected values.

A feature pairs an attribute of a token with a *cell*: a label, or a pair of labels, as an index
into a step's padded table. An attribute that occurs with many cells is *dense*: it has a weight for
every cell, and is processed with SIMD vectors. The others, mostly rare words, are *sparse*: they
list their few cells.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.chain.model import unsigned
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import fma, lanes, load, prefetch, store

# An attribute is dense if it occurs with at least one in this many cells. A larger value vectorises
# more attributes, and stores more unused weights.
MAX_CELLS_PER_FEATURE = 8
# Weights are prefetched this many occurrences early: enough to hide a cache miss, and few enough
# that they are still in cache when they are used.
PREFETCH_DISTANCE = 16


class WeightLayout(NamedTuple):
    """The positions of the attributes' weights in a flat array, with the dense attributes first."""

    starts: Ints  # for each attribute, the position of its first weight, or −1 if it has none
    ends: Ints  # for each position, the end of its attribute's weights
    cells: Ints  # for each position, its cell
    n_dense: int  # the number of positions that belong to dense attributes


class OccurrenceList(NamedTuple):
    """Occurrences of attributes in tokens. Those of token t are `indptr[t]:indptr[t + 1]`."""

    indptr: Ints
    tokens: Ints
    positions: Ints  # of the attribute's first weight
    values: Floats


class Occurrences(NamedTuple):
    """The occurrences of the dense and of the sparse attributes."""

    dense: OccurrenceList
    sparse: OccurrenceList


def list_occurrences(X: Matrix, layout: WeightLayout) -> Occurrences:
    """Return the occurrences in a CSR matrix of (n_tokens, n_attributes) that have weights."""
    positions = layout.starts[X.indices]
    tokens = np.arange(X.shape[0]).repeat(np.diff(X.indptr))

    def select(is_kept: Ints) -> OccurrenceList:
        kept = np.flatnonzero(is_kept)
        return OccurrenceList(
            indptr=frozen(np.append(0, is_kept.cumsum())[X.indptr]),
            tokens=frozen(tokens[kept]),
            positions=frozen(positions[kept]),
            values=frozen(X.data[kept], float),
        )

    is_dense = (positions >= 0) & (positions < layout.n_dense)
    return Occurrences(dense=select(is_dense), sparse=select(positions >= layout.n_dense))


def lay_out_weights(
    attributes: Ints, cells: Ints, n_attributes: int, n_cells: int
) -> tuple[WeightLayout, Ints]:
    """Return the layout of features that are sorted by attribute, and each feature's position."""
    counts = np.bincount(attributes, minlength=n_attributes)
    is_dense = counts * MAX_CELLS_PER_FEATURE >= n_cells
    dense_sizes = np.where(is_dense, n_cells, 0)
    sparse_sizes = np.where(is_dense, 0, counts)
    n_dense = int(dense_sizes.sum())
    ends = np.where(is_dense, dense_sizes.cumsum(), n_dense + sparse_sizes.cumsum())
    starts = ends - dense_sizes - sparse_sizes
    ranks_in_attribute = np.arange(len(cells)) - (counts.cumsum() - counts)[attributes]
    positions = starts[attributes] + np.where(is_dense[attributes], cells, ranks_in_attribute)

    end_by_position, cell_by_position = np.zeros((2, n_dense + sparse_sizes.sum()), np.uint32)
    end_by_position[positions] = ends[attributes]
    cell_by_position[positions] = cells
    layout = WeightLayout(
        starts=frozen(np.where(counts > 0, starts, -1)),
        ends=frozen(end_by_position),
        cells=frozen(cell_by_position),
        n_dense=n_dense,
    )
    return layout, positions


@inline
def _in_tokens(
    occurrences: OccurrenceList, first_token: int, n_tokens: int
) -> tuple[Ints, Ints, Floats]:
    """Return the tokens, positions and values of the occurrences in a range of tokens."""
    start, end = occurrences.indptr[first_token], occurrences.indptr[first_token + n_tokens]
    return (
        occurrences.tokens[start:end],
        occurrences.positions[start:end],
        occurrences.values[start:end],
    )


@inline
def _position_to_prefetch(positions: Ints, k: int) -> int:
    return positions[unsigned(min(k + PREFETCH_DISTANCE, len(positions) - 1))]


@inline
def _prefetch_sparse(layout: WeightLayout, weights: Floats, position: int) -> None:
    prefetch(weights, position)
    prefetch(layout.cells, position)
    prefetch(layout.ends, position)


@kernel
def score_cells(
    occurrences: Occurrences,
    first_token: int,
    layout: WeightLayout,
    weights: Floats,
    base: Floats,
    scores: Floats,
) -> None:
    """Write the log-potentials scores[t, c] = base[c] + Σₐ X[first_token + t, a]·weight[a, c].

    `scores` is (n_tokens, n_cells), and `weights` is flat, as `layout` describes it.
    """
    n_lanes = lanes(scores)
    n_tokens, n_cells = scores.shape
    flat = scores.reshape(-1)
    for t in range(n_tokens):
        for c in range(0, n_cells, n_lanes):
            store(scores, (t, c), load(base, c, n_lanes))

    tokens, positions, values = _in_tokens(occurrences.dense, first_token, n_tokens)
    for k in range(len(tokens)):
        row_start = (tokens[k] - first_token) * n_cells
        position, value = positions[k], values[k]
        upcoming = _position_to_prefetch(positions, k)
        for c in range(0, n_cells, n_lanes):
            prefetch(weights, upcoming + c)
            score = load(flat, row_start + c, n_lanes)
            store(flat, row_start + c, fma(load(weights, position + c, n_lanes), value, score))

    tokens, positions, values = _in_tokens(occurrences.sparse, first_token, n_tokens)
    for k in range(len(tokens)):
        row_start = (tokens[k] - first_token) * n_cells
        value = values[k]
        _prefetch_sparse(layout, weights, _position_to_prefetch(positions, k))
        for p in range(positions[k], layout.ends[unsigned(positions[k])]):
            flat[unsigned(row_start + layout.cells[unsigned(p)])] += value * weights[unsigned(p)]


@kernel
def add_expected_values(
    occurrences: Occurrences,
    first_token: int,
    layout: WeightLayout,
    marginals: Floats,
    sums: Floats,
) -> None:
    """Add the features' expected values: sum[a, c] += Σₜ X[first_token + t, a]·marginals[t, c].

    `marginals` is (n_tokens, n_cells), and `sums` is flat, as `layout` describes it.
    """
    n_lanes = lanes(marginals)
    n_tokens, n_cells = marginals.shape
    flat = marginals.reshape(-1)

    tokens, positions, values = _in_tokens(occurrences.dense, first_token, n_tokens)
    for k in range(len(tokens)):
        row_start = (tokens[k] - first_token) * n_cells
        position, value = positions[k], values[k]
        upcoming = _position_to_prefetch(positions, k)
        for c in range(0, n_cells, n_lanes):
            prefetch(sums, upcoming + c)
            total = load(sums, position + c, n_lanes)
            store(sums, position + c, fma(load(flat, row_start + c, n_lanes), value, total))

    tokens, positions, values = _in_tokens(occurrences.sparse, first_token, n_tokens)
    for k in range(len(tokens)):
        row_start = (tokens[k] - first_token) * n_cells
        value = values[k]
        _prefetch_sparse(layout, sums, _position_to_prefetch(positions, k))
        for p in range(positions[k], layout.ends[unsigned(positions[k])]):
            sums[unsigned(p)] += value * flat[unsigned(row_start + layout.cells[unsigned(p)])]
