"""The dual solver: rounds of working sets, with shrinking and a check on true gradients.

1. A *round* chooses a working set, optimises it by SMO, and adds its changed rows of K to the
   gradient of every variable.
2. *Shrinking* leaves out the variables that are in no violating pair, solves the rest as a problem
   of its own, and then brings the others' gradients up to date.
3. Large RBF problems are first solved with K in float32.
4. At the end, every gradient that rounding could have brought near a violation is computed afresh
   in float64. If the KKT conditions then fail, the solver goes on in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import checkpoint
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.dual import Dual
from fastml_kernels.svm.gram import Gram, product
from fastml_kernels.svm.rounds import (
    SHRINK,
    SOLVED,
    Room,
    new_level,
    new_room,
    run_rounds,
    run_rounds_compiled,
)
from fastml_kernels.svm.row_cache import new_cache, new_memory
from fastml_kernels.svm.square import Square, tile_square
from fastml_kernels.svm.working_set import slopes

# A shrunk problem ends at this share of the violation at which it began.
SHRUNK_GAIN = 0.001
# Up to this many rows there is no shrinking and no float32. They would gain little, and without
# them dense, sparse and precomputed forms of a problem take the same steps.
SMALL_PROBLEM = 1000
# As shares of a typical target: the least violation that float32 is asked for, the most that it may
# change one term of Kβ, and the least violation that float64 is asked for.
ROUGH_TOL, ROUGHEST, FINEST_TOL = 1e-4, 1e-2, 2.0**-46
# β stops where rounding in Kβ would be this share of the targets, or this many times further if C
# is finite. So a hard margin ends on rows that cannot be separated.
HAZE, FINITE_LEEWAY = 1e-3, 1e4
# With no `max_iter`, the steps allowed: this many, and as many again for each so many rows.
MOST_STEPS, ROWS_PER_ALLOWANCE = 1_000_000, 2000
# The steps allowed once β is held, when the problem as given is known to be out of reach.
MOST_STEPS_HELD = 300_000
MOST_CHECKS = 5
# The steps of a progress bar.
BAR = 100


class Settings(NamedTuple):
    """How to solve. A negative `max_iter` is the solver's own limit."""

    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_bytes: float = 200 * 2**20
    n_threads: int = 1
    compiled: bool = False  # run whole rounds in one kernel: on one thread, and on a `DenseGram`


class Solution(NamedTuple):
    """The function Σ βᵢ·K(xᵢ, x) + intercept, and how good it is."""

    beta: Floats
    intercept: float
    objective: float
    square_norm: float  # |w|² = βᵀKβ
    violation: float
    n_steps: int
    converged: bool
    was_held: bool  # some β grew as far as float64 can follow, short of its bound


class _Descent:
    """What all the rounds of one problem share."""

    def __init__(
        self, gram: Gram, dual: Dual, held_at: float, settings: Settings, advance: Advance
    ) -> None:
        n_rows, self._held_at = len(dual.beta), held_at
        self.settings, self.n_steps, self._advance = settings, 0, advance
        own_limit = MOST_STEPS * (1 + n_rows / ROWS_PER_ALLOWANCE)
        self._steps_left = int(own_limit) if settings.max_iter < 0 else settings.max_iter
        self._memory = new_memory(gram, n_rows, settings.cache_bytes)
        self._worst, self._shown = 0.0, 0

    @property
    def is_spent(self) -> bool:
        return self._steps_left <= 0

    def _show(self, violation: float) -> None:
        """Move the bar by how many of the digits between the worst violation and `tol` are done."""
        self._worst, tol = max(self._worst, violation, 2 * self.settings.tol), self.settings.tol
        done = int(BAR * math.log(self._worst / max(violation, tol)) / math.log(self._worst / tol))
        self._advance(max(0, done - self._shown))
        self._shown = max(done, self._shown)

    def finish(self) -> None:
        self._show(0)

    def descend(self, gram: Gram, dual: Dual, tol: float, room: Room | None = None) -> None:
        """Bring the violation within `tol`, or spend the steps that are left."""
        n_rows, settings = len(dual.beta), self.settings
        room = room or new_room(n_rows, gram.dtype)
        square: Any
        if settings.compiled and isinstance(gram, DenseGram):
            run, square = run_rounds_compiled, tile_square(gram, dual.rows)
        else:
            run, square = run_rounds, Square(gram, dual.rows, settings.n_threads)
        level = None
        while not self.is_spent:
            checkpoint()
            level = level or new_level(dual, new_cache(self._memory, n_rows, gram.dtype))
            outcome, n_steps, violation = run(
                square, level, room, tol, self._steps_left, settings.shrinking
            )
            self.n_steps += n_steps
            self._steps_left -= max(1, n_steps)
            self._show(violation)
            if (
                settings.max_iter < 0
                and self._held_at < np.inf
                and np.abs(dual.beta).max() >= self._held_at
            ):
                self._steps_left = min(self._steps_left, MOST_STEPS_HELD)
            if outcome == SOLVED:
                return
            if outcome == SHRINK:
                self._shrink(gram, dual, max(tol, SHRUNK_GAIN * violation), room)
                level = None

    def _shrink(self, gram: Gram, dual: Dual, tol: float, room: Room) -> None:
        is_active = _in_doubt(dual, 0)
        active, settled = np.flatnonzero(is_active), np.flatnonzero(~is_active)
        part = dual.part(active)
        self.descend(gram, part, tol, room)
        change, n_threads = part.beta - dual.beta[active], self.settings.n_threads
        dual.gradient[settled] += product(gram, part.rows, change, dual.rows[settled], n_threads)
        dual.beta[active], dual.gradient[active] = part.beta, part.gradient


