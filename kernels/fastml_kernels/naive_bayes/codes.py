"""Columns as codes: (rows, columns) int32, where −1 is a value that is missing or unknown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import kernel

GAP = -1


class Coding(NamedTuple):
    """Column j holds codes already if `starts[j]` < 0. Else its bins are cut at `edges[start:]`."""

    columns: Ints  # of X
    sizes: Ints
    starts: Ints
    edges: Floats


def coding_of(columns: Sequence[int], sizes: Ints, edges: Sequence[Floats] = ()) -> Coding:
    """Return the coding of these columns. Those with no edges at all hold codes."""
    lengths = np.array([len(own) for own in edges] or [0] * len(sizes), int)
    starts = np.where(lengths > 0, lengths.cumsum() - lengths, -1)
    joined = frozen(np.concatenate([[], *edges]))
    return Coding(frozen(columns, int), frozen(sizes, int), frozen(starts), joined)


@kernel
def _code(coding: Coding, X: Floats, out: Ints) -> None:
    for i in range(len(X)):
        for j in range(len(coding.columns)):
            x, size, start = X[i, np.uint64(coding.columns[j])], coding.sizes[j], coding.starts[j]
            if start < 0:
                out[i, j] = int(x) if 0 <= x < size else GAP
                continue
            low = start
            while size > 1:  # a binary search whose steps do not depend on the value
                half = size >> 1
                low += half * (coding.edges[np.uint64(low + half - 1)] < x)
                size -= half
            out[i, j] = low - start if x == x else GAP


def coded(coding: Coding, X: Floats, out: Ints | None = None) -> Ints:
    """Return the codes of some rows. Further columns of `out` are left alone."""
    out = np.empty((len(X), len(coding.columns)), np.int32) if out is None else out
    _code(coding, working(X), out)
    return out
