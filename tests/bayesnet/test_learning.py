import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from fastml.bayesnet import BayesianNetwork
from fastml_kernels.graphical import family_scores
from fastml_kernels.graphical.dags import is_acyclic
from fastml_kernels.reference import graphical as reference
from tests.bayesnet.networks import garden, random_network, seeds

TRUTH = garden()
ROWS = pd.DataFrame(TRUTH.sample(20_000, random_state=0))
COSTS = [
    ("bic", None, np.log(300) / 2),
    ("aic", None, 1),
    ("mdl", 0.2, 0.2),
    ("likelihood", None, 0),
]


def skeleton(network):
    return set(map(frozenset, network.edges_))


def sampled(seed, n):
    rows = pd.DataFrame(random_network(seed, n).sample(300, random_state=seed))
    codes = rows.apply(lambda column: column.factorize(sort=True)[0]).to_numpy()
    sizes, ones = codes.max(axis=0) + 1, np.ones(300)
    return codes, lambda v, parents, cost: reference.family_score(
        codes, sizes, ones, v, parents, cost
    )


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.from_pandas, dict, lambda X: X.astype("category")]
)
def test_the_true_graph_is_found(container):
    network = BayesianNetwork().fit(container(ROWS))
    assert skeleton(network) == skeleton(TRUTH)
    assert {("hose", "wet"), ("rain", "wet"), ("wet", "slips")} <= set(network.edges_)


@pytest.mark.parametrize("entries_per_row", [64, 0])
@given(seeds)
def test_no_single_move_is_better(entries_per_row, seed):
    (codes, score), (criterion, given_cost, cost) = sampled(seed, 5), COSTS[seed % 4]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(family_scores, "MAX_ENTRIES_PER_ROW", entries_per_row)
        patch.setattr(family_scores, "SMALL_TABLE_ENTRIES", 0)
        network = BayesianNetwork(
            criterion=criterion, parameter_cost=given_cost, tabu_length=seed % 3
        )
        edges = set(network.fit(codes).edges_)

    def total(edges):
        parents = [[u for u, child in edges if child == v] for v in range(5)]
        return sum(map(score, range(5), parents, [cost] * 5)) if is_acyclic(parents) else -np.inf

    found = network.score_samples(codes).sum() - cost * network.n_parameters_
    assert found == pytest.approx(total(edges))
    for edge in itertools.permutations(range(5), 2):
        assert total((edges ^ {edge}) - {edge[::-1]}) < found + 1e-6


@given(seeds)
def test_the_tree_is_the_best_of_all(seed):
    codes, score = sampled(seed, 4)
    network = BayesianNetwork(search="tree", criterion="aic", required_edges=[(0, 1)])
    network.set_params(forbidden_edges=[(2, 3), (2, 0)]).fit(codes)
    gains = np.array(
        [[score(v, [u], 1) if u != v else -np.inf for u in range(4)] for v in range(4)]
    )
    alone = np.array([score(v, [], 1) for v in range(4)])
    gains[1, 1:] = gains[3, 2] = gains[0, 2] = alone[1] = -np.inf
    assert -network.aic(codes) / 2 == pytest.approx(reference.max_arborescence_weight(gains, alone))


def test_tabu_and_restarts_leave_local_optima():
    rows = random_network(4, 25).sample(5000, random_state=0)
    plain, tabu, restarted = (
        BayesianNetwork(tabu_length=tabu, n_restarts=n, random_state=0).fit(rows).bic(rows)
        for tabu, n in ((0, 0), (20, 0), (0, 30))
    )
    assert max(tabu, restarted) < plain - 1


def test_constraints_hold():
    settings = {"required_edges": [("slips", "cloudy")], "forbidden_edges": [("rain", "wet")]}
    network = BayesianNetwork(max_parents=1, n_restarts=5, random_state=0, **settings).fit(ROWS)
    assert ("slips", "cloudy") in network.edges_
    assert ("rain", "wet") not in network.edges_
    assert max(map(len, network.parents_.values())) == 1
    small = BayesianNetwork(criterion="likelihood", max_table_size=8).fit(ROWS)
    assert max(table.size for table in small.tables_.values()) == 8


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        ({}, [[2 / 3, 1 / 3], [0, 1], [0.5, 0.5]]),
        ({"alpha": 1}, [[0.6, 0.4], [1 / 3, 2 / 3], [0.5, 0.5]]),
        ({"equivalent_sample_size": 3}, [[0.625, 0.375], [0.25, 0.75], [0.5, 0.5]]),
    ],
)
def test_tables(prior, expected):
    network = BayesianNetwork([("a", "b")], states={"a": list("zyx")}, **prior)
    network.fit({"a": list("zzyx"), "b": [0, 1, 1, 0]}, sample_weight=[2, 1, 1, 0])
    assert_allclose(network.tables_["b"], expected)


