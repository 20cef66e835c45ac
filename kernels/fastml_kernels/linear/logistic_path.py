"""Logistic regression along a path of penalties, from the strongest to the weakest.

Each fit starts from the last one's answer. For two classes, it also goes on with the last one's
gradient and Hessian, which do not depend on the penalty: so its first Newton step needs no pass
over the rows, and late in a path that step is often the last. Call it inside
`single_threaded_blas`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import RowSource, rows_of
from fastml_kernels.linear import plan
from fastml_kernels.linear.collinear import collinear_groups
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.logistic import LOGISTIC_LOSS, fit_logistic, null_model, solve_logistic
from fastml_kernels.linear.multinomial import class_weight_totals
from fastml_kernels.linear.objective import PenalisedLoss
from fastml_kernels.linear.outliers import find_outliers
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit, LogisticSettings
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.linear.row_space import RowSpace, row_space
from fastml_kernels.optimize.newton import RelativeDecrement, Step, newton
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, shifted
from fastml_kernels.runtime.progress import Advance, silent

# A row's part of the Hessian is renewed once it is wrong by this fraction, so the whole is right to
# that fraction in every direction. More renews fewer rows, and takes more steps.
HESSIAN_SLACK = 0.2
# A class that has no weight gets an output this far below the others' mean: a probability of zero,
# to within rounding.
ABSENT_CLASS_MARGIN = 40.0
# Dense rows of at most so many values are copied to CSR for a path, if at most the second fraction
# of them is not zero, as after one-hot encoding. About so many rows show whether to look.
MAX_COMPRESSED_VALUES, MAX_COMPRESSED_DENSITY, SAMPLED_ROWS = 2**26, 1 / 6, 64


class _ResumedLoss(PenalisedLoss):
    """An objective that can start where one of another penalty made its last pass."""

    _params: Floats = np.empty(0)
    _is_resumed = False

    def resume(self, other: "_ResumedLoss") -> Floats:
        """Take over the other's last pass, and return its params."""
        self._params, self.gradient = other._params, other.gradient
        self._is_resumed = True
        return self._params

    def evaluate(self, x: Floats, starts_step: bool = False) -> float:
        if x is not self._params:
            return super().evaluate(x, starts_step)
        self._value = self.gradient.loss + self.penalty_value(x)
        return self._value

    def newton_step(self, x: Floats, forcing: float) -> Step:
        if self._is_resumed and self._models.hessian is not None:  # it is of this very point
            step = self._step_on(self._models.model_with(self.gradient, self._models.hessian), x, 0)
        else:
            step = super().newton_step(x, forcing)
        self._is_resumed = False
        # A step by a formed Hessian is accurate enough to be the last, with no pass to confirm it.
        return step._replace(reuses_hessian=self._models.hessian is not None)


class _Shift(NamedTuple):
    """Sparse rows about their origin, which each Hessian would otherwise copy them to take away."""

    coordinates: Matrix
    origin: Floats

    def reduce(self, params: Floats) -> Floats:
        """Return the params that give `coordinates` the outputs that these give X."""
        return np.column_stack([params[:, :-1], params[:, -1] + params[:, :-1] @ self.origin])

    def expand(self, params: Floats) -> Floats:
        """Return the params that give X the outputs that these give `coordinates`."""
        return np.column_stack([params[:, :-1], params[:, -1] - params[:, :-1] @ self.origin])


