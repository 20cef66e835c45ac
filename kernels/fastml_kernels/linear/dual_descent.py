"""Linear SVMs by dual coordinate descent, one row at a time (Hsieh and others, 2008).

It needs no Hessian and touches only stored values, so it suits wide, well-scaled data such as text.
The intercept is the coefficient of a constant feature. Shrinking leaves out the rows whose α is
firmly at a bound.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access
from fastml_kernels.optimize.penalties import soft_threshold
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 4
# The time of one multiply-add here, in those of a matrix product.
COST_PER_VALUE = 8
# Shrunk rows return once the others' largest violation has fallen to this fraction.
UNSHRINK_RATIO = 0.01
# However few rows are left, this many sweeps count as a pass.
MAX_SWEEPS_PER_PASS = 50


@strategy
class BinaryDual(NamedTuple):
    """w = Σ α·y·x, with 0 ≤ α ≤ C for the hinge. The squared hinge adds α² / (4·C) instead."""

    signs: Floats
    costs: Floats  # each row's C
    is_squared: bool
    squared_intercept_scale: float
    alpha: Floats
    coef: Floats
    intercept: Floats  # (1,)

    def optimise_row(self, rows: Access, i: int, squared_norm: float) -> float:
        """Optimise one row's α, and return its KKT violation: negative if firmly at a bound."""
        if self.is_squared:
            ridge, upper_bound = 0.5 / self.costs[i], np.inf
        else:
            ridge, upper_bound = 0.0, self.costs[i]
        alpha = self.alpha[i]
        gradient = self.signs[i] * (rows.dot(i, self.coef) + self.intercept[0]) - 1 + ridge * alpha
        if alpha == 0:
            violation = -gradient
        elif alpha == upper_bound:
            violation = gradient
        else:
            violation = abs(gradient)
        if violation > 0:
            curvature = squared_norm + self.squared_intercept_scale + ridge
            self.alpha[i] = min(max(alpha - gradient / curvature, 0), upper_bound)
            signed_change = (self.alpha[i] - alpha) * self.signs[i]
            rows.add(i, signed_change, self.coef)
            self.intercept[0] += signed_change * self.squared_intercept_scale
        return violation


@strategy
class RegressionDual(NamedTuple):
    """w = Σ α·x, with |α| ≤ C for the ε-insensitive loss. Its square adds α² / (4·C) instead.

    The dual's term ε·|α| makes each update a soft threshold (Ho and Lin, 2012).
    """

    y: Floats
    costs: Floats
    epsilon: float
    is_squared: bool
    squared_intercept_scale: float
    alpha: Floats
    coef: Floats
    intercept: Floats  # (1,)

    def optimise_row(self, rows: Access, i: int, squared_norm: float) -> float:
        if self.is_squared:
            ridge, bound = 0.5 / self.costs[i], np.inf
        else:
            ridge, bound = 0.0, self.costs[i]
        alpha = self.alpha[i]
        gradient = rows.dot(i, self.coef) + self.intercept[0] - self.y[i] + ridge * alpha
        if alpha == 0:
            violation = abs(gradient) - self.epsilon
        else:
            outward_gradient = (gradient if alpha > 0 else -gradient) + self.epsilon
            violation = outward_gradient if abs(alpha) == bound else abs(outward_gradient)
        if violation > 0:
            curvature = squared_norm + self.squared_intercept_scale + ridge
            shrunk = soft_threshold(curvature * alpha - gradient, self.epsilon)
            self.alpha[i] = min(max(shrunk / curvature, -bound), bound) if shrunk else 0.0
            rows.add(i, self.alpha[i] - alpha, self.coef)
            self.intercept[0] += (self.alpha[i] - alpha) * self.squared_intercept_scale
        return violation


@inline
def _simplex_threshold(values: Floats, total: float) -> float:
    """Return the θ with Σ max(0, value − θ) = total, by Michelot's projection onto a simplex."""
    threshold, previous_count = -np.inf, 0
    for _ in range(len(values)):
        excess, count = -total, 0
        for value in values:
            if value >= threshold:
                excess += value
                count += 1
        if count in (0, previous_count):
            break
        threshold, previous_count = excess / count, count
    return threshold