def test_em_is_right_where_dropping_rows_is_not():
    is_lost = (ROWS.slips == "yes") & (np.random.default_rng(0).random(len(ROWS)) < 0.8)
    rows = ROWS.assign(wet=ROWS.wet.mask(is_lost))
    network = BayesianNetwork(TRUTH.edges_, states=TRUTH.states_)
    assert abs(network.fit(rows.dropna()).tables_["slips"] - TRUTH.tables_["slips"]).max() > 0.3
    for name, table in network.fit(rows).tables_.items():
        assert_allclose(table, TRUTH.tables_[name], atol=0.03)


def test_edges_are_found_through_gaps():
    rows = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.2)
    assert skeleton(BayesianNetwork(random_state=0).fit(rows)) == skeleton(TRUTH)


def test_a_hidden_cause_is_learned_and_the_likelihood_never_falls():
    edges, tables = [("cause", v) for v in "abcd"], dict.fromkeys("abcd", ((0.9, 0.1), (0.2, 0.8)))
    rows = BayesianNetwork.from_tables({"cause": [0.3, 0.7], **tables}, edges).sample(
        5000, random_state=0
    )
    cause, network = rows.pop("cause"), BayesianNetwork(edges, states={"cause": 2}, random_state=0)
    agreement = np.mean(network.fit(rows).predict(rows, "cause") == cause)
    assert max(agreement, 1 - agreement) > 0.93
    assert_allclose(np.sort(network.tables_["cause"]), [0.3, 0.7], atol=0.02)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        scores = [network.set_params(max_iter=n).fit(rows).score(rows) for n in range(1, 6)]
    assert scores == sorted(scores)


def test_grid_search_by_held_out_likelihood():
    search = GridSearchCV(BayesianNetwork(alpha=1), {"max_parents": [0, 1, 2]}, cv=2).fit(ROWS)
    assert search.best_params_ == {"max_parents": 2}


def test_a_column_of_identifiers_joins_nothing():
    network = BayesianNetwork().fit(
        ROWS.assign(key=range(len(ROWS)), time=np.arange(len(ROWS)) / 7)
    )
    assert skeleton(network) == skeleton(TRUTH)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"edges": [("wet", "rain"), ("rain", "wet")]}, "cycle: .*'rain'"),
        ({"required_edges": [("wet", "rain"), ("rain", "wet")]}, "cycle"),
        ({"edges": [("wet", "snow")]}, "no variable named 'snow'"),
        ({"forbidden_edges": [("wet", "snow")]}, "no variable named 'snow'"),
        ({"required_edges": [("wet", "rain")], "forbidden_edges": [("wet", "rain")]}, "both"),
        ({"required_edges": [("wet", "rain")], "max_parents": 0}, "'rain' has 1 required"),
        ({"edges": [], "max_parents": 1}, "no search"),
        ({"parameter_cost": 1}, "criterion='mdl'"),
        ({"states": {"wet": ["no"]}}, "'wet' has no state 'yes'"),
        ({"edges": [("wet", "rain")], "max_table_size": 5}, "'rain' would have 1 parents and 6"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(**settings).fit(ROWS)


def test_damaged_state_is_refused():
    state = TRUTH._export_state()
    for name, value in [
        ("_parents", [[1], [0], [0], [1, 2], [3]]),
        ("_parents", [[9]] * 5),
        ("_tables", state["_tables"][::-1]),
    ]:
        with pytest.raises(ValueError, match=r"damaged|shape"):
            BayesianNetwork()._import_state({**state, name: value})


def test_a_misspelt_column_in_states_warns():
    with pytest.warns(UserWarning, match=r"\['rian'\], which X has no column for"):
        BayesianNetwork([("rain", "wet")], states={"rian": 3}).fit(ROWS[:50])
