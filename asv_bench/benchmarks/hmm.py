"""Hidden Markov models. Scores are the log-probability for each step."""

import numpy as np

from fastml import hmm

from ._data import hidden_chain, started_hmm
from ._suite import Suite


class BaumWelch(Suite):
    """Five iterations on sequences of 500 steps."""

    params = ([100, 1000], [2, 16], ["symbols", "rows"])
    param_names = ("sequences", "states", "emissions")

    def prepare(self, n_sequences, n_states, emissions, length=500):
        symbols, rows, self.lengths = hidden_chain(n_sequences, length, n_states)
        self.kind, self.X = (
            (hmm.CategoricalHMM, symbols) if emissions == "symbols" else (hmm.GaussianHMM, rows)
        )
        self.n_states = n_states

    def started(self):
        return started_hmm(self.kind, self.n_states, self.X, n_iter=5, tol=-np.inf)

    def run(self):
        return self.started().fit(self.X, self.lengths).monitor_.history[-1]

    def score(self, log_probability):
        return log_probability / len(self.X)


class ManyStates(BaumWelch):
    params = ([10, 100], [256], ["symbols", "rows"])


class Viterbi(BaumWelch):
    def run(self):
        return self.started().decode(self.X, self.lengths)[0]


class OneLongSequence(BaumWelch):
    params = ([1_000_000, 10_000_000],)
    param_names = ("steps",)

    def prepare(self, n_steps):
        self.X, _, self.lengths = hidden_chain(1, n_steps, 16, n_columns=0)
        self.kind, self.n_states = hmm.CategoricalHMM, 16