@strategy
class CrammerSingerDual(NamedTuple):
    """w[k] = Σ α[k]·x. A row's α sums to zero, and is at most C for its class and 0 for others."""

    labels: Ints
    costs: Floats
    squared_intercept_scale: float
    alpha: Floats  # (n_samples, n_classes)
    coef: Floats  # (n_classes, n_features)
    intercept: Floats
    workspace: Floats  # (n_classes,)

    def optimise_row(self, rows: Access, i: int, squared_norm: float) -> float:
        alpha, label, cost = self.alpha[i], self.labels[i], self.costs[i]
        gradients = self.workspace
        curvature = squared_norm + self.squared_intercept_scale
        if not curvature:
            return -np.inf

        # The violation is between the least gradient of an α that can rise, and any other's.
        min_gradient, rising = np.inf, 0
        for k in range(len(alpha)):
            required_margin = 0.0 if k == label else 1.0
            upper_bound = cost if k == label else 0.0
            gradients[k] = rows.dot(i, self.coef[k]) + self.intercept[k] + required_margin
            if alpha[k] < upper_bound and gradients[k] < min_gradient:
                min_gradient, rising = gradients[k], k
        max_gradient = -np.inf
        for k in range(len(alpha)):
            if k != rising:
                max_gradient = max(max_gradient, gradients[k])
        violation = max_gradient - min_gradient
        if not violation > 0:
            return violation

        # The new α[k] is min(upper_bound, α[k] + (θ − gradient) / curvature), and they sum to zero.
        for k in range(len(alpha)):
            upper_bound = cost if k == label else 0.0
            gradients[k] += curvature * (upper_bound - alpha[k])
        threshold = _simplex_threshold(gradients, curvature * cost)
        for k in range(len(alpha)):
            upper_bound = cost if k == label else 0.0
            new_alpha = upper_bound + min(0, (threshold - gradients[k]) / curvature)
            if new_alpha != alpha[k]:
                rows.add(i, new_alpha - alpha[k], self.coef[k])
                self.intercept[k] += (new_alpha - alpha[k]) * self.squared_intercept_scale
                alpha[k] = new_alpha
        return violation


@kernel
def _write_squared_norms(rows: Access, out: Floats) -> None:
    """Write ‖xᵢ‖² to `out`, which is (n_samples,)."""
    for i in range(len(out)):
        start, end = rows.places(i)
        out[i] = 0
        for position in range(start, end):
            _, value = rows.entry(i, position)
            out[i] += value**2


@kernel
def dual_sweep(
    problem: Any, rows: Access, squared_norms: Floats, order: Ints, shrinking_margin: float
) -> tuple[int, float]:
    """Optimise the α of each row in `order`, updating the problem's α, coefficients and intercept.

    For two classes:      α ← clip(α − (y·f − 1) / ‖x‖², 0, C),      w += Δα·y·x

    Rows that are at a bound by more than `shrinking_margin` are dropped, and the others are moved
    to the front of `order`. Return their number, and the largest KKT violation.
    """
    n_kept, max_violation = 0, 0.0
    for position in range(len(order)):
        i = order[position]
        rows.expect(order[min(position + PREFETCH_DISTANCE, len(order) - 1)])
        violation = problem.optimise_row(rows, i, squared_norms[i])
        max_violation = max(max_violation, violation)
        if violation > -shrinking_margin:
            order[n_kept] = i
            n_kept += 1
    return n_kept, max_violation


def dual_descent(
    problem: BinaryDual | RegressionDual | CrammerSingerDual,
    rows: Access,
    row_size: float,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[int, bool]:
    """Sweep until no row's violation is above tol / 2, or for the work of `max_iter` full passes.

    Return the number of passes, and whether it converged.
    """
    all_rows = np.flatnonzero(problem.costs)
    squared_norms = np.empty(len(problem.costs))
    _write_squared_norms(rows, squared_norms)
    rows_per_call = WORK_PER_CALL / (COST_PER_VALUE * row_size * len(problem.intercept))
    active = all_rows.copy()
    shrinking_margin = unshrink_violation = np.inf
    n_visits = n_passes = 0
    while n_visits < max_iter * len(all_rows):
        is_full_pass = len(active) == len(all_rows)
        shuffle(active, rng.integers(2**63))
        max_violation, kept = 0.0, []
        for span in spans(len(active), rows_per_call):
            check_interrupt()
            order = active[span]
            n_kept, violation = dual_sweep(problem, rows, squared_norms, order, shrinking_margin)
            max_violation = max(max_violation, violation)
            kept.append(order[:n_kept])
        n_visits += max(len(active), len(all_rows) // MAX_SWEEPS_PER_PASS, 1)
        previous_passes = n_passes
        n_passes = min(max_iter, -(-n_visits // len(all_rows)))
        advance(n_passes - previous_passes)
        active, shrinking_margin = np.concatenate(kept), max_violation
        if is_full_pass:
            if max_violation <= tol / 2:
                return n_passes, True
            unshrink_violation = max(tol / 2, max_violation * UNSHRINK_RATIO)
        elif max_violation <= unshrink_violation:
            active = all_rows.copy()
    return n_passes, False
