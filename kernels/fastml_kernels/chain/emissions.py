"""The observation models of HMMs: categorical and Gaussian emissions."""

import numpy as np

from fastml_kernels.chain.model import (
    EmissionTable,
    ObservationModel,
    make_emission_table,
    n_padded_states,
    pad_states,
    unsigned,
)
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.linalg.transpose import transpose_matrix
from fastml_kernels.mixture.gaussians import LOG_DENSITY_BUFFER, STRIP, Gaussians
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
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


class CategoricalEmissions(ObservationModel):
    """Symbols that are emitted with the (n_states, n_symbols) `probabilities`.

    The symbol `n_symbols` is a missing value, which every state emits with probability 1.
    """

    def __init__(self, probabilities: Floats, symbols: Ints) -> None:
        log_emission = np.vstack([safe_log(probabilities).T, np.zeros(len(probabilities))])
        self._by_symbol = make_emission_table(pad_states(log_emission), Scratch(), needs_exp=True)
        self._symbols = symbols

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        return self._by_symbol._replace(rows=frozen(self._symbols[steps], int))

    def new_statistics(self) -> Floats:
        """Return zeroed emission counts, (n_symbols + 1, n_padded_states)."""
        return np.zeros(self._by_symbol.log_emission.shape)

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Floats, scratch: Scratch
    ) -> None:
        _add_emission_counts(frozen(self._symbols[steps], int), frozen(posteriors), statistics)


class GaussianEmissions(ObservationModel):
    """Rows of X that are emitted by the Gaussian of their state."""

    def __init__(self, gaussians: Gaussians, X: Floats) -> None:
        self._gaussians = gaussians
        self._X = X

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        X = self._X[steps]
        n_states = self._gaussians.n_components
        log_densities = frozen(self._gaussians.log_densities(X, scratch))
        log_emission = scratch("log_emission", log_densities.shape[1], n_padded_states(n_states))
        transpose_matrix(log_densities, log_emission)
        log_emission[:, n_states:] = -np.inf
        return make_emission_table(log_emission[: len(X)], scratch, needs_exp)

    def new_statistics(self) -> GaussianMoments:
        return self._gaussians.new_statistics()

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
