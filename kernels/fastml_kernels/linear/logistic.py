"""Logistic regression: Σ weightᵢ·(−ln P(labelᵢ | xᵢ)) + l1·|W|₁ + ½·l2·|W|².

Two classes take Newton's steps. More take rounds of L-BFGS, each from a fresh guess at the Hessian.
Two classes start from the answer for a sample if the rows are many, and from L-BFGS's if the
columns are. Call it inside `single_threaded_blas`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.linear import secant
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.data_term import DataTerm, origin_of
from fastml_kernels.linear.lasso import Lasso
from fastml_kernels.linear.losses import LogOdds
from fastml_kernels.linear.newton import Newton
from fastml_kernels.linear.preconditioner import Preconditioner
from fastml_kernels.linear.quadratic import FEW_COLUMNS, is_narrow, scaling_by
from fastml_kernels.linear.ridge import FREE, Ridge
from fastml_kernels.linear.softmax import Softmax
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import Broyden, Guide, Memory, Operator
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream

# A sample has so many rows for each column, and is taken if it is at most that share of all.
SAMPLED_PER_COLUMN, FEWEST_SAMPLED, MOST_SAMPLED_SHARE, SAMPLE_TOL = 600, 10_000, 1 / 8, 1e-2
FEWEST_PER_COLUMN = 10  # of each class
# Steps in a round of L-BFGS, and those that it remembers.
FEWEST_STEPS, MOST_STEPS, MEMORIES = 6, 100, 20
MOST_DENSE_UNKNOWNS, MOST_TRIALS = 1000, 40
# With no penalty, a loss below this share of the rows' weight has nothing left to learn.
SEPARATED = 1e-9


class Goal(NamedTuple):
    """What to minimise, and how. The intercept is the weight of a column of `scale`."""

    l1: float
    l2: float
    scale: float = FREE
    method: str = "newton"  # or "bfgs", or "gd"
    tol: float = 1e-4  # a share: at most 1
    max_iter: int = 100
    outlying: tuple[int, ...] = ()  # the columns whose mean is far from most of their values

    @property
    def is_penalised(self) -> bool:
        """Whether an optimum is sure to exist."""
        return bool(self.l1 or self.l2)


class Fit(NamedTuple):
    """Lines of (w, b): one for two classes, and otherwise one for each."""

    points: Floats
    n_iter: int
    converged: bool
    has_optimum: bool = True


def _totals(source: RowSource, codes: Ints, k: int) -> Floats:
    return source.total(
        lambda block: np.bincount(codes[block.cut], block.weights, k), 8 * source.shape[0]
    )


def _of_sample(data: DataTerm, codes: Ints, goal: Goal) -> Newton | None:
    """Return the fit to one row of every few, if there are enough of each class for that."""
    (n_rows, d), source = data.source.shape, data.source
    stride = n_rows // max(FEWEST_SAMPLED, SAMPLED_PER_COLUMN * d)
    if stride * MOST_SAMPLED_SHARE < 1 or not is_narrow(source.shape, source.size):
        return None
    count = n_rows // stride
    rows = np.arange(count) * stride + stream(0).integers(stride, size=count)

    def of_block(block: Block) -> list[Floats]:
        return [
            block.weights[
                rows[slice(*rows.searchsorted([block.start, block.cut.stop]))] - block.start
            ]
        ]

    own, weights = codes[rows], np.concatenate(source.total(of_block, 0))
    if np.bincount(own, weights > 0, 2).min() < FEWEST_PER_COLUMN * d:
        return None
    some, rough = source.part(rows, weights * stride), goal._replace(tol=SAMPLE_TOL)
    found, converged = _binary(some, data.origin, own, rough, None, silent)
    return found if converged else None


def _suits_secants(source: RowSource, goal: Goal) -> bool:
    is_ridge = goal.l2 > 0 and not goal.l1 and goal.scale == FREE and goal.max_iter > 1
    return is_ridge and FEW_COLUMNS < source.shape[1] <= source.size / secant.FEWEST_PER_COLUMN


def _binary(
    source: RowSource,
    origin: Floats,
    codes: Ints,
    goal: Goal,
    start: Floats | None,
    advance: Advance,
) -> tuple[Newton, bool]:
    def labelled(block: Block) -> tuple[Floats, Floats]:
        return codes[block.cut] * 2.0 - 1, block.weights

    data, totals = DataTerm(source, origin, labelled), _totals(source, codes, 2)
    penalty = Lasso(goal.scale, data, goal.l1, goal.l2) if goal.l1 else Ridge(goal.scale, goal.l2)
    point = np.append(0 * origin, np.log(totals[1] / totals[0]) if goal.scale == FREE else 0)
    newton = Newton(data, penalty, point, goal.max_iter, advance, is_lazy=goal.is_penalised)
    newton.first = -float(totals @ np.log(totals / totals.sum()))  # a constant's loss
    newton.floor = SEPARATED * totals.min() * (not goal.is_penalised)
    converged = False
    if start is not None:
        value = data.evaluate(LogOdds(), start[0, :-1], start[0, -1]).loss + penalty.value(start[0])
        newton.point = start[0] if value < newton.first else point
    elif goal.is_penalised and (rough := _of_sample(data, codes, goal)):
        newton.follow(rough)
    elif _suits_secants(source, goal):
        curvature = float(np.prod(totals / totals.sum()))
        newton.point, converged = secant.approach(
            data, LogOdds(), goal.l2, point, goal.tol, curvature
        )
        newton.n_steps = 1
        advance(1)
    converged = converged or newton.minimise(LogOdds(), goal.tol)
    data.close()
    return newton, converged


def _doubt(point: Point, goal: Goal) -> float:
    """Return a number that is at most 1 if the penalty leaves no room for a hidden gain.

    The Hessian's diagonal misses a direction in which large columns nearly cancel.
    """
    slopes, room = point.gradient, 2 * goal.l2 * goal.tol * point.value
    by_l2 = float(slopes @ slopes) / room if room else math.inf
    return min(by_l2, float(abs(slopes).max()) / goal.l1 if goal.l1 else math.inf)


def _steps(
    loss: Softmax, x: Floats, guide: Guide, inverse: Operator, goal: Goal, is_wary: bool
) -> Iterator[tuple[Point, float]]:
    """Yield ever lower points, and the digits that each lacks of `tol`, as the inverse judges.

    If it `is_wary`, so does any penalty.
    """
    l1 = np.tile(np.append(np.full(loss.shape[1] - 1, goal.l1), 0), loss.shape[0])
    floor = SEPARATED * loss.rows.weight * (not goal.is_penalised)
    for point in descend(loss, x, guide, l1 if goal.l1 else None, MOST_TRIALS):
        left, allowed = float(point.gradient @ inverse(point.gradient)), goal.tol**2 * point.value
        excess = left / (allowed or math.ulp(0)) if point.value > floor else 0
        doubt = _doubt(point, goal) if is_wary and goal.is_penalised else 0
        yield point, math.log10(max(excess, doubt, 1))


def _is_brisk(lacking: list[float], cost: float) -> bool:
    """Return whether, at the pace of their later half, the steps end sooner than a new guess."""
    half = len(lacking) // 2
    return lacking[-1] * half < (lacking[-1 - half] - lacking[-1]) * (cost + FEWEST_STEPS)


def _plain(loss: Softmax, guess: Preconditioner, x: Floats, goal: Goal, advance: Advance) -> Fit:
    """BFGS or gradient descent, on columns that the first Hessian's diagonal has standardised."""
    diagonal = guess.diagonal(x)
    guide: Guide = Memory(MEMORIES * (goal.method == "bfgs"), scaling_by(diagonal))
    if goal.method == "bfgs" and len(x) <= MOST_DENSE_UNKNOWNS and not goal.l1:
        guide = Broyden(0, diagonal)
    # With no penalty to bound the gain that the diagonal hides, a Hessian judges what is left.
    inverse = scaling_by(diagonal) if goal.is_penalised or guess.is_diagonal else guess.inverse(x)
    steps = _steps(loss, x, guide, inverse, goal, is_wary=True)
    for count, (point, digits) in enumerate(steps):
        advance(count > 0)
        if not digits or count == goal.max_iter:
            return Fit(point.x, count, not digits)
    return Fit(point.x, count, True)  # no step gains more than rounding


