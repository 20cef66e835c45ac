"""The end of a logistic elastic net on nearly collinear features, for which no basis is exact.

It is iteratively reweighted least squares, whose steps are sign searches on QR factors. For one
output f, with the gradient g and the curvature h of each row's loss, a step is

    argmin ½·Σ hᵢ·(w·xᵢ + b − (fᵢ − gᵢ / hᵢ))² + penalty(w)

The softmax's outputs take their steps in turn (Friedman, Hastie and Tibshirani, 2010). Call it
inside `single_threaded_blas`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from fastml_kernels.data.centring import CentredRows, origin_of
from fastml_kernels.data.distributed import by_part, per_row
from fastml_kernels.data.rows import rows_of
from fastml_kernels.linalg.cholesky import EPS
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linear.elastic_net import search_signs
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit, LogisticSettings
from fastml_kernels.losses.pointwise import LogisticLoss, loss_terms
from fastml_kernels.optimize.line_search import backtracking_search
from fastml_kernels.optimize.newton import DECREASE_NOISE
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance

# The steps of one sign search, for each feature.
SIGN_STEPS_PER_FEATURE = 20


def _least_penalty_shift(coef: Floats, penalty: Penalty) -> Floats:
    """Return what to take from every class's coefficients, which changes no probability.

    A feature's penalty is least at one of its coefficients, or at a stationary point between two.
    """
    n_classes = len(coef)
    candidates = coef
    if penalty.l2:
        mean_signs = np.linspace(-1, 1, n_classes + 1)[:, None]
        candidates = np.vstack([coef, coef.mean(axis=0) + mean_signs * penalty.l1 / penalty.l2])
    candidates = np.vstack([np.zeros(coef.shape[1]), candidates])  # the first of equals
    values = [
        (penalty.l1 * abs(coef - shift) + penalty.l2 / 2 * (coef - shift) ** 2).sum(axis=0)
        for shift in candidates
    ]
    return np.take_along_axis(candidates, np.argmin(values, axis=0)[None], axis=0)[0]


def _log_losses(codes: Ints, outputs: Floats) -> Floats:
    """Return each row's loss, from its (n_samples, n_outputs) outputs."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs), outputs])
    return -special.log_softmax(outputs, axis=1)[np.arange(len(codes)), codes]


def _derivatives(k: int, codes: Ints, sample_weight: Floats, outputs: Floats) -> Floats:
    """Return each row's g and h in output k, as (n_samples, 2)."""
    log_odds, is_positive = outputs[:, k], codes == 1
    if outputs.shape[1] > 1:
        log_odds = log_odds - special.logsumexp(np.delete(outputs, k, axis=1), axis=1)
        is_positive = codes == k
    _, gradients, hessians = loss_terms(LogisticLoss(), is_positive.astype(float), log_odds)
    hessians = np.maximum(hessians, EPS * abs(gradients))  # of a row far on the wrong side
    return sample_weight[:, None] * np.column_stack([gradients, hessians])


def _working_response(k: int, outputs: Floats, derivatives: Floats) -> Floats:
    gradients, hessians = derivatives.T
    return (outputs[:, k] - gradients / np.where(hessians > 0, hessians, 1))[:, None]


