"""Naive Bayes with Gaussian features, categorical features or both: P(x | class) = Π P(xⱼ | class).

One pass over the rows collects the sufficient statistics, and those of several batches add up.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import count_by_class
from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.mixture.gaussians import STRIP, Gaussians
from fastml_kernels.naive_bayes.codes import FeatureEncoding, encode_features, make_encoding
from fastml_kernels.naive_bayes.gaussian import DEFAULT_VAR_SMOOTHING, ClassMoments, class_moments
from fastml_kernels.naive_bayes.lookup import NO_PARENT, log_sum_of_products, pack_product
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import convert, lanes, load, load_masked, maximum, store
from fastml_kernels.runtime.threads import check_interrupt, spans

# Sparse rows are made dense so many values at a time. More take more memory and less Python.
DENSE_CHUNK_VALUES = 2**19
# Adding and then subtracting this rounds a smaller float64 to a whole number.
ROUND_TO_INTEGER = 2.0**52
# No category's code may be greater, since that rounding must work.
MAX_CODE = 2.0**51


class SufficientStatistics(NamedTuple):
    """All that naive Bayes needs to know about some rows."""

    class_count: Floats  # (n_classes,): each class's total sample weight
    moments: ClassMoments  # of the numeric features
    category_count: Floats  # (n_classes, the categorical features' categories end to end)

    def merge(self, other: "SufficientStatistics") -> "SufficientStatistics":
        """Return the statistics of both sets of rows together."""
        return SufficientStatistics(
            self.class_count + other.class_count,
            self.moments + other.moments,
            self.category_count + other.category_count,
        )


def _dense_chunks(X: Matrix) -> Iterator[tuple[slice, Floats]]:
    """Yield a dense X whole, or a sparse one a few rows at a time, with the rows' slice."""
    if isinstance(X, np.ndarray):
        yield slice(0, len(X)), X
        return
    for rows in spans(X.shape[0], DENSE_CHUNK_VALUES / X.shape[1]):
        check_interrupt()
        yield rows, row_range(X, rows).toarray()


def _select_features(X: Floats, features: Ints) -> Floats:
    """Return some sorted columns of X, without a copy if they are all of them."""
    return X if len(features) == X.shape[1] else X.take(features, axis=1)


@kernel
def _scan_codes(X: Floats, max_value: Floats, max_error: Floats) -> None:
    """Update each feature's maximum, and its greatest distance from a valid category code.

    max_error[j] = max over i of (|x − round(x)|, −x, x − MAX_CODE), where x = X[i, j]

    Both outputs are (n_features padded to whole vectors,), and start at 0. NaN changes neither.
    """
    n_features = X.shape[1]
    width = lanes(max_value)
    for i in range(len(X)):
        for j in range(0, n_features, width):
            x = convert(load_masked(X, (i, j), width, n_features - j), max_value)
            rounded = (x + ROUND_TO_INTEGER) - ROUND_TO_INTEGER
            store(max_value, j, maximum(x, load(max_value, j, width)))
            error = maximum(maximum(x - rounded, rounded - x), maximum(x - MAX_CODE, 0 - x))
            store(max_error, j, maximum(error, load(max_error, j, width)))


def scan_codes(source: RowSource) -> tuple[Floats, Ints]:
    """Return each feature's maximum, and whether it has a value that is neither a code nor NaN."""
    n_features = source.shape[1]

    def scan_block(block: Block) -> tuple[Floats, Floats]:
        max_value, max_error = np.zeros((2, round_up(n_features, STRIP)))
        for _, X in _dense_chunks(block.X):
            _scan_codes(frozen(X), max_value, max_error)
        return max_value[:n_features], max_error[:n_features]

    max_value, max_error = np.max(source.map(scan_block, 8 * source.size), axis=0)
    return max_value, max_error > 0


