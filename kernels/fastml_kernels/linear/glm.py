"""Generalised linear models by Fisher's scoring: each step is a weighted least-squares problem.

For a family's canonical link, that is Newton's step.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.families import EDGE, Family, Link
from fastml_kernels.linear.least_squares import Settings, Solution, least_squares, variances
from fastml_kernels.linear.scores import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.rows import ArrayRows

MOST_HALVINGS = 40
# If a step that gains nothing still moves an output this far, the optimum is at infinity.
RUNAWAY = 0.02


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


def _deviance(problem: Problem, eta: Floats) -> float:
    """It is infinite if a mean is out of range."""
    family, mu, used = problem.family, problem.link.mean(eta), problem.weights > 0
    if not ((mu > family.low) & (mu < family.high)).all(where=used):
        return np.inf
    return float((problem.weights * family.deviance(problem.y, mu)).sum(where=used))


def _first_outputs(problem: Problem) -> tuple[Floats, float]:
    """Return the outputs of means halfway from the targets to their mean, and that of the mean."""
    y, family, link = problem.y, problem.family, problem.link
    centre = np.average(y, weights=problem.weights)
    centre = centre if family.low < centre < family.high else 0.5
    level = link.output(centre)
    level = level if np.isfinite(level) else link.output(abs(y).max() or 1.0)
    eta = link.output((y + centre) / 2)
    return np.where(np.isfinite(eta), eta, level), float(level)


def _linearised(problem: Problem, eta: Floats) -> tuple[Floats, Floats]:
    """Return the weights and targets of the least-squares problem at these outputs."""
    slope = problem.link.slope(eta, mu := problem.link.mean(eta))
    information = (slope / np.sqrt(problem.family.variance(mu))) ** 2
    weights = np.where(problem.weights > 0, problem.weights * information, 0)
    targets = np.where(weights > 0, eta - problem.offsets + (problem.y - mu) / slope, 0)
    if not (np.isfinite(weights @ targets**2) and weights.any()):
        raise ValueError("The weights of a step overflow or vanish. Rescale y, or the offsets.")
    return weights, targets


def _shortened(problem: Problem, eta: Floats, change: Floats, limit: float) -> tuple[float, float]:
    """Halve a step until the deviance is finite and within the limit. Return its length too."""
    for length in 0.5 ** np.arange(MOST_HALVINGS):
        if (deviance := _deviance(problem, eta + length * change)) <= min(limit, 1e308):
            return length, deviance
    return 0.0, _deviance(problem, eta)


def _errors(problem: Problem, eta: Floats, rows: Centred, last: Solution) -> tuple[Floats, float]:
    """Return the standard errors of (w, b), and the dispersion."""
    X, y, weights, _, family, link, has_intercept = problem
    dispersion, mu = 1.0, link.mean(eta)
    if family.has_dispersion:
        spare = (
            weights.sum() - has_intercept - (min(X.shape) if last.root is None else len(last.root))
        )
        pearson = (weights * (y - mu) ** 2 / family.variance(mu)).sum(where=weights > 0)
        dispersion = float(pearson / spare) if spare > 0 else np.nan
    if last.found is None:
        return np.full(X.shape[1] + 1, np.nan), dispersion
    of_columns, of_mean = variances(last.found, rows.mean)
    of_intercept = of_mean + 1 / rows.weight if has_intercept else 0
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
    X, y, weights, offsets, family, link, has_intercept = problem
    unit = 0.0 if family.has_dispersion else min(1.0, np.average(y, weights=weights) or 1.0)
    # The first outputs belong to no point, so the first step is halved towards a constant.
    guess, level = _first_outputs(problem)
    point = np.append(np.zeros(X.shape[1]), (level - offsets.max()) * has_intercept)
    eta, deviance, converged, n_iter = offsets + point[-1], np.inf, False, 0
    while n_iter < max_iter and not converged:
        curvatures, targets = _linearised(problem, eta if n_iter else guess)
        rows = Centred(ArrayRows(X, curvatures, n_jobs), targets[:, None], has_intercept)
        solution = least_squares(rows, settings)
        level = float(rows.y_mean[0] - rows.offset @ (w := solution.W[:, 0]))
        change = linear_outputs(X, w[None], np.ravel, n_jobs, rows.origin) + level + offsets - eta
        typical = (unit + deviance / weights.sum()) * min(1, weights.max())
        typical += EDGE * np.mean(curvatures * targets**2)
        converged = bool(curvatures @ change**2 <= tol * typical < np.inf)
        length, deviance = _shortened(problem, eta, change, np.inf if converged else deviance)
        if not deviance < np.inf:
            raise ValueError("Every step takes a mean out of the family's range. Try another link.")
        point += length * (np.append(w, level - rows.origin @ w) - point)
        eta, n_iter, converged = eta + length * change, n_iter + 1, converged or not length
        advance(1)
    is_moving = link.has_asymptote and abs(change).max(where=weights > 0, initial=0) > RUNAWAY
    has_optimum = not (is_moving and (converged or link.mean(eta).min() < 1e-14))
    errors, dispersion = _errors(problem, eta, rows, solution)
    return Estimate(point, errors, deviance, dispersion, n_iter, converged, has_optimum)
