"""Columns that are continuous, nearly empty, or come back in another type."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml.bayesnet import BayesianNetwork, read_bif, write_bif


def stored(network, folder):
    fastml.save(network, folder / "network")
    return network, pickle.loads(pickle.dumps(network)), fastml.load(folder / "network")


def test_continuous_columns_are_binned(random, tmp_path):
    x, noise, other = random.normal(size=(3, 2000))
    rows = pd.DataFrame({"x": x, "y": x + noise, "other": other, "dose": (x > 0) / 4})
    fitted = BayesianNetwork(n_bins=4).fit(rows[:1000])
    assert set(map(frozenset, fitted.edges_)) == {frozenset("xy"), frozenset(["x", "dose"])}
    assert_allclose(
        fitted.bin_edges_["x"], [*np.quantile(x[:1000], [0.25, 0.5, 0.75]), np.inf], 0, 0.01
    )
    for network in stored(fitted, tmp_path):
        assert network.states_["dose"] == [0, 0.25]
        assert np.isfinite(network.score(rows[1000:]))
        highest = network.states_["x"][-1]
        assert_array_equal(network.query("y", {"x": 99}), network.query("y", {"x": highest}))
        assert np.isfinite(network.score(network.sample(20, random_state=0)))
    write_bif(fitted, file := io.StringIO())
    assert read_bif(io.StringIO(file.getvalue())).states_["x"] == fitted.states_["x"]


def test_declared_states_are_never_binned():
    values = np.arange(30) / 7
    assert not BayesianNetwork(states={"x": values}).fit({"x": values}).bin_edges_


def test_an_unseen_whole_number_says_what_to_do():
    with pytest.raises(ValueError, match=r"no state 1\b.* and 480 more. Cut .* into bins"):
        BayesianNetwork().fit({"x": np.arange(0, 1000, 2)}).score({"x": [1]})


DAYS = np.array(["2024-01-01", "2024-01-02"], "M8[ns]")
FINE = DAYS[0] + np.arange(1, 3).astype("m8[ns]")


@pytest.mark.parametrize(
    ("values", "aliases"),
    [
        (np.array([2**60, 2**60 + 1]), [2**60 + 1, np.uint64(2**60 + 1)]),
        (np.array([0.1, 0.2]), [0.2, np.float32(0.2)]),
        (np.array([0.1, 0.2], "f4"), [0.2, np.float32(0.2)]),
        (np.array([1.0, 2.0]), [2, np.int8(2)]),
        (DAYS, [DAYS[1], datetime.date(2024, 1, 2), pd.Timestamp("2024-01-02")]),
        (FINE, [FINE[1], pd.Timestamp(FINE[1])]),
        (np.array([1, 2], "m8[s]"), [datetime.timedelta(seconds=2), np.timedelta64(2000, "ms")]),
    ],
)
@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_states_match_by_value(values, aliases, container, tmp_path):
    rows = container({"key": values, "price": np.array([0.5, 1.5])})
    for states in (None, {"key": values}):
        for network in stored(
            BayesianNetwork([("key", "price")], states=states).fit(rows), tmp_path
        ):
            for alias in aliases:
                assert network.query("price", {"key": alias}).tolist() == [0, 1]
                assert network.predict({"key": [alias]}, "price").tolist() == [1.5]
            assert network.score(network.sample(9, random_state=0)) == np.log(0.5)


def test_a_float_that_may_be_either_id_is_refused():
    with pytest.raises(ValueError, match="'key'"):
        BayesianNetwork().fit({"key": [2**60, 2**60 + 1]}).marginals({"key": 2.0**60})


@pytest.mark.parametrize("search", ["hill_climbing", "tree"])
@pytest.mark.parametrize("seed", range(3))
def test_a_nearly_empty_column_gets_the_edges_of_its_own_rows(search, seed):
    random = np.random.default_rng(seed)
    a, other = random.integers(3, size=(2, 1000))
    rows = pd.DataFrame({"a": a, "b": np.where(random.random(1000) < 0.7, a, other)})
    rows["copy"] = rows.b.where(random.random(1000) < 0.05)
    for i in range(4):
        rows[f"noise{i}"] = np.where(
            random.random(1000) < 0.01, random.integers(2, size=1000), np.nan
        )
    edges = BayesianNetwork(search=search, random_state=0).fit(rows).edges_
    assert set(map(frozenset, edges)) == {frozenset("ab"), frozenset(["b", "copy"])}


def test_em_keeps_the_table_of_a_rare_state():
    rows = {"a": [0, 0, 0, 1, 1], "b": [0, 1, None, 1, None]}
    network = BayesianNetwork([("a", "b")]).fit(rows, sample_weight=[1e7, 1e7, 1e7, 10, 90])
    assert network.tables_["b"][1, 1] > 0.99
