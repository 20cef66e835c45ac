"""Fitting a linear classifier by continuation, when a feature holds extreme outliers.

An outlier's curvature dwarfs that of the other rows long after its loss has vanished, so a solver
sees no more to gain, and stops with the feature unused. So the outliers are first clipped, and then
restored by stages, each of which starts from the last one's answer. The last stage is X itself.

A *distance* is from a feature's centre, in units of its *spread*: the size of its usual deviation,
among the values that deviate at all. A flag that is mostly zero has a spread of 1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.distributed import by_part, per_row
from fastml_kernels.data.rows import Block, rows_of
from fastml_kernels.linear.plan import OUTLIER_DISTANCE
from fastml_kernels.linear.problem import LinearFit
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of, dense, empty_or_mapped

# The largest distance in each stage. Longer strides take fewer fits, but each from further off.
RADII = 100.0 ** np.arange(1, 9)
# An outlier with a larger margin than this has no loss, and constrains no coefficient.
SAFE_MARGIN = 40
# The sample that screens the features: the bounds on its rows, and its most values.
SAMPLED_ROWS, SAMPLED_VALUES = (17, 101), 2**20
# With fewer sampled values that deviate, they might all be outliers.
MIN_DEVIATIONS = 8


class Outliers(NamedTuple):
    """The features that hold outliers, and the centre, spread and largest distance of each."""

    features: Ints
    centres: Floats
    spreads: Floats
    distances: Floats


def outlier_features(outliers: Outliers | None) -> tuple[int, ...]:
    """Return the features that hold outliers."""
    return () if outliers is None else tuple(outliers.features.tolist())


def _sampled_scales(X: Matrix) -> tuple[Floats, Floats]:
    """Return each feature's centre, and a low estimate of its spread, from a few rows."""
    n_samples, n_features = X.shape
    n_wanted = int(np.clip(SAMPLED_VALUES // n_features, *SAMPLED_ROWS))
    sample = X[:: -(-n_samples // n_wanted)]
    n_sampled = sample.shape[0]
    seen = np.arange(n_features)
    if sparse.issparse(X):
        seen = np.flatnonzero(np.bincount(sample.indices) >= min(MIN_DEVIATIONS, n_sampled))
        sample = sample[:, seen]
    values = np.sort(dense(sample).astype(float), axis=0)
    medians = values[n_sampled // 2]
    deviations = np.sort(abs(values - medians), axis=0)
    n_deviating = np.count_nonzero(deviations, axis=0)
    quartile_ranks = np.minimum(n_sampled - n_deviating + n_deviating // 4, n_sampled - 1)
    lower_quartiles = deviations[quartile_ranks, np.arange(len(seen))]

    centres = np.zeros(n_features)
    centres[seen] = medians
    # A feature that the sample hardly shows may be a flag, or as fine as the finest other one.
    spreads = np.full(n_features, lower_quartiles.min(where=n_deviating > 0, initial=1.0))
    is_known = n_deviating >= MIN_DEVIATIONS
    spreads[seen[is_known]] = lower_quartiles[is_known]
    return centres, spreads


def _max_deviations(X: Matrix, centres: Floats) -> Floats:
    lowest, highest = dense(X.min(axis=0)).reshape(-1), dense(X.max(axis=0)).reshape(-1)
    return np.maximum(highest - centres, centres - lowest)


def _repeated_row(row: Floats, n_rows: int) -> Matrix:
    return sparse.csr_array(np.ones((n_rows, 1))) @ sparse.csr_array(row[None])


def _deviations(X: Matrix, features: Ints, centres: Floats) -> Matrix:
    """Return these features less their centres, as CSR with no stored zero."""
    return csr_of(X[:, features]) - _repeated_row(centres, X.shape[0])


def _spreads(X: Matrix, features: Ints, centres: Floats) -> Floats:
    """Return the geometric mean of the deviations that are at most the geometric mean of all."""
    source = rows_of(X, None, 1)

    def sum_logs(block: Block, max_logs: Floats) -> tuple[Floats, Floats]:
        deviations = _deviations(block.X, features, centres)
        logs, indices = np.log(abs(deviations.data)), deviations.indices
        is_kept = logs <= max_logs[indices]
        sums = np.bincount(indices, np.where(is_kept, logs, 0), minlength=len(features))
        return sums, np.bincount(indices, is_kept, minlength=len(features))

    max_logs = np.full(len(features), np.inf)
    for _ in range(2):
        sums, counts = source.total(partial(sum_logs, max_logs=max_logs), source.size)
        mean_logs = sums / np.maximum(counts, 1)
        max_logs = mean_logs + 1e-6  # so that rounding does not part equal deviations
    return np.exp(mean_logs)


def find_outliers(
    X: Matrix, max_abs: float, min_distance: float = OUTLIER_DISTANCE
) -> Outliers | None:
    """Return the features that have values beyond this distance. None exceeds `max_abs` in size.

    Ordinary data is cleared by `max_abs` and a sample, with no pass over the rows.
    """
    if not X.shape[1]:
        return None
    centres, low_spreads = _sampled_scales(X)
    if (max_abs + abs(centres) <= min_distance * low_spreads).all():
        return None
    max_deviations = np.max(by_part(lambda part: _max_deviations(part, centres), X), axis=0)
    suspects = np.flatnonzero(max_deviations > min_distance * low_spreads)
    if not len(suspects):
        return None
    spreads = _spreads(X, suspects, centres[suspects])
    distances = max_deviations[suspects] / spreads
    has_outliers = distances > min_distance
    if not has_outliers.any():
        return None
    features = suspects[has_outliers]
    return Outliers(
        features=features,
        centres=centres[features],
        spreads=spreads[has_outliers],
        distances=distances[has_outliers],
    )


def _clipped(X: Matrix, outliers: Outliers, radius: float) -> Matrix:
    """Return a copy with no distance beyond the radius. A row's outliers keep their proportions."""
    n_samples, features = X.shape[0], outliers.features
    values = _deviations(X, features, outliers.centres)
    distances = abs(values.data) / outliers.spreads[values.indices]
    rows = np.repeat(np.arange(n_samples), np.diff(values.indptr))
    row_distances = np.full(n_samples, radius)
    np.maximum.at(row_distances, rows, distances)
    values.data *= np.where(distances > RADII[0], radius / row_distances[rows], 1)
    values = values + _repeated_row(outliers.centres, n_samples)
    if not sparse.issparse(X):
        clipped = empty_or_mapped(X, X.shape, float)
        clipped[:] = X
        clipped[:, features] = values.toarray()
        return clipped
    others = sparse.csr_array(X, dtype=float, copy=True)
    others.data[np.isin(others.indices, features)] = 0
    indices = features[values.indices].astype(others.indices.dtype)
    values = sparse.csr_array((values.data, indices, values.indptr), X.shape)
    return others + values.sorted_indices()


def _next_start(params: Floats, outliers: Outliers, radius: float, next_radius: float) -> Floats:
    """Return the start of the next stage, from the answer of this one.

    Where an outlier holds a coefficient close to zero, or to another class's, that difference
    shrinks as the outlier grows, so that the outlier's outputs stay. Other differences are kept.
    """
    features = outliers.features
    before = np.minimum(outliers.distances, radius)
    after = np.minimum(outliers.distances, next_radius)
    coef = np.vstack([np.zeros(len(features)), params[:, features]])  # zero is one more class
    order = np.argsort(coef, axis=0, kind="stable")
    ordered = np.take_along_axis(coef, order, axis=0)
    differences = np.diff(ordered, axis=0, prepend=ordered[:1])
    is_held = differences * outliers.spreads * before < SAFE_MARGIN
    differences = np.where(is_held, differences * (before / after), differences)
    # They are added up outwards from zero, which keeps the digits of small coefficients.
    is_above_zero = np.arange(len(order))[:, None] > order.argmin(axis=0)
    ordered = np.cumsum(np.where(is_above_zero, differences, 0), axis=0)
    ordered[:-1] -= np.cumsum(np.where(is_above_zero, 0, differences)[:0:-1], axis=0)[::-1]
    np.put_along_axis(coef, order, ordered, axis=0)

    start = params.copy()
    start[:, features] = coef[1:]
    has_intercept = params[:, -1] != 0
    start[has_intercept, -1] += (params - start)[has_intercept][:, features] @ outliers.centres
    return start


def fit_by_continuation(
    fit: Callable[[Matrix, Floats | None], LinearFit],
    X: Matrix,
    outliers: Outliers | None,
    start: Floats | None = None,
) -> LinearFit:
    """Return `fit(X, start)`, from the start that the earlier stages find if X has outliers.

    Its `n_iter` is the most that a stage took.
    """
    if outliers is None:
        return fit(X, start)
    radii = RADII[outliers.distances.max() > RADII]
    stages = []
    for radius, next_radius in zip(radii, [*radii[1:], np.inf], strict=True):
        stages.append(fit(per_row(partial(_clipped, outliers=outliers, radius=radius), X), start))
        start = _next_start(stages[-1].params, outliers, radius, next_radius)
    stages.append(fit(X, start))
    return LinearFit(
        params=stages[-1].params,
        n_iter=max(stage.n_iter for stage in stages),
        converged=all(stage.converged for stage in stages),
        # Only the first stage starts far enough back to show coefficients that diverge.
        has_optimum=stages[0].has_optimum,
    )
