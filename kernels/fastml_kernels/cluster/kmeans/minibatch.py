"""Mini-batch k-means: each centre is the running mean of the sampled rows nearest to it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import all_rows, centres_for, finite_inertia, sweep_work
from fastml_kernels.cluster.kmeans.lloyd import mean_variance, variance_for_tol
from fastml_kernels.cluster.kmeans.statistics import Members, Tally
from fastml_kernels.data.rows import ArrayRows, Block, RowSource, all_weights
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.runtime.progress import Advance, silent

# Neglected centres are looked for after this many rows for each centre.
ROWS_BETWEEN_CHECKS = 10


class Running(NamedTuple):
    """The model between two steps."""

    centres: Floats  # float64, so that small steps add up far from the origin
    counts: Floats  # the weight that each centre has seen
    unchecked: int = 0  # rows since neglected centres were last looked for


class Schedule(NamedTuple):
    """How long to go on, and when a centre counts as neglected."""

    max_steps: int
    tol: float  # of the centres' squared steps, over `variance_for_tol`; 0 is off
    patience: int | None  # steps without a better smoothed inertia
    reassignment_ratio: float


class Outcome(NamedTuple):
    """The end of a run."""

    running: Running
    inertia: float  # estimated from the last batches, for a total weight of 1
    n_steps: int
    converged: bool


def sampler(
    source: RowSource, random: np.random.Generator, n_jobs: int | None
) -> Callable[[int], RowSource]:
    """Return a function that draws rows in proportion to their weights, with replacement."""
    weights = all_weights(source)
    running = None if weights.min() == weights.max() else weights.cumsum()

    def draw(size: int) -> RowSource:
        if running is None:
            rows = random.integers(source.shape[0], size=size)
        else:
            rows = np.searchsorted(running, (1 - random.random(size)) * running[-1])
        return ArrayRows(source.take(rows), None, n_jobs, np.float64)

    return draw


def coreset_sampler(
    source: RowSource, random: np.random.Generator, n_jobs: int | None
) -> Callable[[int], RowSource]:
    """Return a function that draws weighted rows, among which a small distant group is not missed.

    Half of the draws follow the weights, and half follow w·|x − a typical row|². Each row is then
    weighted by w over its probability, as in a lightweight coreset.
    """
    fractions = all_weights(source) / all_weights(source).sum()
    origin = centres_for(source, dense(source.take(random.choice(len(fractions), 1, p=fractions))))

    def measure(block: Block) -> Floats:
        return origin.own_totals(block.X, all_rows(block), np.zeros(len(block.weights), np.int32))

    squares = fractions * np.concatenate(source.map(measure, sweep_work(source, 0)))
    probabilities = fractions + squares / (finite_inertia(squares.sum()) or 1)
    running = probabilities.cumsum()

    def draw(size: int) -> RowSource:
        rows = np.searchsorted(running, (1 - random.random(size)) * running[-1])
        weights = fractions[rows] / probabilities[rows]
        return ArrayRows(source.take(rows), weights, n_jobs, np.float64)

    return draw


def _tally(batch: RowSource, centres: Floats) -> Tally:
    prepared = centres_for(batch, centres)

    def count(block: Block) -> Tally:
        labels, _ = prepared.nearest(block.X, all_rows(block))
        return prepared.tally(block.X, Members(all_rows(block), labels, block.weights))

    return prepared.completed(batch.total(count, sweep_work(batch, len(centres))))


def _reassign(
    batch: RowSource, running: Running, ratio: float, inertia: float, random: np.random.Generator
) -> None:
    """Move the centres that have seen least to random rows of the batch: at most half of those.

    A centre stays if its rows would lose more without it than the whole inertia of an average
    cluster, which bounds what it could gain there. It then serves a small, distant group.
    """
    centres, counts, _ = running
    rows = np.flatnonzero(all_weights(batch))
    neglected = counts.argsort(kind="stable")[: min(len(rows) // 2, len(counts) - 1)]
    neglected = neglected[counts[neglected] < ratio * counts.max()]
    if len(neglected):
        others = centres_for(ArrayRows(centres), np.delete(centres, neglected, axis=0))
        nearest = others.nearest(centres, neglected)[0]
        losses = counts[neglected] / counts.sum() * others.own_totals(centres, neglected, nearest)
        neglected = neglected[losses <= inertia / all_weights(batch).sum() / len(counts)]
    if len(neglected):
        centres[neglected] = dense(batch.take(random.choice(rows, len(neglected), replace=False)))
        counts[neglected] = np.delete(counts, neglected).min()


def step(
    batch: RowSource, running: Running, reassignment_ratio: float, random: np.random.Generator
) -> tuple[Running, float]:
    """Return the model after one float64 batch, and the batch's inertia before it."""
    tally = _tally(batch, running.centres)
    inertia = finite_inertia(tally.squares.sum())
    counts = running.counts + tally.weights
    centres = running.centres + tally._replace(weights=counts).steps()
    after = Running(centres, counts, running.unchecked + batch.shape[0])
    if after.unchecked < ROWS_BETWEEN_CHECKS * len(counts) and running.counts.all():
        return after, inertia
    _reassign(batch, after, reassignment_ratio, inertia, random)
    return after._replace(unchecked=0), inertia


def mini_batch(
    source: RowSource,
    batch_size: int,
    draw: Callable[[int], RowSource],
    running: Running,
    schedule: Schedule,
    random: np.random.Generator,
    advance: Advance = silent,
) -> Outcome:
    """Take steps from the given model until they settle or the inertia stops falling."""
    variance = mean_variance(source) if schedule.tol else 0.0
    # The inertia is smoothed over about one pass through the data.
    newest_share = min(1.0, 2 * batch_size / (source.shape[0] + 1))
    smoothed, best, best_step = 0.0, np.inf, 0
    for n_steps in range(1, schedule.max_steps + 1):
        before = running.centres
        running, inertia = step(draw(batch_size), running, schedule.reassignment_ratio, random)
        advance(1)
        # The first batch measures only the starting centres, so the second replaces it.
        smoothed += (inertia / batch_size - smoothed) * (newest_share if n_steps > 2 else 1)
        if n_steps == 1:
            continue
        if smoothed < best:
            best, best_step = smoothed, n_steps
        scale = variance_for_tol(variance, inertia / batch_size / source.shape[1], before.shape)
        shift = np.square(running.centres - before).sum()
        settled = schedule.tol > 0 and shift <= schedule.tol * scale
        if settled or (schedule.patience is not None and n_steps - best_step >= schedule.patience):
            return Outcome(running, smoothed, n_steps, True)
    return Outcome(running, smoothed, schedule.max_steps, False)
