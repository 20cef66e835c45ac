"""Multinomial and Bernoulli naive Bayes, whose log-likelihoods are linear in the features.

    multinomial:  ln P(x | c) = Σⱼ xⱼ · ln p[c, j]
    Bernoulli:    ln P(x | c) = Σⱼ xⱼ · ln p[c, j] + (1 − xⱼ) · ln(1 − p[c, j])

Training is one pass that sums each feature within each class. Bernoulli naive Bayes first binarises
the values: 1 above a `threshold`, which is never negative, and else 0. A threshold of NaN leaves
them as they are.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.naive_bayes.posterior import Posterior, add_to_sample, predict
from fastml_kernels.naive_bayes.strips import (
    PREFETCH_DISTANCE,
    STRIP,
    DenseStrips,
    SparseStrips,
    transpose_strip,
)
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, frozen, round_up, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    VECTOR_BYTES,
    convert,
    fma,
    full_like,
    lane_max,
    lane_min,
    lanes,
    load,
    load_masked,
    load_spaced,
    maximum,
    minimum,
    prefetch,
    store,
    store_rows,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)

NO_THRESHOLD = np.nan
# The time that one value of X takes to count, in multiply-adds. A sparse one is a scattered write.
DENSE_VALUE_COST = 8
SPARSE_VALUE_COST = 32


class FeatureCounts(NamedTuple):
    """The sufficient statistics, with a check of X, so that valid data need no other pass."""

    class_count: Floats  # (n_classes,)
    feature_count: Floats  # (n_classes, n_features)
    is_in_range: bool  # whether X has no NaN, and no value outside the range that was given


class _CountingPlan(NamedTuple):
    """What to count, and where.

    A chunk's sums are the feature counts of each class, then the class counts, and last the number
    of chunks that have a value out of range.
    """

    threshold: float
    low: float
    high: float
    class_stride: int
    class_count_offset: int


@inline
def _binarise(x: float, threshold: float) -> float:
    """Return 1 above the threshold and else 0, without a branch, which would be mispredicted."""
    return 1.0 * (x > threshold)


@inline
def _count_dense_chunk(
    start: int,
    stop: int,
    _thread: int,
    sums: Floats,
    plan: _CountingPlan,
    X: Floats,
    labels: Ints,
    sample_weight: Floats,
) -> None:
    n_features = X.shape[1]
    width = lanes(sums)
    binarise = not np.isnan(plan.threshold)
    min_value = max_value = zeros(sums, width)
    for i in range(start, stop):
        label = labels[np.uint64(i)]
        weight = sample_weight[np.uint64(i)]
        sums[np.uint64(plan.class_count_offset + label)] += weight
        offset = label * plan.class_stride
        for j in range(0, n_features, width):
            prefetch(X, (i, j + PREFETCH_DISTANCE))
            x = convert(load_masked(X, (i, j), width, n_features - j), sums)
            min_value = minimum(x, min_value)
            max_value = maximum(where(x == x, x, np.inf), max_value)
            if binarise:
                x = where(x > plan.threshold, full_like(x, 1), 0)
            store(sums, offset + j, fma(x, weight, load(sums, offset + j, width)))
    if lane_min(min_value) < plan.low or lane_max(max_value) > plan.high:
        sums[-1] = 1


@kernel
def _count_dense(
    chunks: Chunks, plan: _CountingPlan, X: Floats, labels: Ints, sample_weight: Floats
) -> None:
    """Add dense rows to the chunks' total: feature_count[labels[i]] += wᵢ · X[i], as planned."""
    sum_over_chunks(chunks, _count_dense_chunk, (plan, X, labels, sample_weight))


@inline
def _count_sparse_chunk(
    start: int,
    stop: int,
    _thread: int,
    sums: Floats,
    plan: _CountingPlan,
    X: SparseRows,
    labels: Ints,
    sample_weight: Floats,
) -> None:
    binarise = not np.isnan(plan.threshold)
    for i in range(start, stop):
        weight = sample_weight[i]
        sums[plan.class_count_offset + labels[i]] += weight
        counts = sums[labels[i] * plan.class_stride :]
        features = X.columns[X.starts[i] : X.starts[i + 1]]
        values = X.values[X.starts[i] :]
        for k in range(len(features)):
            x = values[k]
            if not plan.low <= x <= plan.high:
                sums[-1] = 1
            if binarise:
                x = _binarise(x, plan.threshold)
            counts[np.uint32(features[k])] += weight * x


@kernel
def _count_sparse(
    chunks: Chunks, plan: _CountingPlan, X: SparseRows, labels: Ints, sample_weight: Floats
) -> None:
    """Add CSR rows to the chunks' total: feature_count[labels[i]] += wᵢ · X[i], as planned."""
    sum_over_chunks(chunks, _count_sparse_chunk, (plan, X, labels, sample_weight))


