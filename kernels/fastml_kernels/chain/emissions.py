"""The observation models of HMMs: categorical and Gaussian emissions."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.chain.model import (
    CompiledObservationModel,
    EmissionBuffers,
    EmissionTable,
    finish_emission_table,
    make_emission_table,
    n_padded_states,
    pad_states,
    unsigned,
)
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.linalg.transpose import transpose_matrix, transpose_rows
from fastml_kernels.mixture.batches import (
    STRIP,
    GaussianWorkspace,
    batch_size,
    gaussian_workspace,
    whole_strips,
)
from fastml_kernels.mixture.gaussians import LOG_DENSITY_BUFFER, Gaussians
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import lanes, load, store


@kernel
def _add_emission_counts(symbols: Ints, posteriors: Floats, counts: Floats) -> None:
    """Add posteriors[t] to counts[symbols[t]] for each step. Both have a column for each state.

    Each symbol is loaded one step early, so that it need not wait for the stores to `counts`.
    """
    n_lanes = lanes(counts)
    next_symbol = symbols[0]
    for t in range(len(symbols)):
        symbol = next_symbol
        next_symbol = symbols[unsigned(min(t + 1, len(symbols) - 1))]
        for j in range(0, counts.shape[1], n_lanes):
            total = load(counts, (symbol, j), n_lanes) + load(posteriors, (t, j), n_lanes)
            store(counts, (symbol, j), total)


@strategy
class _CategoricalSource(NamedTuple):
    table: EmissionTable  # its `rows` are the symbols

    def emission_table(self, first: int, buffers: EmissionBuffers, thread: int) -> EmissionTable:
        table = self.table
        return EmissionTable(
            rows=table.rows[first : first + len(buffers.step_numbers)],
            log_emission=table.log_emission,
            emission=table.emission,
            shifts=table.shifts,
        )

    def add_statistics(self, first: int, posteriors: Floats, sums: Floats, thread: int) -> None:
        by_symbol = self.table.log_emission
        counts = sums[: by_symbol.size].reshape(by_symbol.shape)
        _add_emission_counts(self.table.rows[first : first + len(posteriors)], posteriors, counts)


class CategoricalEmissions(CompiledObservationModel):
    """Symbols that are emitted with the (n_states, n_symbols) `probabilities`.

    The symbol `n_symbols` is a missing value, which every state emits with probability 1.
    """

    def __init__(self, probabilities: Floats, symbols: Ints) -> None:
        log_emission = np.vstack([safe_log(probabilities).T, np.zeros(len(probabilities))])
        self._by_symbol = make_emission_table(pad_states(log_emission), Scratch(), needs_exp=True)
        self._symbols = symbols
        self.n_sums = self._by_symbol.log_emission.size

    def source(self, steps: slice, scratch: Scratch, n_threads: int) -> _CategoricalSource:
        return _CategoricalSource(self.emissions(steps, scratch, needs_exp=True))

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        return self._by_symbol._replace(rows=frozen(self._symbols[steps], int))

    def statistics_in(self, sums: Floats) -> Floats:
        """Return the emission counts, (n_symbols + 1, n_padded_states)."""
        return sums[: self.n_sums].reshape(self._by_symbol.log_emission.shape)

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Floats, scratch: Scratch
    ) -> None:
        _add_emission_counts(frozen(self._symbols[steps], int), posteriors, statistics)


@inline
def _transpose_log_densities(table: Floats, n_states: int, out: Floats) -> None:
    """Write the transpose of a (n_padded_states, n_steps) table, with −∞ for the padding states."""
    for state in range(n_states, len(table)):
        for t in range(table.shape[1]):
            table[state, t] = -np.inf
    transpose_rows(table, 0, len(table), out)


@strategy
class _GaussianSource(NamedTuple):
    """The Gaussians' kernels take a row for each state, so each batch of steps is transposed."""

    gaussians: Any  # `DiagonalGaussians` or `FullGaussians`
    X: Floats
    workspace: GaussianWorkspace

    def emission_table(self, first: int, buffers: EmissionBuffers, thread: int) -> EmissionTable:
        n_steps, n_padded = len(buffers.step_numbers), buffers.log_emission.shape[1]
        size = batch_size(n_steps)
        for t in range(0, n_steps, size):
            X = self.X[first + t : first + min(t + size, n_steps)]
            width = whole_strips(len(X))
            table = self.workspace.tables[thread][: n_padded * width].reshape(n_padded, width)
            self.gaussians.write_log_densities(X, table, self.workspace, thread)
            _transpose_log_densities(table, len(self.gaussians.means), buffers.log_emission[t:])
        return finish_emission_table(buffers)

    def add_statistics(self, first: int, posteriors: Floats, sums: Floats, thread: int) -> None:
        n_steps, n_padded = posteriors.shape
        moments = self.gaussians.moments_in(sums)
        size = batch_size(n_steps)
        for t in range(0, n_steps, size):
            X = self.X[first + t : first + min(t + size, n_steps)]
            width = whole_strips(len(X))
            resp = self.workspace.tables[thread][: n_padded * width].reshape(n_padded, width)
            transpose_rows(posteriors, t, width, resp)
            self.gaussians.add_moments(X, resp, moments, self.workspace, thread)


class GaussianEmissions(CompiledObservationModel):
    """Rows of X that are emitted by the Gaussian of their state."""

    def __init__(self, gaussians: Gaussians, X: Floats) -> None:
        self._gaussians = gaussians
        self._X = X
        self.is_compiled = gaussians.fits_compiled_pass
        self.n_sums = gaussians.n_sums

    def source(self, steps: slice, scratch: Scratch, n_threads: int) -> _GaussianSource:
        n_states, n_features = self._gaussians.means.shape
        return _GaussianSource(
            gaussians=self._gaussians.packed,
            X=frozen(self._X[steps], float),
            workspace=gaussian_workspace(scratch, n_threads, n_padded_states(n_states), n_features),
        )

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        X = self._X[steps]
        n_states = self._gaussians.n_components
        log_densities = frozen(self._gaussians.log_densities(X, scratch))
        log_emission = scratch("log_emission", log_densities.shape[1], n_padded_states(n_states))
        transpose_matrix(log_densities, log_emission)
        log_emission[:, n_states:] = -np.inf
        return make_emission_table(log_emission[: len(X)], scratch, needs_exp)

    def statistics_in(self, sums: Floats) -> GaussianMoments:
        return self._gaussians.packed.moments_in(sums)

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: GaussianMoments, scratch: Scratch
    ) -> None:
        X = self._X[steps]
        # The log-densities are no longer needed, and their buffer is still in cache.
        resp = scratch(LOG_DENSITY_BUFFER, posteriors.shape[1], round_up(len(X), STRIP))
        transpose_matrix(frozen(posteriors), resp)
        if self._gaussians.has_missing:  # a step with no observed value tells nothing
            resp[:, : len(X)] *= ~np.isnan(X).all(axis=1)
        self._gaussians.accumulate(X, resp[: self._gaussians.n_components], statistics, scratch)
