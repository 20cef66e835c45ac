"""The restricted Boltzmann machine, trained by contrastive divergence (Hinton, 2002).

A table's first columns are a batch of rows, and its next ones the *chains*, which Gibbs steps draw
from the model. Each thread of a crew keeps its own visible units' weights in its cache.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, TRANSPOSED, add_product, fill
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC, activate, fire
from fastml_kernels.neural.batches import CALL_WORK, layer_outputs
from fastml_kernels.neural.layers import clear
from fastml_kernels.neural.training import through_epochs
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    aligned_empty,
    dense,
    frozen,
    round_up,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.crew import await_parts, claim, join_turn, report, with_crew
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import lanes, load, store
from fastml_kernels.runtime.streams import draw, shuffle, stream
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# A part has at least so many multiply-adds in a product, to repay adding its sums to the others.
PART_WORK, MOST_PARTS = 2**18, 4
# Values of X that are made dense at once.
BLOCK_VALUES = 2**18


class Machine(NamedTuple):
    """E(v, h) = −vᵀ·W·h − aᵀ·v − bᵀ·h. `chains` holds the chains' hidden units, as columns."""

    W: Floats
    a: Floats
    b: Floats
    chains: Floats


class Divergence(NamedTuple):
    """Plain chains start again from each batch. Persistent ones go on (Tieleman, 2008)."""

    rate: float
    size: int  # of a batch
    n_gibbs_steps: int
    is_persistent: bool


class _Tables(NamedTuple):
    visible: Floats
    chances: Floats  # of the chains' visible units
    sums: Floats  # each part's share of the hidden units' sums
    signed: Floats  # the hidden chances as (columns, units), times each column's step
    steps: Floats  # rate / n for a row, and its opposite for a chain


def new_machine(
    n_visible: int, n_hidden: int, size: int, random: np.random.Generator, dtype: Any
) -> Machine:
    """Return small random weights, and chains of zeros."""
    n_values = 4 * n_visible * n_hidden + 8 * (size + PADDING) * (n_visible + 4 * n_hidden)
    require_memory(8 * n_values, "The restricted Boltzmann machine")
    W = random.normal(0, 0.01, (n_visible, n_hidden)).astype(dtype)
    chains = np.zeros((n_hidden, round_up(size, PADDING)), dtype)
    return Machine(W, np.zeros(n_visible, dtype), np.zeros(n_hidden, dtype), chains)


def spread_chains(samples: Floats, size: int, dtype: Any) -> Floats:
    """Return `size` chains as a machine holds them. The samples repeat if they are fewer."""
    return np.resize(samples, (round_up(size, PADDING), samples.shape[1])).T.astype(
        dtype, order="C"
    )