def _in_doubt(dual: Dual, error: float) -> Ints:
    """Return which variables could be in a violating pair, if gradients were off by `error`."""
    rising, falling = slopes(dual)
    low, high = sorted([rising.min(), falling.max()])
    return (rising <= high + 2 * error) | (falling >= low - 2 * error)


def _within_reach(bound: Floats, ceiling: float) -> Floats:
    """Return bounds that keep β where float64 can follow it. Finite ones get some leeway."""
    reach = np.where(np.isinf(bound), ceiling, FINITE_LEEWAY * ceiling)
    return bound.clip(-reach, reach)


def _first_gram(gram: Gram, dual: Dual, unit: float) -> tuple[Gram, float]:
    """Return the Gram matrix to start on, and how far it may take one term of Kβ, in `unit`s."""
    rough = gram.rough() if len(dual.beta) > SMALL_PROBLEM else None
    doubt = rough.error * max(dual.upper.max(), -dual.lower.min()) / unit if rough else np.inf
    return (rough, doubt) if rough and doubt <= ROUGHEST else (gram, 0)


def solve(
    gram: Gram,
    rows: Ints,
    y: Floats,
    bounds: tuple[Floats, Floats],
    epsilon: float,
    settings: Settings,
    advance: Advance = silent,
) -> Solution:
    """Solve the problem of `dual.py` on these rows of the Gram matrix. Bounds may be infinite."""
    sizes = np.abs(y)
    unit = float(np.partition(sizes, len(y) // 2)[len(y) // 2] or sizes.max() or 1)
    tol = max(settings.tol, FINEST_TOL * unit)
    ceiling = HAZE * (sizes.max() or 1) / (math.sqrt(len(y)) * (gram.error or FINEST_TOL))
    lower, upper = (_within_reach(bound, ceiling) for bound in bounds)
    dual = Dual(rows, np.zeros(len(y)), -y, lower, upper, float(epsilon))
    shrinking = settings.shrinking and len(y) > SMALL_PROBLEM
    held_at = min(
        upper[upper < bounds[1]].min(initial=np.inf), -lower[lower > bounds[0]].max(initial=-np.inf)
    )
    descent = _Descent(
        gram, dual, held_at, settings._replace(tol=tol, shrinking=shrinking), advance
    )

    first, roughness = _first_gram(gram, dual, unit)
    descent.descend(first, dual, tol if first is gram else max(0.95 * tol, ROUGH_TOL * unit))
    # Every support vector's gradient is in the objective, which should be as good as `tol` implies.
    is_stale = (dual.beta != 0) & (roughness > ROUGH_TOL or tol < ROUGH_TOL * unit)
    for check in range(MOST_CHECKS):
        size = float(np.abs(dual.beta).sum())
        doubt = np.flatnonzero(_in_doubt(dual, first.error * size + tol) | (is_stale & (not check)))
        dual.gradient[doubt] = product(gram, rows, dual.beta, rows[doubt], settings.n_threads)
        dual.gradient[doubt] -= y[doubt]
        rising, falling = slopes(dual)
        low, high = rising.min(), falling.max()
        # A tolerance finer than float64 can tell is met by coming that close.
        converged = bool(high - low <= max(tol, min(gram.error * size, 1e-8 * unit)))
        if converged or descent.is_spent or check == MOST_CHECKS - 1:
            break
        descent.descend(gram, dual, tol / 2**check)
    descent.finish()

    beta, free = dual.beta, rising == falling
    square_norm = float((beta * (dual.gradient + y)).sum())
    return Solution(
        beta,
        -float(rising[free].mean() if free.any() else (low + high) / 2),
        square_norm / 2 - float((beta * y).sum()) + epsilon * size,
        square_norm,
        max(0.0, float(high - low)),
        descent.n_steps,
        converged,
        bool(np.abs(beta).max() >= held_at),
    )
