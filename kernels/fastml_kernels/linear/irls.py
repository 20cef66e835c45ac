"""A generalised linear model's objective, whose Newton step is weighted least squares (IRLS).

With g and h the first two derivatives of each row's loss in its linear predictor η = X·coef +
intercept + offset, the step regresses the working response −g / h on X, with the weights h. This is
iteratively reweighted least squares. Families with a dispersion take Fisher scoring, where h is the
expected second derivative, because their loss need not be convex.

The start is infeasible, in the sense of interior-point methods. The first η comes from the targets,
and belongs to no coefficients. A step of length t removes the fraction t of that infeasibility, so
no coefficients that keep every mean in range need be known beforehand.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.cholesky import EPS
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linear.barrier import LogBarrier
from fastml_kernels.linear.least_squares import LeastSquaresFit, LeastSquaresOptions, least_squares
from fastml_kernels.losses.families import DevianceTerms, Family
from fastml_kernels.losses.links import Link
from fastml_kernels.optimize.line_search import VALUE_ROUNDING, backtracking_search
from fastml_kernels.optimize.newton import Objective, Step
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# If an infeasible η allows only steps shorter than this, no coefficients are feasible.
MIN_FEASIBLE_LENGTH = 1e-12
# A row's loss may be linear in η, but least squares takes its gradient only through a weight. So
# h is at least this fraction of the information. Less converges faster, but rounds the step more.
MIN_HESSIAN_FRACTION = 1e-4
# `tol` refers to the lightest row, down to this fraction of the mean weight.
MIN_RELATIVE_WEIGHT = 1e-8
# The rows whose terms are found together, in cache, and the multiply-adds that a row's take.
CHUNK_ROWS, TERMS_COST = 2**14, 200


class GLMProblem(NamedTuple):
    """The rows, with a target, a weight and an offset for each, and the model to fit to them."""

    X: Matrix
    y: Floats
    sample_weight: Floats
    offset: Floats
    family: Family
    link: Link
    fit_intercept: bool
    precision: float = EPS  # the relative rounding error of X's values


class IRLSStep(NamedTuple):
    """The solution of one weighted least-squares problem."""

    direction: Floats  # the change in the coefficients, followed by that in the intercept
    eta_step: Floats  # the change in η
    hessian: Floats  # the rows' weights
    rows: CentredRows
    fit: LeastSquaresFit

    @property
    def decrement(self) -> float:
        """The Newton decrement Σ h·Δη², which is the predicted fall in the deviance."""
        return float(self.hessian @ self.eta_step**2)


def _initial_eta(y: Floats, sample_weight: Floats, family: Family, link: Link) -> Floats:
    """Return the linear predictors of means that are halfway from the targets to their mean."""
    y_mean = np.average(y, weights=sample_weight)
    if not family.min_mean < y_mean < family.max_mean:
        y_mean = 0.5
    fallback = link.link(y_mean)
    if not np.isfinite(fallback):
        fallback = link.link(abs(y).max() or 1.0)
    eta = link.link((y + y_mean) / 2)
    return np.where(np.isfinite(eta), eta, fallback)


class IRLSObjective(Objective):
    """Half the deviance plus the barrier, at the current linear predictor `eta`.

    `eta` follows the steps that are taken, and exceeds the coefficients' own linear predictor by
    `infeasibility`. The arrays leave out the rows of no weight.
    """

    step: IRLSStep  # the latest Newton step

    def __init__(self, problem: GLMProblem, tol: float, n_jobs: int | None) -> None:
        self.problem = problem
        self._tol = tol
        self._n_jobs = n_jobs
        has_weight = problem.sample_weight > 0
        self._has_weight = slice(None) if has_weight.all() else has_weight  # a slice copies nothing
        self.y = problem.y[self._has_weight]
        self.sample_weight = weights = problem.sample_weight[self._has_weight]
        self._offset = problem.offset[self._has_weight]

        self.eta = _initial_eta(self.y, weights, problem.family, problem.link)
        self.infeasibility = self.eta - self._offset
        self.terms = self._terms_at(self.eta)
        self._min_weight = min(1.0, max(weights.min(), MIN_RELATIVE_WEIGHT * weights.mean()))
        # The size of a row's deviance that is known beforehand. With a dispersion there is none,
        # and so τ = 0: a gamma's loss is infinite on the bound, and its barrier only limits steps.
        self._deviance_scale = 0.0
        if not problem.family.has_dispersion:
            self._deviance_scale = min(1.0, np.average(self.y, weights=weights) or 1.0)
        self.barrier = LogBarrier(
            problem.family,
            problem.link,
            self.y,
            self.eta,
            loss_scale=self._deviance_scale * weights.mean(),
            min_tau=max(tol, EPS) * self._deviance_scale * self._min_weight,
        )

    def _terms_at(self, eta: Floats) -> DevianceTerms:
        """Return the rows' weighted terms."""
        family, link = self.problem.family, self.problem.link
        out = np.empty((len(DevianceTerms._fields), len(eta)))

        def write(span: slice) -> None:
            with np.errstate(all="ignore"):
                for term, row in zip(family.terms(self.y[span], eta[span], link), out, strict=True):
                    np.multiply(self.sample_weight[span], term, out=row[span])

        n_threads = thread_count(self._n_jobs, TERMS_COST * len(eta))
        parallel_map(write, spans(len(eta), CHUNK_ROWS), n_threads)
        return DevianceTerms._make(out)

    @property
    def deviance(self) -> float:
        """The deviance at `eta`."""
        return 2 * float(self.terms.loss.sum())

    def deviance_of_coefficients(self) -> float:
        """Return the deviance without the infeasibility: infinite if a mean is out of range."""
        deviance = 2 * float(self._terms_at(self.eta - self.infeasibility).loss.sum())
        return np.inf if np.isnan(deviance) else max(deviance, 0.0)

    def negligible_decrement(self) -> float:
        """Return `tol` times a row's typical deviance, even a light row's."""
        mean_deviance = self.deviance / self.sample_weight.sum()
        typical = (self._deviance_scale + mean_deviance) * self._min_weight
        # A perfect fit has no deviance, and is limited by the rounding of η.
        squares = self.terms.information * (self.eta - self._offset) ** 2
        floor = EPS * np.median(squares) if EPS * squares.max() > 1e-3 * typical else 0.0
        return float(self._tol * (typical + floor))

    def rounding_error(self) -> float:
        """Return the least change in the objective that can be told from none."""
        return VALUE_ROUNDING * (abs(self.deviance) + abs(self.barrier.value(self.eta)))

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return each row's gradient and Hessian in η, with the barrier's."""
        barrier_gradient, barrier_hessian = self.barrier.derivatives(self.eta)
        hessian = self.terms.hessian
        if not self.problem.family.has_dispersion:
            hessian = np.maximum(hessian, MIN_HESSIAN_FRACTION * self.terms.information)
            # The information vanishes too for a row that is far on the wrong side.
            hessian = np.maximum(hessian, EPS * abs(self.terms.gradient))
        return barrier_gradient + self.terms.gradient, barrier_hessian + hessian

    def weighted_least_squares(self, gradient: Floats, hessian: Floats) -> IRLSStep:
        """Return the feasible step that minimises Σ gradient·Δη + ½·hessian·Δη²."""
        problem, has_weight = self.problem, self._has_weight
        weights, response = np.zeros((2, len(problem.y)))
        weights[has_weight] = hessian
        response[has_weight] = np.where(hessian > 0, self.infeasibility - gradient / hessian, 0)
        if not (np.isfinite(weights @ response**2) and weights.any()):
            raise ValueError("The weights of a step overflow or vanish. Rescale y, or the offsets.")
        source = ArrayRows(problem.X, weights, self._n_jobs)
        rows = CentredRows(source, response[:, None], problem.fit_intercept)
        options = LeastSquaresOptions(precision=problem.precision, needs_factor=True)
        fit = least_squares(rows, options)
        coef_step = fit.coef[:, 0]
        step_at_origin = float(rows.y_mean[0] - rows.offset @ coef_step)
        outputs = linear_outputs(problem.X, coef_step[None], np.ravel, self._n_jobs, rows.origin)
        return IRLSStep(
            direction=np.append(coef_step, step_at_origin - rows.origin @ coef_step),
            eta_step=outputs[has_weight] + step_at_origin - self.infeasibility,
            hessian=hessian,
            rows=rows,
            fit=fit,
        )

    def take_step(self, step: IRLSStep, must_decrease: bool = True) -> float:
        """Backtrack until the means are in range and the objective falls, and move `eta` there.

        Return the step's length, which is zero if there is no such point. An infeasible η may have
        a lower objective than any feasible one, so from there the objective need not fall.
        """
        max_value = float(np.finfo(float).max)
        if must_decrease and not self.infeasibility.any():
            max_value = self._value() + self.rounding_error()
        eta, terms = self.eta, self.terms

        def value_at(length: float) -> float:
            nonlocal eta, terms
            eta = self.eta + length * step.eta_step
            terms = self._terms_at(eta)
            return terms.loss.sum() + self.barrier.value(eta)

        max_length = self.barrier.max_step_length(self.eta, step.eta_step)
        length, _ = backtracking_search(value_at, max_value, length=max_length)
        if length:
            self.barrier.update(self.eta, step.eta_step, length)
            self.eta, self.terms = eta, terms
            self.infeasibility = self.infeasibility * (1 - length)
        return length

    def _check_feasibility(self, length: float) -> None:
        """Drop an infeasibility that is only rounding, or raise ValueError if it cannot be removed.

        If the bound is the only feasible place for some row, no full step is ever taken.
        """
        if not self.infeasibility.any():
            return
        is_tiny = abs(self.infeasibility).max() <= VALUE_ROUNDING * abs(self.eta).mean()
        if is_tiny:
            losses = self._terms_at(self.eta + self.infeasibility).loss
            tolerance = self.negligible_decrement() + self.rounding_error()
            if np.allclose(losses, self.terms.loss, atol=tolerance):
                self.infeasibility[:] = 0
                return
        if is_tiny or length < MIN_FEASIBLE_LENGTH:
            raise ValueError(
                "No coefficients keep every mean in the family's range. Try another link, "
                "other offsets, or an intercept."
            )

    def _value(self) -> float:
        return float(self.terms.loss.sum() + self.barrier.value(self.eta))

    def evaluate(self, x: Floats) -> float:
        """Return the value at the current `eta`, which the steps that led to x have moved."""
        return self._value()

    def newton_step(self, x: Floats, forcing: float) -> Step:
        self.step = self.weighted_least_squares(*self.derivatives())
        return Step(self.step.direction, self.step.decrement)

    def line_search(self, x: Floats, value: float, step: Step) -> tuple[float, float]:
        length = self.take_step(self.step)
        self._check_feasibility(length)
        return length, self._value()
