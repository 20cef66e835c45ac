"""Sweeping a threshold down through scores. Each class is sorted apart, so no label moves."""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

BLOCK = 2**18
_NOTHING = frozen(np.empty(0))


class Ranked(NamedTuple):
    """One class's scores in rising order, and their weights if they have any."""

    scores: Floats
    weights: Floats

    @property
    def total(self) -> float:
        return float(self.weights.sum() if len(self.weights) else len(self.scores))

    def part(self, low: float, high: float) -> "Ranked":
        """Return the scores in [low, high)."""
        cut = slice(*self.scores.searchsorted(np.array([low, high], self.scores.dtype)))
        return Ranked(self.scores[cut], self.weights[cut])


class Sweep(NamedTuple):
    """Each distinct score, falling, with the weight of each class that scores at least that."""

    thresholds: Floats
    false_positives: Floats
    true_positives: Floats


@kernel
def _deal(scores: Floats, is_positive: Ints, out: Floats, negative: int, positive: int) -> None:
    """Write each score to the next place of its class."""
    for i in range(len(scores)):
        out[np.uint64(positive if is_positive[i] else negative)] = scores[i]
        positive, negative = positive + is_positive[i], negative + 1 - is_positive[i]


def _weighted(scores: Floats, weights: Floats, rows: Ints) -> Ranked:
    rows = rows[scores[rows].argsort()]
    return Ranked(frozen(scores[rows]), frozen(weights[rows], float))


def ranked(scores: Floats, is_positive: Ints, weights: Floats | None) -> tuple[Ranked, Ranked]:
    """Return the negatives and the positives. Rows of no weight are left out."""
    scores, n_threads = working(scores), thread_count(None, 64 * len(scores))
    if weights is not None:
        weights = np.ldexp(
            weights, -max(0, np.frexp(weights.max())[1] - 256)
        )  # products stay finite
        masks = [~is_positive & (weights > 0), is_positive & (weights > 0)]
        first, second = parallel_map(
            lambda m: _weighted(scores, weights, m.nonzero()[0]), masks, n_threads
        )
        return first, second
    out, flags, starts, n_positive = np.empty_like(scores), frozen(is_positive), [], 0
    n_negative = len(scores) - int(np.count_nonzero(flags))
    for cut in spans(len(scores), BLOCK):
        starts.append((cut, cut.start - n_positive, n_negative + n_positive))
        n_positive += int(np.count_nonzero(flags[cut]))
    parallel_map(lambda s: _deal(scores[s[0]], flags[s[0]], out, *s[1:]), starts, n_threads)
    pieces = [out[:n_negative], out[n_negative:]]
    while (
        n_threads > 1
        and len(pieces[largest := np.argmax(list(map(len, pieces)))]) > 1.4 * len(out) / n_threads
    ):
        (piece := pieces.pop(largest)).partition(len(piece) // 2)
        pieces += np.split(piece, [len(piece) // 2])
    parallel_map(np.ndarray.sort, sorted(pieces, key=len, reverse=True), n_threads)
    return Ranked(frozen(out[:n_negative]), _NOTHING), Ranked(frozen(out[n_negative:]), _NOTHING)


@inline
def _take(side: Ranked, left: int, threshold: float) -> tuple[int, float]:
    """Return how many of the `left` scores are under the threshold, and the weight of the
    others.
    """
    weight = 0.0
    while left and side.scores[left - 1] >= threshold:
        left -= 1
        weight += side.weights[left] if len(side.weights) else 1.0
    return left, weight


@kernel
def _sweep(negatives: Ranked, positives: Ranked, out: Floats) -> tuple[int, float]:
    """Write the rows of a `Sweep`, if `out` has any. Return its length, and the misordered weight.

    A negative that outscores a positive counts their weights' product, and one that ties it half.
    """
    i = len(negatives.scores)
    j = len(positives.scores)
    n = 0
    false = 0.0
    true = 0.0
    misordered = 0.0
    while i or j:
        threshold = max(
            negatives.scores[i - 1] if i else -np.inf, positives.scores[j - 1] if j else -np.inf
        )
        i, more_false = _take(negatives, i, threshold)
        j, more_true = _take(positives, j, threshold)
        misordered += more_true * (false + more_false / 2)
        false, true = false + more_false, true + more_true
        if len(out):
            out[0, n], out[1, n], out[2, n] = threshold, false, true
        n += 1
    return n, misordered


def sweep(negatives: Ranked, positives: Ranked) -> Sweep:
    """Return the counts at every threshold."""
    out = np.empty((3, len(negatives.scores) + len(positives.scores)))
    return Sweep(*out[:, : _sweep(negatives, positives, out)[0]])


def misordered_share(negatives: Ranked, positives: Ranked) -> float:
    """Return the rank loss.

    Ranges of scores are swept apart, and all pairs across them are added.
    """
    longer = max(negatives.scores, positives.scores, key=len)
    edges = [-np.inf, *longer[BLOCK::BLOCK], np.inf]
    parts = [(negatives.part(*ends), positives.part(*ends)) for ends in itertools.pairwise(edges)]
    found = parallel_map(
        lambda pair: _sweep(*pair, np.empty((0, 0)))[1], parts, thread_count(None, 16 * len(longer))
    )
    total, above = sum(found), 0.0
    for own_negatives, own_positives in reversed(parts):
        total, above = total + above * own_positives.total, above + own_negatives.total
    return total / above / positives.total


@kernel
def _hull(x: Floats, y: Floats, kept: Ints) -> int:
    n = 0
    for i in range(len(x)):
        while n > 1:
            a, b = kept[n - 2], kept[n - 1]
            if (x[b] - x[a]) * (y[i] - y[a]) < (y[b] - y[a]) * (x[i] - x[a]):
                break
            n -= 1
        kept[n], n = i, n + 1
    return n


def cost_envelope(false_rates: Floats, true_rates: Floats) -> tuple[Floats, Floats]:
    """Return the corners of the least of the lines from (0, FPR) to (1, FNR) of an ROC curve.

    Only the points of the curve's convex hull are ever least, and neighbours cross at a corner.
    """
    kept = np.empty(len(false_rates), int)
    kept = kept[: _hull(frozen(false_rates), frozen(true_rates), kept)]
    false, true = false_rates[kept], true_rates[kept]
    across, up = np.diff(false), np.diff(true)
    is_inner = (across > 0) & (up > 0)
    x = across[is_inner] / (across + up)[is_inner]
    y = false[1:][is_inner] * (1 - x) + (1 - true[1:][is_inner]) * x
    return np.r_[0, x, 1], np.r_[0, y, 0]