@inline
def _visit(
    machine: Machine, tables: _Tables, batch: Floats, size: int, part: int, stage: int, seed: int
) -> None:
    """Work on one part of the visible units: read the batch (stage 0), draw (1) or learn (2)."""
    n, n_parts = len(machine.a), len(tables.sums)
    cut = slice(part * n // n_parts, (part + 1) * n // n_parts)
    W, a = machine.W[cut], machine.a[cut]
    visible, chances = tables.visible[cut], tables.chances[cut]
    if stage == 2:
        add_product(visible, NOT_TRANSPOSED, tables.signed, W, W.shape[1])
        for u in range(len(a)):
            total = 0.0
            for j in range(2 * size):
                total += visible[u, j] * tables.steps[j]
            a[u] += total
        return
    for j in range(len(batch)):
        row = batch[j, cut]
        for u in range(len(a)):
            visible[u, j] = row[u]
    if stage == 1:
        fill(chances, a, size)
        add_product(W, NOT_TRANSPOSED, machine.chains, chances, size)
        activate(LOGISTIC, chances, size)
        fire(chances, 0, visible, size, size, draw(seed, part + 1))
    clear(tables.sums[part], 2 * size)
    add_product(W, TRANSPOSED, visible, tables.sums[part], size * (1 + stage))


@inline
def _settle(machine: Machine, tables: _Tables, size: int, column: int, seed: int) -> None:
    """Turn the parts' sums into the hidden chances, and draw the chains from some of those."""
    hidden, width = tables.sums[0], lanes(tables.sums)
    for u in range(len(hidden)):
        for j in range(0, 2 * size, width):
            total = load(hidden, (u, j), width) + machine.b[u]
            for part in range(1, len(tables.sums)):
                total += load(tables.sums, (part, u, j), width)
            store(hidden, (u, j), total)
    activate(LOGISTIC, hidden, 2 * size)
    fire(hidden, column, machine.chains, 0, size, draw(seed, 0))


@inline
def _sign(machine: Machine, tables: _Tables, how: Divergence, n_rows: int) -> None:
    """Weigh the hidden chances by their columns' steps, and move the hidden units' thresholds."""
    n_chains = how.size if how.is_persistent else n_rows
    for j in range(how.size):
        tables.steps[j] = how.rate / n_rows * (j < n_rows)
        tables.steps[how.size + j] = -how.rate / n_chains * (j < n_chains)
    for j in range(2 * how.size):
        signed, step = tables.signed[j], tables.steps[j]
        for u in range(len(machine.b)):
            signed[u] = tables.sums[0, u, j] * step
            machine.b[u] += signed[u]


@inline
def _n_visits(how: Divergence) -> int:
    return how.n_gibbs_steps + 2 - how.is_persistent


@kernel
def _steps(
    signals: Ints,
    own: int,
    machine: Machine,
    tables: _Tables,
    X: Floats,
    how: Divergence,
    span: tuple[int, int],
    seed: int,
) -> None:
    """For each batch: W += rate·(⟨v·hᵀ⟩ of the rows − ⟨v·hᵀ⟩ of the chains).

    A batch is some visits to the visible units. This call makes those of the `span`.
    """
    n_visits, turn = _n_visits(how), 0
    while True:
        turn, end = join_turn(signals, own, turn)
        if turn > span[1] - span[0]:
            return
        visit = span[0] + turn
        batch, left = X[(visit - 1) // n_visits * how.size :][: how.size], -visit % n_visits
        stage = 2 if left == 0 else int(left <= how.n_gibbs_steps)
        for share in range(own, end):
            if claim(signals, share, turn):
                for part in range(share, len(tables.sums), len(signals)):
                    _visit(machine, tables, batch, how.size, part, stage, draw(seed, visit))
                report(signals, share, turn)
        if own == 0:
            await_parts(signals, turn)
            if stage < 2:
                _settle(machine, tables, how.size, stage * how.size, draw(seed, visit))
            if left == 1:
                _sign(machine, tables, how, len(batch))


def _epoch(machine: Machine, X: Matrix, how: Divergence, seed: int, n_jobs: int | None) -> None:
    (n_visible, n_hidden), dtype, size = machine.W.shape, machine.W.dtype, how.size
    n_parts = min(MOST_PARTS, 1 << max(0, (machine.W.size * size // PART_WORK).bit_length() - 1))
    both, row_work = round_up(2 * size, PADDING), machine.W.size * (2 + 4 * how.n_gibbs_steps)
    shapes = [(n_visible, both), (n_visible, round_up(size, PADDING)), (n_parts, n_hidden, both)]
    shapes += [(2 * size, round_up(n_hidden, PADDING)), (2 * size,)]
    tables = _Tables(*(aligned_empty(shape, dtype) for shape in shapes))
    for table in tables:
        table.fill(0)
    shuffle(order := np.arange(X.shape[0]), seed)
    n_threads = min(n_parts, thread_count(n_jobs, len(order) * row_work))
    at_once = int(min(CALL_WORK / row_work, BLOCK_VALUES / n_visible))
    most_visits = 1 + CALL_WORK // (2 * (machine.W.size + 64 * (n_visible + n_hidden)) * size)
    for cut in spans(len(order), round_up(1 + at_once, size)):
        rows, own = frozen(dense(X[order[cut]]), dtype), (seed + cut.stop) % 2**63
        n_visits = _n_visits(how) * -(-len(rows) // size)
        for first in range(0, n_visits, most_visits):
            check_interrupt()
            span = first, min(n_visits, first + most_visits)
            with_crew(_steps, n_threads, machine, tables, rows, how, span, own)


def learn_epochs(
    machine: Machine,
    X: Matrix,
    how: Divergence,
    n: int,
    random: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> None:
    """Pass n times over the rows, in random orders."""
    through_epochs(
        lambda _: _epoch(machine, X, how, int(random.integers(2**62)), n_jobs), machine, n, advance
    )


def pretrain(
    layers: Sequence[tuple[Floats, Floats]],
    X: Matrix,
    how: Divergence,
    n_epochs: int,
    random: np.random.Generator,
    n_jobs: int | None,
    verbose: int,
) -> None:
    """Overwrite each layer's W and b by those of a machine trained on the outputs below it."""
    for depth, (W, b) in enumerate(layers, 1):
        machine = new_machine(len(W), len(b), how.size, random, W.dtype)
        with progress(f"layer {depth}", n_epochs, verbose, "epoch") as advance:
            learn_epochs(machine, X, how, n_epochs, random, n_jobs, advance)
        W[...], b[...] = machine.W, machine.b
        if depth < len(layers):
            X = layer_outputs(X, W, b, LOGISTIC, W.dtype.type, n_jobs)


def gibbs_step(
    chances: Floats, W: Floats, a: Floats, random: np.random.Generator, n_jobs: int | None
) -> Ints:
    """Draw the hidden units by their chances, and return visible ones drawn from those."""
    hidden = (random.random(chances.shape) < chances).astype(chances.dtype)
    chances = layer_outputs(hidden, W.T, a, LOGISTIC, float, n_jobs)
    return random.random(chances.shape) < chances


def free_energies(machine: Machine, X: Matrix, n_jobs: int | None) -> Floats:
    """Return F(v) = −aᵀ·v − Σ ln(1 + exp(Wᵀ·v + b)) of each row."""
    W, b, found = np.column_stack([machine.a, machine.W]), np.append(0, machine.b), []
    for cut in spans(X.shape[0], 4 * BLOCK_VALUES / len(b)):
        sums = layer_outputs(row_range(X, cut), W, b, IDENTITY, float, n_jobs)
        found.append(-sums[:, 0] - np.logaddexp(0, sums[:, 1:]).sum(axis=1))
    return np.concatenate(found)


def pseudo_likelihoods(machine: Machine, X: Matrix, seed: int, n_jobs: int | None) -> Floats:
    """Return d·ln P(vᵢ | the other visible units) of each row, for a random i of the d."""
    (n, d), gaps = X.shape, -free_energies(machine, X, n_jobs)
    columns = stream(seed).integers(d, size=n)
    for cut in spans(n, 4 * BLOCK_VALUES / d):
        flipped = np.array(dense(row_range(X, cut)), float)
        places = np.arange(len(flipped)), columns[cut]
        flipped[places] = 1 - flipped[places]
        gaps[cut] += free_energies(machine, flipped, n_jobs)
    return -d * np.logaddexp(0, -gaps)
