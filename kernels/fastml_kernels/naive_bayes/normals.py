"""The mean and variance of each column in each class, from one pass over the rows."""

from dataclasses import dataclass

import numpy as np

from fastml_kernels.mixture.gaussians import MOST_CANCELLED
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    VECTOR_BYTES,
    convert,
    fma,
    full_like,
    lanes,
    load,
    load_masked,
    prefetch,
    store,
    where,
)

ANCHOR, FIRST, SECOND, COUNT = range(4)
# Each class's anchor is sought among so many rows. Memory is asked for so many values ahead.
ANCHOR_ROWS, VALUES_AHEAD = 256, 512
# The peers add this share of the largest variance to all. A column takes at most the second share
# of its own.
USUAL_SMOOTHING, MOST_SMOOTHING = 1e-9, 1e-4
# And at most this share of its narrowest class's, which an outlier in another class cannot raise.
MOST_OF_A_CLASS = 1e-2
# Weights that add up to 1 may miss it by this share.
ROUNDING = 1e-9


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.inf)


@dataclass(frozen=True)
class Normals:
    """The weight, the mean and the squares about it, each as (classes, columns)."""

    counts: Floats
    means: Floats
    squares: Floats

    @property
    def parts(self) -> tuple[Floats, Floats, Floats]:
        """The three arrays."""
        return self.counts, self.means, self.squares

    def __add__(self, other: "Normals") -> "Normals":
        """Return those of both sets of rows, by Chan's formula."""
        counts = self.counts + other.counts
        with np.errstate(over="ignore", invalid="ignore"):
            share, step = _ratio(other.counts, counts), other.means - self.means
            means = np.where(share == 1, other.means, self.means + share * step)
            return Normals(
                counts, means, self.squares + other.squares + self.counts * share * step * step
            )

    def pooled(self) -> tuple[Floats, Floats]:
        """Return each column's mean and variance in all the classes together."""
        shares = _ratio(self.counts, counts := self.counts.sum(axis=0))
        anchor = self.means[self.counts.argmax(axis=0), np.arange(len(counts))]
        mean = anchor + (shares * (self.means - anchor)).sum(axis=0)
        between = (shares * (self.means - mean) ** 2).sum(axis=0)
        return mean, _ratio(self.squares.sum(axis=0), counts) + between

    def estimates(self, ddof: float, smoothing: float | None) -> tuple[Floats, Floats, float]:
        """Return the means, the smoothed variances, and the most that was added to any.

        A class that has no value in a column takes the estimates of all the classes. One that
        weighs no more than `ddof` divides by its whole weight.
        """
        mean, variance = self.pooled()
        largest = variance.max(initial=0)
        added: Floats | float
        if smoothing is None:
            added = most = USUAL_SMOOTHING * (largest or 1)
            for own in (variance, _ratio(self.squares.sum(axis=0), self.counts.sum(axis=0))):
                added = np.where(own > 0, np.minimum(most, MOST_SMOOTHING * own), added)
            within = _ratio(self.squares, self.counts)
            narrowest = within.min(axis=0, where=within > 1e-290, initial=np.inf)
            added = np.minimum(added, MOST_OF_A_CLASS * narrowest)
        else:
            added = most = smoothing * largest
        is_seen = self.counts > 0
        freedom = self.counts - ddof * (self.counts > ddof * (1 + ROUNDING))
        variances = np.where(is_seen, _ratio(self.squares, freedom), variance)
        return np.where(is_seen, self.means, mean), variances + added, float(most)


@kernel
def _add_moments(X: Floats, labels: Ints, weights: Floats, has_gaps: bool, sums: Floats) -> None:
    """Add w·(x − anchor) and its square to each row's class. With gaps, add w where x is known."""
    n_columns, width = X.shape[1], lanes(sums)
    for i in range(len(X)):
        own, weight = sums[np.uint64(labels[i])], weights[i]
        for j in range(0, n_columns, width):
            prefetch(X, (i, j + VALUES_AHEAD))
            x = convert(load_masked(X, (i, j), width, n_columns - j), sums)
            step = x - load(own, (ANCHOR, j), width)
            if has_gaps:
                step = where(x == x, step, 0)
                counted = where(x == x, full_like(x, weight), 0)
                store(own, (COUNT, j), load(own, (COUNT, j), width) + counted)
            weighted = step * weight
            store(own, (FIRST, j), load(own, (FIRST, j), width) + weighted)
            store(own, (SECOND, j), fma(weighted, step, load(own, (SECOND, j), width)))


def measure(X: Floats, labels: Ints, weights: Floats, totals: Floats, has_gaps: bool) -> Normals:
    """Return the normals of some rows, where `totals` are the weights of their classes.

    Sums are taken about a row of the class. If that lies far from the mean, they are taken again.
    """
    (n_rows, n_columns), firsts = X.shape, np.zeros(len(totals), int)
    early = np.arange(min(n_rows, ANCHOR_ROWS))
    firsts[labels[early]] = early
    anchors = np.nan_to_num(X[firsts], nan=0, posinf=0, neginf=0).astype(float)
    sums = aligned_empty((len(totals), 4, round_up(n_columns, VECTOR_BYTES // 8)), float)
    own = sums[..., :n_columns]
    for _ in range(2):
        sums[:] = 0
        own[:, ANCHOR], own[:, COUNT] = anchors, 0 if has_gaps else totals[:, None]
        _add_moments(frozen(X), labels, weights, has_gaps, sums)
        with np.errstate(over="ignore", invalid="ignore"):
            moved = _ratio(own[:, FIRST], own[:, COUNT])
            squares = np.maximum(0, own[:, SECOND] - moved * own[:, FIRST])
            anchors = anchors + moved
            if not (own[:, SECOND] / MOST_CANCELLED > squares).any():
                break
    return Normals(own[:, COUNT].copy(), np.where(own[:, COUNT] > 0, anchors, 0), squares)
