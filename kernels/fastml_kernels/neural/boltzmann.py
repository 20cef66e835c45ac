"""The fully connected Boltzmann machine: P(s) ∝ exp(½·sᵀ·W·s + bᵀ·s), for s of zeros and ones.

W is symmetric with a zero diagonal. The visible units come first. The Gibbs chains lie across the
SIMD lanes. They hold s − ½, with intercepts to match: learning is far quicker on centred states
(Montavon and Müller, 2012).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, add_product, fill
from fastml_kernels.neural.activations import LOGISTIC, activate, sample_bernoulli
from fastml_kernels.neural.training import run_epochs
from fastml_kernels.runtime.arrays import Floats, frozen, round_up
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel, subroutine
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import draw, shuffle, stream, uniform
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

# Enumerating the 2ⁿ states of more units would take hundreds of megabytes.
MAX_ENUMERATED_UNITS = 24
CHAINS_PER_TASK = 64
# Drawing a unit takes about as long as this many multiply-adds.
SAMPLING_WORK = 64
# The positive phase clamps the visible units to the data. The negative phase runs free.
POSITIVE_PHASE, NEGATIVE_PHASE = range(2)


class BoltzmannSettings(NamedTuple):
    """How to train. The learning rate is the first epoch's, and falls linearly towards zero."""

    learning_rate: float
    batch_size: int
    n_sweeps: int  # Gibbs sweeps for each mini-batch
    n_epochs: int


def energies(W: Floats, b: Floats, states: Floats) -> Floats:
    """Return E(s) = −½·sᵀ·W·s − bᵀ·s of each row."""
    with single_threaded_blas:
        return -np.einsum("ij,ij->i", states, states @ W / 2 + b)


def all_states(n_units: int) -> Floats:
    """Return the 2ⁿ states, counting in binary with the first unit as the highest digit."""
    return (np.arange(2**n_units)[:, None] >> np.arange(n_units)[::-1] & 1).astype(float)


def visible_log_probabilities(W: Floats, b: Floats, n_visible: int) -> Floats:
    """Return the exact ln P(v) of `all_states` of the visible units.

    Each half of the units is enumerated alone, and one matrix product gives their interactions.
    """
    if len(b) > MAX_ENUMERATED_UNITS:
        raise ValueError(
            "Exact probabilities enumerate all the states, which is possible for "
            f"{MAX_ENUMERATED_UNITS} units, but this machine has {len(b)}. Use sample instead."
        )
    half = len(b) // 2
    first, second = all_states(half), all_states(len(b) - half)
    with single_threaded_blas:
        log_weights = first @ W[:half, half:] @ second.T
    log_weights -= energies(W[:half, :half], b[:half], first)[:, None]
    log_weights -= energies(W[half:, half:], b[half:], second)
    return special.log_softmax(special.logsumexp(log_weights.reshape(2**n_visible, -1), axis=1))


def _sweep_work(n_units: int) -> int:
    return n_units * (n_units + SAMPLING_WORK)


@subroutine
def gibbs_sweep(
    W: Floats, b: Floats, states: Floats, buffer: Floats, n_chains: int, first_unit: int, seed: int
) -> None:
    """Draw each unit from `first_unit` on in turn, by P(sᵤ = 1 | the rest) = sigmoid(W[u]·s + bᵤ).

    `states` is (n_units, n_chains) and `buffer` is (1, n_chains), both padded to whole vectors.
    """
    for unit in range(first_unit, len(b)):
        fill(buffer, b[unit:], n_chains)
        add_product(W[unit:], NOT_TRANSPOSED, states, buffer, n_chains)
        activate(LOGISTIC, buffer, n_chains)
        sample_bernoulli(buffer, 0, states[unit:], 0, n_chains, draw(seed, unit))
        for j in range(n_chains):
            states[unit, j] -= 0.5


@kernel
def _train_mini_batches(
    W: Floats,
    b: Floats,
    X: Floats,
    chains: Floats,
    scaled_states: Floats,
    buffer: Floats,
    learning_rate: float,
    sweeps: tuple[int, int],
    seed: int,
) -> None:
    """Apply Boltzmann learning to each mini-batch of X, after the Gibbs sweeps of `range(*sweeps)`.

        W += learning_rate·(⟨s·sᵀ⟩ of the positive phase − ⟨s·sᵀ⟩ of the negative phase)

    and likewise for b. `chains` is (2, n_units, batch_size), for the two phases. The workspace
    `scaled_states` is (batch_size, n_units).
    """
    batch_size, n_visible, n_units = len(scaled_states), X.shape[1], len(b)
    first_sweep, stop_sweep = sweeps
    for start in range(0, len(X), batch_size):
        n_rows, batch_seed = min(batch_size, len(X) - start), draw(seed, start)
        for j in range(n_rows):
            for unit in range(n_visible):
                is_on = uniform(batch_seed, j * n_visible + unit) < X[start + j, unit]
                chains[POSITIVE_PHASE, unit, j] = is_on - 0.5
        for phase in range(2):
            first_free = n_visible if phase == POSITIVE_PHASE else 0
            for sweep in range(first_sweep, stop_sweep):
                sweep_seed = draw(batch_seed, -1 - 2 * sweep - phase)
                gibbs_sweep(W, b, chains[phase], buffer, n_rows, first_free, sweep_seed)
        for phase in range(2):
            step = (learning_rate if phase == POSITIVE_PHASE else -learning_rate) / batch_size
            for j in range(n_rows):
                for unit in range(n_units):
                    scaled_states[j, unit] = chains[phase, unit, j] * step
                    b[unit] += scaled_states[j, unit]
            add_product(chains[phase], NOT_TRANSPOSED, scaled_states[:n_rows], W, n_units)
        for unit in range(n_units):
            W[unit, unit] = 0


