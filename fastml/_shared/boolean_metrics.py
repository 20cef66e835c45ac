"""Distances between rows of true and false, from counts of bits, 64 features at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import spans

# The pairs of words that are compared at a time. Their counts stay in cache for the formula.
WORDS_PER_BLOCK = 2**15


class _Counts(NamedTuple):
    """How many features are true in both of two rows, and in each."""

    both: Floats  # (n_first, n_second)
    first: Floats  # (n_first, 1)
    second: Floats  # (n_second,)
    n_features: int


def _dice(counts: _Counts) -> Floats:
    total = counts.first + counts.second
    return (total - 2 * counts.both) / total


def _jaccard(counts: _Counts) -> Floats:
    either = counts.first + counts.second - counts.both
    return (either - counts.both) / np.maximum(either, 1)


def _rogers_tanimoto(counts: _Counts) -> Floats:
    unequal = counts.first + counts.second - 2 * counts.both
    return 2 * unequal / (counts.n_features + unequal)


def _russell_rao(counts: _Counts) -> Floats:
    return (counts.n_features - counts.both) / counts.n_features


def _sokal_sneath(counts: _Counts) -> Floats:
    unequal = counts.first + counts.second - 2 * counts.both
    return 2 * unequal / (2 * unequal + counts.both)


def _yule(counts: _Counts) -> Floats:
    neither = counts.n_features - counts.first - counts.second + counts.both
    discordant = (counts.first - counts.both) * (counts.second - counts.both)
    return 2 * discordant / np.maximum(counts.both * neither + discordant, 1)


BOOLEAN_METRICS: dict[str, Callable[[_Counts], Floats]] = {
    "dice": _dice,
    "jaccard": _jaccard,
    "rogerstanimoto": _rogers_tanimoto,
    "russellrao": _russell_rao,
    "sokalmichener": _rogers_tanimoto,
    "sokalsneath": _sokal_sneath,
    "yule": _yule,
}


def _words(X: Floats) -> Ints:
    """Return the rows as bits, (n_words, n_rows). Any value but zero is true."""
    n_rows, n_features = X.shape
    packed = np.zeros((n_rows, 8 * -(-n_features // 64)), np.uint8)
    packed[:, : -(-n_features // 8)] = np.packbits(np.asarray(X, bool), axis=1)
    return np.ascontiguousarray(packed.view(np.uint64).T)


def _count_bits(words: Ints) -> Floats:
    return np.bitwise_count(words).sum(axis=0, dtype=np.int32).astype(np.float64)


def boolean_distances(name: str, X: Floats, Y: Floats) -> Floats:
    """Return the matrix of one of `BOOLEAN_METRICS`. As in SciPy, some are NaN for zero rows."""
    first, second = _words(X), _words(Y)
    n_first, n_second = _count_bits(first)[:, None], _count_bits(second)
    distances = np.empty((len(X), len(Y)))
    for span in spans(len(X), WORDS_PER_BLOCK / max(second.size, 1)):
        both = _count_bits(first[:, span, None] & second[:, None, :])
        with np.errstate(invalid="ignore"):
            distances[span] = BOOLEAN_METRICS[name](
                _Counts(both, n_first[span], n_second, X.shape[1])
            )
    return distances
