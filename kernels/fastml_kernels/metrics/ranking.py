"""The counts of the ROC and precision-recall curves, the rank loss (1 − AUC), and the cost curve.

The scores of each class are sorted separately, which needs no argsort of the labels. One merge of
the two, from the highest score down, then visits every threshold.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# The scores that a thread takes at a time.
BLOCK_SAMPLES = 2**18
# Weights are scaled down to at most 2 to this power, so that their products stay finite.
MAX_WEIGHT_EXPONENT = 256
# One sort may be this many times a thread's even part of the scores. Longer ones are halved first.
MAX_IMBALANCE = 1.4
_NO_WEIGHTS = frozen(np.empty(0))


class SortedScores(NamedTuple):
    """One class's scores in increasing order, and their weights, which are empty if all are 1."""

    scores: Floats
    weights: Floats

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum() if len(self.weights) else len(self.scores))

    def between(self, low: float, high: float) -> "SortedScores":
        """Return the scores in [low, high)."""
        rows = slice(*self.scores.searchsorted(np.array([low, high], self.scores.dtype)))
        return SortedScores(self.scores[rows], self.weights[rows])


class ThresholdCounts(NamedTuple):
    """The distinct scores, decreasing, and the weight of each class that scores at least each."""

    thresholds: Floats
    false_positives: Floats
    true_positives: Floats


@kernel
def _partition_by_class(
    scores: Floats, is_positive: Ints, out: Floats, next_negative: int, next_positive: int
) -> None:
    """Copy the negatives' scores to `out[next_negative:]`, and the others to `out[next_positive:]`.

    The positions advance without a branch, since the classes are unpredictable.
    """
    for i in range(len(scores)):
        out[np.uint64(next_positive if is_positive[i] else next_negative)] = scores[i]
        next_positive += is_positive[i]
        next_negative += 1 - is_positive[i]


def _sort_weighted(
    scores: Floats, is_positive: Ints, sample_weight: Floats, n_threads: int
) -> tuple[SortedScores, SortedScores]:
    _, exponent = np.frexp(sample_weight.max())
    weights = np.ldexp(sample_weight, -max(0, exponent - MAX_WEIGHT_EXPONENT))

    def sort_class(is_member: Ints) -> SortedScores:
        rows = np.flatnonzero(is_member & (weights > 0))
        rows = rows[scores[rows].argsort()]
        return SortedScores(frozen(scores[rows]), frozen(weights[rows], float))

    negatives, positives = parallel_map(sort_class, [~is_positive, is_positive], n_threads)
    return negatives, positives


def _sort_each(arrays: list[Floats], n_threads: int) -> None:
    """Sort the arrays in place. Long ones are partitioned at their medians, to share the work."""
    max_length = MAX_IMBALANCE * sum(map(len, arrays)) / n_threads
    pieces = sorted(arrays, key=len)
    while n_threads > 1 and len(pieces[-1]) > max_length:
        longest = pieces.pop()
        middle = len(longest) // 2
        longest.partition(middle)
        pieces = sorted([*pieces, longest[:middle], longest[middle:]], key=len)
    parallel_map(np.ndarray.sort, pieces[::-1], n_threads)


def sort_by_class(
    scores: Floats, is_positive: Ints, sample_weight: Floats | None
) -> tuple[SortedScores, SortedScores]:
    """Return the scores of the negatives and of the positives, without those of zero weight."""
    scores, n_threads = working(scores), thread_count(None, 64 * len(scores))
    if sample_weight is not None:
        return _sort_weighted(scores, is_positive, sample_weight, n_threads)
    is_positive = frozen(is_positive)
    blocks = spans(len(scores), BLOCK_SAMPLES)
    counts = [int(np.count_nonzero(is_positive[rows])) for rows in blocks]
    positives_before = [0, *itertools.accumulate(counts)]
    n_negative = len(scores) - positives_before[-1]
    out = np.empty_like(scores)

    def partition_block(b: int) -> None:
        rows, n_before = blocks[b], positives_before[b]
        _partition_by_class(
            scores[rows], is_positive[rows], out, rows.start - n_before, n_negative + n_before
        )

    parallel_map(partition_block, range(len(blocks)), n_threads)
    negatives, positives = out[:n_negative], out[n_negative:]
    _sort_each([negatives, positives], n_threads)
    return (
        SortedScores(scores=frozen(negatives), weights=_NO_WEIGHTS),
        SortedScores(scores=frozen(positives), weights=_NO_WEIGHTS),
    )