def _rounds(loss: Softmax, guess: Preconditioner, x: Floats, goal: Goal, advance: Advance) -> Fit:
    """A round takes about as long as its guess. The L1 penalty's kinks allow only a diagonal."""
    n_steps = MOST_STEPS if goal.l1 else int(np.clip(guess.cost, FEWEST_STEPS, MOST_STEPS))
    is_wary = guess.is_diagonal or bool(goal.l1)
    is_rough = guess.can_wait and not is_wary  # a Hessian is still to be tried
    for n_rounds in range(1, goal.max_iter + 1):
        advance(1)
        first, lacking = 0.0, []
        inverse = scaling_by(guess.diagonal(x)) if goal.l1 else guess.inverse(x, is_rough)
        for point, digits in _steps(loss, x, Memory(MEMORIES, inverse), inverse, goal, is_wary):
            x, first = point.x, first or point.value
            lacking.append(digits)
            may_go_on = (is_rough or is_wary) and len(lacking) <= MOST_STEPS
            is_brisk = may_go_on and _is_brisk(lacking, guess.cost)
            if not digits or (len(lacking) > n_steps and not is_brisk):
                break
        else:  # no step gains more than rounding
            if not is_rough:
                return Fit(x, n_rounds, True)
        is_close = not digits and (not is_rough or _doubt(point, goal) <= 1)
        # A guess that was made far above may overrate the curvature that is left.
        if is_close and point.value >= first / 2:
            return Fit(x, n_rounds, True)
        n_steps, is_rough = min(MOST_STEPS, n_steps + n_steps // 4), is_rough and is_close
    return Fit(x, goal.max_iter, False)


def multinomial(
    source: RowSource,
    codes: Ints,
    k: int,
    goal: Goal,
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> Fit:
    """Fit a line for each of k classes, even of two."""
    rows = Centred(source, has_mean=bool(goal.scale))
    if goal.outlying:
        rows.offset[list(goal.outlying)] = 0
    loss, point = Softmax(rows, codes, k, goal.l2), np.zeros((k, len(rows.origin) + 1))
    guess = Preconditioner(loss, n_jobs)
    if rows.has_mean:
        logs = np.log(_totals(source, codes, k))
        point[:, -1] = logs - logs.mean()
    if start is not None:
        given = start - (0 if goal.l1 else start.mean(axis=0))
        given[:, -1] += given[:, :-1] @ rows.mean
        point = given if loss(given.reshape(-1))[0] < loss(point.reshape(-1))[0] else point
    x, n_iter, converged, _ = (_rounds if goal.method == "newton" else _plain)(
        loss, guess, point.reshape(-1), goal, advance
    )
    points = x.reshape(k, -1).copy()
    points[:, -1] -= points[:, :-1] @ rows.mean
    points[:, -1] -= points[:, -1].mean()
    return Fit(points, n_iter, converged)


def logistic(
    source: RowSource,
    codes: Ints,
    k: int,
    goal: Goal,
    start: Floats | None = None,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> Fit:
    """Fit k classes, from the start if that is better than a constant."""
    if k > 2:
        return multinomial(source, codes, k, goal, start, n_jobs, advance)
    if goal.method == "newton":
        newton, converged = _binary(source, origin_of(source), codes, goal, start, advance)
        return Fit(newton.point[None], newton.n_steps, converged)
    # Two lines of ±½·w, whose squares add up to half of w's.
    halves = None if start is None else np.vstack([-start, start]) / 2
    found = multinomial(source, codes, 2, goal._replace(l2=2 * goal.l2), halves, n_jobs, advance)
    return found._replace(points=np.diff(found.points, axis=0))
