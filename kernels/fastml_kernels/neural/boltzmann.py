"""The fully connected Boltzmann machine: P(s) ∝ exp(½·sᵀ·W·s + bᵀ·s), for s of zeros and ones.

W is symmetric with a zero diagonal. The visible units come first. Chains lie across the lanes.
They hold s − ½, with intercepts to match: learning is far quicker on centred states (Montavon and
Müller, 2012).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, add_product, fill
from fastml_kernels.neural.activations import LOGISTIC, activate, fire
from fastml_kernels.neural.training import through_epochs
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

# Listing 2ⁿ states of more units would take hundreds of megabytes.
MOST_LISTED = 24
# Chains that one call of the sampler runs.
CHAINS = 64


class Climbing(NamedTuple):
    """How to learn. The rate falls evenly from the first towards zero."""

    first_rate: float
    size: int  # of a batch
    n_sweeps: int
    n_epochs: int


def energies(W: Floats, b: Floats, states: Floats) -> Floats:
    """Return E(s) of each row."""
    with single_threaded_blas:
        return -np.einsum("ij,ij->i", states, states @ W / 2 + b)


def all_states(n: int) -> Floats:
    """Return the 2ⁿ states, counting in binary with the first unit as the highest digit."""
    return (np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1).astype(float)


def visible_log_probabilities(W: Floats, b: Floats, n_visible: int) -> Floats:
    """Return ln P(v) of `all_states` of the visible units. The states are listed in two halves."""
    if len(b) > MOST_LISTED:
        raise ValueError(
            f"Exact probabilities list all the states, which is possible for {MOST_LISTED} units, "
            f"but this machine has {len(b)}. Use sample instead."
        )
    k = len(b) // 2
    first, second = all_states(k), all_states(len(b) - k)
    with single_threaded_blas:
        logs = first @ W[:k, k:] @ second.T
    logs -= energies(W[:k, :k], b[:k], first)[:, None]
    logs -= energies(W[k:, k:], b[k:], second)
    return special.log_softmax(special.logsumexp(logs.reshape(2**n_visible, -1), axis=1))


@subroutine
def _sweep(
    W: Floats, b: Floats, states: Floats, room: Floats, n: int, first: int, seed: int
) -> None:
    """Draw each unit from `first` on in turn, given all the others, in n chains."""
    for u in range(first, len(b)):
        fill(room, b[u:], n)
        add_product(W[u:], NOT_TRANSPOSED, states, room, n)
        activate(LOGISTIC, room, n)
        fire(room, 0, states[u:], 0, n, draw(seed, u))
        for j in range(n):
            states[u, j] -= 0.5


@kernel
def _steps(
    W: Floats,
    b: Floats,
    X: Floats,
    phases: Floats,
    turned: Floats,
    room: Floats,
    rate: float,
    sweeps: tuple[int, int],
    seed: int,
) -> None:
    """For each batch: W += rate·(⟨s·sᵀ⟩ with the visible units clamped − ⟨s·sᵀ⟩ running free)."""
    size, n_visible = turned.shape[1], X.shape[1]
    for start in range(0, len(X), size):
        n, own = min(size, len(X) - start), draw(seed, start)
        for j in range(n):
            for u in range(n_visible):
                phases[0, u, j] = (uniform(own, j * n_visible + u) < X[start + j, u]) - 0.5
        for phase in range(2):
            for sweep in range(sweeps[0], sweeps[1]):
                first = 0 if phase else n_visible
                _sweep(W, b, phases[phase], room, n, first, draw(own, -1 - 2 * sweep - phase))
        for phase in range(2):
            for j in range(n):
                for u in range(len(b)):
                    turned[phase, j, u] = phases[phase, u, j] * (rate / size) * (1 - 2 * phase)
                    b[u] += turned[phase, j, u]
            add_product(phases[phase], NOT_TRANSPOSED, turned[phase, :n], W, len(b))
        for u in range(len(b)):
            W[u, u] = 0


def new_phases(n_units: int, size: int, random: np.random.Generator) -> Floats:
    """Return random states of the clamped chains and of the free ones."""
    return random.integers(2, size=(2, n_units, round_up(size, PADDING))) - 0.5


def learn_epoch(
    W: Floats,
    b: Floats,
    phases: Floats,
    X: Floats,
    size: int,
    rate: float,
    n_sweeps: int,
    seed: int,
) -> None:
    """Pass once over the rows, in random order. The free chains go on from the last pass."""
    order, room = np.arange(len(X)), np.empty((1, phases.shape[2]))
    turned = np.zeros((2, size, round_up(len(b), PADDING)))
    shuffle(order, seed)
    b += W.sum(axis=1) / 2
    work = len(b) * (len(b) + 64)  # of a sweep of one chain
    most_sweeps = 1 + WORK_PER_CALL // (work * size)
    for cut in spans(len(X), round_up(1 + WORK_PER_CALL // (n_sweeps * work), size)):
        rows, own = frozen(X[order[cut]], float), (seed + cut.stop) % 2**63
        for first in range(0, n_sweeps, most_sweeps):  # a long batch learns in its last call
            check_interrupt()
            sweeps = first, min(n_sweeps, first + most_sweeps)
            _steps(W, b, rows, phases, turned, room, rate * (sweeps[1] == n_sweeps), sweeps, own)
    b -= W.sum(axis=1) / 2


def random_machine(n_units: int, size: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Return W and b to start from, if there is memory for batches of this size."""
    require_memory(32 * n_units * (n_units + size), f"A machine of {n_units:,} units")
    upper = np.triu(random.normal(0, n_units**-0.5, (n_units, n_units)), 1)
    return upper + upper.T, np.zeros(n_units)


def learn_machine(
    W: Floats, b: Floats, X: Floats, how: Climbing, random: np.random.Generator, advance: Advance
) -> None:
    """Move W and b through all the epochs."""
    phases = new_phases(len(b), how.size, random)

    def epoch(number: int) -> None:
        rate = how.first_rate * (1 - number / how.n_epochs)
        learn_epoch(W, b, phases, X, how.size, rate, how.n_sweeps, int(random.integers(2**62)))

    through_epochs(epoch, [W, b], how.n_epochs, advance)


@kernel
def _sweeps(
    W: Floats, b: Floats, states: Floats, room: Floats, cut: tuple[int, int], seed: int
) -> None:
    for sweep in range(cut[0], cut[1]):
        _sweep(W, b, states, room, states.shape[1], 0, draw(seed, sweep))


def gibbs_states(
    W: Floats, b: Floats, n: int, n_sweeps: int, seed: int, n_jobs: int | None
) -> Floats:
    """Return the last states of n chains, each from a random start."""
    W, b = np.array(W, float, order="C"), b + W.sum(axis=1) / 2.0
    work = CHAINS * len(b) * (len(b) + 64)

    def run(part: int) -> Floats:
        random, room = stream(seed, part), np.empty((1, CHAINS))
        states = random.integers(2, size=(len(b), CHAINS)) - 0.5
        own = int(random.integers(2**62))
        for first in range(0, n_sweeps, at_once := 1 + WORK_PER_CALL // work):
            check_interrupt()
            _sweeps(W, b, states, room, (first, min(n_sweeps, first + at_once)), own)
        return (states.T > 0).astype(np.int8)

    parts = range(-(-n // CHAINS))
    n_threads = thread_count(n_jobs, len(parts) * n_sweeps * work)
    return np.vstack(parallel_map(run, parts, n_threads))[:n]
