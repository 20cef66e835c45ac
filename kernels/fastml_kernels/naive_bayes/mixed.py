"""Naive Bayes with Gaussian features, categorical features or both: P(x | class) = Π P(xⱼ | class).

One pass over the rows collects the sufficient statistics, and those of several batches add up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.naive_bayes import gaussian, lookup
from fastml_kernels.naive_bayes.codes import MISSING, FeatureEncoding, category_code
from fastml_kernels.naive_bayes.gaussian import (
    ClassMoments,
    FeatureGaussians,
    accumulate_moments,
    gaussian_log_likelihood,
)
from fastml_kernels.naive_bayes.posterior import JOINT_LOG_PROBA, Posterior, add_to_sample, predict
from fastml_kernels.naive_bayes.strips import STRIP, Strips, strips_of, transpose_strip
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    VECTOR_BYTES,
    convert,
    lanes,
    load,
    load_masked,
    maximum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The time that one value of X takes to read and count, in multiply-adds.
VALUE_COST = 8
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


@kernel
def _scan_codes(X: Strips, start: int, stop: int, max_value: Floats, max_error: Floats) -> None:
    """Update each feature's maximum, and its greatest distance from a valid category code.

    max_error[j] = max over start ≤ i < stop of (|x − round(x)|, −x, x − MAX_CODE), for x = X[i, j]

    Both outputs are (n_features padded to whole vectors,), and start at 0. NaN changes neither.
    """
    n_features = X.dense.shape[1]
    width = lanes(max_value)
    for first in range(start, stop, STRIP):
        count = min(STRIP, stop - first)
        staged = X.stage_strip(first, first + count, 0)
        for j in range(0, n_features, width):
            largest = load(max_value, j, width)
            worst = load(max_error, j, width)
            for i in range(staged, staged + count):
                x = convert(load_masked(X.dense, (i, j), width, n_features - j), max_value)
                rounded = (x + ROUND_TO_INTEGER) - ROUND_TO_INTEGER
                largest = maximum(x, largest)
                worst = maximum(maximum(abs(x - rounded), maximum(x - MAX_CODE, 0 - x)), worst)
            store(max_value, j, largest)
            store(max_error, j, worst)


def scan_codes(source: RowSource) -> tuple[Floats, Ints]:
    """Return each feature's maximum, and whether it has a value that is neither a code nor NaN."""
    n_samples, n_features = source.shape

    def scan_block(block: Block) -> tuple[Floats, Floats]:
        max_value, max_error = np.zeros((2, round_up(n_features, STRIP)))
        X = strips_of(block.X, 1)
        for rows in spans(len(block.sample_weight), WORK_PER_CALL / VALUE_COST / n_features):
            check_interrupt()
            _scan_codes(X, rows.start, rows.stop, max_value, max_error)
        return max_value[:n_features], max_error[:n_features]

    work = VALUE_COST * n_samples * n_features
    max_value, max_error = np.max(source.map(scan_block, work), axis=0)
    return max_value, max_error > 0


class _StatisticsLayout(NamedTuple):
    """Where the statistics are in one class's part of the sums: first the shifted moments."""

    shifts: Floats  # (n_classes, n_features padded to whole vectors, or 0 if none is numeric)
    has_missing: bool
    category_offsets: Ints  # of each categorical feature's code 0. `MISSING` has the entry before.
    class_count_offset: int
    class_stride: int


@inline
def _accumulate_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    layout: _StatisticsLayout,
    encoding: FeatureEncoding,
    X: Strips,
    labels: Ints,
    sample_weight: Floats,
) -> None:
    for first in range(start, stop, STRIP):
        count = min(STRIP, stop - first)
        staged = X.stage_strip(first, first + count, thread)
        for r in range(count):
            label = labels[np.uint64(first + r)]
            weight = sample_weight[np.uint64(first + r)]
            class_sums = sums[label * layout.class_stride :]
            class_sums[np.uint64(layout.class_count_offset)] += weight
            shift = layout.shifts[np.uint64(label)]
            accumulate_moments(X.dense, staged + r, weight, shift, layout.has_missing, class_sums)
            row = X.dense[np.uint64(staged + r)]
            for j in range(len(encoding.features)):
                code = category_code(
                    row[np.uint64(encoding.features[j])], encoding.cardinalities[j]
                )
                class_sums[np.uint64(layout.category_offsets[j] + code)] += weight


