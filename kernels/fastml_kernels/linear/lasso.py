"""The penalty l1·(|w|₁ + |b| / scale) + ½·l2·|w|², and the proximal Newton step under it.

The step minimises the quadratic model plus the penalty, by coordinate descent. Where the Hessian is
formed, that only has to find the signs: with those held, one linear system gives the rest, however
correlated or far from zero the columns are.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.linear.access import SparseAccess
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.quadratic import Quadratic, inverse_of, with_mean
from fastml_kernels.linear.ridge import FREE
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import checkpoint

# The model may be flat along a column, so it gets a share of the curvature of all the rows.
# The share falls after a whole step and rises after a short one, as in Levenberg and Marquardt.
LEAST_DAMPING, FIRST_DAMPING, EASING = 1e-12, 1e-6, 0.2
# Turns of coordinate sweeps and solves on a formed Hessian, and the most of each in one turn.
MOST_TURNS, SWEEPS_PER_TURN, SOLVES_PER_TURN = 20, 20, 20
MOST_SWEEPS = 200
# Columns at zero that may enter in one step, at the least. More need fewer steps, but dearer ones.
FEWEST_NEWCOMERS = 100
# The Hessian of a working set is formed if it has no more columns than this.
MOST_FORMED = 300


@inline
def _settle(value: float, slope: float, curvature: float, price: float, least: float) -> float:
    """Return the z ≥ least that minimises slope·δ + ½·curvature·δ² + price·|z|; δ = z − value."""
    pull = curvature * value - slope
    return 0.0 if abs(pull) <= price else max(least, (pull - np.sign(pull) * price) / curvature)


@kernel
def _sweep_matrix(
    S: Floats,
    mean: Floats,
    slopes: Floats,
    level: tuple[float, float],
    prices: Floats,
    least: Floats,
    z: Floats,
) -> None:
    """Sweep the point z. Its slope is slopes + mean·total, where `level` is (total, weight)."""
    total, weight = level
    for _ in range(SWEEPS_PER_TURN):
        for j in range(len(z)):
            curvature = S[j, j] + weight * mean[j] ** 2
            change = (
                _settle(z[j], slopes[j] + mean[j] * total, curvature, prices[j], least[j]) - z[j]
            )
            if change:
                z[j], total = z[j] + change, total + weight * mean[j] * change
                for k in range(len(z)):
                    slopes[k] += change * S[j, k]


@kernel
def _sweep_columns(
    columns: SparseAccess, curvatures: Floats, table: Floats, z: Floats, pushes: Floats
) -> float:
    """Sweep z once, and return the gain. `pushes` is each output's change times its curvature.

    The table has each column's first value, slope, damping, whole curvature, price, least value,
    and the mean that it is taken about.
    """
    gain, total, weight = 0.0, pushes.sum(), curvatures.sum()
    for j in range(len(z)):
        slope = table[1, j] + columns.dot(j, pushes) - table[6, j] * total
        slope += table[2, j] * (z[j] - table[0, j])
        change = _settle(z[j], slope, table[3, j], table[4, j], table[5, j]) - z[j]
        if change:
            z[j], gain = z[j] + change, gain + table[3, j] * change**2
            total += change * table[6, j] * weight
            for place in range(columns.starts[j], columns.starts[j + 1]):
                i = columns.columns[place]
                pushes[i] += change * columns.values[place] * curvatures[i]
    return gain


class Lasso:
    """The intercept is the weight of a column of `scale`: zero allows none. A point is (w, b)."""

    def __init__(
        self,
        scale: float,
        data: DataTerm,
        l1: float = 1.0,
        l2: float = 0.0,
        is_positive: bool = False,
    ) -> None:
        squares, _, weight = data.moments(of_curvatures=False)
        self._data, self._scales = data, np.append(np.where(squares, squares, 1), weight)
        self._share, self._is_free, ones = FIRST_DAMPING, scale >= FREE, np.ones(len(squares))
        price = 0.0 if self._is_free else l1 / scale if scale else np.finfo(float).max
        self._prices, self._ridges = np.append(l1 * ones, price), np.append(l2 * ones, 0)
        self._least = np.append(0 * ones if is_positive else -np.inf * ones, -np.inf)

    @property
    def _damping(self) -> Floats:
        return self._share * self._scales + self._ridges

    def note(self, length: float) -> None:
        """Learn from the share of the last step that was taken."""
        factor = EASING if length == 1 else 1 / max(length, 1e-3)
        self._share = min(max(self._share * factor, LEAST_DAMPING), 1)

    def value(self, point: Floats) -> float:
        """Return the penalty."""
        return float(self._prices @ np.abs(point) + self._ridges * point @ point / 2)

    def along(self, point: Floats, step: Floats) -> Floats:
        """Return the penalty's first two derivatives along a step, from the side it comes from."""
        kinked = self._prices @ np.where(point, np.sign(point) * step, -np.abs(step))
        return np.array([kinked + self._ridges * point @ step, self._ridges * step @ step])

    def step(self, model: Quadratic, point: Floats, accuracy: float) -> tuple[Floats, float]:
        """Return the step to the model's minimum, and the objective's least descent along it."""
        # The intercept is one more column, which is all mean. If free, it takes up the others'.
        gradient = np.append(model.gradient, 0) + self._ridges * point
        mean = np.append(model.mean * (not self._is_free), 1)
        level, start = (model.total, model.weight + self._damping[-1]), point.copy()
        start[-1] *= not self._is_free
        if model.matrix is None:
            z = self._by_working_set(gradient, mean, level, start, accuracy)
        else:
            z = self._by_matrix(model.matrix, gradient, mean, level, start, slice(None))
        step, rise = z - start, self._prices @ (np.abs(z) - np.abs(start))
        descent = -float(gradient @ step + model.total * (mean @ step) + rise)
        step[-1] -= self._is_free * (model.mean @ step[:-1])
        return step, descent

    def _by_matrix(
        self,
        S: Floats,
        gradient: Floats,
        mean: Floats,
        level: tuple[float, float],
        point: Floats,
        own: Any,
    ) -> Floats:
        """The arguments are of the columns `own`, whose last is the intercept's."""
        S = np.pad(S, (0, 1)) + np.diag(np.append(self._damping[own][:-1], 0))
        prices, least = self._prices[own], self._least[own]
        z, weight, settled = point.copy(), level[1], np.empty(0)

        def slopes() -> tuple[Floats, float]:
            return gradient + S @ (z - point), float(level[0] + weight * (mean @ (z - point)))

        for _ in range(MOST_TURNS):
            centred, total = slopes()
            _sweep_matrix(S, mean, centred, (total, weight), prices, least, z)
            if np.array_equal(np.sign(z), settled):
                break
            for _ in range(SOLVES_PER_TURN):
                checkpoint()
                centred, total = slopes()
                step = _with_signs_held(
                    S, mean, centred, (total, weight), prices * np.sign(z), z != 0
                )
                crosses = (z * (z + step) < 0) & ((prices > 0) | (least == 0))
                reach = np.divide(-z, step, out=np.full(len(z), np.inf), where=crosses)
                length = min(1, reach.min())
                z[:] = np.where(reach <= length, 0, z + length * step)
                settled = np.sign(z) if length == 1 else np.empty(0)
                if length == 1:
                    break
        return z

    def _by_working_set(
        self,
        gradient: Floats,
        mean: Floats,
        level: tuple[float, float],
        point: Floats,
        accuracy: float,
    ) -> Floats:
        """Move only the weights that are not zero, and the few that most want to join them."""
        slopes, z = gradient + mean * level[0], point.copy()
        pulls = np.where(self._least, np.abs(slopes), -slopes)
        urges = np.where(point, 0, pulls - self._prices)[:-1]
        newcomers, held = np.flatnonzero(urges > 0), np.flatnonzero(point[:-1])
        newcomers = newcomers[np.argsort(-urges[newcomers], kind="stable")]
        chosen = np.sort(np.append(held, newcomers[: max(FEWEST_NEWCOMERS, len(held))]))
        own = np.append(chosen, -1)
        if 0 < len(chosen) <= MOST_FORMED:
            S = self._data.centred_products(chosen)
            z[own] = self._by_matrix(S, gradient[own], mean[own], level, point[own], own)
        else:
            z[own] = self._by_columns(slopes, point, own, accuracy)
        return z

    def _by_columns(self, slopes: Floats, point: Floats, chosen: Ints, accuracy: float) -> Floats:
        X, curvatures = self._data.curved_columns(chosen[:-1], self._is_free)
        X = sparse.hstack([X, np.ones((len(curvatures), 1))], "csc")
        damping, z, pushes = self._damping[chosen], point[chosen], np.zeros(len(curvatures))
        sums, weight = curvatures @ X, curvatures.sum() or 1.0
        means = np.append(sums[:-1] / weight * self._is_free, 0)
        whole = np.maximum(curvatures @ X.power(2, float) - means * sums, 0) + damping
        limits = self._prices[chosen], self._least[chosen]
        table = frozen([z, slopes[chosen], damping, whole, *limits, means])
        if self._is_free:  # about their means, the columns leave the intercept alone
            z[-1], X, table = -slopes[-1] / whole[-1], X[:, :-1], frozen(table[:, :-1])
        columns, total = SparseAccess(*sparse_rows(X)), 0.0
        for _ in range(MOST_SWEEPS):
            checkpoint()
            total += (gain := _sweep_columns(columns, curvatures, table, z[: X.shape[1]], pushes))
            if gain <= accuracy**2 * total / 10:
                break
        return z


def _with_signs_held(
    S: Floats,
    mean: Floats,
    centred: Floats,
    level: tuple[float, float],
    signed_prices: Floats,
    is_held: Ints,
) -> Floats:
    """Return Newton's step in the weights that are not zero, whose penalty is then linear."""
    (total, weight), step, free = level, np.zeros(len(S)), np.flatnonzero(is_held[:-1])
    inverse, pull = inverse_of(S[np.ix_(free, free)], 0), -(centred + signed_prices)[free]
    if is_held[-1]:  # the intercept moves, and takes up m·d
        price = signed_prices[-1]
        step[free] = inverse(pull + price * mean[free])
        step[-1] = -(total + price) / weight - mean @ step
    else:
        step[free] = with_mean(inverse, mean[free], weight)(np.append(pull, -total))[:-1]
    return step
