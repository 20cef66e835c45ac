"""The EM loop, with restarts."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

# Both halves of an iteration: the objective of the given model, and the next model.
Step: TypeAlias = Callable[[Any], tuple[float, Any]]
# Objectives that differ by a smaller share than this are equal but for rounding.
ROUNDING = 1e-12


class Climb(NamedTuple):
    """A model, and the objective before each of the iterations that led to it."""

    model: Any
    history: list[float]
    converged: bool


def climb(
    model: Any,
    step: Step,
    has_converged: Callable[[list[float]], bool],
    max_iter: int,
    verbose: int = 0,
    label: str = "EM",
) -> Climb:
    """Take steps until the history of the objective has converged."""
    history: list[float] = []
    with progress(label, max_iter, verbose) as advance:
        for _ in range(max_iter):
            objective, model = step(model)
            history.append(float(objective))
            advance(1)
            if has_converged(history):
                return Climb(model, history, True)
    return Climb(model, history, False)


def best_climb(
    start: Callable[[np.random.Generator], Any],
    step: Step,
    has_converged: Callable[[list[float]], bool],
    max_iter: int,
    n_init: int,
    seed: int,
    verbose: int = 0,
) -> Climb:
    """Return the climb whose last objective is highest, the first of equals."""
    best = None
    for run in range(n_init if max_iter else 1):
        label = f"EM {run + 1}/{n_init}"
        found = climb(start(stream(seed, run)), step, has_converged, max_iter, verbose, label)
        if best is None or found.history[-1] - ROUNDING * abs(found.history[-1]) > best.history[-1]:
            best = found
    assert best is not None
    return best
