"""Multinomial and Bernoulli naive Bayes, whose log-likelihoods are linear in the features.

Training is one pass that sums each feature within each class. Bernoulli naive Bayes first binarises
the values: 1 above a `threshold`, and else 0. A threshold of NaN leaves them as they are.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.mixture.loglinear import LogLinear
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    Scratch,
    SparseRows,
    frozen,
    sparse_rows,
)
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    full_like,
    lane_max,
    lane_min,
    lanes,
    load_masked,
    maximum,
    minimum,
    store_masked,
    where,
    zeros,
)

NO_THRESHOLD = np.nan


class FeatureCounts(NamedTuple):
    """The sufficient statistics, with the range of X, so that validating it needs no other pass."""

    class_count: Floats  # (n_classes,)
    feature_count: Floats  # (n_classes, n_features)
    min_value: float  # at most 0
    max_value: float  # at least 0, and ∞ if X has a NaN


@kernel
def _count_features_dense(
    X: Floats, labels: Ints, sample_weight: Floats, threshold: float, feature_count: Floats
) -> tuple[float, float]:
    """Add rows to the (n_classes, n_features) counts: feature_count[labels[i]] += wᵢ · X[i].

    X is binarised first, unless `threshold` is NaN. Return the minimum and the maximum of zero and
    the original values, where a NaN counts as ∞.
    """
    n_features = X.shape[1]
    width = lanes(feature_count)
    binarise = not np.isnan(threshold)
    min_value = max_value = zeros(feature_count, width)
    for i in range(len(X)):
        counts = feature_count[np.uint64(labels[i])]
        weight = sample_weight[i]
        for j in range(0, n_features, width):
            x = convert(load_masked(X, (i, j), width, n_features - j), feature_count)
            min_value = minimum(x, min_value)
            max_value = maximum(where(x == x, x, np.inf), max_value)
            if binarise:
                x = where(x > threshold, full_like(x, 1), 0)
            old_counts = load_masked(counts, j, width, n_features - j)
            store_masked(counts, j, fma(x, weight, old_counts), n_features - j)
    return lane_min(min_value), lane_max(max_value)


@inline
def _binarise(x: float, threshold: float) -> float:
    """Return 1 above the threshold and else 0, without a branch, which would be mispredicted."""
    return 1.0 * (x > threshold)


@kernel
def _count_features_sparse(
    X: SparseRows, labels: Ints, sample_weight: Floats, threshold: float, feature_count: Floats
) -> tuple[float, float]:
    """Add CSR rows to the (n_classes, n_features) counts: feature_count[labels[i]] += wᵢ · X[i].

    The threshold, which may not be negative, and the result are as in `_count_features_dense`.
    """
    binarise = not np.isnan(threshold)
    min_value = max_value = 0.0
    for i in range(len(labels)):
        counts = feature_count[np.uint64(labels[i])]
        weight = sample_weight[i]
        features = X.columns[X.starts[i] : X.starts[i + 1]]
        values = X.values[X.starts[i] :]
        for k in range(len(features)):
            x = values[k]
            min_value = min(min_value, x)
            max_value = max(max_value, np.inf if np.isnan(x) else x)
            if binarise:
                x = _binarise(x, threshold)
            counts[np.uint32(features[k])] += weight * x
    return min_value, max_value


class _PartialCounts(NamedTuple):
    """The counts of some blocks. Adding two of these concatenates their lists of ranges."""

    class_count: Floats
    feature_count: Floats
    value_ranges: list[tuple[float, float]]


def count_features(
    source: RowSource, labels: Ints, n_classes: int, threshold: float, advance: Advance = silent
) -> FeatureCounts:
    """Return the weight of each class, and the weighted sum of each feature within each class."""
    n_features = source.shape[1]

    def new_counts() -> _PartialCounts:
        return _PartialCounts(np.zeros(n_classes), np.zeros((n_classes, n_features)), [])

    def add_block(block: Block, counts: _PartialCounts) -> None:
        y = frozen(labels[block.cut], int)
        weight = block.weights
        counts.class_count[:] += np.bincount(y, weight, n_classes)
        if source.is_sparse:
            X = sparse_rows(block.X)
            value_range = _count_features_sparse(X, y, weight, threshold, counts.feature_count)
        else:
            value_range = _count_features_dense(block.X, y, weight, threshold, counts.feature_count)
        counts.value_ranges.append(value_range)
        advance(len(y))

    total = source.fold(new_counts, add_block, n_classes * n_features, 8 * source.size)
    return FeatureCounts(
        class_count=total.class_count,
        feature_count=total.feature_count,
        min_value=float(np.min(total.value_ranges)),
        max_value=float(np.max(total.value_ranges)),
    )


class CountLikelihood(LogLinear):
    """P(x | class) of multinomial or Bernoulli features, as the components of a mixture.

    `log_prob` is (n_classes, n_features). So is `log_prob_absent`, which is ln(1 − p) in the
    Bernoulli model, and None in the multinomial one.
    """

    def __init__(
        self,
        log_prob: Floats,
        log_prob_absent: Floats | None,
        threshold: float,
        values_per_row: float,
    ) -> None:
        super().__init__(log_prob, log_prob_absent)
        self._threshold = threshold
        # The multiply-adds for one row, from which the mixture sizes its chunks.
        self.row_cost = (4 + len(log_prob)) * (32 + 2 * values_per_row)

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln P(x | class), as (n_classes, n_samples padded to whole strips)."""
        if not np.isnan(self._threshold):
            X = np.float64(self._threshold) < X  # in float64, as in training, even if X is float32
        return super().weigh(X, scratch)
