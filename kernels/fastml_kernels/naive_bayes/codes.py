"""Encoding features as int32 codes: a category's index, or the index of a numeric value's bin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel

# The code of a missing value or an unseen category.
MISSING = -1


class FeatureEncoding(NamedTuple):
    """How to encode some features of X. The first three arrays have an entry for each."""

    features: Ints  # their columns of X
    cardinalities: Ints
    edge_offsets: Ints  # where a feature's upper bin edges start, or −1 if it is categorical
    bin_edges: Floats


def make_encoding(
    features: Sequence[int], cardinalities: Ints, bin_edges: Sequence[Floats] = ()
) -> FeatureEncoding:
    """Return the encoding of these features. A feature that has no bin edges is categorical."""
    n_edges = np.array([len(edges) for edges in bin_edges] or [0] * len(cardinalities), int)
    return FeatureEncoding(
        features=frozen(features, int),
        cardinalities=frozen(cardinalities, int),
        edge_offsets=frozen(np.where(n_edges > 0, n_edges.cumsum() - n_edges, -1)),
        bin_edges=frozen(np.concatenate([[], *bin_edges])),
    )


@inline
def category_code(x: float, cardinality: int) -> int:
    """Return a categorical feature's value as an integer, or `MISSING` if it is out of range."""
    return int(x) if 0 <= x < cardinality else MISSING


@inline
def _find_bin(bin_edges: Floats, offset: int, n_bins: int, x: float) -> int:
    """Return the first of the bins from `offset` on whose upper edge is at least x.

    This binary search multiplies by its comparisons, since branches on them would be mispredicted.
    """
    low = offset
    while n_bins > 1:
        half = n_bins >> 1
        low += half * (bin_edges[np.uint64(low + half - 1)] < x)
        n_bins -= half
    return low - offset


@kernel
def _encode_features(encoding: FeatureEncoding, X: Floats, codes: Ints) -> None:
    """Write the code of X[i, features[j]] to codes[i, j], where `codes` has a row for each of X.

    A numeric feature is binned. A categorical one holds codes already, which are only checked. NaN,
    or a code outside the feature's range, becomes `MISSING`.
    """
    for i in range(len(X)):
        for j in range(len(encoding.features)):
            x = X[i, np.uint64(encoding.features[j])]
            cardinality = encoding.cardinalities[j]
            edge_offset = encoding.edge_offsets[j]
            if edge_offset < 0:
                codes[i, j] = category_code(x, cardinality)
            else:
                code = _find_bin(encoding.bin_edges, edge_offset, cardinality, x)
                codes[i, j] = MISSING if np.isnan(x) else code


def encode_features(encoding: FeatureEncoding, X: Floats, out: Ints | None = None) -> Ints:
    """Return the codes of X. If `out` has further columns, they are left as they are."""
    if out is None:
        out = np.empty((len(X), len(encoding.features)), np.int32)
    _encode_features(encoding, working(X), out)
    return out
