"""Networks for the tests."""

import numpy as np
from hypothesis import strategies as st

from fastml.bayesnet import BayesianNetwork
from fastml_kernels.reference.graphical import log_joint


def random_network(seed, n=6, zeros=0.0):
    random = np.random.default_rng(seed)
    sizes, order = random.integers(1, 4, n), random.permutation(n).tolist()
    edges = [(u, v) for i, v in enumerate(order) for u in order[:i] if random.random() < 2.5 / n]
    edges, tables = [edges[i] for i in random.permutation(len(edges))], {}
    for v in range(n):
        table = random.random([*(sizes[u] for u, child in edges if child == v), sizes[v]])
        table[(table < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        tables[v] = table / table.sum(axis=-1, keepdims=True)
    return BayesianNetwork.from_tables(tables, edges)


def listed(network, evidence=None):
    """Return the probability of every assignment, and zero for those against the evidence."""
    factors = [((*network.parents_[v], v), table) for v, table in network.tables_.items()]
    sizes = [len(states) for states in network.states_.values()]
    factors += [((v,), np.arange(sizes[v]) == state) for v, state in (evidence or {}).items()]
    with np.errstate(divide="ignore"):
        return np.exp(log_joint([(scope, np.log(1.0 * table)) for scope, table in factors], sizes))


def garden():
    tables = {
        "cloudy": [0.5, 0.5],
        "hose": [[0.5, 0.5], [0.9, 0.1]],
        "rain": [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]],
        "wet": [[[1, 0], [0.5, 0.5], [0.1, 0.9]], [[0.2, 0.8], [0.1, 0.9], [0.02, 0.98]]],
        "slips": [[0.95, 0.05], [0.3, 0.7]],
    }
    edges = [
        ("cloudy", "hose"),
        ("cloudy", "rain"),
        ("hose", "wet"),
        ("rain", "wet"),
        ("wet", "slips"),
    ]
    states = {name: ["no", "yes"] for name in tables} | {"rain": ["0", "<5", "5+/storm"]}
    return BayesianNetwork.from_tables(tables, edges, states)


seeds = st.integers(0, 2**32 - 1)