class _IRLS:
    """The coefficients, and each row's outputs, which follow the steps so that no digits cancel.

    Arrays with an item for each row lie beside X's rows, which may be distributed.
    """

    def __init__(
        self,
        X: Matrix,
        codes: Ints,
        sample_weight: Floats,
        penalty: Penalty,
        params: Floats,
        with_mean: bool,
        n_jobs: int | None,
    ) -> None:
        self._X, self._codes, self._sample_weight = X, codes, sample_weight
        self._penalty, self._with_mean, self._n_jobs = penalty, with_mean, n_jobs
        self._origin = origin_of(rows_of(X))
        self.coef = params[:, :-1].copy()
        self._outputs_at_origin = params[:, -1] + self.coef @ self._origin
        self._outputs = self._outputs_of(self.coef, self._outputs_at_origin)

    @property
    def params(self) -> Floats:
        """The coefficients, followed by the intercepts."""
        if not self._with_mean:
            return np.pad(self.coef, ((0, 0), (0, 1)))
        return np.column_stack([self.coef, self._outputs_at_origin - self.coef @ self._origin])

    def _per_row(self, function: Callable[..., Floats], *arrays: Any) -> Any:
        """Return the function's rows. A distributed array that comes from the labels is kept."""
        return per_row(lambda _, *parts: function(*parts), self._codes, *arrays)

    def _outputs_of(self, coef: Floats, at_origin: Floats) -> Any:
        origin, n_jobs = self._origin, self._n_jobs
        return self._per_row(
            lambda X: linear_outputs(X, coef, np.transpose, n_jobs, origin) + at_origin, self._X
        )

    def _moved_outputs(self, changes: Any, lengths: Floats) -> Any:
        """Return the outputs, each moved by its length times the rows' one column of changes."""
        return self._per_row(lambda f, change: f + change * lengths, self._outputs, changes)

    def _value_of(self, coef: Floats, outputs: Any) -> float:
        losses = by_part(
            lambda codes, weights, f: weights @ _log_losses(codes, f),
            self._codes,
            self._sample_weight,
            outputs,
        )
        return float(sum(losses)) + self._penalty.value(coef.reshape(-1))

    def value(self) -> float:
        """Return the objective."""
        return self._value_of(self.coef, self._outputs)

    def step(self, k: int) -> float:
        """Take a Newton step on output k. Return its decrement, or infinity if none is found."""
        penalty, coef, n_jobs = self._penalty, self.coef[k], self._n_jobs
        derivatives = per_row(
            partial(_derivatives, k), self._codes, self._sample_weight, self._outputs
        )
        hessians = self._per_row(lambda part: part[:, 1], derivatives)
        if not hessians.max():
            return 0.0
        response = self._per_row(partial(_working_response, k), self._outputs, derivatives)
        source = rows_of(self._X, hessians, n_jobs)
        rows = CentredRows(source, response, self._with_mean, n_jobs=n_jobs)
        best = search_signs(rows, 0, penalty, coef, SIGN_STEPS_PER_FEATURE * len(coef))
        if not best.converged:
            return np.inf
        direction = best.coef - coef
        at_origin = rows.y_mean + ((self._origin - rows.origin) - rows.offset) @ best.coef
        change_at_origin = at_origin - self._outputs_at_origin[k]
        changes = self._outputs_of(direction[None], change_at_origin)
        slope = sum(by_part(lambda part, change: part[:, 0] @ change[:, 0], derivatives, changes))
        slope += penalty.value(best.coef) - penalty.value(coef)
        is_moved = np.arange(len(self.coef)) == k

        def value_at(length: float) -> float:
            lengths = length * is_moved
            moved = self.coef + np.outer(lengths, direction)
            return self._value_of(moved, self._moved_outputs(changes, lengths))

        length, _ = backtracking_search(value_at, self.value(), slope)
        self.coef[k] += length * direction
        self._outputs_at_origin += length * is_moved * change_at_origin
        self._outputs = self._moved_outputs(changes, length * is_moved)
        return max(0.0, -float(slope))

    def centre_classes(self) -> None:
        """Move all the classes together to the least penalty, which steps of one do slowly."""
        shift = _least_penalty_shift(self.coef, self._penalty)[None]
        shift_at_origin = np.zeros(1) if self._with_mean else shift @ self._origin
        self.coef -= shift
        self._outputs_at_origin -= shift_at_origin
        changes = self._outputs_of(shift, shift_at_origin)
        self._outputs = self._moved_outputs(changes, -np.ones(len(self.coef)))


def finish_by_qr(
    X: Matrix,
    codes: Ints,
    sample_weight: Floats,
    settings: LogisticSettings,
    near: LinearFit,
    n_jobs: int | None,
    advance: Advance,
) -> LinearFit:
    """Go on to the optimum from a fit that is near it. An iteration is a step for each output."""
    scale, start = settings.intercept_scale, near.params
    if 0 < scale < FREE_INTERCEPT:  # a penalised intercept would need a feature of its own
        return near
    irls = _IRLS(X, codes, sample_weight, settings.penalty, start, bool(scale), n_jobs)
    value, n_iter, converged, decrement = irls.value(), near.n_iter, False, 0.0
    while n_iter < settings.max_iter and not converged and decrement < np.inf:
        decrement = sum(irls.step(k) for k in range(len(start)))
        if len(start) > 1:
            irls.centre_classes()
        previous, value = value, irls.value()
        is_rounding = value >= previous and decrement <= DECREASE_NOISE * value
        converged = decrement <= settings.tol**2 * value or is_rounding
        n_iter += 1
        advance(1)
    params = irls.params
    if len(params) > 1:
        params[:, -1] -= params[:, -1].mean()
    return LinearFit(params, n_iter, converged)
