import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml_kernels.optimize.line_search import exact_search
from fastml_kernels.optimize.newton import (
    AbsoluteDecrement,
    DenseObjective,
    RelativeDecrement,
    SmallStep,
    Status,
    newton,
)


def hyperbola(x):
    """Return Σ √(1 + x²) and its derivatives. A full Newton step takes x to −x³."""
    root = np.sqrt(1 + x**2)
    return root.sum(), x / root, np.diag(root**-3)


@pytest.mark.parametrize("rule", [AbsoluteDecrement, RelativeDecrement, SmallStep])
def test_the_line_search_converges_where_full_steps_diverge(rule):
    start = np.array([2.0, -0.5])
    damped = newton(DenseObjective(hyperbola), start, rule(1e-12), 50)
    assert damped.converged
    assert_allclose(damped.x, 0, atol=1e-12)
    full = newton(DenseObjective(hyperbola, damped=False), start, rule(1e-12), 2)
    assert not full.converged
    assert_allclose(full.x, start**9)


@pytest.mark.parametrize("max_iter", [0, 2])
def test_max_iter_limits_the_iterations_and_the_progress(max_iter):
    steps = []
    objective = DenseObjective(hyperbola)
    result = newton(objective, np.array([9.0]), AbsoluteDecrement(0), max_iter, steps.append)
    assert (result.n_iter, sum(steps), result.converged) == (max_iter, max_iter, False)


def test_a_singular_hessian_fails_at_the_last_point():
    objective = DenseObjective(lambda x: (x.sum(), np.ones(2), np.zeros((2, 2))))
    result = newton(objective, np.ones(2), AbsoluteDecrement(1e-9), 10)
    assert (result.status, result.x.tolist()) == (Status.FAILED, [1, 1])


@pytest.mark.parametrize("minimiser", [1e-9, 0.3, 5])
def test_exact_search_finds_the_minimum_of_a_parabola_up_to_a_full_step(minimiser):
    length = exact_search(lambda t: np.array([t - minimiser, 1]), first_slope=-minimiser)
    assert length == pytest.approx(min(minimiser, 1), rel=0.01)