def count_features(
    source: RowSource,
    labels: Ints,
    n_classes: int,
    threshold: float,
    valid_range: tuple[float, float],
    advance: Advance = silent,
) -> FeatureCounts:
    """Return the weight of each class, and the weighted sum of each feature within each class.

    The `valid_range` of X's values is finite, and includes zero.
    """
    n_features = source.shape[1]
    is_sparse = source.is_sparse
    class_stride = n_features if is_sparse else round_up(n_features, VECTOR_BYTES // 8)
    n_counts = n_classes * class_stride
    low, high = valid_range
    plan = _CountingPlan(
        threshold=float(threshold),
        low=float(low),
        high=float(high),
        class_stride=class_stride,
        class_count_offset=n_counts,
    )

    def count_block(block: Block, chunks: Chunks) -> None:
        y = frozen(labels[block.span], int)
        if is_sparse:
            _count_sparse(chunks, plan, sparse_rows(block.X), y, block.sample_weight)
        else:
            _count_dense(chunks, plan, block.X, y, block.sample_weight)
        advance(len(y))

    value_cost = SPARSE_VALUE_COST if is_sparse else DENSE_VALUE_COST
    work = value_cost * (source.size + source.shape[0])
    sums = source.sum_chunks(count_block, n_counts + n_classes + 1, work)
    feature_count = sums[:n_counts].reshape(n_classes, class_stride)[:, :n_features]
    return FeatureCounts(
        class_count=sums[n_counts:-1].copy(),
        feature_count=np.ascontiguousarray(feature_count),
        is_in_range=bool(sums[-1] == 0),
    )


class LinearForms(NamedTuple):
    """Functions x · coef[:, f] + intercept[f], of which the first `n_classes` are log-likelihoods.

    If some probability is zero, its term is left out of those. There is then a second form for each
    class, which counts such terms, and is positive if the sample is impossible in that class.
    """

    coef: Floats  # (n_features, n_forms), flat. Both arrays end in `STRIP` zeros, for vector loads.
    intercept: Floats
    n_forms: int
    n_classes: int
    threshold: float


def _linear_forms(
    log_prob: Floats, log_prob_absent: Floats | None, threshold: float
) -> LinearForms:
    n_classes, n_features = log_prob.shape
    tables = [log_prob] if log_prob_absent is None else [log_prob, log_prob_absent]
    if min(table.min() for table in tables) == -np.inf:
        tables = [np.vstack([np.where(np.isinf(t), 0, t), np.isinf(t)]) for t in tables]
    n_forms = len(tables[0])
    coef = np.zeros(n_features * n_forms + STRIP)
    intercept = np.zeros(n_forms + STRIP)
    by_form = coef[:-STRIP].reshape(n_features, n_forms).T
    if log_prob_absent is None:
        by_form[:] = tables[0]
    else:
        present, absent = tables
        by_form[:] = present - absent
        intercept[:n_forms] = absent.sum(axis=1)
    return LinearForms(
        coef=frozen(coef),
        intercept=frozen(intercept),
        n_forms=n_forms,
        n_classes=n_classes,
        threshold=float(threshold),
    )


@inline
def _rule_out_impossible(forms: LinearForms, table: Floats) -> None:
    """Set a log-likelihood to −∞ where the class's second form, if it has one, is positive."""
    width = strip_lanes(table)
    for f in range(forms.n_classes, forms.n_forms):
        c = f - forms.n_classes
        is_impossible = load(table, (f, 0), width) > 0
        store(table, (c, 0), where(is_impossible, -np.inf, load(table, (c, 0), width)))


@strategy
class DenseCountLikelihood(NamedTuple):
    """The likelihood of dense samples: a matrix product, in tiles of classes by samples."""

    forms: LinearForms

    def strip_log_likelihood(
        self, X: DenseStrips, first: int, count: int, thread: int, table: Floats, workspace: Floats
    ) -> None:
        forms = self.forms
        n_features = X.dense.shape[1]
        width = strip_lanes(table)
        transpose_strip(X.dense, first, count, workspace)
        if not np.isnan(forms.threshold):
            for j in range(n_features):
                x = load(workspace, (j, 0), width)
                store(workspace, (j, 0), where(x > forms.threshold, full_like(x, 1), 0))
        for f in range(0, forms.n_forms, TILE_ROWS):
            tile = zero_tile(table)
            for j in range(n_features):
                coef = load_spaced(forms.coef, j * forms.n_forms + f, 1)
                tile = fma(coef, load(workspace, (j, 0), width), tile)
            store_rows(table, f, 0, tile + load_spaced(forms.intercept, f, 1))
        _rule_out_impossible(forms, table)


@strategy
class SparseCountLikelihood(NamedTuple):
    """The likelihood of CSR samples. Each stored value adds its terms to a vector of classes."""

    forms: LinearForms

    def strip_log_likelihood(
        self, X: SparseStrips, first: int, count: int, thread: int, table: Floats, workspace: Floats
    ) -> None:
        forms = self.forms
        width = strip_lanes(table)
        binarise = not np.isnan(forms.threshold)
        for f in range(len(table)):
            store(table, (f, 0), zeros(table, width))
        for r in range(count):
            start = X.csr.starts[first + r]
            features = X.csr.columns[start : X.csr.starts[first + r + 1]]
            values = X.csr.values[start:]
            for f in range(0, forms.n_forms, STRIP):
                total = zeros(table, width)
                for k in range(len(features)):
                    x = _binarise(values[k], forms.threshold) if binarise else values[k]
                    total = fma(load(forms.coef, features[k] * forms.n_forms + f, width), x, total)
                add_to_sample(table, r, f, total + load(forms.intercept, f, width), workspace[0])
        _rule_out_impossible(forms, table)


def predict_from_counts(
    source: RowSource,
    posterior: Posterior,
    log_prob: Floats,
    log_prob_absent: Floats | None,
    threshold: float,
) -> None:
    """Write the posterior of all the samples, under multinomial or Bernoulli naive Bayes.

    `log_prob` is (n_classes, n_features). So is `log_prob_absent`, which is ln(1 − p) in the
    Bernoulli model, and None in the multinomial one.
    """
    forms = _linear_forms(log_prob, log_prob_absent, threshold)
    if source.is_sparse:
        work = source.size * (SPARSE_VALUE_COST + 4 * forms.n_forms)
        sparse = SparseCountLikelihood(forms)
        predict(source, sparse, posterior, work=work, n_table_rows=forms.n_forms, reads_csr=True)
    else:
        work = source.size * (DENSE_VALUE_COST + forms.n_forms)
        dense = DenseCountLikelihood(forms)
        predict(source, dense, posterior, work=work, n_table_rows=forms.n_forms)
