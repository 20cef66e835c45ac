"""Newton's method for a convex function, plain or proximal.

Each iteration minimises a quadratic model of the function at x, and searches along the result:

    d = argmin  g·d + ½·dᵀ·H·d  [+ penalty(x + d)]           x ← x + t·d

Without the term in brackets, d = −H⁻¹·g. With it, this is the proximal Newton method, for a penalty
that is not smooth. The *decrement* is the rate at which the function falls along d, which is
gᵀ·H⁻¹·g in the plain case. It is twice the decrease that the model predicts, and does not depend on
the units of x, so most stopping rules are stated in it (Boyd and Vandenberghe, section 9.5).

An `Objective` solves for d, and a `StoppingRule` says when to stop. For a small problem:

    newton(DenseObjective(value_gradient_hessian), x0, AbsoluteDecrement(1e-12), max_iter=100).x

Call it inside `single_threaded_blas`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from scipy.linalg import lapack

from fastml_kernels.optimize.line_search import VALUE_ROUNDING, backtracking_search
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt

# The bounds of the forcing term: the relative residual to which an iterative solver finds d. A
# larger one makes an iteration cheaper, and a smaller one needs fewer iterations.
MAX_FORCING = 0.3
MIN_FORCING = 0.01
# Below this relative residual, conjugate gradients' own residual departs from the true one.
MIN_RESIDUAL = 1e-10
# A predicted decrease below this fraction of the value is put down to rounding if it fails to come.
# It is far above float64's precision, since a model's outputs are coarse if X is far from zero.
DECREASE_NOISE = 1e-8
# After this many iterations in a row without a decrease, float64 cannot resolve the direction.
MAX_STALLED_ITER = 10


class Step(NamedTuple):
    """A Newton direction d and its decrement, which is not finite if d could not be found."""

    direction: Floats
    decrement: float
    reuses_hessian: bool = False  # whether H is that of an earlier iteration


class Status(Enum):
    """The verdict of a stopping rule."""

    RUNNING = auto()
    CONVERGED = auto()
    LAST_STEP = auto()  # converged once the full step is taken, which needs no line search
    FAILED = auto()


class Objective(ABC):
    """A function to minimise. It may remember what it computed at the last point it evaluated."""

    @abstractmethod
    def evaluate(self, x: Floats) -> float:
        """Return the value at x."""

    @abstractmethod
    def newton_step(self, x: Floats, forcing: float) -> Step:
        """Return the step from x, which is the last point that was evaluated.

        An iterative solver may stop at the relative residual `forcing`. A direct one ignores it.
        """

    def line_search(self, x: Floats, value: float, step: Step) -> tuple[float, float]:
        """Return a step length t and the value at x + t·d, which is then the last point evaluated.

        By default this is Armijo's backtracking search. A length of zero means that it failed.
        """
        return backtracking_search(
            lambda length: self.evaluate(x + length * step.direction),
            max_value=value + VALUE_ROUNDING * abs(value),
            slope=-step.decrement,
        )


class DenseObjective(Objective):
    """A small problem, given as a function of x that returns its value, gradient and Hessian.

    The Hessian is a matrix, or a function of no arguments that computes it when it is needed. If
    `damped` is false every step is taken in full, and the value is not used.
    """

    gradient: Floats  # at the last point that was evaluated

    def __init__(
        self, function: Callable[[Floats], tuple[float, Floats, Any]], damped: bool = True
    ) -> None:
        self._function = function
        self._damped = damped

    def evaluate(self, x: Floats) -> float:
        value, self.gradient, self._hessian = self._function(x)
        return value

    def newton_step(self, x: Floats, forcing: float) -> Step:
        hessian = self._hessian() if callable(self._hessian) else self._hessian
        _, _, solution, is_singular = lapack.dgesv(hessian, self.gradient)
        return Step(-solution, math.nan if is_singular else float(self.gradient @ solution))

    def line_search(self, x: Floats, value: float, step: Step) -> tuple[float, float]:
        if self._damped:
            return super().line_search(x, value, step)
        return 1.0, self.evaluate(x + step.direction)


class StoppingRule:
    """Decides when one run of Newton's method ends. This base class stops only on a failure."""

    def forcing(self) -> float:
        """Return the relative residual to which the next step should be solved."""
        return MIN_FORCING

    def before_step(self, step: Step, value: float) -> Status:
        """Judge a step that is about to be taken from a point with this value."""
        return Status.FAILED if math.isnan(step.decrement) else Status.RUNNING

    def after_step(self, length: float, value: float) -> Status:
        """Judge the outcome of the line search: its step length, and the new value."""
        return Status.RUNNING if length else Status.FAILED


class AbsoluteDecrement(StoppingRule):
    """Stops after the first step whose decrement is below `tol`."""

    def __init__(self, tol: float) -> None:
        self._tol = tol

    def before_step(self, step: Step, value: float) -> Status:
        if step.decrement < self._tol:
            return Status.LAST_STEP
        return super().before_step(step, value)


class SmallStep(StoppingRule):
    """Stops after the first step whose L1 norm is at most `tol`. It suits standardised unknowns."""

    def __init__(self, tol: float) -> None:
        self._tol = tol

    def before_step(self, step: Step, value: float) -> Status:
        if abs(step.direction).sum() <= self._tol:
            return Status.LAST_STEP
        return super().before_step(step, value)


