"""Splitting sequences into pieces of bounded memory, and sharing the pieces among threads.

A *piece* is what one call of a kernel takes: several whole sequences, or one part of a long
sequence. A *group* is the pieces that must be processed in order: a single piece of whole
sequences, or all the parts of a long one, which overlap by one step. A *block* is the groups that
one thread takes. None of these depends on the number of threads, so neither do the results.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.chain.model import n_padded_states
from fastml_kernels.runtime.arrays import Ints, Scratch
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import WORK_PER_CALL

# The maximum number of values in each of a piece's tables. Smaller pieces stay in cache, and
# larger ones spend less time in Python.
PIECE_VALUES = 2**17
# Each block zeroes and adds its own sufficient statistics, so it should have this many
# multiply-adds of work for each of them. Fewer make more blocks, which balance the threads better.
WORK_PER_STATISTIC = 512
MAX_BLOCKS = 64


class Piece(NamedTuple):
    """Some consecutive steps, and the bounds of their segments, counted from the first step."""

    steps: slice
    bounds: Ints


PieceGroup: TypeAlias = list[Piece]


def _split_long_sequence(start: int, end: int, max_steps: int) -> PieceGroup:
    group = []
    for first in range(start, end - 1, max_steps - 1):
        n_steps = min(max_steps, end - first)
        group.append(Piece(slice(first, first + n_steps), np.array([0, n_steps])))
    return group


def _split_into_groups(bounds: Ints, max_steps: int) -> list[PieceGroup]:
    groups = []
    first = 0
    while first < len(bounds) - 1:
        # Take as many whole sequences as fit in a piece, and at least one.
        after = max(first + 1, int(bounds.searchsorted(bounds[first] + max_steps, "right")) - 1)
        start, end = int(bounds[first]), int(bounds[after])
        if end - start <= max_steps:
            groups.append([Piece(slice(start, end), bounds[first : after + 1] - start)])
        else:
            groups.append(_split_long_sequence(start, end, max_steps))
        first = after
    return groups


def _split_into_blocks(
    groups: list[PieceGroup], n_steps: int, n_blocks: int
) -> list[list[PieceGroup]]:
    """Cut the steps into equal ranges, and give each group to the range that holds its middle."""
    blocks: dict[int, list[PieceGroup]] = {}
    for group in groups:
        middle = (group[0].steps.start + group[-1].steps.stop) / 2
        blocks.setdefault(int(middle * n_blocks / n_steps), []).append(group)
    return list(blocks.values())


class SequencePlan:
    """The blocks of sequences with these `lengths`, and the threads' scratch space.

    The emissions of a step take `cost_per_step` multiply-adds, and `values_per_step` values of
    memory if that is more than a row of states. The observation model has `n_statistics`
    sufficient statistics.
    """

    def __init__(
        self,
        lengths: Ints,
        n_states: int,
        n_jobs: int | None = None,
        cost_per_step: float = 0,
        values_per_step: int = 0,
        n_statistics: int = 0,
    ) -> None:
        self.n_padded = n_padded_states(n_states)
        self.n_jobs = n_jobs
        self.scratch = Scratch()
        self.bounds = np.append(0, lengths[lengths > 0].cumsum())
        self.n_steps = int(self.bounds[-1])
        cost_per_step += (3 * n_states + 32) * self.n_padded  # of the recursions
        self.work = cost_per_step * self.n_steps

        self.values_per_step = max(self.n_padded, values_per_step)
        steps_in_cache = PIECE_VALUES / self.values_per_step
        self._max_steps = max(2, int(min(steps_in_cache, WORK_PER_CALL / cost_per_step)))
        self._n_sums = n_statistics + self.n_padded**2
        self.max_length = int(lengths.max(initial=0))
        self.has_long_sequence = self.max_length > self._max_steps

    @lazy
    def blocks(self) -> list[list[PieceGroup]]:
        """The groups that each thread takes at a time."""
        affordable = int(self.work / WORK_PER_STATISTIC / self._n_sums)
        n_blocks = min(MAX_BLOCKS, max(2, affordable // 2 * 2))  # even, to balance two threads
        groups = _split_into_groups(self.bounds, self._max_steps)
        return _split_into_blocks(groups, self.n_steps, n_blocks)
