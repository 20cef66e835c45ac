"""Logistic regression on large features that are nearly collinear, such as two time stamps.

A Hessian squares the condition number, so its rounding hides the features' difference, and a solver
crawls or stops with that unused. Such a fit is finished by iteratively reweighted least squares on
QR factors. For one output f, with the gradient g and the curvature h of each row's loss, a step is

    argmin ½·Σ hᵢ·(w·xᵢ + b − (fᵢ − gᵢ / hᵢ))² + penalty(w)

The softmax's outputs take their steps in turn (Friedman, Hastie and Tibshirani, 2010). Call it
inside `single_threaded_blas`.
"""

import numpy as np
from scipy import sparse, special

from fastml_kernels.data.centring import CentredRows, origin_of
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.cholesky import EPS
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linalg.qr import column_norms, tall_qr
from fastml_kernels.linear import plan
from fastml_kernels.linear.elastic_net import few_dense_rows
from fastml_kernels.linear.least_squares import LeastSquaresOptions, least_squares
from fastml_kernels.linear.problem import (
    FREE_INTERCEPT,
    SEPARATED_LOSS,
    LinearFit,
    LogisticSettings,
)
from fastml_kernels.linear.sign_search import sign_search
from fastml_kernels.losses.pointwise import LogisticLoss, loss_terms
from fastml_kernels.optimize.line_search import backtracking_search
from fastml_kernels.optimize.newton import DECREASE_NOISE
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.progress import Advance

# The sample that screens the features has so many rows for each, and so many more. It clears them
# if the others leave the third fraction of each.
SAMPLED_PER_FEATURE, MIN_SAMPLED, CLEARLY_UNEXPLAINED = 2, 100, 1e-3
# The steps of one sign search, for each feature.
SIGN_STEPS_PER_FEATURE = 20


def _least_unexplained(R: Floats) -> float:
    """Return the least fraction that the earlier columns leave of one, given their R factor."""
    return float((abs(R.diagonal()) / column_norms(R[:, : len(R)])).min(initial=1))