class RelativeDecrement(StoppingRule):
    """Stops when the gradient, in the norm of H⁻¹, has fallen to `tol` times its first size.

    The objective must not be negative. The rule also stops when rounding prevents any progress.

    Parameters
    ----------
    first_decrement
        The decrement that `tol` refers to. By default it is the first step's.
    min_value
        An objective at or below this counts as zero, and so as the minimum.
    min_length
        Give up after a step that the line search made shorter than this.
    is_quadratic
        Whether the objective equals its model, so that one accurate step reaches the minimum.
    duality_gap
        Returns a bound on how far the current value is above the minimum. An inexact step can miss
        a direction in which large columns nearly cancel, so if this bound is large, convergence is
        confirmed by a much more accurate step.
    """

    def __init__(
        self,
        tol: float,
        *,
        first_decrement: float = 0.0,
        min_value: float = 0.0,
        min_length: float = 0.0,
        is_quadratic: bool = False,
        duality_gap: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._tol = min(tol, 2)  # no decrement exceeds twice the objective
        self._first_decrement = first_decrement
        self._min_value = min_value
        self._min_length = min_length
        self._is_quadratic = is_quadratic
        self._duality_gap = duality_gap
        self._decrement = math.inf  # of the latest step
        self._value = math.inf  # before the latest step
        self._is_within_tol = False
        self._confirming_forcing = 0.0  # set once convergence has to be confirmed
        self._n_stalled = 0

    def forcing(self) -> float:
        """Return a forcing term that shrinks with the gradient, for superlinear convergence."""
        if self._confirming_forcing:
            return self._confirming_forcing
        if self._decrement == math.inf:
            if self._is_quadratic:
                return min(max(self._tol, MIN_RESIDUAL), MIN_FORCING)
            return MAX_FORCING
        forcing = (self._decrement / self._first_decrement) ** 0.25
        return min(max(forcing, MIN_FORCING), MAX_FORCING)

    def before_step(self, step: Step, value: float) -> Status:
        decrement = step.decrement
        if not math.isfinite(decrement):
            return Status.FAILED
        is_only_rounding = self._decrement / 4 < decrement <= VALUE_ROUNDING * value
        if decrement <= 0 or value <= self._min_value or is_only_rounding:
            return Status.CONVERGED
        self._first_decrement = self._first_decrement or decrement
        self._decrement = decrement
        self._value = value
        # The first gradient may dwarf all that is left to gain, as it does for well separated
        # classes. So the decrement must also be small beside the current value.
        self._is_within_tol = decrement <= self._tol * min(self._tol * self._first_decrement, value)
        if self._is_within_tol and step.reuses_hessian:  # earlier steps have vouched for it
            return Status.LAST_STEP
        return Status.RUNNING

    def after_step(self, length: float, value: float) -> Status:
        if value < self._value * (1 - VALUE_ROUNDING):
            self._n_stalled = 0
        else:
            self._n_stalled += 1
        if self._is_within_tol:
            if not self._start_confirming(value):
                return Status.CONVERGED
        elif value >= self._value and VALUE_ROUNDING < self._decrement / value < DECREASE_NOISE:
            return Status.CONVERGED
        elif length < self._min_length:
            return Status.FAILED
        return Status.RUNNING if self._n_stalled < MAX_STALLED_ITER else Status.FAILED

    def _start_confirming(self, value: float) -> bool:
        """Ask for more accurate steps, once, if the duality gap is large. Return whether it did."""
        if self._confirming_forcing:
            return False
        duality_gap = self._duality_gap()
        if not duality_gap > self._tol * value:
            return False
        forcing = MIN_FORCING * (self._tol * value / duality_gap) ** 0.5
        self._confirming_forcing = max(forcing, MIN_RESIDUAL)
        return True


class Iterate(NamedTuple):
    """The state after `n_iter` iterations. After a `LAST_STEP`, the value is that before it."""

    x: Floats
    value: float
    n_iter: int
    status: Status

    @property
    def converged(self) -> bool:
        """Whether the stopping rule accepted this point as the minimum."""
        return self.status in (Status.CONVERGED, Status.LAST_STEP)


def newton_iterates(objective: Objective, x: Floats, stopping: StoppingRule) -> Iterator[Iterate]:
    """Yield the start, and then the outcome of each iteration until the rule ends the run."""
    value = objective.evaluate(x)
    n_iter = 0
    status = Status.RUNNING
    yield Iterate(x, value, n_iter, status)
    while status is Status.RUNNING:
        check_interrupt()
        step = objective.newton_step(x, stopping.forcing())
        status = stopping.before_step(step, value)
        if status is Status.RUNNING:
            length, value = objective.line_search(x, value, step)
            x = x + length * step.direction
            status = stopping.after_step(length, value)
        elif status is Status.LAST_STEP:
            x = x + step.direction
        n_iter += 1
        yield Iterate(x, value, n_iter, status)


def newton(
    objective: Objective,
    x: Floats,
    stopping: StoppingRule,
    max_iter: int,
    advance: Advance = silent,
) -> Iterate:
    """Minimise the objective from x in at most `max_iter` iterations, and return the last."""
    for iterate in newton_iterates(objective, x, stopping):
        if iterate.n_iter:
            advance(1)
        if iterate.n_iter >= max_iter:
            break
    return iterate
