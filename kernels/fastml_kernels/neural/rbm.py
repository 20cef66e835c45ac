"""The restricted Boltzmann machine (RBM), trained by contrastive divergence (Hinton, 2002).

    P(h = 1 | v) = sigmoid(Wᵀ·v + b),      P(v = 1 | h) = sigmoid(W·h + a)

A workspace's first `batch_size` columns are the positive phase, a mini-batch of the data. The next
`batch_size` are the negative phase, the Gibbs chains. The visible units are cut into *shards*, each
with its rows of W, which the threads share.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, TRANSPOSED, add_product, fill
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC, activate, sample_bernoulli
from fastml_kernels.neural.boltzmann import SAMPLING_WORK
from fastml_kernels.neural.inference import layer_outputs
from fastml_kernels.neural.layers import set_to_zero
from fastml_kernels.neural.network import MAX_CALL_WORK
from fastml_kernels.neural.training import run_epochs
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
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import lanes, load, store
from fastml_kernels.runtime.streams import draw, shuffle, stream
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# A shard has at least so many multiply-adds in a product, to repay adding its sums to the others.
MIN_SHARD_WORK, MAX_SHARDS = 2**18, 4
# Values of X that are made dense at once.
BLOCK_VALUES = 2**18
# The stages of one mini-batch, in order: start the chains from the data (unless they are
# persistent), take each Gibbs step, and update the weights.
START_CHAINS, GIBBS_STEP, UPDATE = range(3)


class Rbm(NamedTuple):
    """The model E(v, h) = −vᵀ·W·h − aᵀ·v − bᵀ·h, and the state of its Gibbs chains."""

    W: Floats  # (n_visible, n_hidden)
    a: Floats
    b: Floats
    chains: Floats  # their hidden units: (n_hidden, batch_size), padded to whole vectors


class CdSettings(NamedTuple):
    """CD-k restarts its chains from each mini-batch. Persistent CD does not (Tieleman, 2008)."""

    learning_rate: float
    batch_size: int
    n_gibbs_steps: int
    is_persistent: bool


class _RbmWorkspace(NamedTuple):
    visible: Floats  # (n_visible, 2·batch_size)
    visible_probabilities: Floats  # (n_visible, batch_size), of the chains
    hidden: Floats  # (n_shards, n_hidden, 2·batch_size): parts of Wᵀ·v, and then P(h | v) in [0]
    column_weights: Floats  # (2·batch_size,): learning_rate / n, with a minus for the chains
    weighted_hidden: Floats  # (2·batch_size, n_hidden): P(h | v) times the column's weight


def initial_rbm(
    n_visible: int, n_hidden: int, batch_size: int, random: np.random.Generator, dtype: Any
) -> Rbm:
    """Return small random weights, and chains of zeros."""
    n_values = 4 * n_visible * n_hidden + 8 * (batch_size + PADDING) * (n_visible + 4 * n_hidden)
    require_memory(8 * n_values, "The restricted Boltzmann machine")
    return Rbm(
        W=random.normal(0, 0.01, (n_visible, n_hidden)).astype(dtype),
        a=np.zeros(n_visible, dtype),
        b=np.zeros(n_hidden, dtype),
        chains=np.zeros((n_hidden, round_up(batch_size, PADDING)), dtype),
    )


def chains_from_samples(hidden_samples: Floats, batch_size: int, dtype: Any) -> Floats:
    """Return the `chains` of an `Rbm`, from (n_chains, n_hidden) samples, repeated if too few."""
    repeated = np.resize(hidden_samples, (round_up(batch_size, PADDING), hidden_samples.shape[1]))
    return repeated.T.astype(dtype, order="C")


@inline
def _shard_units(rbm: Rbm, workspace: _RbmWorkspace, shard: int) -> slice:
    n_visible, n_shards = len(rbm.a), len(workspace.hidden)
    return slice(shard * n_visible // n_shards, (shard + 1) * n_visible // n_shards)


@inline
def _propagate_shard(
    rbm: Rbm, workspace: _RbmWorkspace, batch: Floats, shard: int, stage: int, seed: int
) -> None:
    """Load a shard of the mini-batch, draw its chains' v in a Gibbs step, and write its Wᵀ·v."""
    units, batch_size = _shard_units(rbm, workspace, shard), len(workspace.column_weights) // 2
    W, visible = rbm.W[units], workspace.visible[units]
    for j in range(len(batch)):
        row = batch[j, units]
        for unit in range(len(W)):
            visible[unit, j] = row[unit]
    n_columns = batch_size
    if stage == GIBBS_STEP:
        probabilities = workspace.visible_probabilities[units]
        fill(probabilities, rbm.a[units], batch_size)
        add_product(W, NOT_TRANSPOSED, rbm.chains, probabilities, batch_size)
        activate(LOGISTIC, probabilities, batch_size)
        sample_bernoulli(probabilities, 0, visible, batch_size, batch_size, draw(seed, shard + 1))
        n_columns = 2 * batch_size
    set_to_zero(workspace.hidden[shard], 2 * batch_size)
    add_product(W, TRANSPOSED, visible, workspace.hidden[shard], n_columns)


