"""Each component's weighted sums of x − anchor and of its squares or products.

`shares` is (components, rows), and may be padded.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.linalg.transpose import add_tile, transpose_rows
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    fma,
    lane_sum,
    load,
    load_column,
    load_masked,
    store,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)

# Rows that every component takes in turn, while they are in cache.
CHUNK = 256
NEGLIGIBLE = 2.0**-64


class Moments(NamedTuple):
    """Σ r, Σ r·d, and Σ r·d² or the upper triangle of Σ r·d·dᵀ. Columns are padded to strips."""

    counts: Floats
    firsts: Floats
    seconds: Floats


@inline
def _add_column(column: Floats, shares: Floats, anchor: float, gap: Any) -> tuple[float, float]:
    """Return Σ r·d and Σ r·d². `gap` is empty, or the mean and the variance of a NaN."""
    width = strip_lanes(column)
    firsts = seconds = zeros(column, width)
    for i in range(0, len(shares), width):
        d, share = load(column, i, width) - anchor, load(shares, i, width)
        if len(gap):
            seconds = fma(where(d == d, zeros(column, width), gap[1]), share, seconds)
            d = where(d == d, d, gap[0] - anchor)
        firsts, seconds = firsts + share * d, fma(share * d, d, seconds)
    return lane_sum(firsts), lane_sum(seconds)


@kernel
def add_diagonal(
    X: Floats, shares: Floats, anchors: Floats, gaps: Floats, sums: Moments, room: Floats
) -> None:
    """Add to the sums. Rows lie across the lanes. `room` is a turned chunk and one more line."""
    width = strip_lanes(X)
    for first in range(0, len(X), CHUNK):
        n_rows = min(CHUNK, len(X) - first)
        own = room[-1, : (n_rows + width - 1) // width * width]
        transpose_rows(X, first, len(own), room[:-1])
        for k in range(len(anchors)):
            total = zeros(X, width)
            for i in range(0, n_rows, width):
                share = load_masked(shares, (k, first + i), width, n_rows - i)
                share = where(share > NEGLIGIBLE, share, 0)
                store(own, i, share)
                total += share
            sums.counts[k] += lane_sum(total)
            for j in range(X.shape[1] if lane_sum(total) else 0):
                found = _add_column(room[j], own, anchors[k, j], gaps[k, j])
                sums.firsts[k, j] += found[0]
                sums.seconds[k, j] += found[1]


@inline
def _list_rows(shares: Floats, rows: Ints, weights: Floats) -> int:
    count, coming = 0, shares[0]
    for i in range(len(shares)):
        share, coming = coming, shares[np.uint64(min(i + 1, len(shares) - 1))]
        rows[np.uint64(count)], weights[np.uint64(count)] = i, share
        count += share > NEGLIGIBLE
    return count


@kernel
def add_full(
    X: Floats,
    shares: Floats,
    anchors: Floats,
    sums: Moments,
    rows: Ints,
    weights: Floats,
    room: Floats,
) -> None:
    """Add to the sums. Most shares are next to nothing, so a component lists the rows that count.

    `room` is (2, strips, CHUNK, a strip's lanes).
    """
    width, n_columns = strip_lanes(X), X.shape[1]
    for first in range(0, len(X), CHUNK):
        some = X[first : first + CHUNK]
        for k in range(len(anchors)):
            count = _list_rows(shares[k, first : first + len(some)], rows, weights)
            for j in range(0, n_columns, width):
                anchor, firsts, total = load(anchors, (k, j), width), zeros(X, width), 0.0
                for i in range(count):
                    d = load_masked(some, (rows[i], j), width, n_columns - j) - anchor
                    store(room, (0, j // width, i, 0), d)
                    store(room, (1, j // width, i, 0), d * weights[i])
                    firsts, total = fma(d, weights[i], firsts), total + weights[i]
                store(sums.firsts, (k, j), load(sums.firsts, (k, j), width) + firsts)
                sums.counts[k] += total if j == 0 else 0.0
            for a in range(0, n_columns if count else 0, TILE_ROWS):
                weighted = room[1, a // width].reshape(-1, 1)[a % width :]
                for strip in range(a // width, room.shape[1]):
                    centred, tile = room[0, strip], zero_tile(X)
                    for i in range(count):
                        column = load_column(weighted, i * width, 0)
                        tile = fma(column, load(centred, (i, 0), width), tile)
                    add_tile(sums.seconds[k], a, strip * width, tile)