def random_chains(n_units: int, batch_size: int, random: np.random.Generator) -> Floats:
    """Return random centred states for the chains of both phases."""
    return random.integers(2, size=(2, n_units, round_up(batch_size, PADDING))) - 0.5


def train_epoch(
    W: Floats,
    b: Floats,
    chains: Floats,
    X: Floats,
    batch_size: int,
    learning_rate: float,
    n_sweeps: int,
    seed: int,
) -> None:
    """Pass once over the rows, in random order. The chains persist from the last epoch."""
    order = np.arange(len(X))
    shuffle(order, seed)
    buffer = np.empty((1, chains.shape[2]))
    scaled_states = np.zeros((batch_size, round_up(len(b), PADDING)))
    sweeps_per_call = 1 + WORK_PER_CALL // (_sweep_work(len(b)) * batch_size)
    rows_per_call = round_up(1 + WORK_PER_CALL // (n_sweeps * _sweep_work(len(b))), batch_size)
    b += W.sum(axis=1) / 2  # the intercepts of the centred states
    for block in spans(len(X), rows_per_call):
        rows, block_seed = frozen(X[order[block]], float), (seed + block.stop) % 2**63
        for span in spans(n_sweeps, sweeps_per_call):
            check_interrupt()
            # A mini-batch whose sweeps take several calls learns in the last of them.
            rate = learning_rate if span.stop == n_sweeps else 0.0
            sweeps = span.start, span.stop
            _train_mini_batches(W, b, rows, chains, scaled_states, buffer, rate, sweeps, block_seed)
    b -= W.sum(axis=1) / 2


def initial_weights(
    n_units: int, batch_size: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return W and b to start from, if there is memory for mini-batches of this size."""
    require_memory(32 * n_units * (n_units + batch_size), f"A machine of {n_units:,} units")
    upper = np.triu(random.normal(0, n_units**-0.5, (n_units, n_units)), 1)
    return upper + upper.T, np.zeros(n_units)


def train_boltzmann(
    W: Floats,
    b: Floats,
    X: Floats,
    settings: BoltzmannSettings,
    random: np.random.Generator,
    advance: Advance,
) -> None:
    """Raise the likelihood of X by stochastic gradient ascent on W and b, in place."""
    chains = random_chains(len(b), settings.batch_size, random)

    def train(epoch: int) -> None:
        learning_rate = settings.learning_rate * (1 - epoch / settings.n_epochs)
        seed = int(random.integers(2**62))
        train_epoch(W, b, chains, X, settings.batch_size, learning_rate, settings.n_sweeps, seed)

    run_epochs(train, [W, b], settings.n_epochs, advance)


@kernel
def _run_chains(
    W: Floats, b: Floats, states: Floats, buffer: Floats, start: int, stop: int, seed: int
) -> None:
    """Make the Gibbs sweeps `start` to `stop` of all units. `states` is (n_units, n_chains)."""
    for sweep in range(start, stop):
        gibbs_sweep(W, b, states, buffer, states.shape[1], 0, draw(seed, sweep))


def gibbs_sample(
    W: Floats, b: Floats, n_samples: int, n_sweeps: int, seed: int, n_jobs: int | None
) -> Floats:
    """Return the last states of `n_samples` independent Gibbs chains, from random starts."""
    W, b = np.array(W, float, order="C"), b + W.sum(axis=1) / 2.0
    work = CHAINS_PER_TASK * _sweep_work(len(b))

    def run_task(task: int) -> Floats:
        random, buffer = stream(seed, task), np.empty((1, CHAINS_PER_TASK))
        states = random.integers(2, size=(len(b), CHAINS_PER_TASK)) - 0.5
        task_seed = int(random.integers(2**62))
        for sweeps in spans(n_sweeps, 1 + WORK_PER_CALL // work):
            check_interrupt()
            _run_chains(W, b, states, buffer, sweeps.start, sweeps.stop, task_seed)
        return (states.T > 0).astype(np.int8)

    tasks = range(-(-n_samples // CHAINS_PER_TASK))
    n_threads = thread_count(n_jobs, len(tasks) * n_sweeps * work)
    return np.vstack(parallel_map(run_task, tasks, n_threads))[:n_samples]