@inline
def _update_shard(rbm: Rbm, workspace: _RbmWorkspace, shard: int) -> None:
    """Apply the update to a shard's rows of W, and to its visible intercepts."""
    units = _shard_units(rbm, workspace, shard)
    W, a, visible = rbm.W[units], rbm.a[units], workspace.visible[units]
    add_product(visible, NOT_TRANSPOSED, workspace.weighted_hidden, W, W.shape[1])
    for unit in range(len(a)):
        total = 0.0
        for j in range(len(workspace.column_weights)):
            total += visible[unit, j] * workspace.column_weights[j]
        a[unit] += total


@inline
def _run_stage(
    task: int,
    thread: int,
    n_tasks: int,
    rbm: Rbm,
    workspace: _RbmWorkspace,
    batch: Floats,
    stage: int,
    seed: int,
) -> None:
    """Run a stage on some of the shards. With a task for each thread, W stays in their caches."""
    for shard in range(task, len(workspace.hidden), n_tasks):
        if stage == UPDATE:
            _update_shard(rbm, workspace, shard)
        else:
            _propagate_shard(rbm, workspace, batch, shard, stage, seed)


@inline
def _sample_hidden(
    rbm: Rbm, workspace: _RbmWorkspace, batch_size: int, first_column: int, seed: int
) -> None:
    """Add up the shards to P(h | v), and draw the chains' h from the columns at `first_column`."""
    hidden, width = workspace.hidden[0], lanes(workspace.hidden)
    for unit in range(len(hidden)):
        for j in range(0, 2 * batch_size, width):
            total = load(hidden, (unit, j), width) + rbm.b[unit]
            for shard in range(1, len(workspace.hidden)):
                total += load(workspace.hidden, (shard, unit, j), width)
            store(hidden, (unit, j), total)
    activate(LOGISTIC, hidden, 2 * batch_size)
    sample_bernoulli(hidden, first_column, rbm.chains, 0, batch_size, draw(seed, 0))


@inline
def _weigh_phases(rbm: Rbm, workspace: _RbmWorkspace, settings: CdSettings, n_rows: int) -> None:
    """Write `column_weights` and `weighted_hidden`, and update the hidden intercepts."""
    batch_size, rate = settings.batch_size, settings.learning_rate
    n_chains = batch_size if settings.is_persistent else n_rows
    for j in range(batch_size):
        workspace.column_weights[j] = rate / n_rows if j < n_rows else 0.0
        workspace.column_weights[batch_size + j] = -rate / n_chains if j < n_chains else 0.0
    for j in range(2 * batch_size):
        weighted, weight = workspace.weighted_hidden[j], workspace.column_weights[j]
        for unit in range(len(rbm.b)):
            weighted[unit] = workspace.hidden[0, unit, j] * weight
            rbm.b[unit] += weighted[unit]


@inline
def _stages_per_batch(settings: CdSettings) -> int:
    return settings.n_gibbs_steps + (1 if settings.is_persistent else 2)