def sufficient_statistics(
    source: RowSource,
    labels: Ints,
    n_classes: int,
    numeric_features: Ints,
    encoding: FeatureEncoding,
    has_missing: bool,
    advance: Advance = silent,
) -> SufficientStatistics:
    """Return the statistics of all the rows. `encoding` is that of the categorical features.

    Without `has_missing`, a NaN in a numeric feature makes its moments NaN.
    """

    def chunk_statistics(X: Floats, y: Ints, sample_weight: Floats) -> SufficientStatistics:
        class_count = np.bincount(y, sample_weight, n_classes)
        no_features = np.empty((n_classes, 0))
        moments = ClassMoments(no_features, no_features, no_features)
        category_count = no_features
        if len(numeric_features):
            X_numeric = _select_features(X, numeric_features)
            moments = class_moments(X_numeric, y, sample_weight, class_count, has_missing)
        if len(encoding.features):
            codes = encode_features(encoding, X)
            cardinalities = encoding.cardinalities
            category_count = count_by_class(codes, y, sample_weight, n_classes, cardinalities)
        return SufficientStatistics(class_count, moments, category_count)

    def block_statistics(block: Block) -> SufficientStatistics:
        y = frozen(labels[block.cut], int)
        total = None
        for rows, X in _dense_chunks(block.X):
            statistics = chunk_statistics(X, y[rows], block.weights[rows])
            total = statistics if total is None else total.merge(statistics)
        advance(len(y))
        assert total is not None
        return total

    return source.total(block_statistics, 8 * source.shape[0] * source.shape[1])


class MixedLikelihood:
    """P(x | class) of Gaussian and categorical features, as the components of a mixture.

    A Gaussian feature that has the same distribution in every class does not affect the posterior,
    but an outlier in it would round the other features away. It is left out unless the joint
    probability is wanted, which `keep_common_features` says.
    """

    def __init__(
        self,
        *,
        numeric_features: Ints,
        means: Floats,
        variances: Floats,
        has_missing: bool,
        categorical_features: Sequence[int],
        log_tables: Sequence[Floats],
        keep_common_features: bool,
    ) -> None:
        self.n_components = n_classes = len(means)
        n_categorical = len(log_tables)
        # The multiply-adds for one row, from which the mixture sizes its chunks.
        self.row_cost = n_classes * (32 + 4 * len(numeric_features))
        self.row_cost += (32 + n_classes) * n_categorical

        is_kept = (means != means[0]).any(axis=0) | (variances != variances[0]).any(axis=0)
        is_kept |= keep_common_features
        self._numeric_features = numeric_features[is_kept]
        self._gaussians = None
        if is_kept.any():
            if not (variances > 0).all():  # a point mass is the limit of ever narrower Gaussians
                scale = variances.max(axis=0) + means.var(axis=0)
                tiny = DEFAULT_VAR_SMOOTHING * scale + 1e-300
                variances = np.where(variances > 0, variances, tiny)
            self._gaussians = Gaussians(means[:, is_kept], variances[:, is_kept], has_missing)

        self._tables = None
        if log_tables:
            cardinalities = np.array([table.shape[1] for table in log_tables])
            self._encoding = make_encoding(categorical_features, cardinalities)
            # A category that is impossible in every class drops out, like an unseen one.
            tables = [np.where(table.max(axis=0) > -np.inf, table, 0) for table in log_tables]
            parents = [NO_PARENT] * n_categorical
            self._tables = pack_product([table[:, None] for table in tables], parents)

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln P(x | class), as (n_classes, n_samples padded to whole strips)."""
        if self._gaussians and not self._tables and isinstance(X, np.ndarray):
            return self._gaussians.weigh(_select_features(X, self._numeric_features), scratch)
        n_classes = self.n_components
        log_likelihood = scratch("mixed log-likelihood", n_classes, round_up(X.shape[0], STRIP))
        log_likelihood[:] = 0
        for rows, chunk in _dense_chunks(X):
            if self._gaussians:
                X_numeric = _select_features(chunk, self._numeric_features)
                log_densities = self._gaussians.weigh(X_numeric, scratch)
                log_likelihood[:, rows] += log_densities[:, : len(chunk)]
            if self._tables:
                codes = encode_features(self._encoding, chunk)
                log_likelihood[:, rows] += log_sum_of_products(self._tables, codes, n_classes).T
        return log_likelihood
