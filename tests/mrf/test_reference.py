import itertools

import pytest

from fastml_kernels.reference import graphical


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_plain_variable_elimination_agrees_with_the_whole_table(order, random):
    cardinalities, scopes = [2, 3, 4], [(0, 1), (2, 1), (0, 2), (1,)]
    factors = [(scope, random.normal(size=[cardinalities[v] for v in scope])) for scope in scopes]
    expected, _ = graphical.marginals(graphical.log_joint(factors, cardinalities))
    found = graphical.variable_elimination(factors, cardinalities, order)
    assert found == pytest.approx(expected, rel=1e-12)
