"""Generalised linear models: the maximum-likelihood fit, and its standard errors.

The shared Newton's method minimises the objective of `irls.py`. If some rows are separated from the
others, no optimum exists, and their linear predictors grow at every step while the deviance hardly
falls. That is tested for at the end. Call `fit_glm` inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linear.irls import GLMProblem, IRLSObjective
from fastml_kernels.linear.least_squares import unscaled_variances
from fastml_kernels.optimize.newton import Status, Step, StoppingRule, newton
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance

# If a negligible step still moves a row's η this far, that η may be diverging. Beyond the second
# number an η is an outlier's, and its change counts only in proportion.
DIVERGING_STEP, OUTLYING_ETA = 0.02, 10
# A decrement of this many times the negligible one is real progress, and not what the last step
# left. A smaller factor would take separated rows for outliers.
REAL_PROGRESS = 1e3
# In a fit that has not converged, a mean below this suggests separation.
VANISHING_MEAN = 1e-14
# The last step's QR factor gives the standard errors if its weights are this close to the Fisher
# information. Otherwise they cost one more least-squares solve.
INFORMATION_RTOL = 1e-5


class GLMFit(NamedTuple):
    """The estimates, and how the iterations ended."""

    params: Floats  # the coefficients, followed by the intercept
    standard_errors: Floats  # of `params`
    deviance: float
    dispersion: float
    n_iter: int
    converged: bool
    has_optimum: bool


class _NegligibleDecrement(StoppingRule):
    """Stops before a step whose decrement is negligible, or after one that makes no progress."""

    def __init__(self, objective: IRLSObjective) -> None:
        self._objective = objective
        self._previous_decrement = np.inf
        self.threshold = 0.0  # the negligible decrement, at the latest step
        self.is_step_pending = False  # whether the run ended before the latest step was taken

    def before_step(self, step: Step, value: float) -> Status:
        objective = self._objective
        self.threshold = objective.negligible_decrement()
        has_stalled = self._previous_decrement / 2 < step.decrement <= objective.rounding_error()
        self._previous_decrement = step.decrement
        is_true_objective = objective.barrier.is_final and not objective.infeasibility.any()
        self.is_step_pending = is_true_objective and (
            step.decrement <= self.threshold or has_stalled
        )
        return Status.CONVERGED if self.is_step_pending else Status.RUNNING

    def after_step(self, length: float, value: float) -> Status:
        return Status.RUNNING if length else Status.CONVERGED


def _diverging_rows(objective: IRLSObjective) -> Floats:
    """Return the mask of the rows whose η the latest step moved far, towards an asymptote."""
    threshold = DIVERGING_STEP * np.maximum(1, abs(objective.eta) / OUTLYING_ETA)
    return (abs(objective.step.eta_step) > threshold) & objective.problem.link.has_asymptote


class _SeparationTest(NamedTuple):
    """The outcome of `_test_separation`."""

    params: Floats
    has_optimum: bool
    made_progress: bool


def _test_separation(
    objective: IRLSObjective, params: Floats, negligible: float
) -> _SeparationTest:
    """Decide, at apparent convergence, why the η of some rows still moves.

    Either those rows are separated from the others, or they are outliers whose Hessian hides what
    the others have to gain. A step without them tells which, and in the second case it is taken.
    """
    is_diverging = _diverging_rows(objective)
    if not is_diverging.any():
        return _SeparationTest(params, has_optimum=True, made_progress=False)
    gradient, hessian = (np.where(is_diverging, 0, part) for part in objective.derivatives())
    step = objective.weighted_least_squares(gradient, hessian) if hessian.any() else None
    if step is None or not step.decrement > REAL_PROGRESS * negligible:
        return _SeparationTest(params, has_optimum=False, made_progress=False)
    target_deviance = objective.deviance - REAL_PROGRESS * negligible
    length = objective.take_step(step)
    made_progress = bool(length) and objective.deviance <= target_deviance
    return _SeparationTest(params + length * step.direction, True, made_progress)


def _dispersion(objective: IRLSObjective) -> float:
    """Return Pearson's χ² over the residual degrees of freedom, or 1 if the family fixes it."""
    problem = objective.problem
    if not problem.family.has_dispersion:
        return 1.0
    R = objective.step.fit.R
    rank = min(problem.X.shape) if R is None else len(R)
    degrees_of_freedom = objective.sample_weight.sum() - int(problem.fit_intercept) - rank
    mu = problem.link.inverse(objective.eta)
    chi2 = (objective.sample_weight * (objective.y - mu) ** 2 / problem.family.variance(mu)).sum()
    return float(chi2 / degrees_of_freedom) if degrees_of_freedom > 0 else np.nan


def _standard_errors(objective: IRLSObjective, dispersion: float) -> Floats:
    """Return the roots of the diagonal of the inverse Fisher information, or NaN with no factor."""
    step, information = objective.step, objective.terms.information
    has_information = np.allclose(step.hessian, information, rtol=INFORMATION_RTOL, atol=0)
    if step.fit.factor is not None and not has_information and information.any():
        step = objective.weighted_least_squares(np.zeros(len(information)), information)
    if step.fit.factor is None:
        return np.full(len(step.direction), np.nan)
    coef_variances, variance_at_mean = unscaled_variances(step.fit.factor, step.rows.mean)
    intercept_variance = 0.0
    if objective.problem.fit_intercept:
        intercept_variance = variance_at_mean + 1 / step.rows.total_weight
    return np.sqrt(dispersion * np.append(coef_variances, intercept_variance))


@np.errstate(all="ignore")
def fit_glm(
    problem: GLMProblem, tol: float, max_iter: int, n_jobs: int | None, advance: Advance
) -> GLMFit:
    """Run IRLS until the deviance that is left to gain is within `tol` of a row's."""
    objective = IRLSObjective(problem, tol, n_jobs)
    stopping = _NegligibleDecrement(objective)
    params = np.zeros(problem.X.shape[1] + 1)
    n_iter, converged, has_optimum = 0, False, True
    while n_iter < max_iter and not converged:  # a new run follows each step past an outlier
        run = newton(objective, params, stopping, max_iter - n_iter, advance)
        params = run.x
        n_iter += run.n_iter
        if stopping.is_step_pending:  # its decrease is too small to test, but it adds digits
            length = objective.take_step(objective.step, must_decrease=False)
            params = params + length * objective.step.direction
        if run.converged:
            test = _test_separation(objective, params, stopping.threshold)
            params, has_optimum = test.params, test.has_optimum
            converged = not test.made_progress
    if not converged and problem.link.inverse(objective.eta).min() < VANISHING_MEAN:
        has_optimum = not _diverging_rows(objective).any()
    dispersion = _dispersion(objective)
    return GLMFit(
        params=params,
        standard_errors=_standard_errors(objective, dispersion),
        deviance=objective.deviance_of_coefficients(),
        dispersion=dispersion,
        n_iter=n_iter,
        converged=converged,
        has_optimum=has_optimum,
    )
