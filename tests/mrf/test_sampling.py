"""`gibbs_sample` on models in which a chain of single changes would be trapped."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from fastml.bayesnet import BayesianNetwork
from fastml.mrf import MarkovRandomField
from fastml_kernels.graphical import sampling
from tests.bayesnet.networks import random_network, seeds

XOR = np.eye(2)[[[0, 1], [1, 0]]]


def assert_follows(drawn, marginals, tolerance=0.025):
    for name, expected in marginals.items():
        found = {state: np.mean(drawn[name] == state) for state in expected}
        assert found == pytest.approx(expected, abs=tolerance), name


@pytest.fixture(params=["exact", "too wide"])
def route(request, monkeypatch):
    if request.param == "too wide":
        monkeypatch.setattr(sampling, "MAX_TOTAL_ENTRIES", 4)
        monkeypatch.setattr(sampling, "MIN_TABLE_ENTRIES", 4)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("leak", [0, 1e-6])
def test_a_chain_of_parities(leak):
    tables, edges = {("sum", 0): [0.3, 0.7]}, []
    for i in range(1, 12):
        tables["bit", i], tables["sum", i] = [0.95, 0.05], abs(XOR - leak)
        edges += [(("bit", i), ("sum", i)), (("sum", i - 1), ("sum", i))]
    network, evidence = BayesianNetwork.from_tables(tables, edges), {("sum", 11): 0}
    drawn = network.gibbs_sample(10_000, evidence, random_state=0)
    assert_follows(drawn, network.marginals(evidence))
    assert np.mean(drawn["sum", 4] ^ drawn["bit", 5] != drawn["sum", 5]) <= 1000 * leak


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("seed", range(4))
def test_networks_with_many_zeros(seed):
    network = random_network(seed, 14, zeros=0.6)
    row = network.sample(random_state=0)
    evidence = {v: row[v][0] for v in range(4)}
    drawn = network.gibbs_sample(10_000, evidence, random_state=0)
    assert_follows(drawn, network.marginals(evidence))
    assert np.isfinite(network.score_samples(drawn)).all()
    assert_array_equal(drawn[9], network.gibbs_sample(10_000, evidence, random_state=0)[9])


@settings(max_examples=15)
@given(seeds)
def test_any_number_of_samples_is_possible(seed):
    network = random_network(seed, zeros=0.5)
    evidence = {0: network.sample(random_state=0)[0][0]}
    drawn = network.gibbs_sample(1 + seed % 7, evidence, random_state=0)
    assert np.isfinite(network.score_samples(drawn)).sum() == 1 + seed % 7


def test_a_long_chain_of_copies():
    field = MarkovRandomField({(i, i + 1): np.eye(2) for i in range(500)} | {250: [1, 3]})
    drawn = field.gibbs_sample(4000, random_state=0)
    assert_array_equal(drawn[0], drawn[500])
    assert_allclose(drawn[0].mean(), 0.75, atol=0.025)


@pytest.mark.parametrize("leak", [0, 1e-6])
def test_a_clique_of_copies_that_is_too_wide(leak):
    pairs = dict.fromkeys(itertools.combinations(range(18), 2), np.eye(3) + leak)
    field = MarkovRandomField(pairs | {3: [1, 2, 1], 17: [1, 1, 3]})
    with pytest.raises(ValueError, match="max_table_size"):
        field.marginals()
    drawn = field.gibbs_sample(4001, burn_in=5, random_state=0)
    assert len(drawn[0]) == 4001
    assert_follows(drawn, {v: {0: 1 / 6, 1: 2 / 6, 2: 3 / 6} for v in range(18)})


@pytest.mark.parametrize("leak", [0, 1e-6])
def test_many_parities_with_distant_solutions(leak, monkeypatch):
    """Three bits span the solutions: each variable is a sum of some of them."""
    monkeypatch.setattr(sampling, "MAX_TOTAL_ENTRIES", 4)
    random, n = np.random.default_rng(0), 60
    masks, fields = random.integers(1, 8, n), random.normal(0, 0.3, n)
    checks = random.permuted(np.tile(np.arange(n), (2000, 1)), axis=1)[:, :5]
    checks = checks[np.bitwise_xor.reduce(masks[checks], axis=1) == 0][:80]
    even = (np.indices([2] * 5).sum(axis=0) % 2 == 0) + leak
    potentials = {tuple(check): even for check in checks.tolist()}
    field = MarkovRandomField(potentials | {v: np.exp([0, fields[v]]) for v in range(n)})
    solutions = np.bitwise_count(np.arange(8)[:, None] & masks) % 2
    expected = np.average(solutions, axis=0, weights=np.exp(solutions @ fields))
    drawn = field.gibbs_sample(4000, burn_in=2, random_state=0)
    assert_allclose([drawn[v].mean() for v in range(n)], expected, atol=0.04)


def test_a_wide_network_is_exact_below_its_evidence():
    pairs = list(itertools.combinations(range(30), 2))
    tables = dict.fromkeys(range(30), (0.8, 0.2)) | dict.fromkeys(pairs, XOR)
    network = BayesianNetwork.from_tables(tables, [(v, pair) for pair in pairs for v in pair])
    drawn = network.gibbs_sample(5000, {(0, 1): 1}, random_state=0)
    assert_follows(drawn, {0: {1: 0.5}, 2: {1: 0.2}, (2, 3): {1: 0.32}})


@pytest.mark.usefixtures("route")
def test_an_odd_cycle_of_opposites_is_impossible():
    field = MarkovRandomField({(i, (i + 1) % 5): 1 - np.eye(2) for i in range(5)})
    with pytest.raises(ValueError, match=r"probability zero|no assignment of positive"):
        field.gibbs_sample(10, burn_in=2)


def test_runs_that_disagree_warn(monkeypatch):
    for name in ("MAX_TOTAL_ENTRIES", "MIN_TABLE_ENTRIES", "MAX_ATTEMPTS"):
        monkeypatch.setattr(sampling, name, 1)
    monkeypatch.setattr(sampling, "sequential_monte_carlo", lambda *_: None)
    field = MarkovRandomField({(i, i + 1): np.eye(9) + 1e-30 for i in range(3)})
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        field.gibbs_sample(4000, random_state=0)
