"""Features of at most two values, such as one-hot columns: finding them, and packing them as bits.

Feature j has bit j % 32 of word j // 32, which is set if its value is the higher of the two. The
bits of the other features mean nothing.
"""

import math
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count
from fastml_kernels.tree.splitter_binary import WORD_BITS

# Fewer binary features than this save less than the passes over their bits cost.
MIN_BINARY_FEATURES = 8
# So many rows are read first, which is all that a table with no binary features costs.
N_PILOT_SAMPLES = 64
# This many values stay in cache through all the steps.
BLOCK_VALUES = 2**16
# The work of one value, for `thread_count`.
VALUE_COST = 20


class BinaryFeatures(NamedTuple):
    """Which features are stored as bits. Each array has an item for each feature."""

    is_binary: Ints
    lowest: Floats  # of a binary feature's values. The two are equal if it is constant.
    highest: Floats

    @property
    def n_words(self) -> int:
        """The number of words that a sample's bits take."""
        return _count_words(len(self.is_binary)) if self.is_binary.any() else 0


def _count_words(n_features: int) -> int:
    """Return the number of words that have a bit for each feature."""
    return -(-n_features // WORD_BITS)


def _find_in_block(X: Matrix) -> BinaryFeatures:
    check_interrupt()
    block = np.asarray(dense(X), float)
    lowest, highest = block.min(axis=0), block.max(axis=0)  # NaN, if a value is missing
    return BinaryFeatures(((block == lowest) | (block == highest)).all(axis=0), lowest, highest)


def _merged(first: BinaryFeatures, second: BinaryFeatures) -> BinaryFeatures:
    found = _find_in_block(np.array([first.lowest, first.highest, second.lowest, second.highest]))
    return found._replace(is_binary=found.is_binary & first.is_binary & second.is_binary)


def find_binary_features(
    X: Matrix, categorical: Collection[int], n_jobs: int | None
) -> BinaryFeatures:
    """Return the numeric features of at most two values and no NaN, or none if they are few."""
    n_samples, n_features = X.shape
    min_count = max(MIN_BINARY_FEATURES, 2 * _count_words(n_features))
    found = _find_in_block(X[: min(N_PILOT_SAMPLES, 1 + BLOCK_VALUES // n_features)])
    found.is_binary[list(categorical)] = False
    if np.count_nonzero(found.is_binary) >= min_count:
        blocks = spans(n_samples, BLOCK_VALUES / n_features)
        n_threads = thread_count(n_jobs, VALUE_COST * n_samples * n_features)

        def find_in_blocks(part: slice) -> BinaryFeatures:
            return reduce(_merged, (_find_in_block(X[rows]) for rows in blocks[part]))

        parts = spans(len(blocks), math.ceil(len(blocks) / n_threads))
        found = reduce(_merged, parallel_map(find_in_blocks, parts, n_threads), found)
    if np.count_nonzero(found.is_binary) < min_count:
        found.is_binary[:] = False
    return found


def pack_bits(X: Matrix, binary: BinaryFeatures, words: Ints, n_jobs: int | None) -> None:
    """Write each sample's bits to `words`, which is (n_samples, binary.n_words) and int32."""
    n_samples, n_features = X.shape

    def pack(rows: slice) -> None:
        is_high = np.zeros((rows.stop - rows.start, WORD_BITS * binary.n_words), bool)
        np.greater(np.asarray(dense(X[rows]), float), binary.lowest, out=is_high[:, :n_features])
        words[rows] = np.packbits(is_high, axis=1, bitorder="little").view("<i4")

    n_threads = thread_count(n_jobs, VALUE_COST * n_samples * n_features)
    parallel_map(pack, spans(n_samples, BLOCK_VALUES / n_features), n_threads)
