import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml_kernels.optimize.penalties import Penalty, soft_threshold

each_penalty = pytest.mark.parametrize(
    "penalty",
    [Penalty(l1=0.7), Penalty(l2=2), Penalty(0.7, 2), Penalty(0.7, 2, positive=True)],
    ids=str,
)


def test_soft_threshold():
    assert soft_threshold(np.array([-3, -1, 0.5, 2]), 1).tolist() == [-2, 0, 0, 1]


@each_penalty
@pytest.mark.parametrize("v", [-2, 0.1, 1.5])
def test_prox_is_the_minimum_on_a_grid(penalty, v):
    grid = np.arange(0 if penalty.positive else -200, 200) / 100
    values = [1.5 * (w - v) ** 2 + penalty.value(np.array([w])) for w in grid]
    assert_allclose(penalty.prox(np.array([v]), 3), grid[np.argmin(values)], atol=0.006)


@each_penalty
def test_directional_derivatives_are_those_from_the_left(penalty):
    w, direction, h = np.array([1.0, 0, 2]), np.array([0.5, -1, -3]), 1e-4
    here, back, further = (penalty.value(w - n * h * direction) for n in range(3))
    expected = (here - back) / h, (here - 2 * back + further) / h**2
    assert_allclose(penalty.directional_derivatives(w, direction), expected, atol=2e-3)


@each_penalty
def test_duality_gap_bounds_the_suboptimality_and_vanishes_at_the_minimum(penalty, random):
    y = 2 * random.normal(size=8)  # with X = I, the minimum is the prox of y

    def objective_and_gap(w):
        loss = (w - y) @ (w - y) / 2
        return loss + penalty.value(w), penalty.duality_gap(w, loss, w - y)

    minimum, gap = objective_and_gap(penalty.prox(y, 1))
    assert gap < 1e-12
    for w in random.random((20, 8)):
        value, gap = objective_and_gap(w)
        assert value - minimum <= gap + 1e-12
