"""Kohonen's self-organising map (SOM), trained online or in batches.

The *codebook* has each unit's weight vector, as (n_units, n_features). A sample's *best matching
unit* is the nearest of them. A unit at the distance r from that one on the grid learns from the
sample in proportion to the neighbourhood function, h = exp(−r² / 2σ²).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import assign_and_sum
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, RowSource
from fastml_kernels.neural.som_grouped import GROUP_SIZE, grouped_kohonen_updates, new_grouped_map
from fastml_kernels.neural.som_online import CUTOFF, STRIP, kohonen_updates, new_online_map
from fastml_kernels.neural.training import run_epochs
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# From so many features, reading the codebook costs more than correcting a group's distances does.
MIN_GROUPED_FEATURES = 128
# A thread needs so many values of the codebook to repay a hand-off after every sample.
MIN_VALUES_PER_THREAD = 2**13
# Values of X in one call. More spend less in Python; fewer leave the codebook in the cache.
MAX_VALUES_PER_CALL = 2**16


class ExponentialDecay(NamedTuple):
    """A value that falls geometrically during training."""

    initial: float
    final: float

    def at(self, fraction_done: Any) -> Any:
        """Return the value after this fraction of the training, or an array of them."""
        return self.initial * np.exp(np.log(self.final / self.initial) * fraction_done)


class SomSchedule(NamedTuple):
    """How the learning rate η and the neighbourhood's width σ fall over the epochs."""

    learning_rate: ExponentialDecay
    sigma: ExponentialDecay
    n_epochs: int


def online_epoch(
    X: Floats,
    order: Ints,
    codebook: Floats,
    positions: Floats,
    schedule: SomSchedule,
    epoch: int,
    n_jobs: int | None,
) -> None:
    """Update the codebook after each row of the order, in place."""
    n_units, n_features = codebook.shape
    origin = codebook[0].copy()  # subtracted, to keep the digits of features far from zero
    max_threads = min(-(-n_units // STRIP), max(1, codebook.size // MIN_VALUES_PER_THREAD))
    team = team_of(min(thread_count(n_jobs, len(order) * codebook.size), max_threads))

    som: Any  # in the layout that `update` takes
    update: Callable[..., None]
    if n_features >= MIN_GROUPED_FEATURES:
        som = new_grouped_map(codebook - origin, positions, team.n_threads)
        update, group_size, n_idle_rows = grouped_kohonen_updates, GROUP_SIZE, GROUP_SIZE
    else:
        som = new_online_map(codebook - origin, positions, team.n_threads)
        update, group_size, n_idle_rows = kohonen_updates, 1, 0

    max_rows = int(min(WORK_PER_CALL / codebook.size, MAX_VALUES_PER_CALL / n_features))
    rows_per_call = round_up(1 + max_rows, group_size)
    buffer = np.zeros((min(rows_per_call, len(order)) + 2 * group_size, som.codebook.shape[1]))
    for block in spans(len(order), rows_per_call):
        check_interrupt()
        n_rows = block.stop - block.start
        rows = buffer[: round_up(n_rows, group_size) + n_idle_rows]
        np.subtract(X[order[block]], origin, rows[:n_rows, :n_features], dtype=float)
        n_seen = block.start + np.arange(len(rows)).clip(max=n_rows)
        fractions_done = (epoch + n_seen / len(order)) / schedule.n_epochs
        learning_rates = schedule.learning_rate.at(fractions_done)
        learning_rates[n_rows:] = 0
        update(team, frozen(rows), som, learning_rates, schedule.sigma.at(fractions_done))
    codebook[...] = som.codebook.mT.reshape(-1, buffer.shape[1])[:n_units, :n_features] + origin


def batch_epoch(
    source: RowSource, codebook: Floats, positions: Floats, schedule: SomSchedule, epoch: int
) -> None:
    """Move each unit to Σ h·x / Σ h, where h is taken about each sample's best matching unit."""
    origin = codebook[0].copy()
    sigma = schedule.sigma.at(epoch / (schedule.n_epochs - 1) if schedule.n_epochs > 1 else 1)
    by_best_match = assign_and_sum(source, codebook)
    counts = by_best_match.weights
    offsets = by_best_match.residuals + counts[:, None] * (codebook - origin)  # Σ (x − origin)
    sums = np.column_stack([offsets, counts])
    for units in spans(len(codebook), CACHED_VALUES / len(codebook)):
        squared = sum(np.subtract.outer(axis[units], axis) ** 2 for axis in positions.T) / sigma**2
        with single_threaded_blas:
            smoothed = np.where(squared <= CUTOFF**2, np.exp(-squared / 2), 0) @ sums
        has_samples = smoothed[:, -1] > 0
        means = smoothed[has_samples, :-1] / smoothed[has_samples, -1:]
        codebook[units][has_samples] = origin + means


def initial_codebook(X: Floats, n_units: int, random: np.random.Generator) -> Floats:
    """Return random rows of X, drawn without replacement if there are enough."""
    require_memory(48 * n_units * (X.shape[1] + 4 * GROUP_SIZE), f"A map of {n_units:,} units")
    return np.array(X[random.choice(len(X), n_units, replace=n_units > len(X))], float)


def train_som(
    X: Floats,
    codebook: Floats,
    positions: Floats,
    schedule: SomSchedule,
    is_online: bool,
    random: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> None:
    """Train the codebook in place. An online epoch takes the rows in a random order."""

    def train_epoch(epoch: int) -> None:
        if is_online:
            order = np.arange(len(X))
            shuffle(order, int(random.integers(2**62)))
            online_epoch(X, order, codebook, positions, schedule, epoch, n_jobs)
        else:
            batch_epoch(ArrayRows(X, None, n_jobs, float), codebook, positions, schedule, epoch)

    run_epochs(train_epoch, [codebook], schedule.n_epochs, advance)
