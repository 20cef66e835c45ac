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
# Float32 pays on problems whose matrix has this many rows or costs this much.
ROUGH_ROWS, ROUGH_COST = 1000, 2.0**28
# The least violation that float32 is asked for, as a share of the targets.
ROUGH_TOL = 1e-4
# With no `max_iter`, the steps allowed: this many, and as many again for each so many rows.
MOST_STEPS, ROWS_PER_ALLOWANCE = 1_000_000, 2000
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
    separable: bool  # false if a variable with no bound grew as far as float64 can follow


class _Descent:
    """What all the rounds of one problem share."""

    def __init__(self, gram: Gram, n_rows: int, settings: Settings, advance: Advance) -> None:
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
            self.n_steps, self._steps_left = (
                self.n_steps + n_steps,
                self._steps_left - max(1, n_steps),
            )
            self._show(violation)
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
    unit = float(np.abs(y).max())
    tol = max(settings.tol, 2.0**-46 * unit)
    # Beyond this, rounding in Kβ would hide the margin.
    ceiling = 1e-3 * unit / (math.sqrt(len(y)) * (gram.error or 2.0**-53))
    lower, upper = (np.where(np.isinf(bound), np.sign(bound) * ceiling, bound) for bound in bounds)
    dual = Dual(rows, np.zeros(len(y)), -y, lower, upper, float(epsilon))
    descent = _Descent(gram, len(y), settings._replace(tol=tol), advance)

    is_large = len(y) > ROUGH_ROWS or gram.costs.value * len(y) ** 2 > ROUGH_COST
    first = gram.rough() if is_large else None
    if first is None or first.error * max(upper.max(), -lower.min()) > 100 * ROUGH_TOL * unit:
        first = gram
    descent.descend(first, dual, tol if first is gram else max(0.95 * tol, ROUGH_TOL * unit))
    for check in range(MOST_CHECKS):
        size = float(np.abs(dual.beta).sum())
        # For a fine tolerance the objective must be as fine, and all support vectors are in it.
        is_fine = (dual.beta != 0) & (check == 0 and tol < ROUGH_TOL * unit)
        doubt = np.flatnonzero(_in_doubt(dual, first.error * size + tol) | is_fine)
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
        not ((np.abs(beta) == ceiling) & (beta != 0) & np.isinf(bounds[1] - bounds[0])).any(),
    )
