import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from fastml.bayesnet import BayesianNetwork
from fastml_kernels.graphical import elimination
from tests.bayesnet.networks import garden, listed, random_network, seeds


def onto(table, *kept):
    return np.einsum(table, range(table.ndim), kept)


@pytest.mark.parametrize("is_easy", [True, False])
@given(seeds)
def test_queries_agree_with_enumeration(is_easy, seed):
    with pytest.MonkeyPatch.context() as patch:
        if not is_easy:  # plan each query, prune it, and return to Python after each step
            patch.setattr(elimination, "SMALL_MODEL_ENTRIES", 1)
            patch.setattr(elimination, "ENTRIES_PER_CALL", 1)
        network = random_network(seed, zeros=0.3)
        row = network.sample(random_state=seed)
        evidence = {v: row[v][0] for v in range(4, 4 + seed % 3)}
        table = (table := listed(network, evidence)) / (total := table.sum())
        assert network.log_probability(evidence) == pytest.approx(np.log(total), abs=1e-12)
        assert_allclose(network.query([2, 0], evidence), onto(table, 2, 0), atol=1e-14)
        assert_allclose(network.query(3, evidence), onto(table, 3), atol=1e-14)
        for v, posterior in network.marginals(evidence).items():
            assert_allclose(list(posterior.values()), onto(table, v), atol=1e-14)
        assert table[tuple(network.most_probable(evidence).values())] == pytest.approx(table.max())


@given(seeds)
def test_rows_with_gaps_agree_with_enumeration(seed):
    network, random = random_network(seed, zeros=0.2), np.random.default_rng(seed)
    rows = pd.DataFrame(network.sample(12, random_state=seed)).mask(random.random((12, 6)) < 0.5)
    rows = rows[[4, 2, 0, 1, 3]]
    scores, posterior = network.score_samples(rows), network.predict_proba(rows, 2)
    for i, row in rows.iterrows():
        assert np.exp(scores[i]) == pytest.approx(listed(network, dict(row.dropna())).sum())
        table = onto(listed(network, dict(row.drop(2).dropna())), 2)
        assert_allclose(posterior[i], table / table.sum(), atol=1e-14)
    assert network.predict(rows, 2).tolist() == posterior.argmax(axis=1).tolist()


@given(seeds)
def test_separation_is_independence(seed):
    network = random_network(seed)
    if min(map(len, network.states_.values())) == 1:  # a constant depends on nothing
        network = BayesianNetwork(network.edges_, states=dict.fromkeys(range(6), 2))
        rows = np.array(list(itertools.product([0, 1], repeat=6)))
        network.fit(rows, sample_weight=np.random.default_rng(seed).random(64) ** 9)
    table = onto(listed(network), 0, 1, *(known := range(2, 2 + seed % 4)))
    apart = table.sum(axis=0) * table.sum(axis=1, keepdims=True) / table.sum(axis=(0, 1))
    assert network.is_separated(0, 1, known) == np.allclose(table, apart, 1e-13, 0)


def test_markov_blanket():
    assert garden().markov_blanket("hose") == ["cloudy", "rain", "wet"]


def test_both_samplers_follow_the_marginals():
    network, evidence = garden(), {"wet": "yes", "hose": "no"}
    chain = network.gibbs_sample(40_000, evidence, random_state=0)
    for drawn, known in ((chain, evidence), (network.sample(40_000, random_state=0), None)):
        for name, posterior in network.marginals(known).items():
            found = {state: np.mean(drawn[name] == state) for state in posterior}
            assert found == pytest.approx(posterior, abs=0.01)


def test_impossible_evidence_is_named():
    evidence = {"cloudy": "yes", "hose": "no", "rain": "0", "wet": "yes", "slips": "no"}
    network, culprits = garden(), "hose = 'no', rain = '0', wet = 'yes' is impossible"
    for ask in (network.marginals, network.most_probable, lambda e: network.gibbs_sample(3, e)):
        with pytest.raises(ValueError, match=f"evidence: {culprits}"):
            ask(evidence)
    rows = pd.DataFrame([evidence | {"wet": "no"}, evidence])
    with pytest.raises(ValueError, match=f"of row 1: {culprits}"):
        network.predict(rows, "slips")
    assert network.score_samples(rows)[1] == -np.inf


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda n: n.query("snow"), "no variable named 'snow'"),
        (lambda n: n.marginals({"wet": "Yes"}), "'wet' has no state 'Yes'"),
        (lambda n: n.score({"wet": ["no", "damp"]}), "'wet' has no state 'damp'"),
        (lambda n: n.score({"wet": ["no"], "hose": ["no", "no"]}), "same length"),
        (lambda n: n.score([["no"]]), "1 features"),
        (lambda n: n.predict({"wet": ["no"]}, "snow"), "no variable named 'snow'"),
        (lambda n: n.sample(10**12), "GiB"),
    ],
)
def test_bad_queries(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(garden())


@pytest.mark.parametrize(
    ("tables", "edges", "message"),
    [
        ({"a": [[1]], "b": [[1]]}, [("a", "b"), ("b", "a")], "cycle: 'a' -> 'b' -> 'a'"),
        (
            {"a": [0.5, 0.5], "b": [[1, 0], [0.6, 0.6]]},
            [("a", "b")],
            r"'b' given \{'a': 1\}.* sum to 1",
        ),
        ({"a": [1.5, -0.5]}, [], "'a' must not be negative"),
        ({"a": [np.nan, 1]}, [], "'a' must not be negative"),
        (
            {"a": [0.5, 0.5], "b": [1, 0]},
            [("a", "b")],
            r"'b' has the shape \(2,\), but needs \(2, 2\)",
        ),
        ({"a": [1]}, [("a", "b")], "no variable named 'b'"),
        ({"a": [1]}, [("a", "a")], "pair of two variables"),
        ({"a": ["x"]}, [], "'a' is not an array of numbers"),
    ],
)
def test_bad_tables(tables, edges, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork.from_tables(tables, edges)


def test_rounded_tables_are_mended():
    assert_allclose(BayesianNetwork.from_tables({"a": [0.33] * 3}).tables_["a"], 1 / 3)


def test_only_queries_that_need_a_huge_table_are_refused():
    causes, pairs = range(40), list(itertools.combinations(range(40), 2))
    tables = dict.fromkeys(causes, (0.25, 0.75)) | {str(p): np.full((2, 2, 2), 0.5) for p in pairs}
    network = BayesianNetwork.from_tables(tables, [(v, str(p)) for p in pairs for v in p])
    assert_allclose(network.query(0, {"(0, 1)": 1}), [0.25, 0.75])
    row = network.sample(3, random_state=0)
    assert_allclose(network.predict_proba(row, 0), [[0.25, 0.75]] * 3)
    effects = {name: states for name, states in row.items() if isinstance(name, str)}
    for ask in (network.marginals, lambda: network.score(effects), lambda: network.query(causes)):
        with pytest.raises(ValueError, match="max_table_size"):
            ask()
