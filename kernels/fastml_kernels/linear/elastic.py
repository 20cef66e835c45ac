"""The elastic net, ½·|T − Z·w|² + l1·|w|₁ + ½·l2·|w|², by Newton steps under the penalty."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.data_term import Slope
from fastml_kernels.linear.lasso import Lasso
from fastml_kernels.linear.losses import Squares
from fastml_kernels.linear.newton import Newton
from fastml_kernels.linear.quadratic import FEW_COLUMNS, MOST_COLUMNS
from fastml_kernels.linear.ridge import FREE, Ridge
from fastml_kernels.linear.shortcuts import net_by_passes
from fastml_kernels.linear.triangle import triangle
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import silent

# With no penalty, residuals of this fraction of the targets are a perfect fit.
PERFECT = 1e-10


class Elastic(NamedTuple):
    """What to minimise, and when to stop."""

    l1: float
    l2: float
    is_positive: bool
    tol: float  # a share: at most 1
    max_iter: int

    def settle(self, target: Floats, curvatures: Floats) -> Floats:
        """Return the w that minimises ½·curvatures·(w − target)² plus the penalty."""
        pull = curvatures * target
        shrunk = pull - pull.clip(-np.inf if self.is_positive else -self.l1, self.l1)
        return shrunk / (curvatures + self.l2)


class Fits(NamedTuple):
    """W is (columns, targets). A gap bounds how far a target's objective is from its least."""

    W: Floats
    gaps: list[float]
    n_iters: list[int]
    converged: bool


def _gap(goal: Elastic, w: Floats, slope: Slope, offset: Floats) -> float:
    """Return the duality gap at the residuals, shrunk until they are feasible."""
    pulls = offset * slope.total - slope.gradient
    net = pulls - goal.l2 * w
    net = np.where(w > 0, net, np.maximum(net, 0)) if goal.is_positive else net
    if not goal.l1:
        return float(net @ net / (2 * goal.l2 or 1))
    share = goal.l1 / max(goal.l1, abs(net).max())
    squares = slope.loss + goal.l2 * (w @ w) / 2
    return max(0.0, float((1 - share) ** 2 * squares + goal.l1 * abs(w).sum() - share * (w @ net)))


def elastic_net(rows: Centred, goal: Elastic, starts: Floats | None = None) -> Fits:
    """Fit each target in turn. Call it inside `single_threaded_blas`."""
    n_sharing = 1 if rows.source.is_sparse else rows.Y.shape[1]  # one triangle serves all targets
    if len(rows.origin) <= min(FEW_COLUMNS * n_sharing, MOST_COLUMNS, rows.source.shape[0] - 2):
        found = triangle(rows)  # its few lines have the same objective, but for a constant
        R, T = (np.pad(part, ((0, 1), (0, 0))) for part in (found.unpermuted, found.targets))
        rows = Centred(ArrayRows(R), T, has_mean=False)
    d, scale, offset = len(rows.origin), FREE * rows.has_mean, rows.offset

    def fit(t: int) -> tuple[Floats, float, int, bool]:
        data, w = rows.data_term(t), np.zeros(d) if starts is None else starts[:, t]
        first = sum(data.each_state(lambda state: state.weights @ state.targets**2))
        if goal.l1 and FEW_COLUMNS < d < rows.source.shape[0]:
            small = goal.tol**2 * first
            w, gap, loss = net_by_passes(
                data, rows.has_mean, goal.settle, partial(_gap, goal, offset=offset), w, small
            )
            # One outlier may be nearly all of `first`, so what is left of the objective counts too.
            objective = loss + goal.l1 * abs(w).sum() + goal.l2 * (w @ w) / 2
            if gap <= min(small, goal.tol * objective):
                data.close()
                return w, gap, 1, True
        penalty = (
            Lasso(scale, data, *goal[:3]) if goal.l1 or goal.is_positive else Ridge(scale, goal.l2)
        )
        newton = Newton(
            data,
            penalty,
            np.append(w, -rows.mean @ w),
            goal.max_iter,
            silent,
            is_lazy=True,
            is_quadratic=True,
        )
        newton.first = first
        newton.floor = min(goal.tol, PERFECT) ** 2 * first * (not goal.l1 and not goal.l2)
        converged = newton.minimise(Squares(), goal.tol)
        data.close()
        w = newton.point[:-1]
        return w, _gap(goal, w, newton.slope, offset), newton.n_steps, converged

    W, gaps, n_iters, converged = zip(*map(fit, range(rows.Y.shape[1])), strict=True)
    return Fits(np.array(W).T, list(gaps), list(n_iters), all(converged))
