"""Simulated annealing and a genetic algorithm, which may escape a local minimum (Zhou, 5.4)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

LossOfWeights: TypeAlias = Callable[[Floats], float]
DrawWeights: TypeAlias = Callable[[], Floats]

# A mutation moves this fraction of the weights, but at most about so many.
MUTATED_FRACTION, MAX_MUTATED = 0.25, 64
# Temperatures, as fractions of the current loss.
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.1, 1e-4
TOURNAMENT_SIZE = 3
# The loss is taken on a sample of the rows. More estimate it better, and slow each trial down.
MAX_SAMPLE_ROWS = 1000


def _mutate(weights: Floats, scales: Floats, random: np.random.Generator) -> Floats:
    """Return a copy with Gaussian noise on a few weights. Padding has a scale of 0, and stays."""
    n_mutated = min(MAX_MUTATED, int(MUTATED_FRACTION * len(weights)))
    indices = random.integers(len(weights), size=n_mutated)
    mutant = weights.copy()
    mutant[indices] += scales[indices] * random.normal(0, 2 ** random.uniform(-2, 2), n_mutated)
    return mutant


def simulated_annealing(
    loss_of: LossOfWeights,
    draw_weights: DrawWeights,
    n_temperatures: int,
    n_trials: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the best weights of a walk that accepts a rise Δ with the probability exp(−Δ / T)."""
    best = current = draw_weights()
    best_loss = current_loss = loss_of(current)
    scales = np.maximum(abs(current), abs(draw_weights()))
    for temperature in np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, n_temperatures):
        for _ in range(n_trials):
            proposal = _mutate(current, scales, random)
            loss = loss_of(proposal)
            if loss - current_loss < temperature * abs(current_loss) * random.exponential():
                current, current_loss = proposal, loss
            if loss < best_loss:
                best, best_loss = proposal, loss
        advance(1)
    return best


def genetic_algorithm(
    loss_of: LossOfWeights,
    draw_weights: DrawWeights,
    n_generations: int,
    population_size: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the fittest, after tournaments, uniform crossover and mutation, with one elite."""
    population = [draw_weights()]
    require_memory(2 * population_size * population[0].nbytes, "The population")
    population += [draw_weights() for _ in range(population_size - 1)]
    losses = [loss_of(member) for member in population]
    scales = np.maximum(abs(population[0]), abs(population[1]))
    for _ in range(n_generations):
        ranking = np.argsort(losses, kind="stable")
        entrants = random.integers(population_size, size=(population_size - 1, 2, TOURNAMENT_SIZE))
        children = []
        for a, b in ranking[entrants.min(axis=2)]:
            crossover = np.where(random.random(len(scales)) < 0.5, population[a], population[b])
            children.append(_mutate(crossover, scales, random))
        elite = ranking[0]
        population = [population[elite], *children]
        losses = [losses[elite], *map(loss_of, children)]
        advance(1)
    return population[np.argsort(losses, kind="stable")[0]]


SEARCHES = {"annealing": simulated_annealing, "genetic": genetic_algorithm}


def search_weights(
    model: Backpropagation,
    alpha: float,
    method: str,
    n_rounds: int,
    n_trials: int,
    random: np.random.Generator,
    advance: Advance,
) -> Floats:
    """Return the best weights that one of the `SEARCHES` finds on a sample of the rows."""
    rows = random.permutation(model.rows)[:MAX_SAMPLE_ROWS]
    alpha *= len(rows) / len(model.rows)

    def loss_of(weights: Floats) -> float:
        return model.loss_and_gradient(weights, alpha, rows)[0]

    def draw_weights() -> Floats:
        return model.net.glorot_weights(random, model.dtype)

    with np.errstate(all="ignore"):
        return SEARCHES[method](loss_of, draw_weights, n_rounds, n_trials, random, advance)
