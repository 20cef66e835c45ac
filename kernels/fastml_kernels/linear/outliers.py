"""Fitting a linear classifier by continuation, when a column holds extreme outliers.

An outlier's curvature dwarfs that of the other rows long after its loss is nothing, so a solver
sees no more to gain, and stops with the column unused. So the outliers are first drawn in, and
then let out again by stages, each of which starts from the last one's answer. The last stage is
the data itself.

Distances are from a column's centre, in units of its spread: the size of its usual deviation, among
the values that deviate at all. A flag that is mostly zero has a spread of 1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.distributed import by_part, per_row
from fastml_kernels.data.rows import Block, rows_of
from fastml_kernels.linear.logistic import Fit
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of, dense, empty_or_mapped

# Up to the first distance, a solver with a Hessian needs no help. One that has only its diagonal
# needs it from the second, and so does the test for separation.
OUTLYING, MILDLY_OUTLYING = 1e5, 300.0
# The greatest distance in each stage. Longer strides take fewer fits, but each from further off.
RADII = 100.0 ** np.arange(1, 9)
# An outlier whose output leads by more than this has no loss, and holds no coefficient back.
SAFE_MARGIN = 40
# The screen's sample: its least and most rows, and its most values.
SAMPLED_ROWS, SAMPLED_VALUES = (17, 101), 2**20
# With fewer sampled values that deviate, the outliers might be all of them.
FEWEST_DEVIATIONS = 8


class Outliers(NamedTuple):
    """The columns that hold outliers, and the centre, spread and greatest distance of each."""

    columns: Ints
    centres: Floats
    spreads: Floats
    distances: Floats


def columns_of(outliers: Outliers | None) -> tuple[int, ...]:
    """Return the columns that hold outliers."""
    return () if outliers is None else tuple(outliers.columns.tolist())


def _sampled_scales(X: Matrix) -> tuple[Floats, Floats]:
    """Return each column's centre, and a low guess at its spread, from a few rows."""
    n_rows, n_columns = X.shape
    count = int(np.clip(SAMPLED_VALUES // n_columns, *SAMPLED_ROWS))
    sample = X[:: -(-n_rows // count)]
    n, filled = sample.shape[0], np.arange(n_columns)
    if sparse.issparse(X):
        filled = np.flatnonzero(np.bincount(sample.indices) >= min(FEWEST_DEVIATIONS, n))
        sample = sample[:, filled]
    values = np.sort(dense(sample).astype(float), axis=0)
    deviations = np.sort(abs(values - values[n // 2]), axis=0)
    counts = np.count_nonzero(deviations, axis=0)
    quartiles = deviations[np.minimum(n - counts + counts // 4, n - 1), np.arange(len(filled))]
    is_known = counts >= FEWEST_DEVIATIONS
    # A column that the sample hardly shows may be a flag, or as fine as the finest other.
    centres = np.zeros(n_columns)
    spreads = np.full(n_columns, quartiles.min(where=counts > 0, initial=1.0))
    centres[filled], spreads[filled[is_known]] = values[n // 2], quartiles[is_known]
    return centres, spreads


def _greatest_deviations(X: Matrix, centres: Floats) -> Floats:
    lowest, highest = (dense(ends).reshape(-1) for ends in (X.min(axis=0), X.max(axis=0)))
    return np.maximum(highest - centres, centres - lowest)


def _repeated(line: Floats, n_rows: int) -> Matrix:
    return sparse.csr_array(np.ones((n_rows, 1))) @ sparse.csr_array(line[None])


def _deviations(X: Matrix, columns: Ints, centres: Floats) -> Matrix:
    """Return these columns less their centres, as CSR with no stored zero."""
    return csr_of(X[:, columns]) - _repeated(centres, X.shape[0])


def _spreads(X: Matrix, columns: Ints, centres: Floats) -> Floats:
    """Return the geometric mean of the deviations that are at most the geometric mean of all."""
    source, limits = rows_of(X, None, 1), np.full(len(columns), np.inf)

    def sum_logs(block: Block, limits: Floats) -> tuple[Floats, Floats]:
        deviations = _deviations(block.X, columns, centres)
        logs, places = np.log(abs(deviations.data)), deviations.indices
        is_kept = logs <= limits[places]
        sums = np.bincount(places, logs * is_kept, len(columns))
        return sums, np.bincount(places, is_kept, len(columns))

    for _ in range(2):
        sums, counts = source.total(partial(sum_logs, limits=limits), source.size)
        means = sums / np.maximum(counts, 1)
        limits = means + 1e-6  # equal deviations are not parted by rounding
    return np.exp(means)


def find_outliers(X: Matrix, largest: float, limit: float = OUTLYING) -> Outliers | None:
    """Return the columns with distances beyond the limit. No value exceeds `largest` in size.

    Ordinary data is cleared by `largest` and a sample, with no pass over the rows.
    """
    if not X.shape[1]:
        return None
    centres, guesses = _sampled_scales(X)
    if (largest + abs(centres) <= limit * guesses).all():
        return None
    greatest = np.max(by_part(lambda part: _greatest_deviations(part, centres), X), axis=0)
    columns = np.flatnonzero(greatest > limit * guesses)
    if not len(columns):
        return None
    spreads = _spreads(X, columns, centres[columns])
    distances = greatest[columns] / spreads
    is_outlying = distances > limit
    if not is_outlying.any():
        return None
    columns = columns[is_outlying]
    return Outliers(columns, centres[columns], spreads[is_outlying], distances[is_outlying])


def _drawn_in(X: Matrix, outliers: Outliers, radius: float) -> Matrix:
    """Return a copy with no distance beyond the radius. A row's outliers keep their proportions."""
    columns, centres, spreads, _ = outliers
    values = _deviations(X, columns, centres)
    distances = abs(values.data) / spreads[values.indices]
    rows = np.repeat(np.arange(X.shape[0]), np.diff(values.indptr))
    farthest = np.full(X.shape[0], radius)
    np.maximum.at(farthest, rows, distances)
    values.data *= np.where(distances > RADII[0], radius / farthest[rows], 1)
    values = values + _repeated(centres, X.shape[0])
    if not sparse.issparse(X):
        copy = empty_or_mapped(X, X.shape, float)
        copy[:] = X
        copy[:, columns] = values.toarray()
        return copy
    others = sparse.csr_array(X, dtype=float, copy=True)
    others.data[np.isin(others.indices, columns)] = 0
    places = columns[values.indices].astype(others.indices.dtype)
    values = sparse.csr_array((values.data, places, values.indptr), X.shape)
    return others + values.sorted_indices()


def _next_start(points: Floats, outliers: Outliers, radius: float, following: float) -> Floats:
    """Return the start for the following radius, from the answer for this one.

    Where an outlier holds a coefficient close to zero, or to another class's, that difference
    shrinks as the outlier grows, so that its outputs stay. The other differences stay themselves.
    """
    columns, centres, spreads, distances = outliers
    before, after = np.minimum(distances, radius), np.minimum(distances, following)
    coefficients = np.vstack([np.zeros(len(columns)), points[:, columns]])
    order = np.argsort(coefficients, axis=0, kind="stable")
    ordered = np.take_along_axis(coefficients, order, 0)
    differences = np.diff(ordered, axis=0, prepend=ordered[:1])
    is_held = differences * spreads * before < SAFE_MARGIN
    differences = np.where(is_held, differences * (before / after), differences)
    # They are added up outwards from zero, which keeps the digits of small coefficients.
    is_above = np.arange(len(order))[:, None] > order.argmin(axis=0)
    ordered = np.cumsum(differences * is_above, axis=0)
    ordered[:-1] -= np.cumsum((differences * ~is_above)[:0:-1], axis=0)[::-1]
    np.put_along_axis(coefficients, order, ordered, 0)
    start = points.copy()
    start[:, columns] = coefficients[1:]
    has_intercept = points[:, -1] != 0
    start[has_intercept, -1] += (points - start)[has_intercept][:, columns] @ centres
    return start


def fit_by_stages(
    fit: Callable[[Matrix, Floats | None], Fit],
    X: Matrix,
    outliers: Outliers | None,
    start: Floats | None = None,
) -> Fit:
    """Return `fit(X, start)`, from the start that the earlier stages find if X has outliers.

    Its `n_iter` is the most that a stage took.
    """
    if outliers is None:
        return fit(X, start)
    radii, fits = RADII[outliers.distances.max() > RADII], []
    for radius, following in zip(radii, [*radii[1:], np.inf], strict=True):
        fits.append(fit(per_row(partial(_drawn_in, outliers=outliers, radius=radius), X), start))
        start = _next_start(fits[-1].points, outliers, radius, following)
    fits.append(fit(X, start))
    n_iter, converged = max(own.n_iter for own in fits), all(own.converged for own in fits)
    # Only the first stage starts far enough back to show coefficients that run away.
    return Fit(fits[-1].points, n_iter, converged, fits[0].has_optimum)