@kernel
def _accumulate_statistics(
    chunks: Chunks,
    layout: _StatisticsLayout,
    encoding: FeatureEncoding,
    X: Strips,
    labels: Ints,
    sample_weight: Floats,
) -> None:
    """Add naive Bayes's sufficient statistics to the chunks' total, (n_classes, class_stride) flat.

    For each class they are Σ w, Σ w · (x − shift), Σ w · (x − shift)², and Σ w for each category.
    """
    sum_over_chunks(chunks, _accumulate_chunk, (layout, encoding, X, labels, sample_weight))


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

    Without `has_missing`, a NaN in a numeric feature makes its moments NaN. If a shift turns out to
    be far from its mean, the sums are taken again about the means.
    """
    n_samples, n_features = source.shape
    # Whole rows are quicker to read than scattered features, so all or none get moments.
    n_padded = round_up(n_features, VECTOR_BYTES // 8) if len(numeric_features) else 0
    n_moment_parts = 3 if has_missing else 2
    n_moments = n_moment_parts * n_padded
    cardinalities = encoding.cardinalities
    n_category_entries = int(cardinalities.sum()) + len(cardinalities)
    category_offsets = (cardinalities + 1).cumsum() - cardinalities
    class_count_offset = n_moments + n_category_entries
    class_stride = round_up(class_count_offset + 1, VECTOR_BYTES // 8)
    work = VALUE_COST * n_samples * (1 + n_features + len(cardinalities))

    def run_pass(shifts: Floats, advance: Advance) -> tuple[SufficientStatistics, bool]:
        padded_shifts = np.zeros((n_classes, n_padded))
        padded_shifts[:, numeric_features] = shifts
        layout = _StatisticsLayout(
            shifts=frozen(padded_shifts),
            has_missing=has_missing,
            category_offsets=frozen(n_moments + category_offsets, int),
            class_count_offset=class_count_offset,
            class_stride=class_stride,
        )

        def accumulate_block(block: Block, chunks: Chunks) -> None:
            X = strips_of(block.X, chunks.team.n_threads)
            y = frozen(labels[block.span], int)
            _accumulate_statistics(chunks, layout, encoding, X, y, block.sample_weight)
            advance(len(y))

        sums = source.sum_chunks(accumulate_block, n_classes * class_stride, work)
        sums = sums.reshape(n_classes, class_stride)
        class_count = sums[:, class_count_offset].copy()
        category_count = np.delete(sums[:, n_moments:class_count_offset], category_offsets - 1, 1)
        shifted = sums[:, :n_moments].reshape(n_classes, n_moment_parts, n_padded)
        shifted = shifted.take(numeric_features, axis=2)
        if has_missing:
            counts = shifted[:, gaussian.COUNT].copy()
        else:
            counts = np.repeat(class_count[:, None], len(numeric_features), axis=1)
        moments, has_cancelled = gaussian.centre_moments(
            shifts, counts, shifted[:, gaussian.SUM], shifted[:, gaussian.SUM_OF_SQUARES]
        )
        return SufficientStatistics(class_count, moments, category_count), has_cancelled

    shifts = np.empty((n_classes, 0))
    if len(numeric_features):
        shifts = gaussian.initial_shifts(source, labels, n_classes).take(numeric_features, axis=1)
    statistics, has_cancelled = run_pass(shifts, advance)
    if has_cancelled:
        statistics, _ = run_pass(statistics.moments.means, silent)
    return statistics


class CategoricalTables(NamedTuple):
    """The categorical features' ln P(xⱼ | class), packed as in `lookup`."""

    features: Ints  # their columns of X
    cardinalities: Ints
    offsets: Ints  # each feature's entry for the code 0
    log_probs: Floats  # (n_entries, n_classes padded to whole vectors)