def _compressed_if_sparse(X: Matrix) -> Matrix:
    """Return dense rows as CSR if they are mostly zeros."""
    if sparse.issparse(X) or X.size > MAX_COMPRESSED_VALUES:
        return X
    n_samples, n_features = X.shape
    if (X[:: 1 + n_samples // SAMPLED_ROWS] != 0).mean() > MAX_COMPRESSED_DENSITY:
        return X
    places = np.flatnonzero(X != 0)
    if len(places) > MAX_COMPRESSED_DENSITY * X.size:
        return X
    starts = places.searchsorted(np.arange(n_samples + 1) * n_features).astype(np.int32)
    columns = places.astype(np.int32) % np.int32(n_features)
    return sparse.csr_array((X.take(places).astype(float, copy=False), columns, starts), X.shape)


def _binary_path(
    source: RowSource,
    codes: Ints,
    path: Sequence[LogisticSettings],
    start: Floats | None,
    advance: Advance,
) -> list[LinearFit]:
    """Return the fits of two classes by Newton's method, on one data term."""
    totals = class_weight_totals(source, codes, 2)
    params, null_loss = null_model(totals, source.shape[1], path[0].intercept_scale)
    fits: list[LinearFit] = []
    with DataTerm(source, origin_of(source), lambda block: (codes[block.span], None)) as data:
        models = ModelBuilder(data, may_defer=True, slack=HESSIAN_SLACK)
        last = None
        for settings in path:
            objective = _ResumedLoss(
                data, LOGISTIC_LOSS, settings.penalty, settings.intercept_scale, models
            )
            if last is not None:
                params = objective.resume(last)
            elif start is not None and objective.evaluate(given := start[0]) < null_loss:
                params = given
            stopping = RelativeDecrement(
                settings.tol, first_decrement=null_loss, duality_gap=objective.inexact_step_gap
            )
            found = newton(objective, params, stopping, settings.max_iter)
            fits.append(LinearFit(found.x[None], found.n_iter, found.converged))
            last = objective
            advance(1)
    return fits


def _plain_path(
    X: Matrix,
    labels: Labels,
    path: Sequence[LogisticSettings],
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> list[LinearFit]:
    """Return the fits under penalties that are not zero, to rows that have no outliers."""
    source, n_classes = rows_of(X, labels.row_weights(), n_jobs), len(labels.class_weights)
    if n_classes == 2 and path[0].method == "newton":
        return _binary_path(source, labels.codes, path, start, advance)
    fits = []
    for settings in path:
        fits.append(solve_logistic(source, labels.codes, n_classes, settings, start, n_jobs))
        start = fits[-1].params
        advance(1)
    return fits


def strongest_first(path: Sequence[LogisticSettings]) -> Ints:
    """Return the positions of the settings, from the strongest penalty to the weakest."""
    return np.argsort([-(each.penalty.l1 + each.penalty.l2) for each in path], kind="stable")


def needs_separate_fits(
    X: Matrix, max_abs: float, n_classes: int, path: Sequence[LogisticSettings]
) -> bool:
    """Return whether X has outliers or nearly collinear features, which need `fit_logistic`."""
    distance = min(plan.logistic_outlier_distance(s.penalty, n_classes, s.method) for s in path)
    if find_outliers(X, max_abs, distance) is not None:
        return True
    weakest = min((settings.penalty for settings in path), key=plan.min_collinear_spread)
    return bool(collinear_groups(rows_of(X), weakest, bool(path[0].intercept_scale), max_abs))


def _without_absent_classes(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    path: Sequence[LogisticSettings],
    n_jobs: int | None,
    is_present: Ints,
) -> list[LinearFit]:
    """Return the limits of the fits, as the free intercepts of classes with no weight fall."""
    n_classes, n_present = len(is_present), int(is_present.sum())
    fits = [LinearFit(np.zeros((1, X.shape[1] + 1)), n_iter=0, converged=True)] * len(path)
    if n_present == 2:  # their softmax has the coefficients ±w/2, whose squares are half of w's
        path = [s._replace(penalty=s.penalty._replace(l2=s.penalty.l2 / 2)) for s in path]
    if n_present > 1:
        codes = np.maximum(is_present.cumsum() - 1, 0)[labels.codes]
        present = Labels(codes, labels.row_weights(), np.ones(n_present))
        fits = logistic_path(X, max_abs, present, path, n_jobs)

    def completed(found: Floats) -> Floats:
        found = np.vstack([-found, found]) / 2 if n_present == 2 else found
        params = np.tile(found.mean(axis=0), (n_classes, 1))
        params[:, -1] -= ABSENT_CLASS_MARGIN
        params[is_present] = found
        return np.diff(params, axis=0) if n_classes == 2 else params

    return [fit._replace(params=completed(fit.params)) for fit in fits]


def logistic_path(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    path: Sequence[LogisticSettings],
    n_jobs: int | None,
    start: Floats | None = None,
    advance: Advance = silent,
) -> list[LinearFit]:
    """Return what `fit_logistic` does for each of the settings, and advance by one for each.

    They differ only in the penalty's strength, in any order. A class may have no weight.
    """
    n_classes = len(labels.class_weights)
    is_intercept_free = path[0].intercept_scale == FREE_INTERCEPT
    is_present = np.bincount(labels.codes, labels.weights, n_classes) > 0
    if is_intercept_free and not is_present.all():
        advance(len(path))
        return _without_absent_classes(X, max_abs, labels, path, n_jobs, is_present)

    order = strongest_first(path)
    path = [path[position] for position in order]
    fits: list[LinearFit] = []
    penalised = [settings for settings in path if not settings.penalty.is_zero]
    if penalised and not needs_separate_fits(X, max_abs, n_classes, penalised):
        rows = _compressed_if_sparse(X) if n_classes == 2 and len(penalised) > 1 else X
        space: RowSpace | _Shift | None = None
        if plan.reduces_to_row_space(plan.shape_of(rows), penalised[0].penalty):
            space = row_space(rows, is_intercept_free, n_jobs)
        elif sparse.issparse(rows) and is_intercept_free:
            origin = origin_of(rows_of(rows))
            space = _Shift(shifted(rows, origin), origin) if origin.any() else None
        if space is None:
            fits = _plain_path(rows, labels, penalised, start, n_jobs, advance)
        else:
            reduced = None if start is None else space.reduce(start)
            fits = _plain_path(space.coordinates, labels, penalised, reduced, n_jobs, advance)
            fits = [fit._replace(params=space.expand(fit.params)) for fit in fits]
    # Continuation and the test for separation both have to start from afar.
    for settings in path[len(fits) :]:
        fits.append(fit_logistic(X, max_abs, labels, settings, None, n_jobs, silent))
        advance(1)
    return [fits[rank] for rank in order.argsort()]
