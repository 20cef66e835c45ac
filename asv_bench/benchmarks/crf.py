"""A conditional random field, for 30 iterations. The score is the held-out accuracy."""

from fastml import crf

from ._data import tagged_symbols
from ._suite import Held


class CRF(Held):
    params = ([1000, 10_000], ["no", "yes"])
    param_names = ("sequences", "edge_features")
    n_held = 500

    def prepare(self, n_sequences, has_edges):
        edges = ["is_digit"] if has_edges == "yes" else None
        model = crf.CRF(c2=0.1, max_iterations=30, edge_attributes=edges)
        self.split(model, *tagged_symbols(n_sequences + self.n_held))