@inline
def _add_categorical_log_likelihood(
    tables: CategoricalTables, strip: Floats, count: int, table: Floats, buffer: Floats
) -> None:
    """Add Σⱼ ln P(xⱼ | c) to table[c, r]. The transposed strip's invalid codes become `MISSING`."""
    features = tables.features
    for j in range(len(features)):
        x = load(strip, (features[j], 0), strip_lanes(strip))
        is_valid = (x >= 0) & (x < float(tables.cardinalities[j]))
        store(strip, (features[j], 0), where(is_valid, x, float(MISSING)))
    width = lanes(tables.log_probs)
    for r in range(count):
        for c in range(0, tables.log_probs.shape[1], width):
            total = zeros(table, width)
            for j in range(len(features)):
                entry = tables.offsets[j] + int(strip[np.uint64(features[j]), r])
                total += load(tables.log_probs, (entry, c), width)
            add_to_sample(table, r, c, total, buffer)


@strategy
class MixedLikelihood(NamedTuple):
    """P(x | class) of Gaussian and categorical features. Either kind may be absent."""

    gaussians: FeatureGaussians
    tables: CategoricalTables

    def strip_log_likelihood(
        self, X: Strips, first: int, count: int, thread: int, table: Floats, workspace: Floats
    ) -> None:
        transpose_strip(X.dense, X.stage_strip(first, first + count, thread), count, workspace)
        gaussian_log_likelihood(self.gaussians, workspace, table)
        if len(self.tables.features):
            _add_categorical_log_likelihood(self.tables, workspace, count, table, workspace[-1])


def _categorical_tables(
    features: Sequence[int], log_tables: Sequence[Floats], n_classes: int
) -> CategoricalTables:
    cardinalities = np.array([table.shape[1] for table in log_tables], int)
    offsets = (cardinalities + 1).cumsum() - cardinalities
    log_probs = lookup.allocate_log_probs(cardinalities.sum() + len(log_tables), n_classes)
    for offset, table in zip(offsets.tolist(), log_tables, strict=True):
        log_probs[offset : offset + table.shape[1], :n_classes] = table.T
    # A category that is impossible in every class drops out, like an unseen one.
    log_probs[log_probs[:, :n_classes].max(axis=1) == -np.inf] = 0
    return CategoricalTables(
        features=frozen(features, int),
        cardinalities=frozen(cardinalities),
        offsets=frozen(offsets),
        log_probs=frozen(log_probs),
    )


def predict_mixed(
    source: RowSource,
    posterior: Posterior,
    *,
    numeric_features: Ints,
    means: Floats,
    variances: Floats,
    has_missing: bool,
    categorical_features: Sequence[int],
    log_tables: Sequence[Floats],
) -> None:
    """Write the posterior of all the samples. Each log-table is (n_classes, a cardinality).

    A Gaussian feature that has the same distribution in every class does not affect the posterior,
    but an outlier in it would round the other features away. Only the joint probability keeps it.
    """
    n_samples, n_features = source.shape
    n_classes = len(means)
    if not (variances > 0).all():  # a point mass is the limit of ever narrower Gaussians
        scale = variances.max(axis=0) + means.var(axis=0)
        tiny = gaussian.DEFAULT_VAR_SMOOTHING * scale + 1e-300
        variances = np.where(variances > 0, variances, tiny)
    if posterior.output != JOINT_LOG_PROBA:
        differs = (means != means[0]).any(axis=0) | (variances != variances[0]).any(axis=0)
        numeric_features = numeric_features[differs]
        means = means[:, differs]
        variances = variances[:, differs]
    likelihood = MixedLikelihood(
        gaussians=gaussian.feature_gaussians(numeric_features, means, variances, has_missing),
        tables=_categorical_tables(categorical_features, log_tables, n_classes),
    )
    work = n_samples * n_features * (VALUE_COST + 3 * n_classes)
    predict(source, likelihood, posterior, work=work, n_table_rows=n_classes)