@kernel
def contrastive_divergence(
    team: Team,
    rbm: Rbm,
    workspace: _RbmWorkspace,
    X: Floats,
    settings: CdSettings,
    start: int,
    stop: int,
    seed: int,
) -> None:
    """Train by CD-k or persistent CD, in place. For each mini-batch of X, after k Gibbs steps,

        W += learning_rate·(⟨v·hᵀ⟩ of the data − ⟨v·hᵀ⟩ of the chains)

    and likewise for a and b. The stages of all the mini-batches are numbered through, and this call
    runs those from `start` to `stop`. X is (n_samples, n_visible).
    """
    n_stages, batch_size = _stages_per_batch(settings), settings.batch_size
    for index in range(start, stop):
        batch = X[index // n_stages * batch_size :][:batch_size]
        n_later_stages = n_stages - 1 - index % n_stages
        if n_later_stages == 0:
            stage = UPDATE
            _weigh_phases(rbm, workspace, settings, len(batch))
        elif n_later_stages <= settings.n_gibbs_steps:
            stage = GIBBS_STEP
        else:
            stage = START_CHAINS
        stage_seed = draw(seed, index + 1)
        arguments = team.n_threads, rbm, workspace, batch, stage, stage_seed
        parallel_for(team, team.n_threads, _run_stage, arguments)
        if stage != UPDATE:
            first_column = batch_size if stage == GIBBS_STEP else 0
            _sample_hidden(rbm, workspace, batch_size, first_column, stage_seed)


def _new_workspace(rbm: Rbm, batch_size: int) -> _RbmWorkspace:
    n_visible, n_hidden = rbm.W.shape
    n_shards = 1
    while n_shards < MAX_SHARDS and 2 * n_shards * MIN_SHARD_WORK <= rbm.W.size * batch_size:
        n_shards *= 2

    def zeros(*shape: int) -> Floats:
        array = aligned_empty(shape, rbm.W.dtype)
        array.fill(0)
        return array

    n_columns = round_up(2 * batch_size, PADDING)
    return _RbmWorkspace(
        visible=zeros(n_visible, n_columns),
        visible_probabilities=zeros(n_visible, round_up(batch_size, PADDING)),
        hidden=zeros(n_shards, n_hidden, n_columns),
        column_weights=zeros(2 * batch_size),
        weighted_hidden=zeros(2 * batch_size, round_up(n_hidden, PADDING)),
    )


def _train_epoch(rbm: Rbm, X: Matrix, settings: CdSettings, seed: int, n_jobs: int | None) -> None:
    (n_visible, n_hidden), batch_size = rbm.W.shape, settings.batch_size
    workspace = _new_workspace(rbm, batch_size)
    order = np.arange(X.shape[0])
    shuffle(order, seed)
    work_per_row = rbm.W.size * (2 + 4 * settings.n_gibbs_steps)
    work_per_stage = 2 * (rbm.W.size + SAMPLING_WORK * (n_visible + n_hidden)) * batch_size
    team = team_of(min(len(workspace.hidden), thread_count(n_jobs, len(order) * work_per_row)))
    rows_per_call = int(min(MAX_CALL_WORK / work_per_row, BLOCK_VALUES / n_visible))
    for block in spans(len(order), round_up(1 + rows_per_call, batch_size)):
        rows = frozen(dense(X[order[block]]), rbm.W.dtype)
        block_seed = (seed + block.stop) % 2**63
        n_stages = _stages_per_batch(settings) * -(-len(rows) // batch_size)
        for stages in spans(n_stages, 1 + MAX_CALL_WORK // work_per_stage):
            check_interrupt()
            contrastive_divergence(
                team, rbm, workspace, rows, settings, stages.start, stages.stop, block_seed
            )


def train_rbm(
    rbm: Rbm,
    X: Matrix,
    settings: CdSettings,
    n_epochs: int,
    random: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> None:
    """Train in place, with the rows in a new random order in each epoch."""

    def train_epoch(_: int) -> None:
        _train_epoch(rbm, X, settings, int(random.integers(2**62)), n_jobs)

    run_epochs(train_epoch, rbm, n_epochs, advance)


def pretrain_layers(
    layers: Sequence[tuple[Floats, Floats]],
    X: Matrix,
    settings: CdSettings,
    n_epochs: int,
    random: np.random.Generator,
    n_jobs: int | None,
    verbose: int,
) -> None:
    """Pre-train greedily: overwrite each layer's W and b by those of an RBM on the layer below."""
    for depth, (W, b) in enumerate(layers, 1):
        rbm = initial_rbm(len(W), len(b), settings.batch_size, random, W.dtype)
        with progress(f"layer {depth}", n_epochs, verbose, "epoch") as advance:
            train_rbm(rbm, X, settings, n_epochs, random, n_jobs, advance)
        W[...], b[...] = rbm.W, rbm.b
        if depth < len(layers):
            X = layer_outputs(X, W, b, LOGISTIC, W.dtype.type, n_jobs)


def gibbs_step(
    hidden_probabilities: Floats,
    W: Floats,
    a: Floats,
    random: np.random.Generator,
    n_jobs: int | None,
) -> Ints:
    """Draw h from its probabilities, and return a v drawn from P(v | h), for each row."""
    is_on = random.random(hidden_probabilities.shape) < hidden_probabilities
    hidden = is_on.astype(hidden_probabilities.dtype)
    visible_probabilities = layer_outputs(hidden, W.T, a, LOGISTIC, float, n_jobs)
    return random.random(visible_probabilities.shape) < visible_probabilities


def free_energies(rbm: Rbm, X: Matrix, n_jobs: int | None) -> Floats:
    """Return F(v) = −aᵀ·v − Σ ln(1 + exp(Wᵀ·v + b)) of each row."""
    W, b = np.column_stack([rbm.a, rbm.W]), np.append(0, rbm.b)  # the first output is aᵀ·v
    results = []
    for block in spans(X.shape[0], 4 * BLOCK_VALUES / len(b)):
        z = layer_outputs(row_range(X, block), W, b, IDENTITY, float, n_jobs)
        results.append(-z[:, 0] - np.logaddexp(0, z[:, 1:]).sum(axis=1))
    return np.concatenate(results)


def pseudo_likelihoods(rbm: Rbm, X: Matrix, seed: int, n_jobs: int | None) -> Floats:
    """Return n_visible·ln P(vᵢ | the other visible units) of each row, for one random i."""
    n_samples, n_visible = X.shape
    log_odds = -free_energies(rbm, X, n_jobs)  # of each row against itself with vᵢ flipped
    units = stream(seed).integers(n_visible, size=n_samples)
    for block in spans(n_samples, 4 * BLOCK_VALUES / n_visible):
        flipped = np.array(dense(row_range(X, block)), float)
        entries = np.arange(len(flipped)), units[block]
        flipped[entries] = 1 - flipped[entries]
        log_odds[block] += free_energies(rbm, flipped, n_jobs)
    return -n_visible * np.logaddexp(0, -log_odds)
