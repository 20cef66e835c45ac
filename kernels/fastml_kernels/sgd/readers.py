"""How the rows reach the steps: from where they lie, or gathered ahead by other threads.

The steps are serial, but most of a shuffled epoch on a large table is the wait for memory. All
readers give the same bits.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess, SparseAccess
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import load_masked, prefetch, store_masked, strip_lanes
from fastml_kernels.sgd.rule import Rule
from fastml_kernels.sgd.steps import State, Targets, expect_target, take_steps

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 12
# Cache lines of a sparse row's values that are asked for ahead. The CPU finds the rest by itself.
SPARSE_LINES = 6
# Up to so many values are in cache anyway, so gathering their rows ahead gains nothing.
MAX_CACHED_VALUES = 2**22
# Values that are gathered at a time, and the tasks that do so. Larger batches and fewer tasks save
# hand-offs; smaller ones stay in cache, and divide better among threads.
BATCH_VALUES, GATHERS_PER_BATCH = 2**16, 8


class _Batches(NamedTuple):
    """Two batches of gathered rows, of which one is learned while the other is filled."""

    X: Floats  # (2, batch_rows, n_features)
    y: Floats  # (2, batch_rows)
    sample_weight: Floats  # (2, batch_rows), or (2, 0)


@inline
def _row_ahead(order: Ints, position: int) -> int:
    return order[np.uint64(min(position, len(order) - 1))]


@strategy
class DenseReader(NamedTuple):
    """Dense rows, where they lie."""

    rows: DenseAccess

    def expect_ahead(self, targets: Targets, order: Ints, position: int) -> None:
        """Prefetch for the steps that follow this position in the order."""
        i = _row_ahead(order, position + PREFETCH_DISTANCE)
        self.rows.expect(i)
        expect_target(targets, i)

    def learn_rows(self, targets: Targets, order: Ints, rule: Rule, state: State) -> None:
        """Take one step for each row in `order`."""
        take_steps(self, targets, order, rule, state)


@strategy
class SparseReader(NamedTuple):
    """Sparse rows, where they lie. A row's start is fetched first, and then its values."""

    rows: SparseAccess

    def expect_ahead(self, targets: Targets, order: Ints, position: int) -> None:
        rows, i = self.rows, _row_ahead(order, position + PREFETCH_DISTANCE)
        later = _row_ahead(order, position + 2 * PREFETCH_DISTANCE)
        prefetch(rows.starts, later)
        prefetch(rows.starts, later + 1)
        expect_target(targets, i)
        # The same count for every row, since the end of a loop of its own length is mispredicted.
        start, end = rows.starts[np.uint64(i)], rows.starts[np.uint64(i + 1)]
        for line in range(SPARSE_LINES):
            prefetch(rows.values, min(start + line * CACHE_LINE // 8, end))
        for line in range(SPARSE_LINES // 2):
            prefetch(rows.columns, min(start + line * CACHE_LINE // 4, end))

    def learn_rows(self, targets: Targets, order: Ints, rule: Rule, state: State) -> None:
        take_steps(self, targets, order, rule, state)


@strategy
class GatheringReader(NamedTuple):
    """Dense rows, which a team copies together one batch ahead of the steps."""

    rows: DenseAccess
    team: Team
    batches: _Batches
    read_only_batches: _Batches  # the same memory, in the types that the steps are compiled for
    positions: Ints  # range(batch_rows)

    def learn_rows(self, targets: Targets, order: Ints, rule: Rule, state: State) -> None:
        n_batches = -(-len(order) // len(self.positions))
        for batch in range(n_batches + 1):
            arguments = (batch, self, targets, order, rule, state)
            parallel_for(self.team, 1 + GATHERS_PER_BATCH, _learn_or_gather, arguments)


Reader: TypeAlias = DenseReader | SparseReader | GatheringReader


@inline
def _gather(
    rows: DenseAccess, targets: Targets, order: Ints, batches: _Batches, side: int, first: int
) -> None:
    """Copy the rows in `order`, with their targets, to one of the batches from `first` on."""
    out = batches.X[side]
    width, n_features = strip_lanes(out), out.shape[1]
    for i in order[:PREFETCH_DISTANCE]:
        rows.expect(i)
        expect_target(targets, i)
    for position, i in enumerate(order):
        DenseReader(rows).expect_ahead(targets, order, position)
        batches.y[side, first + position] = targets.y[i]
        if len(targets.sample_weight):
            batches.sample_weight[side, first + position] = targets.sample_weight[i]
        for j in range(0, n_features, width):
            values = load_masked(rows.X, (i, j), width, n_features - j)
            store_masked(out, (first + position, j), values, n_features - j)


@inline
def _learn_or_gather(
    task: int,
    thread: int,
    batch: int,
    reader: GatheringReader,
    targets: Targets,
    order: Ints,
    rule: Rule,
    state: State,
) -> None:
    """Task 0 learns the batch before this one. Each other task gathers a part of this one."""
    batch_rows = len(reader.positions)
    if task > 0:
        part_rows = -(-batch_rows // GATHERS_PER_BATCH)
        first = (task - 1) * part_rows
        part = order[batch * batch_rows : (batch + 1) * batch_rows][first : first + part_rows]
        _gather(reader.rows, targets, part, reader.batches, batch % 2, first)
    elif batch > 0:
        ready, side = reader.read_only_batches, (batch - 1) % 2
        gathered = Targets(
            y=ready.y[side],
            sample_weight=ready.sample_weight[side],
            positive=targets.positive,
            positive_weight=targets.positive_weight,
            negative_weight=targets.negative_weight,
        )
        positions = reader.positions[: len(order) - (batch - 1) * batch_rows]
        rows = DenseAccess(ready.X[side], reader.rows.origin)
        take_steps(DenseReader(rows), gathered, positions, rule, state)


def reader_of(rows: Access, targets: Targets, n_threads: int) -> Reader:
    """Return the reader of these rows. Only a random order gains from more than one thread."""
    if isinstance(rows, SparseAccess):
        return SparseReader(rows)
    if rows.X.size <= MAX_CACHED_VALUES or n_threads == 1:
        return DenseReader(rows)
    n_features = rows.X.shape[1]
    batch_rows = max(GATHERS_PER_BATCH, BATCH_VALUES // n_features)
    batches = _Batches(
        X=aligned_empty((2, batch_rows, n_features), rows.X.dtype),
        y=np.empty((2, batch_rows)),
        sample_weight=np.empty((2, batch_rows if len(targets.sample_weight) else 0)),
    )
    return GatheringReader(
        rows=rows,
        team=team_of(min(n_threads, 1 + GATHERS_PER_BATCH)),
        batches=batches,
        read_only_batches=_Batches(*map(frozen, batches)),
        positions=np.arange(batch_rows),
    )
