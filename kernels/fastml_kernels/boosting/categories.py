"""The order in which the split search tries a categorical feature's bins.

With no regularisation, the best subset of categories is a prefix of their order by G/H, the sum of
gradients over the sum of hessians (Fisher, 1958). That fits the noise of small categories. So H is
smoothed, and categories with few rows are left out of the order: they always go right.
"""

from typing import Any

from fastml_kernels.boosting.cumulative import FeatureHistogram
from fastml_kernels.boosting.nodes import count_of, sum_hessians_of, unpack_count, unpack_hessians
from fastml_kernels.data.binning import BYTE_VALUES, MIN_SAMPLES_PER_BIN
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine

# A category with fewer rows in a node goes right with the unseen ones: its mean is mostly noise.
MIN_CATEGORY_SAMPLES = 10
# The hessians of a category, and those of a subset, are raised by those of this many rows.
SMOOTHING_SAMPLES = 10.0
# Among the many categories of a wide feature, some subset always fits the noise. So its subsets are
# smoothed more, and hold no more than `MAX_WIDE_SUBSET` categories.
WIDE_SMOOTHING_SAMPLES, MAX_WIDE_SUBSET = 100.0, 32
# The log loss's hessian is at most a row's weight over this.
WEIGHT_PER_HESSIAN = 4.0


@inline
def _is_wide(histogram: FeatureHistogram) -> bool:
    return len(histogram.gradients) > BYTE_VALUES


@inline
def category_smoothing(
    fixed_point: Any, count_bits: int, node: Any, histogram: FeatureHistogram
) -> float:
    """Return what is added to the hessians of a category or a subset. Light nodes get less."""
    mean_hessian = sum_hessians_of(node, count_bits) / count_of(node, count_bits)
    row_hessian = max(WEIGHT_PER_HESSIAN * mean_hessian, fixed_point.min_row_hessian)
    row_hessian = min(row_hessian, fixed_point.typical_row_hessian)
    return row_hessian * (WIDE_SMOOTHING_SAMPLES if _is_wide(histogram) else SMOOTHING_SAMPLES)


@subroutine
def sort_categories(
    min_samples_leaf: int,
    count_bits: int,
    smoothing: float,
    histogram: FeatureHistogram,
    order: Ints,
    keys: Floats,
) -> int:
    """Sort one feature's bins by G/(H + smoothing), by insertion, and return how many were kept.

    The bins go to `order` and their ratios to `keys`. Bins of too few rows are left out, and a wide
    feature keeps only its `MAX_WIDE_SUBSET` lowest and highest.
    """
    if _is_wide(histogram):
        n_per_end = MAX_WIDE_SUBSET
        min_samples = min(MIN_SAMPLES_PER_BIN, min_samples_leaf)
    else:
        n_per_end = BYTE_VALUES // 2
        min_samples = min(MIN_CATEGORY_SAMPLES, min_samples_leaf)
    n_sorted = 0
    for b in range(len(histogram.gradients)):
        sum_gradients = histogram.gradients[b]
        hessians_and_count = histogram.hessians_and_count[b]
        if unpack_count(hessians_and_count, count_bits) < min_samples:
            continue
        key = sum_gradients / (unpack_hessians(hessians_and_count, count_bits) + smoothing)
        if n_sorted < 2 * n_per_end:
            position = n_sorted
            n_sorted += 1
        elif key < keys[n_per_end - 1]:  # it displaces the highest of the low end
            position = n_per_end - 1
        elif key > keys[n_per_end]:  # it displaces the lowest of the high end
            position = n_per_end
            while position + 1 < n_sorted and keys[position + 1] < key:
                keys[position] = keys[position + 1]
                order[position] = order[position + 1]
                position += 1
        else:
            continue
        while position and keys[position - 1] > key:
            keys[position] = keys[position - 1]
            order[position] = order[position - 1]
            position -= 1
        keys[position] = key
        order[position] = b
    return n_sorted


@inline
def category_at(order: Ints, n_sorted: int, direction: int, k: int) -> int:
    """Return the k-th bin of a scan, which starts at the low end in direction 0, else the high."""
    return order[n_sorted - 1 - k if direction else k]
