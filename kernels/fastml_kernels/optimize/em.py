"""The loop of expectation-maximisation (EM; Dempster, Laird and Rubin, 1977), with restarts.

EM maximises the likelihood of a model with latent variables. Its E-step computes their posterior
under the current parameters, and its M-step maximises the expected complete-data log-likelihood.
Each family supplies both as one `EMStep`, so the loop treats the model as an opaque value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

# One E-step and one M-step. It takes a model, and returns that model's objective (usually the
# log-likelihood) and the updated model.
EMStep: TypeAlias = Callable[[Any], tuple[float, Any]]
# Many such steps in one compiled call, where that is possible. It takes a model, the objectives so
# far and a limit, and returns the new objectives and the updated model. It stops at convergence.
EMBurst: TypeAlias = Callable[[Any, list[float], int], tuple[list[float], Any]]
# It takes the objectives of all the iterations so far, and returns whether to stop.
ConvergenceTest: TypeAlias = Callable[[list[float]], bool]

# Restarts whose objectives differ by less than this fraction are tied, so that rounding does not
# choose among them.
TIE_TOLERANCE = 1e-12


class EMResult(NamedTuple):
    """The final model of a run of EM, with the objective at the start of each iteration."""

    model: Any
    history: list[float]
    converged: bool


def run_em(
    model: Any,
    step: EMStep,
    has_converged: ConvergenceTest,
    max_iter: int,
    verbose: int = 0,
    label: str = "EM",
    burst: EMBurst | None = None,
) -> EMResult:
    """Iterate EM from `model` until it converges, or for `max_iter` iterations.

    If `verbose` is set, a progress bar with this `label` is shown. Once a `burst` has made no
    iteration, `step` makes all the rest.
    """
    history: list[float] = []
    with progress(label, max_iter, verbose) as advance:
        while len(history) < max_iter:
            objectives: list[float] = []
            if burst is not None:
                objectives, model = burst(model, history, max_iter - len(history))
            if not objectives:
                objective, model = step(model)
                objectives, burst = [float(objective)], None
            history += objectives
            advance(len(objectives))
            if has_converged(history):
                return EMResult(model, history, converged=True)
    return EMResult(model, history, converged=False)


def run_em_with_restarts(
    initialise: Callable[[np.random.Generator], Any],
    step: EMStep,
    has_converged: ConvergenceTest,
    max_iter: int,
    n_init: int,
    seed: int,
    verbose: int = 0,
    burst: EMBurst | None = None,
) -> EMResult:
    """Run EM from `n_init` initial models, and return the run with the highest final objective.

    Ties go to the earliest run. With `max_iter=0` there is no objective to compare, so the first
    initial model is returned.
    """

    def run(index: int) -> EMResult:
        model = initialise(stream(seed, index))
        label = f"EM {index + 1}/{n_init}"
        return run_em(model, step, has_converged, max_iter, verbose, label, burst)

    best = run(0)
    if max_iter == 0:
        return best
    for index in range(1, n_init):
        result = run(index)
        objective = result.history[-1]
        if objective - TIE_TOLERANCE * abs(objective) > best.history[-1]:
            best = result
    return best