def is_nearly_collinear(X: Matrix, max_abs: float) -> bool:
    """Return whether large features nearly, but not exactly, depend on each other.

    Ordinary data is cleared by `max_abs` or by a sample, with no pass over the rows.
    """
    n_samples, n_features = X.shape
    if max_abs < plan.MIN_COLLINEAR_SPREAD or n_features > plan.MAX_HESSIAN_FEATURES:
        return False
    if isinstance(X, DistributedArray):
        return False
    n_sampled = SAMPLED_PER_FEATURE * n_features + MIN_SAMPLED
    sample = dense(X[:: max(1, n_samples // n_sampled)]).astype(float)
    spreads = np.median(abs(sample - np.median(sample, axis=0)), axis=0)
    large = np.flatnonzero(spreads >= plan.MIN_COLLINEAR_SPREAD)
    if len(large) < 2:
        return False
    deviations = sample[:, large] - sample[:, large].mean(axis=0)
    if _least_unexplained(np.linalg.qr(deviations).R) > CLEARLY_UNEXPLAINED:
        return False
    precision = float(np.finfo(np.float32).eps) if X.dtype == np.float32 else EPS
    factor = tall_qr(CentredRows(ArrayRows(X[:, large], n_jobs=1)), precision=precision)
    return _least_unexplained(factor.R) < plan.MAX_UNEXPLAINED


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


class _IRLS:
    """The coefficients, and each row's outputs, which follow the steps so that no digits cancel."""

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
        self._origin = origin_of(ArrayRows(X))
        self.coef = params[:, :-1].copy()
        self._outputs_at_origin = params[:, -1] + self.coef @ self._origin
        self._outputs = self._products(self.coef) + self._outputs_at_origin[:, None]

    @property
    def params(self) -> Floats:
        """The coefficients, followed by the intercepts."""
        if not self._with_mean:
            return np.pad(self.coef, ((0, 0), (0, 1)))
        return np.column_stack([self.coef, self._outputs_at_origin - self.coef @ self._origin])

    def _products(self, coef: Floats) -> Floats:
        """Return coef·(x − origin), as (len(coef), n_samples)."""
        return linear_outputs(self._X, coef, np.transpose, self._n_jobs, self._origin).T

    def _terms(self, k: int, change: Floats | float = 0.0) -> tuple[Floats, ...]:
        """Return the rows' loss, but for a constant, and its derivatives in output k."""
        log_odds, is_positive = self._outputs[k] + change, self._codes == 1
        if len(self.coef) > 1:
            log_odds -= special.logsumexp(np.delete(self._outputs, k, axis=0), axis=0)
            is_positive = self._codes == k
        terms = loss_terms(LogisticLoss(), is_positive.astype(float), log_odds)
        return tuple(self._sample_weight * term for term in terms)

    def value(self) -> float:
        """Return the objective."""
        if len(self.coef) == 1:
            loss = self._terms(0)[0].sum()
        else:
            log_probabilities = special.log_softmax(self._outputs, axis=0)
            own = np.take_along_axis(log_probabilities, self._codes[None], axis=0)[0]
            loss = -self._sample_weight @ own
        return float(loss) + self._penalty.value(self.coef.reshape(-1))

    def step(self, k: int) -> float:
        """Take a Newton step on output k, and return its decrement."""
        penalty, coef = self._penalty, self.coef[k]
        losses, gradients, hessians = self._terms(k)
        hessians = np.maximum(hessians, EPS * abs(gradients))  # of a row far on the wrong side
        if not hessians.any():
            return 0.0
        response = self._outputs[k] - gradients / np.where(hessians > 0, hessians, 1)
        source = ArrayRows(self._X, hessians, self._n_jobs)
        rows = CentredRows(source, response[:, None], self._with_mean, n_jobs=self._n_jobs)
        if penalty.l1:
            Z, T = np.hsplit(few_dense_rows(rows), [len(coef)])
            best = sign_search(Z, T[:, 0], penalty, coef, SIGN_STEPS_PER_FEATURE * len(coef)).coef
        else:
            options = LeastSquaresOptions(ridge=penalty.l2, needs_factor=True)
            best = least_squares(rows, options).coef[:, 0]
        direction = best - coef
        output_at_origin = rows.y_mean[0] + ((self._origin - rows.origin) - rows.offset) @ best
        change_at_origin = output_at_origin - self._outputs_at_origin[k]
        change = self._products(direction[None])[0] + change_at_origin
        slope = gradients @ change + penalty.value(best) - penalty.value(coef)

        def value_at(length: float) -> float:
            loss = self._terms(k, length * change)[0].sum()
            return loss + penalty.value(coef + length * direction)

        length, _ = backtracking_search(value_at, losses.sum() + penalty.value(coef), slope)
        self.coef[k] += length * direction
        self._outputs_at_origin[k] += length * change_at_origin
        self._outputs[k] += length * change
        return max(0.0, -float(slope))

    def centre_classes(self) -> None:
        """Move all the classes together to the least penalty, which steps of one do slowly."""
        shift = _least_penalty_shift(self.coef, self._penalty)
        shift_at_origin = 0.0 if self._with_mean else shift @ self._origin
        self.coef -= shift
        self._outputs_at_origin -= shift_at_origin
        self._outputs -= self._products(shift[None]) + shift_at_origin


def finish_by_qr(
    X: Matrix,
    codes: Ints,
    sample_weight: Floats,
    settings: LogisticSettings,
    start: Floats,
    n_jobs: int | None,
    advance: Advance,
) -> LinearFit:
    """Go on from the params `start` to the optimum. An iteration is a step for each output."""
    scale, penalty = settings.intercept_scale, settings.penalty
    if 0 < scale < FREE_INTERCEPT:  # a penalised intercept is the coefficient of a constant feature
        column = np.full((X.shape[0], 1), scale)
        X = sparse.hstack([X, column], "csr") if sparse.issparse(X) else np.hstack([X, column])
        units = np.append(np.ones(X.shape[1] - 1), scale)
        start = np.pad(start / units, ((0, 0), (0, 1)))
        settings = settings._replace(intercept_scale=0.0)
        found = finish_by_qr(X, codes, sample_weight, settings, start, n_jobs, advance)
        return found._replace(params=found.params[:, :-1] * units)

    irls = _IRLS(X, codes, sample_weight, penalty, start, bool(scale), n_jobs)
    min_value = SEPARATED_LOSS * sample_weight.sum() if penalty.is_zero else 0.0
    value, n_iter, converged = irls.value(), 0, False
    while n_iter < settings.max_iter and not converged:
        decrement = sum(irls.step(k) for k in range(len(start)))
        if len(start) > 1:
            irls.centre_classes()
        previous, value = value, irls.value()
        is_rounding = value >= previous and decrement <= DECREASE_NOISE * value
        converged = decrement <= settings.tol**2 * value or is_rounding or value <= min_value
        n_iter += 1
        advance(1)
    params = irls.params
    if len(params) > 1:
        params[:, -1] -= params[:, -1].mean()
    return LinearFit(params, n_iter, converged)
