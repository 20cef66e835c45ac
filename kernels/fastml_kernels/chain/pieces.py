"""Cutting sequences into pieces of bounded memory, and pieces into blocks for threads.

A piece is several whole sequences, or one run of a long one. The runs of a long sequence form a
*train*, and overlap by one step. The cuts never depend on the threads.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.chain.model import width_of
from fastml_kernels.runtime.arrays import Ints, Scratch, frozen
from fastml_kernels.runtime.threads import WORK_PER_CALL

# Values in each of a piece's tables. Fewer stay in cache; more spend less time in Python.
PIECE_VALUES = 2**17
# A block's sums are cleared and added once, so it should hold this many multiply-adds for each.
WORK_PER_SUM, MOST_BLOCKS = 512, 64


class Piece(NamedTuple):
    """Steps `cut` of all the data. Its runs start at `starts`, counted from the cut's start."""

    cut: slice
    starts: Ints


Train: TypeAlias = list[Piece]


class Plan:
    """The blocks of some sequences, each a list of trains, and the threads' scratch space.

    A step's evidence takes `step_cost` multiply-adds, and has `step_values` values if that is more
    than a line of states.
    """

    def __init__(
        self,
        lengths: Ints,
        n_states: int,
        n_jobs: int | None = None,
        step_cost: float = 0,
        step_values: int = 0,
        n_sums: int = 0,
    ) -> None:
        self.width, self.n_jobs, self.scratch = width_of(n_states), n_jobs, Scratch()
        self.bounds = bounds = np.append(0, lengths[lengths > 0].cumsum())
        self.n_steps, cost = int(bounds[-1]), step_cost + (3 * n_states + 32) * self.width
        self.work = cost * self.n_steps
        most = max(2, int(min(PIECE_VALUES / max(self.width, step_values), WORK_PER_CALL / cost)))
        trains, first = [], 0
        while first < len(bounds) - 1:
            last = max(first + 1, int(bounds.searchsorted(bounds[first] + most, "right")) - 1)
            start, end = int(bounds[first]), int(bounds[last])
            if end - start <= most:
                trains.append([Piece(slice(start, end), frozen(bounds[first : last + 1] - start))])
            else:
                cuts = (slice(at, min(at + most, end)) for at in range(start, end - 1, most - 1))
                trains.append([Piece(cut, frozen([0, cut.stop - cut.start], int)) for cut in cuts])
            first = last
        affordable = int(self.work / WORK_PER_SUM / (n_sums + self.width**2)) // 2 * 2
        n_blocks = min(MOST_BLOCKS, max(2, affordable))
        self.blocks: list[list[Train]] = []
        place = -1
        for train in trains:
            middle = (train[0].cut.start + train[-1].cut.stop) / 2
            if place != (place := int(middle * n_blocks / self.n_steps)):
                self.blocks.append([])
            self.blocks[-1].append(train)
