"""The inputs of inference on a chain: start, transition and emission weights.

The weight of a state sequence s is

    start[s₀]·emission[0, s₀] · Πₜ transition[sₜ₋₁, sₜ]·emission[t, sₜ].

In a hidden Markov model (HMM) these are probabilities, and the sum over all paths is the
likelihood. In a conditional random field (CRF) they are potentials, and the sum is the partition
function Z. The recursions are the same, so this package uses the HMM's words for both.

Every axis of states is padded to whole SIMD vectors, with states whose weight is zero.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    VECTOR_BYTES,
    exp2_nonpositive,
    lane_max,
    lanes,
    load,
    maximum,
    store,
)

# The scaled forward-backward is exact only while every reachable state has at least this predicted
# probability. A higher limit sends more sequences to the slower log-space recursion.
MIN_PREDICTED = 1e-200
# A kernel may write so many rows past the last step, to fill whole SIMD vectors of steps.
SPARE_STEPS = 16


def n_padded_states(n_states: int) -> int:
    """Return the number of states with their padding: whole vectors, and a multiple of four."""
    return round_up(int(n_states), max(4, VECTOR_BYTES // 8))


def pad_states(log_weights: Floats, n_state_axes: int = 1) -> Floats:
    """Return an aligned copy whose last axes, which index states, are padded with −∞."""
    n_padded = n_padded_states(log_weights.shape[-1])
    shape = log_weights.shape[:-n_state_axes] + (n_padded,) * n_state_axes
    out = aligned_empty(shape, np.float64)
    out[:] = -np.inf
    out[tuple(map(slice, log_weights.shape))] = log_weights
    return out


@inline
def unsigned(index: int) -> Any:
    """Return the index in a type that spares a hot loop the test for negative indices."""
    return np.uint64(index)


class Chain(NamedTuple):
    """The start and transition weights. Entry [i, j] is the transition from state i to state j."""

    n_states: int
    log_start: Floats
    log_transition: Floats
    transition: Floats  # exp(log_transition − transition_shift), which cannot overflow
    transition_transposed: Floats
    transition_shift: float
    min_predicted: Floats  # `MIN_PREDICTED`, or 0 for a state that no transition leads to


def make_chain(log_start: Floats, log_transition: Floats) -> Chain:
    """Return the chain with these (n_states,) and (n_states, n_states) log-weights."""
    shift = float(log_transition.max(initial=-1e300))
    log_transition = pad_states(log_transition, n_state_axes=2)
    transition, transposed = aligned_empty((2, *log_transition.shape), np.float64)
    with np.errstate(under="ignore"):
        transition[:] = np.exp(log_transition - shift)
    transposed[:] = transition.T
    is_reachable = (log_transition > -np.inf).any(axis=0)
    return Chain(
        n_states=len(log_start),
        log_start=frozen(pad_states(log_start)),
        log_transition=frozen(log_transition),
        transition=frozen(transition),
        transition_transposed=frozen(transposed),
        transition_shift=shift,
        min_predicted=frozen(np.where(is_reachable, MIN_PREDICTED, 0.0)),
    )


class EmissionTable(NamedTuple):
    """The emission weights of some time steps, with a column for each state.

    With r = rows[t], the log-weights of step t are log_emission[r] + shifts[r]. A categorical HMM
    has a row for each symbol, and the other models have one for each step.
    """

    rows: Ints
    log_emission: Floats  # shifted so that the maximum of each row is 0
    emission: Floats  # exp(log_emission), or empty if only the logarithms are needed
    shifts: Floats


@inline
def row_of(emissions: EmissionTable, t: int) -> int:
    """Return the row of the tables that holds step t."""
    return unsigned(emissions.rows[unsigned(t)])


@inline
def vector_max(values: Floats) -> Any:
    """Return the maximum of a padded row in each SIMD lane."""
    n_lanes = lanes(values)
    largest = load(values, 0, n_lanes)
    for j in range(n_lanes, len(values), n_lanes):
        largest = maximum(largest, load(values, j, n_lanes))
    return largest


@kernel
def shift_and_exponentiate(log_emission: Floats, emission: Floats, shifts: Floats) -> None:
    """Move each row's maximum to `shifts`, in place, and write exp(log_emission) to `emission`.

    `log_emission` is (n_rows, n_padded_states). `emission` has that shape too, or no rows.
    """
    n_lanes = lanes(log_emission)
    for t in range(len(log_emission)):
        row = log_emission[t]
        shift = max(lane_max(vector_max(row)), -1e308)  # finite, since −∞ − (−∞) is NaN
        shifts[t] = shift
        for j in range(0, len(row), n_lanes):
            store(row, j, load(row, j, n_lanes) - shift)
    flat_logs = log_emission.reshape(-1)
    flat_out = emission.reshape(-1)
    for i in range(0, len(flat_out), n_lanes):
        store(flat_out, i, exp2_nonpositive(load(flat_logs, i, n_lanes) * LOG2_E))


def make_emission_table(log_emission: Floats, scratch: Scratch, needs_exp: bool) -> EmissionTable:
    """Return the table of padded log-weights with a row for each step. It shifts them in place."""
    n_steps, n_padded = log_emission.shape
    emission = scratch("emission", n_steps if needs_exp else 0, n_padded)
    shifts = scratch("emission_shifts", n_steps)
    shift_and_exponentiate(log_emission, emission, shifts)
    return EmissionTable(
        rows=frozen(np.arange(n_steps)),
        log_emission=log_emission,
        emission=emission,
        shifts=shifts,
    )


class EmissionBuffers(NamedTuple):
    """The arrays of an `EmissionTable` with a row for each step, which a kernel is to fill."""

    step_numbers: Ints  # 0, 1, 2, ...
    log_emission: Floats  # (n_steps, n_padded_states), and `SPARE_STEPS` rows more
    emission: Floats
    shifts: Floats


@inline
def finish_emission_table(buffers: EmissionBuffers) -> EmissionTable:
    """Do as `make_emission_table`, inside a kernel that has written `buffers.log_emission`."""
    log_emission = buffers.log_emission[: len(buffers.step_numbers)]
    shift_and_exponentiate(log_emission, buffers.emission, buffers.shifts)
    return EmissionTable(
        rows=buffers.step_numbers,
        log_emission=log_emission,
        emission=buffers.emission,
        shifts=buffers.shifts,
    )


class Segments(NamedTuple):
    """The stretches of time steps that one call of a kernel works on, and its results for them.

    A segment is a whole sequence, or a part of a long one. The parts of a sequence overlap by one
    step, and each starts from the predicted weights of the previous part's last step.
    """

    bounds: Ints  # segment s has the steps bounds[s]:bounds[s + 1]
    log_start: Floats  # the log-weights of each segment's first state, before its emission
    log_likelihoods: Floats  # written: that of each segment, or of its best path for Viterbi
    next_log_start: Floats  # written: the `log_start` of the part that follows
    next_offset: Floats  # written, one value: what was subtracted from `next_log_start`


class ObservationModel(ABC):
    """A model together with its data: it supplies emissions, and collects sufficient statistics.

    `steps` is a slice of all the sequences' steps, laid end to end.
    """

    @abstractmethod
    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        """Return the emission weights of the steps. Without `needs_exp`, the logarithms suffice."""

    def step_log_transitions(self, steps: slice, scratch: Scratch) -> Floats | None:
        """Return the padded log-weights of the transitions into each step, if they vary by step.

        They replace those of the chain.
        """
        return None

    @abstractmethod
    def new_statistics(self) -> Any:
        """Return zeroed sufficient statistics."""

    @abstractmethod
    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Any, scratch: Scratch
    ) -> None:
        """Add the steps to `statistics`, given their (n_steps, n_padded_states) posteriors."""

    def accumulate_pairs(self, steps: slice, pair_posteriors: Floats, statistics: Any) -> None:
        """Add the posteriors of the transitions into each step, if the transitions vary by step."""
        raise NotImplementedError


class CompiledObservationModel(ObservationModel):
    """An observation model that kernels can use without Python, unless `is_compiled` is False.

    Its `source` is a strategy with these methods, for the steps from `first` on:

        emission_table(first, buffers, thread) -> EmissionTable
        add_statistics(first, posteriors, sums, thread)
    """

    is_compiled = True
    n_sums: int  # the length of its sufficient statistics as a flat vector

    @abstractmethod
    def source(self, steps: slice, scratch: Scratch, n_threads: int) -> Any:
        """Return the strategy for these steps, which it numbers from zero."""

    @abstractmethod
    def statistics_in(self, sums: Floats) -> Any:
        """Return the sufficient statistics that a flat vector begins with, as views."""

    def new_statistics(self) -> Any:
        sums = aligned_empty((self.n_sums,), np.float64)
        sums[:] = 0
        return self.statistics_in(sums)
