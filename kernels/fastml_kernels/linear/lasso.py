"""The penalty l1·(|w|₁ + |b| / scale) + ½·l2·|w|², and the proximal Newton step under it.

The step minimises the quadratic model plus the penalty, on a working set if the columns are many.
Where even that is too large for a Hessian, it goes by coordinate descent on the columns themselves.
"""

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import SparseAccess
from fastml_kernels.linear.active_set import Kinked, least_point, settle
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.quadratic import MOST_COLUMNS, Quadratic
from fastml_kernels.linear.ridge import FREE
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, sparse_rows
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import check_interrupt

# The model may be flat along a column, so it gets a share of the curvature of all the rows.
# The share falls after a whole step and rises after a short one, as in Levenberg and Marquardt.
LEAST_DAMPING, FIRST_DAMPING, EASING = 1e-12, 1e-6, 0.2
MOST_SWEEPS = 200
# Columns at zero that may enter in one step, at the least, and as a share of the others. More need
# fewer steps, but dearer ones.
FEWEST_NEWCOMERS, GROWTH = 100, 1.0
# A working set of more sparse columns has no Hessian formed: it would cost more than the sweeps.
MOST_SPARSE = 600


@kernel
def _sweep_columns(
    columns: SparseAccess, roots: Floats, table: Floats, z: Floats, pushes: Floats
) -> float:
    """Sweep z once, and return the gain. `pushes` is each output's change.

    Both it and the columns are multiplied by the `roots` of the rows' curvatures. The table has
    each column's first value, slope, damping, whole curvature, price, least value, and the mean
    that it is taken about.
    """
    gain = total = weight = 0.0
    for i in range(len(roots)):
        total, weight = total + roots[i] * pushes[i], weight + roots[i] ** 2
    for j in range(len(z)):
        slope = table[1, j] + columns.dot(j, pushes) - table[6, j] * total
        slope += table[2, j] * (z[j] - table[0, j])
        change = settle(z[j], slope, table[3, j], table[4, j], table[5, j]) - z[j]
        if change:
            z[j], gain = z[j] + change, gain + table[3, j] * change**2
            total += change * table[6, j] * weight
            columns.add(j, change, pushes)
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
        squares, _, weight = data.moments_of_weights
        self._most_formed = MOST_SPARSE if data.source.is_sparse else MOST_COLUMNS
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
        slopes, start, damping = gradient + mean * model.total, point.copy(), self._damping
        start[-1] *= not self._is_free
        z, is_whole = start.copy(), model.matrix is not None
        own = np.arange(len(z)) if is_whole else self._working_set(slopes, start)
        if is_whole or 1 < len(own) <= self._most_formed + 1:
            S = np.array(model.matrix) if is_whole else self._data.centred_products(own[:-1])
            np.fill_diagonal(S, S.diagonal() + damping[own[:-1]])
            level = float(model.total), float(model.weight + damping[-1])
            kinked = Kinked(
                S, gradient[own], mean[own], *level, self._prices[own], self._least[own]
            )
            z[own] = least_point(kinked, start[own], accuracy)
        else:
            z[own] = self._by_columns(slopes, start, own, accuracy)
        step, rise = z - start, self._prices @ (np.abs(z) - np.abs(start))
        descent = -float(gradient @ step + model.total * (mean @ step) + rise)
        step[-1] -= self._is_free * (model.mean @ step[:-1])
        return step, descent

    def _working_set(self, slopes: Floats, point: Floats) -> Ints:
        """Return the weights that are not zero, the few that most want to join them, and b."""
        pulls = np.where(self._least, np.abs(slopes), -slopes)
        urges = np.where(point, 0, pulls - self._prices)[:-1]
        newcomers, held = np.flatnonzero(urges > 0), np.flatnonzero(point[:-1])
        newcomers = newcomers[np.argsort(-urges[newcomers], kind="stable")]
        newcomers = newcomers[: max(FEWEST_NEWCOMERS, int(GROWTH * len(held)))]
        return np.sort(np.concatenate([held, newcomers, [len(urges)]]))

    def _by_columns(self, slopes: Floats, point: Floats, chosen: Ints, accuracy: float) -> Floats:
        X, roots = self._data.curved_columns(chosen[:-1], self._is_free)
        X = sparse.hstack([X.tocsc(), sparse.csc_array(roots[:, None])], "csc")
        damping, z, pushes = self._damping[chosen], point[chosen], np.zeros(len(roots))
        sums, weight = roots @ X, roots @ roots or 1.0
        means = np.append(sums[:-1] / weight * self._is_free, 0)
        squares = X.power(2).sum(axis=0)
        whole = np.maximum(squares - means * sums, 0) + damping
        limits = self._prices[chosen], self._least[chosen]
        table = frozen([z, slopes[chosen], damping, whole, *limits, means])
        if self._is_free:  # about their means, the columns leave the intercept alone
            z[-1] = -slopes[-1] / whole[-1]
        columns, swept, total = SparseAccess(*sparse_rows(X)), z[: len(z) - self._is_free], 0.0
        for _ in range(MOST_SWEEPS):
            check_interrupt()
            total += (gain := _sweep_columns(columns, roots, table, swept, pushes))
            if gain <= accuracy**2 * total / 10:
                break
        return z
