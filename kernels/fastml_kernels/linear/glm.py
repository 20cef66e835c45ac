"""Generalised linear models by Newton's method: each step is a weighted least-squares problem.

Families with a dispersion take Fisher's scoring, since their loss need not be convex. The first
outputs come from the targets, and belong to no point (w, b). A step of length t closes the fraction
t of that mismatch, so no point within the link's domain need be known beforehand.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.barrier import Barrier
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.families import EDGE, Family, Link, Terms
from fastml_kernels.linear.least_squares import Settings, Solution, least_squares, variances
from fastml_kernels.linear.prediction import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import Advance

MOST_HALVINGS = 40
# Differences below this fraction of a sum are rounding.
ROUNDING = 1e-14
# If the first outputs lead to a point only by steps as short as this, there is none in range.
SHORTEST = 1e-12
# If a step that gains nothing still moves an output this far, that output may have no limit. Beyond
# the second number an output is an outlier's, and its change counts only in proportion.
RUNAWAY, VAST_OUTPUT = 0.02, 10
# A row's loss may be straight, but least squares hears its gradient only through a curvature. It
# gets this fraction of its information. Less converges faster, but rounds the step more coarsely.
LEAST_CURVATURE = 1e-4
# A gain of so many times the negligible one was hidden, and is not what the last step left.
HIDDEN_GAIN = 1e3
# `tol` refers to the lightest row, down to this fraction of the mean weight.
LIGHTEST = 1e-8
# The last step's factor gives the standard errors if its weights are this close to Fisher's.
SAME_CURVATURE = 1e-5


class Problem(NamedTuple):
    """The rows, with a target, a weight and an offset for each."""

    X: Matrix
    y: Floats
    weights: Floats
    offsets: Floats
    family: Family
    link: Link
    has_intercept: bool


class Estimate(NamedTuple):
    """A point (w, b) with its standard errors, and how the steps ended."""

    point: Floats
    errors: Floats
    deviance: float
    dispersion: float
    n_iter: int
    converged: bool
    has_optimum: bool


class _Step(NamedTuple):
    """A change in (w, b), the change that it makes in the outputs, and how it was solved for."""

    point: Floats
    outputs: Floats
    rows: Centred
    solution: Solution


def _first_outputs(problem: Problem) -> Floats:
    """Return the outputs of means halfway from the targets to their mean."""
    y, family, link = problem.y, problem.family, problem.link
    centre = np.average(y, weights=problem.weights)
    centre = centre if family.low < centre < family.high else 0.5
    level = link.output(centre)
    level = level if np.isfinite(level) else link.output(abs(y).max() or 1.0)
    eta = link.output((y + centre) / 2)
    return np.where(np.isfinite(eta), eta, level)


class _Fitter:
    """The outputs `eta`, and the point whose own outputs fall short of them by `mismatch`.

    Its arrays leave out the rows of no weight.
    """

    def __init__(self, problem: Problem, settings: Settings, tol: float, n_jobs: int | None):
        self._used = used = problem.weights > 0
        self.problem = problem = problem._replace(
            y=problem.y[used], weights=problem.weights[used], offsets=problem.offsets[used]
        )
        self._settings, self._tol, self._n_jobs = settings, tol, n_jobs
        self.point, self.eta = np.zeros(problem.X.shape[1] + 1), _first_outputs(problem)
        self.mismatch = self.eta - problem.offsets
        self.terms = self._terms(self.eta)
        family, weights = problem.family, problem.weights
        self._lightest = min(1.0, max(weights.min(), LIGHTEST * weights.mean()))
        self._unit = 0.0
        if not family.has_dispersion:
            self._unit = min(1.0, np.average(problem.y, weights=weights) or 1.0)
        # A gamma's loss is infinite on the edge, so its barrier only limits the steps.
        least = max(tol, EDGE) * self._unit * self._lightest
        first = self._unit * weights.mean()
        self.barrier = Barrier(family, problem.link, problem.y, self.eta, first, least)

    def _terms(self, eta: Floats) -> Terms:
        """Return the rows' weighted terms."""
        terms = self.problem.family.terms(self.problem.y, eta, self.problem.link)
        return Terms(*(self.problem.weights * term for term in terms))

    @property
    def deviance(self) -> float:
        return 2 * float(self.terms.loss.sum())

    def negligible_gain(self) -> float:
        """Return `tol` of the dispersion of a row, even of a light one."""
        weights, outputs = self.problem.weights, self.eta - self.problem.offsets
        typical = (self._unit + self.deviance / weights.sum()) * self._lightest
        return float(self._tol * (typical + EDGE * np.median(self.terms.information * outputs**2)))

    def rounding(self) -> float:
        """Return the least change in the objective that can be told from none."""
        return ROUNDING * (abs(self.deviance) + abs(self.barrier.value(self.eta)))

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the rows' gradients and curvatures, with the barrier's."""
        gradient, curvatures = self.barrier.derivatives(self.eta)
        hessian = self.terms.hessian
        if not self.problem.family.has_dispersion:
            hessian = np.maximum(hessian, LEAST_CURVATURE * self.terms.information)
            hessian = np.maximum(hessian, EDGE * abs(self.terms.gradient))  # far on the wrong side
        return gradient + self.terms.gradient, curvatures + hessian

    def solve(self, gradient: Floats, curvatures: Floats) -> _Step:
        """Return the step to the minimum of this quadratic model."""
        X, (weights, targets) = self.problem.X, np.zeros((2, len(self._used)))
        weights[self._used] = curvatures
        targets[self._used] = np.where(curvatures > 0, self.mismatch - gradient / curvatures, 0)
        if not (np.isfinite(weights @ targets**2) and weights.any()):
            raise ValueError("The weights of a step overflow or vanish. Rescale y, or the offsets.")
        source = ArrayRows(X, weights, self._n_jobs)
        rows = Centred(source, targets[:, None], self.problem.has_intercept)
        solution = least_squares(rows, self._settings)
        level = float(rows.y_mean[0] - rows.offset @ (w := solution.W[:, 0]))
        outputs = linear_outputs(X, w[None], np.ravel, self._n_jobs, rows.origin)[self._used]
        point = np.append(w, level - rows.origin @ w)
        return _Step(point, outputs + level - self.mismatch, rows, solution)

    def take(self, step: _Step, must_gain: bool = True) -> float:
        """Halve a step until it stays in range and gains, take it, and return its length."""
        limit = np.finfo(float).max
        if must_gain and not self.mismatch.any():
            limit = self.terms.loss.sum() + self.barrier.value(self.eta) + self.rounding()
        longest = self.barrier.longest_step(self.eta, step.outputs)
        for length in longest * 0.5 ** np.arange(MOST_HALVINGS):
            terms = self._terms(eta := self.eta + length * step.outputs)
            if terms.loss.sum() + self.barrier.value(eta) <= limit:
                self.barrier.update(self.eta, step.outputs, length)
                self.point, self.eta, self.terms = self.point + length * step.point, eta, terms
                self.mismatch = self.mismatch * (1 - length)
                return float(length)
        return 0.0

    def check_mismatch(self, length: float) -> None:
        """Drop a mismatch that is only rounding, or raise ValueError if it cannot be closed.

        Where the edge is the only place for some row, no whole step is ever taken.
        """
        if not self.mismatch.any():
            return
        is_closed = abs(self.mismatch).max() <= ROUNDING * abs(self.eta).mean()
        if is_closed:
            losses = self._terms(self.eta + self.mismatch).loss
            if np.allclose(losses, self.terms.loss, atol=self.negligible_gain() + self.rounding()):
                self.mismatch[:] = 0
                return
        if is_closed or length < SHORTEST:
            raise ValueError(
                "No coefficients keep every mean in the family's range. Try another link, "
                "other offsets, or an intercept."
            )

    def own_deviance(self) -> float:
        """Return the deviance of the point itself. It is infinite if a mean is out of range."""
        deviance = 2 * float(self._terms(self.eta - self.mismatch).loss.sum())
        return np.inf if np.isnan(deviance) else max(deviance, 0.0)

    def running_away(self, step: _Step) -> Floats:
        """Return the mask of the rows whose outputs this step, which gained nothing, moved far."""
        is_far = abs(step.outputs) > RUNAWAY * np.maximum(1, abs(self.eta) / VAST_OUTPUT)
        return is_far & self.problem.link.has_asymptote

    def errors(self, last: _Step, curvatures: Floats) -> tuple[Floats, float]:
        """Return the standard errors of (w, b), and the dispersion."""
        X, y, weights, _, family, link, has_intercept = self.problem
        dispersion, mu, root = 1.0, link.mean(self.eta), last.solution.root
        if family.has_dispersion:
            spare = weights.sum() - has_intercept - (min(X.shape) if root is None else len(root))
            pearson = (weights * (y - mu) ** 2 / family.variance(mu)).sum()
            dispersion = float(pearson / spare) if spare > 0 else np.nan
        information = self.terms.information
        is_fishers = np.allclose(curvatures, information, SAME_CURVATURE, 0)
        if last.solution.found is not None and not is_fishers and information.any():
            last = self.solve(0 * information, information)
        if last.solution.found is None:
            return np.full(X.shape[1] + 1, np.nan), dispersion
        of_columns, of_mean = variances(last.solution.found, last.rows.mean)
        of_intercept = of_mean + 1 / last.rows.weight if has_intercept else 0
        return np.sqrt(dispersion * np.append(of_columns, of_intercept)), dispersion


@np.errstate(all="ignore")
def fit(
    problem: Problem,
    settings: Settings,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
    advance: Advance,
) -> Estimate:
    """Step until the gain that is left is within `tol` of a row's dispersion."""
    fitter = _Fitter(problem, settings, tol, n_jobs)
    converged, has_optimum, n_iter, gain = False, True, 0, np.inf
    while n_iter < max_iter and not converged:
        gradient, curvatures = fitter.derivatives()
        step, negligible = fitter.solve(gradient, curvatures), fitter.negligible_gain()
        is_final = fitter.barrier.is_final and not fitter.mismatch.any()
        before, gain = gain, float(curvatures @ step.outputs**2)
        converged = is_final and (gain <= negligible or before / 2 < gain <= fitter.rounding())
        length = fitter.take(step, must_gain=not converged)
        n_iter += 1
        advance(1)
        fitter.check_mismatch(length)
        converged = converged or not length
        if converged and (is_running := fitter.running_away(step)).any():
            # They are separated from the others, or they are outliers whose curvature hides what
            # the others have to gain. A step without them tells which.
            gradient, others = (np.where(is_running, 0, own) for own in fitter.derivatives())
            freed = fitter.solve(gradient, others) if others.any() else step
            has_optimum = bool(others @ freed.outputs**2 > HIDDEN_GAIN * negligible)
            deviance = fitter.deviance
            if has_optimum and fitter.take(freed):
                converged = fitter.deviance > deviance - HIDDEN_GAIN * negligible
    if not converged and problem.link.mean(fitter.eta).min() < 1e-14:
        has_optimum = not fitter.running_away(step).any()
    errors, dispersion = fitter.errors(step, curvatures)
    deviance = fitter.own_deviance()
    return Estimate(fitter.point, errors, deviance, dispersion, n_iter, converged, has_optimum)