@inline
def _pop_at_least(samples: SortedScores, n_left: int, threshold: float) -> tuple[int, float]:
    """Drop the scores that reach the threshold. Return the new `n_left`, and their weight."""
    weight = 0.0
    while n_left and samples.scores[n_left - 1] >= threshold:
        n_left -= 1
        weight += samples.weights[n_left] if len(samples.weights) else 1.0
    return n_left, weight


@kernel
def _sweep_thresholds(
    negatives: SortedScores, positives: SortedScores, out: ThresholdCounts
) -> tuple[int, float]:
    """Merge the classes from the highest score down, and write the counts unless `out` is empty.

    Return the number of thresholds, and the weight of the discordant pairs (Mann and Whitney's U):

        Σ w₋·w₊·([s₋ > s₊] + ½·[s₋ = s₊])
    """
    i = len(negatives.scores)
    j = len(positives.scores)
    n_thresholds = 0
    false_positives = true_positives = discordant = 0.0
    while i or j:
        threshold = max(
            negatives.scores[i - 1] if i else -np.inf, positives.scores[j - 1] if j else -np.inf
        )
        i, negative_weight = _pop_at_least(negatives, i, threshold)
        j, positive_weight = _pop_at_least(positives, j, threshold)
        discordant += positive_weight * (false_positives + negative_weight / 2)
        false_positives += negative_weight
        true_positives += positive_weight
        if len(out.thresholds):
            out.thresholds[n_thresholds] = threshold
            out.false_positives[n_thresholds] = false_positives
            out.true_positives[n_thresholds] = true_positives
        n_thresholds += 1
    return n_thresholds, discordant


def threshold_counts(negatives: SortedScores, positives: SortedScores) -> ThresholdCounts:
    """Return the false and true positives at every threshold."""
    table = np.empty((3, len(negatives.scores) + len(positives.scores)))
    n_thresholds, _ = _sweep_thresholds(negatives, positives, ThresholdCounts(*table))
    return ThresholdCounts(*table[:, :n_thresholds])


def discordant_fraction(negatives: SortedScores, positives: SortedScores) -> float:
    """Return the rank loss, 1 − AUC: the fraction of pairs in which the negative scores higher.

    Threads count the pairs within ranges of scores. Those across ranges follow from their totals.
    """
    longer = max(negatives.scores, positives.scores, key=len)
    edges = [-np.inf, *longer[BLOCK_SAMPLES::BLOCK_SAMPLES], np.inf]
    ranges = [
        (negatives.between(low, high), positives.between(low, high))
        for low, high in itertools.pairwise(edges)
    ]
    no_counts = ThresholdCounts(*np.empty((3, 0)))

    def within_range(classes: tuple[SortedScores, SortedScores]) -> float:
        _, discordant = _sweep_thresholds(*classes, no_counts)
        return discordant

    discordant = sum(parallel_map(within_range, ranges, thread_count(None, 16 * len(longer))))
    negatives_above = 0.0
    for range_negatives, range_positives in reversed(ranges):
        discordant += negatives_above * range_positives.total_weight
        negatives_above += range_negatives.total_weight
    return discordant / negatives_above / positives.total_weight


@kernel
def _upper_convex_hull(x: Floats, y: Floats, hull: Ints) -> int:
    """Write the indices of the upper hull's vertices to `hull`, and return their number.

    It is Andrew's monotone chain, for points sorted by x. All three arrays are (n_points,).
    """
    n_vertices = 0
    for i in range(len(x)):
        while n_vertices > 1:
            a, b = hull[n_vertices - 2], hull[n_vertices - 1]
            if (x[b] - x[a]) * (y[i] - y[a]) < (y[b] - y[a]) * (x[i] - x[a]):  # a right turn
                break
            n_vertices -= 1
        hull[n_vertices] = i
        n_vertices += 1
    return n_vertices


def cost_envelope(fpr: Floats, tpr: Floats) -> tuple[Floats, Floats]:
    """Return the vertices of the lower envelope of the cost lines, from (0, FPR) to (1, 1 − TPR).

    Only the lines of the ROC curve's convex hull are on it, and neighbours cross at its vertices.
    """
    hull = np.empty(len(fpr), int)
    hull = hull[: _upper_convex_hull(frozen(fpr), frozen(tpr), hull)]
    fpr, tpr = fpr[hull], tpr[hull]
    fpr_steps, tpr_steps = np.diff(fpr), np.diff(tpr)
    is_inner = (fpr_steps > 0) & (tpr_steps > 0)
    x = fpr_steps[is_inner] / (fpr_steps + tpr_steps)[is_inner]
    y = fpr[1:][is_inner] * (1 - x) + (1 - tpr[1:][is_inner]) * x
    return np.r_[0, x, 1], np.r_[0, y, 0]
