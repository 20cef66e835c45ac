"""The split search on binary features, which a row of ranks holds as bits (`ranks_binary.py`).

Such a feature has one split: the samples without its bit, whose rank is 1, go left. So a lane needs
no keys and no histogram, only the sums of those samples, and they stay in registers.

`matrix` is that of `DenseRanks`, and its columns from `first_word` on hold the bits.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.lane_shuffle import take_lanes
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    full_like,
    lanes,
    load,
    load_masked,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.tree.criteria import COUNT, FIRST_SLOT, MAX_SCORE, N_BASE_SUMS, WEIGHT
from fastml_kernels.tree.gathering import HALF_LANES
from fastml_kernels.tree.node import Node
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_sorted import evaluate_split
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    SplitWorkspace,
)

WORD_SHIFT = 5
WORD_BITS = 2**WORD_SHIFT
LOW_RANK, HIGH_RANK = 1, 2


@inline
def word_of(feature: Any) -> Any:
    """Return which of a row's words has the feature's bit. It takes a vector too."""
    return feature >> WORD_SHIFT


@inline
def bit_of(word: Any, feature: Any) -> Any:
    """Return a feature's bit, given its word. It takes vectors too."""
    return (word >> (feature & (WORD_BITS - 1))) & 1


@inline
def find_varying_bits(matrix: Ints, first_word: int, samples: Ints, varying: Ints) -> None:
    """Write, for each word, the bits that are set in some of the samples but not in all."""
    for column in range(first_word, matrix.shape[1], LANES):
        n_left = matrix.shape[1] - column
        in_any = in_all = load_masked(matrix, (samples[0], column), LANES, n_left)
        for i in range(len(samples)):
            words = load_masked(matrix, (samples[i], column), LANES, n_left)
            in_any = in_any | words
            in_all = in_all & words
        store(varying, column - first_word, in_any - in_all)


@inline
def _sum_left_children(
    matrix: Ints, first_word: int, context: Any, samples: Ints, features: Vector, is_short: bool
) -> None:
    """Write sum k of the left child of each lane's feature to `lane_sums[k·LANES + lane]`.

    `is_short` says that one vector holds all a row's words. As a constant, it leaves no branch.
    """
    base_sums = context.stats.base_sums
    by_lane = context.workspace.lane_sums
    n_words = matrix.shape[1] - first_word
    word_numbers = word_of(features)
    one = full_like(features, 1)
    weight = slot_sum = zeros(base_sums, lanes(features))
    count = full_like(features, 0)
    for i in range(len(samples)):
        if is_short:
            all_words = load_masked(matrix, (samples[i], first_word), LANES, n_words)
            words = take_lanes(all_words, word_numbers)
        else:
            words = take(matrix[samples[i]], word_numbers + first_word)
        is_left = one - bit_of(words, features)
        count = count + is_left
        factor = convert(is_left, base_sums)
        weight = fma(factor, base_sums[i, WEIGHT], weight)
        slot_sum = fma(factor, base_sums[i, FIRST_SLOT], slot_sum)
    store(by_lane, WEIGHT * LANES, weight)
    store(by_lane, COUNT * LANES, convert(count, base_sums))
    store(by_lane, FIRST_SLOT * LANES, slot_sum)


@inline
def search_binary_features(
    matrix: Ints,
    first_word: int,
    context: Any,
    node: Node,
    samples: Ints,
    lane_table: Ints,
    n_lanes: int,
) -> None:
    """Evaluate the split of each of the first `n_lanes` lanes' features, in a node of one slot.

    The other lanes must hold a feature too.
    """
    features = load(lane_table, (FEATURE, 0), LANES)
    if matrix.shape[1] - first_word > LANES:
        _sum_left_children(matrix, first_word, context, samples, features, False)
    elif n_lanes > HALF_LANES:
        _sum_left_children(matrix, first_word, context, samples, features, True)
    else:
        first_features = load(lane_table, (FEATURE, 0), HALF_LANES)
        _sum_left_children(matrix, first_word, context, samples, first_features, True)
    by_lane = context.workspace.lane_sums
    left = context.workspace.sums[:N_BASE_SUMS]
    left[MAX_SCORE] = 0  # no gain depends on it
    for lane in range(n_lanes):
        left[WEIGHT] = by_lane[np.uint64(WEIGHT * LANES + lane)]
        left[COUNT] = by_lane[np.uint64(COUNT * LANES + lane)]
        left[FIRST_SLOT] = by_lane[np.uint64(FIRST_SLOT * LANES + lane)]
        scan, sign = lane_table[SCAN, lane], lane_table[SIGN, lane]
        evaluate_split(context.stats, context.limits, node, left, scan, sign, LOW_RANK)


@inline
def words_to_ranks(is_binary: Vector, workspace: SplitWorkspace, n_samples: int) -> None:
    """Replace the words in these lanes of the keys by their features' ranks, which must vary."""
    lane_table = workspace.lane_table
    features = load(lane_table, (FEATURE, 0), LANES)
    for i in range(n_samples):
        keys = load(workspace.keys, (i, 0), LANES)
        store(workspace.keys, (i, 0), where(is_binary, LOW_RANK + bit_of(keys, features), keys))
    min_keys = where(is_binary, LOW_RANK, load(lane_table, (MIN_KEY, 0), LANES))
    max_keys = where(is_binary, HIGH_RANK, load(lane_table, (MAX_KEY, 0), LANES))
    store(lane_table, (MIN_KEY, 0), min_keys)
    store(lane_table, (MAX_KEY, 0), max_keys)
