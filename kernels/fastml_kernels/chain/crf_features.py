"""A conditional random field's features: pairs of a token's attribute and a *cell*.

A cell is a label, or a pair of labels, as a place in a step's padded table. An attribute that goes
with many cells has a whole line of weights, which is added a vector at a time. The others, mostly
rare words, list their few cells.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import fma, lanes, load, prefetch, store

# An attribute gets a whole line if it uses one of so many cells.
MOST_WASTE = 8
# Weights are fetched so many uses early.
AHEAD = 16


class Layout(NamedTuple):
    """Attribute a's weights start at `firsts[a]`, or it has none if that is −1.

    Those before `n_whole` are whole lines. Any other's end at `ends` of its first.
    """

    firsts: Ints
    ends: Ints
    cells: Ints  # of each weight
    n_whole: int


class Listed(NamedTuple):
    """Uses of attributes, in the tokens' order: token t's are `starts[t]:starts[t + 1]`."""

    starts: Ints
    tokens: Ints
    places: Ints  # of the attribute's first weight
    values: Floats


class Uses(NamedTuple):
    """The uses of attributes that have whole lines, and of the others."""

    wholes: Listed
    others: Listed


def uses_of(X: Matrix, layout: Layout) -> Uses:
    """Return the uses of a CSR matrix of attributes."""
    firsts, tokens = layout.firsts[X.indices], np.arange(X.shape[0]).repeat(np.diff(X.indptr))

    def chosen(is_kept: Ints) -> Listed:
        starts, kept = np.append(0, is_kept.cumsum())[X.indptr], np.flatnonzero(is_kept)
        return Listed(
            *map(frozen, (starts, tokens[kept], firsts[kept], X.data[kept].astype(float)))
        )

    is_whole = (firsts >= 0) & (firsts < layout.n_whole)
    return Uses(chosen(is_whole), chosen(firsts >= layout.n_whole))


def lay_out(attributes: Ints, cells: Ints, n_attributes: int, n_cells: int) -> tuple[Layout, Ints]:
    """Return the layout of features that are sorted by attribute, and each one's place in it."""
    counts = np.bincount(attributes, minlength=n_attributes)
    is_whole = counts * MOST_WASTE >= n_cells
    wholes, others = is_whole * n_cells, counts * ~is_whole
    ends = np.where(is_whole, wholes.cumsum(), wholes.sum() + others.cumsum())
    starts = ends - wholes - others
    ranks = np.arange(len(cells)) - (counts.cumsum() - counts)[attributes]
    places = starts[attributes] + np.where(is_whole[attributes], cells, ranks)
    of_weights = np.zeros((2, wholes.sum() + others.sum()), np.uint32)
    of_weights[:, places] = ends[attributes], cells
    firsts = np.where(counts > 0, starts, -1)
    return Layout(
        frozen(firsts), frozen(of_weights[0]), frozen(of_weights[1]), int(wholes.sum())
    ), places


@inline
def _of_tokens(uses: Listed, first: int, count: int) -> tuple[Ints, Ints, Floats]:
    begin, end = uses.starts[first], uses.starts[first + count]
    return uses.tokens[begin:end], uses.places[begin:end], uses.values[begin:end]


@inline
def _exchange(
    uses: Uses, first: int, layout: Layout, table: Floats, weights: Floats, is_scoring: bool
) -> None:
    """For each use and cell, add value × weight to the table, or value × table to the weight."""
    width, n_cells, cells = lanes(table), table.shape[1], table.reshape(-1)
    tokens, places, values = _of_tokens(uses.wholes, first, len(table))
    for k in range(len(tokens)):
        line, place, value = (tokens[k] - first) * n_cells, places[k], values[k]
        coming = places[np.uint64(min(k + AHEAD, len(places) - 1))]
        for j in range(0, n_cells, width):
            prefetch(weights, coming + j)
            cell, weight = load(cells, line + j, width), load(weights, place + j, width)
            if is_scoring:
                store(cells, line + j, fma(weight, value, cell))
            else:
                store(weights, place + j, fma(cell, value, weight))
    tokens, places, values = _of_tokens(uses.others, first, len(table))
    for k in range(len(tokens)):
        line, value = (tokens[k] - first) * n_cells, values[k]
        coming = places[np.uint64(min(k + AHEAD, len(places) - 1))]
        prefetch(weights, coming)
        prefetch(layout.cells, coming)
        prefetch(layout.ends, coming)
        for place in range(places[k], layout.ends[np.uint64(places[k])]):
            at, own = np.uint64(line + layout.cells[np.uint64(place)]), np.uint64(place)
            if is_scoring:
                cells[at] += value * weights[own]
            else:
                weights[own] += value * cells[at]


@kernel
def score_cells(
    uses: Uses, first: int, layout: Layout, weights: Floats, base: Floats, table: Floats
) -> None:
    """Write base + Σ value·weight for each cell of the tokens from `first` on."""
    for t in range(len(table)):
        for j in range(0, len(base), lanes(table)):
            store(table, (t, j), load(base, j, lanes(table)))
    _exchange(uses, first, layout, table, weights, True)


@kernel
def add_expected(uses: Uses, first: int, layout: Layout, table: Floats, sums: Floats) -> None:
    """Add value × its cell's probability to each feature's sum."""
    _exchange(uses, first, layout, table, sums, False)
