"""The fully connected Boltzmann machine: P(s) ∝ exp(½·sᵀ·W·s + bᵀ·s), for s of zeros and ones.

W is symmetric with a zero diagonal. The visible units come first. Chains lie across the lanes.
They hold s − ½, with intercepts to match: learning is far quicker on centred states (Montavon and
Müller, 2012).
"""

import numpy as np
from scipy import special

from fastml_kernels.neural.activations import LOGISTIC, activate, fire
from fastml_kernels.neural.products import PLAIN, WHOLE, add_product, fill
from fastml_kernels.runtime.arrays import Floats, frozen, padded
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import kernel, subroutine
from fastml_kernels.runtime.streams import draw, shuffle, stream, uniform
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    checkpoint,
    parallel_map,
    spans,
    thread_count,
)

# Listing 2ⁿ states of more units would take hundreds of megabytes.
MOST_LISTED = 24
# Chains that one call of the sampler runs.
CHAINS = 64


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
        add_product(W[u:], PLAIN, states, room, n)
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
    n_sweeps: int,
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
            for sweep in range(n_sweeps):
                first = 0 if phase else n_visible
                _sweep(W, b, phases[phase], room, n, first, draw(own, -1 - 2 * sweep - phase))
        for phase in range(2):
            for j in range(n):
                for u in range(len(b)):
                    turned[phase, j, u] = phases[phase, u, j] * (rate / size) * (1 - 2 * phase)
                    b[u] += turned[phase, j, u]
            add_product(phases[phase], PLAIN, turned[phase, :n], W, len(b))
        for u in range(len(b)):
            W[u, u] = 0


def new_phases(n_units: int, size: int, random: np.random.Generator) -> Floats:
    """Return random states of the clamped chains and of the free ones."""
    return random.integers(2, size=(2, n_units, padded(size, WHOLE))) - 0.5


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
    turned = np.zeros((2, size, padded(len(b), WHOLE)))
    shuffle(order, seed)
    b += W.sum(axis=1) / 2
    for cut in spans(
        len(X), padded(1 + WORK_PER_CALL // (n_sweeps * len(b) * (len(b) + 64)), size)
    ):
        checkpoint()
        rows, own = frozen(X[order[cut]], float), (seed + cut.stop) % 2**63
        _steps(W, b, rows, phases, turned, room, rate, n_sweeps, own)
    b -= W.sum(axis=1) / 2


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
    W, b, work = (
        np.array(W, float, order="C"),
        b + W.sum(axis=1) / 2.0,
        CHAINS * len(b) * (len(b) + 64),
    )

    def run(part: int) -> Floats:
        random, room = stream(seed, part), np.empty((1, CHAINS))
        states, own = (
            random.integers(2, size=(len(b), CHAINS)) - 0.5,
            int(random.integers(2**62)),
        )
        for cut in spans(n_sweeps, WORK_PER_CALL / work):
            checkpoint()
            _sweeps(W, b, states, room, (cut.start, cut.stop), own)
        return (states.T > 0).astype(np.int8)

    parts = range(-(-n // CHAINS))
    return np.vstack(parallel_map(run, parts, thread_count(n_jobs, len(parts) * n_sweeps * work)))[
        :n
    ]
