"""Kohonen's self-organising map. A unit r away on the grid shares exp(−r² / 2σ²) of a move."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import all_rows, centres_for, sweep_work
from fastml_kernels.cluster.kmeans.statistics import Members, add_members, empty_tally
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, Block, RowSource
from fastml_kernels.neural import map_group_steps, map_steps
from fastml_kernels.neural.map_group_steps import GROUP
from fastml_kernels.neural.map_steps import REACH, STRIP
from fastml_kernels.neural.training import through_epochs
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.crew import with_crew
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

# From so many columns, reading the weights costs more than following a group's distances does.
WIDE = 128
# Weights that repay a thread's hand-off after every row.
SHARE = 2**13
# Values of the rows in one call. More spend less in Python; fewer leave the weights in cache.
VALUES_AT_ONCE = 2**16


class Pace(NamedTuple):
    """The first and last rate and σ. Between them they fall geometrically."""

    rates: tuple[float, float]
    sigmas: tuple[float, float]
    n_epochs: int


def _between(ends: tuple[float, float], shares: Any) -> Any:
    return ends[0] * np.exp(np.log(ends[1] / ends[0]) * shares)


def learn_online(
    X: Floats,
    order: Ints,
    units: Floats,
    places: Floats,
    pace: Pace,
    epoch: int,
    n_jobs: int | None,
) -> None:
    """Move the units after each row of the order. They are measured from the first unit."""
    (k, d), origin = units.shape, units[0].copy()
    n_threads = thread_count(n_jobs, len(order) * units.size)
    n_threads = max(1, min(n_threads, -(-k // STRIP), units.size // SHARE))
    steps, group = (map_group_steps, GROUP) if d >= WIDE else (map_steps, 1)
    board = steps.new_board(units - origin, places, n_threads)
    at_once = round_up(1 + int(min(WORK_PER_CALL / units.size, VALUES_AT_ONCE / d)), group)
    room = np.zeros((min(at_once, len(order)) + 2 * group, board.strips.shape[1]))
    for cut in spans(len(order), at_once):
        check_interrupt()
        n = cut.stop - cut.start
        rows = room[: round_up(n, group) + group * (group > 1)]
        np.subtract(X[order[cut]], origin, rows[:n, :d], dtype=float)
        numbers = np.arange(len(rows)).clip(max=n)
        shares = (epoch + (cut.start + numbers) / len(order)) / pace.n_epochs
        rates, sigmas = _between(pace.rates, shares) * (numbers < n), _between(pace.sigmas, shares)
        with_crew(steps.present, n_threads, frozen(rows), board, rates, sigmas)
    units[...] = board.strips.mT.reshape(-1, room.shape[1])[:k, :d] + origin


def learn_batch(source: RowSource, units: Floats, places: Floats, pace: Pace, epoch: int) -> None:
    """Move each unit to the mean of the rows, each weighed by its winner's nearness on the grid."""
    centres, origin = centres_for(source, units), units[0].copy()
    sigma = _between(pace.sigmas, epoch / (pace.n_epochs - 1) if pace.n_epochs > 1 else 1)

    def tally(block: Block) -> tuple[Floats, Floats]:
        rows, sums = all_rows(block), empty_tally(*units.shape)
        members = Members(rows, centres.nearest(block.X, rows)[0], block.weights)
        add_members(block.X, members, centres.array, sums)
        return sums.residuals, sums.weights

    residuals, counts = source.total(tally, sweep_work(source, len(units)))
    sums = np.column_stack([residuals + counts[:, None] * (centres.array - origin), counts])
    for cut in spans(len(units), CACHED_VALUES / len(units)):
        squares = sum(np.subtract.outer(axis[cut], axis) ** 2 for axis in places.T) / sigma**2
        with single_threaded_blas:
            pulled = np.where(squares <= REACH**2, np.exp(-squares / 2), 0) @ sums
        has_rows = pulled[:, -1] > 0
        units[cut][has_rows] = origin + pulled[has_rows, :-1] / pulled[has_rows, -1:]


def random_units(X: Floats, k: int, random: np.random.Generator) -> Floats:
    """Return k of the rows, which differ if there are so many."""
    require_memory(48 * k * (X.shape[1] + 4 * GROUP), f"A map of {k:,} units")
    return np.array(X[random.choice(len(X), k, k > len(X))], float)


def learn_map(
    X: Floats,
    units: Floats,
    places: Floats,
    pace: Pace,
    is_online: bool,
    random: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> None:
    """Move the units through all the epochs. An online one takes the rows in a random order."""

    def epoch(number: int) -> None:
        if is_online:
            shuffle(order := np.arange(len(X)), int(random.integers(2**62)))
            learn_online(X, order, units, places, pace, number, n_jobs)
        else:
            learn_batch(ArrayRows(X, None, n_jobs, float), units, places, pace, number)

    through_epochs(epoch, [units], pace.n_epochs, advance)
