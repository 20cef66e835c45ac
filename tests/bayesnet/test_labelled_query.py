import pickle

import numpy as np
import pandas as pd
import pytest

from fastml.bayesnet import BayesianNetwork
from fastml.mrf import MarkovRandomField

PIXEL, DAY = (0, 1), np.datetime64("2020-01-01", "ns")
STATES = {PIXEL: [(1, 2), None], "when": [DAY, 2**60 + 1, "never"], "seen": [False, True]}
JOINT = np.arange(1, 13).reshape(2, 3, 2) / 78


def network():
    pair = JOINT.sum(axis=2)
    first = pair.sum(axis=1)
    tables = {PIXEL: first, "when": pair / first[:, None], "seen": JOINT / pair[..., None]}
    edges = [(PIXEL, "when"), (PIXEL, "seen"), ("when", "seen")]
    return BayesianNetwork.from_tables(tables, edges, STATES)


def field():
    return MarkovRandomField({tuple(STATES): JOINT}, states=STATES)


@pytest.mark.parametrize("make", [network, field])
def test_keys_are_the_users_states_in_the_order_asked(make):
    found = make().query(["when", PIXEL], {"seen": True}, as_dict=True)
    expected = {
        (when, pixel): JOINT[i, j, 1] / JOINT[..., 1].sum()
        for j, when in enumerate(STATES["when"])
        for i, pixel in enumerate(STATES[PIXEL])
    }
    assert found == pytest.approx(expected)
    assert found.variables == ["when", PIXEL]
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize("make", [network, field])
def test_one_name_is_keyed_by_states_and_a_list_by_tuples(make):
    alone, listed = make().query(PIXEL, as_dict=True), make().query([PIXEL], as_dict=True)
    assert alone == pytest.approx({(1, 2): 21 / 78, None: 57 / 78})
    assert listed == {(state,): probability for state, probability in alone.items()}
    assert repr(alone) == repr(listed) == "(0, 1)  probability\n(1, 2)  0.2692\nNone    0.7308"


def test_a_long_table_is_printed_short_and_becomes_a_series():
    values = np.arange(1, 101).reshape(4, 25)
    found = MarkovRandomField({("a", "b"): values}).query(["a", "b"], as_dict=True)
    assert repr(found).splitlines()[-2:] == ["2  9   0.01188", "... and 40 more"]
    table = pd.Series(found).rename_axis(found.variables).unstack("b")
    np.testing.assert_allclose(table, values / 5050)
