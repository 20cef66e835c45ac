"""Searches that need no gradient, and may leave a local minimum (Zhou, section 5.4)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml_kernels.neural.batches import Backpropagation
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

Loss: TypeAlias = Callable[[Floats], float]
Start: TypeAlias = Callable[[], Floats]

# A mutation moves this share of the weights, but at most about so many.
MUTATED_SHARE, MOST_MUTATED = 0.25, 64
# The first and last temperature, as shares of the current loss.
HOTTEST, COLDEST = 0.1, 1e-4
# Rows that judge the weights. More judge better, and each trial takes longer.
JUDGING_ROWS = 1000


def _mutated(weights: Floats, sizes: Floats, random: np.random.Generator) -> Floats:
    """Move a few weights by a step of random scale. Those of size zero are padding, and stay."""
    n_places = min(MOST_MUTATED, int(MUTATED_SHARE * len(weights)))
    places = random.integers(len(weights), size=n_places)
    moved = weights.copy()
    moved[places] += sizes[places] * random.normal(0, 2 ** random.uniform(-2, 2), len(places))
    return moved


def anneal(
    loss: Loss,
    start: Start,
    n_rounds: int,
    n_trials: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the best weights of a walk that takes a rise Δ with the probability exp(−Δ / T)."""
    best = here = start()
    record = level = loss(here)
    sizes = np.maximum(abs(here), abs(start()))
    for temperature in np.geomspace(HOTTEST, COLDEST, n_rounds):
        for _ in range(n_trials):
            found = loss(trial := _mutated(here, sizes, random))
            if found - level < temperature * abs(level) * random.exponential():
                here, level = trial, found
            if found < record:
                best, record = trial, found
        advance(1)
    return best


def evolve(
    loss: Loss,
    start: Start,
    n_rounds: int,
    n_trials: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the fittest, after tournaments, uniform crossover and mutation, with one elite."""
    members = [start()]
    require_memory(2 * n_trials * members[0].nbytes, "The population")
    members += [start() for _ in range(n_trials - 1)]
    losses, sizes = [loss(member) for member in members], np.maximum(*map(abs, members[:2]))
    for _ in range(n_rounds):
        ranked = np.argsort(losses, kind="stable")
        parents = ranked[random.integers(n_trials, size=(n_trials - 1, 2, 3)).min(axis=2)]
        children = []
        for a, b in parents:
            crossed = np.where(random.random(len(sizes)) < 0.5, members[a], members[b])
            children.append(_mutated(crossed, sizes, random))
        members = [members[ranked[0]], *children]
        losses = [losses[ranked[0]], *map(loss, children)]
        advance(1)
    return members[np.argsort(losses, kind="stable")[0]]


SEARCHES = {"annealing": anneal, "genetic": evolve}


def searched_weights(
    learner: Backpropagation,
    alpha: float,
    method: str,
    n_rounds: int,
    n_trials: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the best weights that one of the `SEARCHES` finds on a sample of the rows."""
    rows = random.permutation(learner.rows)[:JUDGING_ROWS]
    alpha *= len(rows) / len(learner.rows)

    def loss(weights: Floats) -> float:
        return learner.evaluate(weights, alpha, rows)[0]

    def start() -> Floats:
        return learner.net.random_weights(random, learner.dtype)

    with np.errstate(all="ignore"):
        return SEARCHES[method](loss, start, n_rounds, n_trials, random, advance)
