"""The matrix form of a linear-chain CRF: a matrix of potentials Mᵢ(yᵢ₋₁, yᵢ) for each position."""

import numpy as np

from fastml_kernels.chain.model import (
    EmissionTable,
    ObservationModel,
    make_chain,
    make_emission_table,
    n_padded_states,
    pad_states,
)
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.runtime.arrays import Floats, Scratch


class MatrixPotentials(ObservationModel):
    """One sequence with the (n_positions, n_labels, n_labels) `log_potentials` as its transitions.

    The label before the first position is `start`. The only emissions are `log_stop`, the
    log-potentials of ending in each label.
    """

    def __init__(self, log_potentials: Floats, start: int, log_stop: Floats) -> None:
        self.log_potentials = log_potentials
        self.log_stop = log_stop
        n_positions, n_labels, _ = log_potentials.shape
        self.chain = make_chain(log_potentials[0, start], np.zeros((n_labels, n_labels)))
        self.plan = SequencePlan(
            np.array([n_positions]),
            n_labels,
            n_jobs=1,
            cost_per_step=32 * n_labels**2,
            values_per_step=n_padded_states(n_labels) ** 2,
        )

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        log_emission = np.zeros((steps.stop - steps.start, self.chain.n_states))
        if steps.stop == len(self.log_potentials):
            log_emission[-1] = self.log_stop
        return make_emission_table(pad_states(log_emission), scratch, needs_exp)

    def step_log_transitions(self, steps: slice, scratch: Scratch) -> Floats:
        return pad_states(self.log_potentials[steps], n_state_axes=2)

    def new_statistics(self) -> Floats:
        """Return zeroed marginals P(yᵢ₋₁, yᵢ), in the shape of the potentials."""
        return np.zeros(self.log_potentials.shape)

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Floats, scratch: Scratch
    ) -> None:
        """Write the first position's marginals to every row. Only the row `start` is meaningful."""
        if steps.start == 0:
            statistics[0] = posteriors[0, : self.chain.n_states]

    def accumulate_pairs(self, steps: slice, pair_posteriors: Floats, statistics: Floats) -> None:
        n_labels = self.chain.n_states
        statistics[steps] += pair_posteriors[:, :n_labels, :n_labels]
