"""The L1 penalty |w|₁ + |b| / scale, and the proximal Newton step under it.

The step minimises the quadratic model plus the penalty, by coordinate descent. Where the Hessian is
formed, that only has to find the signs: with those held, one linear system gives the rest, however
correlated or far from zero the columns are.
"""

import numpy as np
from scipy import sparse

from fastml_kernels.linear.access import SparseAccess
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.quadratic import Quadratic, inverse_of, with_mean
from fastml_kernels.runtime.arrays import Floats, frozen, sparse_rows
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


@inline
def _settle(value: float, slope: float, curvature: float, price: float) -> float:
    """Return the z that minimises slope·(z − value) + ½·curvature·(z − value)² + price·|z|."""
    pull = curvature * value - slope
    return 0.0 if abs(pull) <= price else (pull - np.sign(pull) * price) / curvature


@kernel
def _sweep_matrix(
    S: Floats, mean: Floats, slopes: Floats, level: tuple[float, float], prices: Floats, z: Floats
) -> None:
    """Sweep the point z. Its slope is slopes + mean·total, where `level` is (total, weight)."""
    total, weight = level
    for _ in range(SWEEPS_PER_TURN):
        for j in range(len(z)):
            curvature = S[j, j] + weight * mean[j] ** 2
            change = _settle(z[j], slopes[j] + mean[j] * total, curvature, prices[j]) - z[j]
            if change:
                z[j], total = z[j] + change, total + weight * mean[j] * change
                for k in range(len(z)):
                    slopes[k] += change * S[j, k]


@kernel
def _sweep_columns(
    columns: SparseAccess, curvatures: Floats, table: Floats, z: Floats, pushes: Floats
) -> float:
    """Sweep z once, and return the gain. `pushes` is each output's change times its curvature.

    The table has each column's first value, slope, damping, whole curvature and price.
    """
    gain = 0.0
    for j in range(len(z)):
        slope = table[1, j] + columns.dot(j, pushes) + table[2, j] * (z[j] - table[0, j])
        change = _settle(z[j], slope, table[3, j], table[4, j]) - z[j]
        if change:
            z[j], gain = z[j] + change, gain + table[3, j] * change**2
            for place in range(columns.starts[j], columns.starts[j + 1]):
                i = columns.columns[place]
                pushes[i] += change * columns.values[place] * curvatures[i]
    return gain


class Lasso:
    """The intercept is the weight of a column of `scale`: zero allows none. A point is (w, b)."""

    def __init__(self, scale: float, data: DataTerm) -> None:
        squares, _, weight = data.moments(of_curvatures=False)
        self._data, self._scales = data, np.append(np.where(squares, squares, 1), weight)
        self._share = FIRST_DAMPING
        self._prices = np.append(np.ones(len(squares)), 1 / scale if scale else np.finfo(float).max)

    @property
    def _damping(self) -> Floats:
        return self._share * self._scales

    def note(self, length: float) -> None:
        """Learn from the share of the last step that was taken."""
        factor = EASING if length == 1 else 1 / max(length, 1e-3)
        self._share = min(max(self._share * factor, LEAST_DAMPING), 1)

    def value(self, point: Floats) -> float:
        """Return the penalty."""
        return float(self._prices @ np.abs(point))

    def along(self, point: Floats, step: Floats) -> Floats:
        """Return the penalty's first two derivatives along a step, from the side it comes from."""
        return np.array([self._prices @ np.where(point, np.sign(point) * step, -np.abs(step)), 0])

    def step(self, model: Quadratic, point: Floats, accuracy: float) -> tuple[Floats, float]:
        """Return the step to the model's minimum, and the objective's least descent along it."""
        # The intercept is one more column, which is all mean.
        gradient, mean = np.append(model.gradient, 0), np.append(model.mean, 1)
        if model.matrix is None:
            z = self._by_columns(gradient + mean * model.total, point, accuracy)
        else:
            S = np.pad(model.matrix, (0, 1)) + np.diag(np.append(self._damping[:-1], 0))
            level = model.total, model.weight + self._damping[-1]
            z = self._by_matrix(S, gradient, mean, level, point)
        step, rise = z - point, self._prices @ (np.abs(z) - np.abs(point))
        return step, -float(gradient @ step + model.total * (mean @ step) + rise)

    def _by_matrix(
        self, S: Floats, gradient: Floats, mean: Floats, level: tuple[float, float], point: Floats
    ) -> Floats:
        z, weight, settled = point.copy(), level[1], np.empty(0)

        def slopes() -> tuple[Floats, float]:
            return gradient + S @ (z - point), float(level[0] + weight * (mean @ (z - point)))

        for _ in range(MOST_TURNS):
            centred, total = slopes()
            _sweep_matrix(S, mean, centred, (total, weight), self._prices, z)
            if np.array_equal(np.sign(z), settled):
                break
            for _ in range(SOLVES_PER_TURN):
                checkpoint()
                centred, total = slopes()
                step = _with_signs_held(
                    S, mean, centred, (total, weight), self._prices * np.sign(z)
                )
                reach = np.divide(-z, step, out=np.full(len(z), np.inf), where=z * (z + step) < 0)
                length = min(1, reach.min())
                z[:] = np.where(reach <= length, 0, z + length * step)
                settled = np.sign(z) if length == 1 else np.empty(0)
                if length == 1:
                    break
        return z

    def _by_columns(self, slopes: Floats, point: Floats, accuracy: float) -> Floats:
        urges = np.where(point, 0, np.abs(slopes) - self._prices)[:-1]
        newcomers, held = np.flatnonzero(urges > 0), np.flatnonzero(point[:-1])
        newcomers = newcomers[np.argsort(-urges[newcomers], kind="stable")]
        chosen = np.sort(np.append(held, newcomers[: max(FEWEST_NEWCOMERS, len(held))]))
        X, curvatures = self._data.curved_columns(chosen)
        X, chosen = sparse.hstack([X, np.ones((len(curvatures), 1))], "csc"), np.append(chosen, -1)
        damping, z, pushes = self._damping[chosen], point[chosen], np.zeros(len(curvatures))
        whole = curvatures @ X.power(2, float) + damping
        table = frozen([z, slopes[chosen], damping, whole, self._prices[chosen]])
        columns, total = SparseAccess(*sparse_rows(X)), 0.0
        for _ in range(MOST_SWEEPS):
            checkpoint()
            total += (gain := _sweep_columns(columns, curvatures, table, z, pushes))
            if gain <= accuracy**2 * total / 10:
                break
        point = point.copy()
        point[chosen] = z
        return point


def _with_signs_held(
    S: Floats, mean: Floats, centred: Floats, level: tuple[float, float], signed_prices: Floats
) -> Floats:
    """Return Newton's step in the weights that are not zero, whose penalty is then linear."""
    (total, weight), step, free = level, np.zeros(len(S)), np.flatnonzero(signed_prices[:-1])
    inverse, pull = inverse_of(S[np.ix_(free, free)], 0), -(centred + signed_prices)[free]
    if price := signed_prices[-1]:  # the intercept moves, and takes up m·d
        step[free] = inverse(pull + price * mean[free])
        step[-1] = -(total + price) / weight - mean @ step
    else:
        step[free] = with_mean(inverse, mean[free], weight)(np.append(pull, -total))[:-1]
    return step
