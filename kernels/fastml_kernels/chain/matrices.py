"""A chain in matrix form: one matrix of log-potentials for the moves into each position."""

from typing import Any

import numpy as np

from fastml_kernels.chain.model import Chain, Evidence, evidence_of, new_chain, widened, width_of
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.runtime.arrays import Floats, Scratch


class Matrices:
    """The observer of (positions, labels, labels) log-potentials, from one label and to `ends`."""

    def __init__(self, logs: Floats, start: int, ends: Floats) -> None:
        self._logs, self._ends, n = logs, ends, logs.shape[1]
        self.chain: Chain = new_chain(logs[0, start], np.zeros((n, n)))
        self.plan = Plan(np.array([len(logs)]), n, 1, 32 * n * n, width_of(n) ** 2)

    def observe(self, cut: slice, scratch: Scratch, is_scaled: bool) -> tuple[Evidence, Any]:
        logs = np.zeros((cut.stop - cut.start, len(self._ends)))
        logs[-1] = self._ends if cut.stop == len(self._logs) else 0
        return evidence_of(widened(logs), scratch, False), widened(self._logs[cut], 2)

    def new_sums(self) -> Floats:
        """Return room for the probability of each pair of labels, at the second's position."""
        return np.zeros(self._logs.shape)

    def absorb(self, cut: slice, posteriors: Floats, sums: Floats, scratch: Scratch) -> None:
        """The first position's pairs all come from the start, so it keeps its own in every line."""
        if cut.start == 0:
            sums[0] = posteriors[0, : len(self._ends)]

    def absorb_pairs(self, cut: slice, pairs: Floats, sums: Floats, scratch: Scratch) -> None:
        sums[cut] += pairs[:, : len(self._ends), : len(self._ends)]
