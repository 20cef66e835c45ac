"""Target encoding: each category's mean target, shrunk towards the mean of all the rows.

    encoding = λ · (the category's mean) + (1 − λ) · (the overall mean),    λ = n / (n + m)

where the category has n rows. The smoothing m is given, or is the empirical Bayes estimate: the
target's variance within the category over its variance in all the rows. With several classes, each
class's indicator is a target of its own.

`codes` is (n_columns, n_rows): short columns go together, with their categories numbered end to
end. Each row then counts once for each column, which changes no overall mean or variance.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel


class Moments(NamedTuple):
    """The targets of each category. One that has no rows has zeros."""

    counts: Floats  # (n_categories, 1)
    means: Floats  # (n_categories, n_targets)
    squared_deviations: Floats  # (n_categories, n_targets): Σ (y − mean)²


@kernel
def _add_deviations(codes: Ints, y: Floats, rows: Ints, centres: Floats, sums: Floats) -> None:
    """Add 1, d and d² of each of the rows to `sums[code]`, where d = y − `centres[code]`."""
    for j in range(len(codes)):
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            code = np.uint32(codes[j, row])
            deviation = y[row] - centres[code]
            sums[code, 0] += 1
            sums[code, 1] += deviation
            sums[code, 2] += deviation * deviation


def moments_of_values(codes: Ints, n_categories: int, y: Floats, rows: Ints) -> Moments:
    """Return the moments of some rows by the corrected two-pass algorithm, exact far from zero."""
    arrays = frozen(codes, np.int32), frozen(y, np.float64), frozen(rows, np.int64)
    means = np.zeros(n_categories)
    for _ in range(2):
        sums = np.zeros((n_categories, 3))
        _add_deviations(*arrays, means, sums)
        counts, deviations, squares = sums.T
        correction = deviations / np.maximum(counts, 1)
        means += correction
    squared_deviations = np.maximum(squares - deviations * correction, 0)
    return Moments(counts[:, None], means[:, None], squared_deviations[:, None])


def moments_of_classes(
    codes: Ints, n_categories: int, labels: Ints, n_classes: int, rows: Ints
) -> Moments:
    """Return the moments of each class's indicator in some rows."""
    cells = (codes.take(rows, axis=1) * np.int64(n_classes) + labels[rows]).ravel()
    table = np.bincount(cells, minlength=n_categories * n_classes).reshape(-1, n_classes)
    counts = table.sum(axis=1, keepdims=True, dtype=np.float64)
    means = table / np.maximum(counts, 1)
    return Moments(counts, means, table * (1 - means))


def merged(first: Moments, second: Moments) -> Moments:
    """Return the moments of two sets of rows together, by Chan's update."""
    counts = first.counts + second.counts
    fraction, difference = second.counts / np.maximum(counts, 1), second.means - first.means
    between = first.counts * fraction * difference * difference
    within = first.squared_deviations + second.squared_deviations
    return Moments(counts, first.means + fraction * difference, within + between)


def shrunk_means(moments: Moments, smooth: float | None) -> tuple[Floats, Floats]:
    """Return the categories' encodings and the overall mean. No `smooth` is empirical Bayes."""
    counts, means, squared_deviations = moments
    n_rows, origin = counts.sum(), means[counts.argmax()]
    mean = origin + (counts * (means - origin)).sum(axis=0) / n_rows
    offsets = np.where(counts > 0, means - mean, 0)
    smoothing: Floats | float
    if smooth is None:
        variance = (squared_deviations + counts * offsets * offsets).sum(axis=0) / n_rows
        within = squared_deviations / np.maximum(counts, 1)
        smoothing = within / np.where(variance > 0, variance, 1)
    else:
        smoothing = smooth
    weight = counts / (np.maximum(counts, 1) + smoothing)
    return weight * means + (1 - weight) * mean, mean
