import numpy as np
import pytest
from scipy.optimize import OptimizeResult, rosen, rosen_der, rosen_hess, rosen_hess_prod

from fastml.optimize import minimize
from fastml.optimize._minimize import METHODS
from fastml_kernels.optimize.directions import Broyden

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
@pytest.mark.parametrize(
    "derivatives",
    [{}, {"jac": rosen_der, "hess": rosen_hess}, {"jac": rosen_der, "hessp": rosen_hess_prod}],
)
def test_rosenbrock(method, derivatives):
    path = []
    result = minimize(rosen, [-1.2, 1], method=method.upper(), callback=path.append, **derivatives)
    assert isinstance(result, OptimizeResult)
    assert (result.success, result.status, result.nit, result.fun) == (
        True,
        0,
        len(path),
        rosen(result.x),
    )
    np.testing.assert_allclose(result.x, 1, atol=1e-4)
    assert method == "newton" or np.diff([rosen(x) for x in path]).max() <= 0
    assert method == "gradient-descent" or result.nit < 60


def test_newton_solves_a_quadratic_in_one_step(random):
    root, b = random.normal(size=(9, 5)), random.normal(size=5)
    result = minimize(
        lambda x, A: (x @ A @ x / 2 - b @ x, A @ x - b),
        np.zeros(5),
        root.T @ root,
        "newton",
        True,
        lambda _, A: A,
    )
    assert (result.nit, result.nfev, result.nhev) == (1, 2, 1)
    np.testing.assert_allclose(root.T @ root @ result.x, b)


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_broyden_update_mixes_the_dfp_and_bfgs_formulas(alpha, random):
    method = Broyden(alpha)
    s, y = random.random((2, 4))
    method.update(*random.random((2, 4)))
    G, V = method.inverse_hessian.copy(), np.eye(4) - np.outer(s, y) / (s @ y)
    method.update(s, y)
    dfp, bfgs = G - np.outer(G @ y, G @ y) / (y @ G @ y), V @ G @ V.T
    np.testing.assert_allclose(
        method.inverse_hessian, alpha * dfp + (1 - alpha) * bfgs + np.outer(s, s) / (s @ y)
    )


def test_an_indefinite_hessian_misleads_only_plain_newton():
    def wells(x):
        return (x[0] ** 2 - 1) ** 2 + x[1] ** 2

    np.testing.assert_allclose(
        minimize(wells, [0.1, 1], method="damped_newton").x, [1, 0], atol=1e-5
    )
    np.testing.assert_allclose(minimize(wells, [0.1, 1], method="newton").x, [0, 0], atol=1e-5)


def test_a_singular_hessian():
    problem = {"fun": lambda x: x[0] ** 4 + x[0], "x0": 0, "hess": lambda x: 12 * x**2}
    assert minimize(**problem, method="damped-newton").x == pytest.approx(-(0.25 ** (1 / 3)), 1e-4)
    result = minimize(**problem, method="newton")
    assert (result.success, "singular" in result.message) == (False, True)


@every_method
@pytest.mark.parametrize(
    "fun", [lambda x: np.nan, lambda x: (x[0] - 5) ** 2 if x[0] < 1 else np.nan]
)
def test_nan_gives_a_failed_result(method, fun):
    result = minimize(fun, [0.0], method=method)
    assert (result.success, result.status, "NaN" in result.message) == (False, 3, True)
    assert result.x[0] < 1


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"newton"}))
def test_a_line_search_steps_back_from_nan(method):
    assert minimize(lambda x: x[0] - np.log(x[0]), [30], method=method).x == pytest.approx(1, 1e-4)


@every_method
def test_an_unbounded_objective_fails(method):
    assert not minimize(
        lambda x: x[0], [0], method=method, jac=lambda x: [1], options={"maxiter": 50}
    ).success


def test_maxiter_and_the_callback_stop_it():
    def stop(intermediate_result):
        if intermediate_result.fun < 1:
            raise StopIteration

    short = minimize(rosen, [-1.2, 1], options={"maxiter": 3})
    stopped = minimize(rosen, [-1.2, 1], callback=stop)
    assert (short.nit, short.status, stopped.status, stopped.success) == (3, 1, 99, False)
    assert 0.01 < stopped.fun < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "simplex"}, "'method'"),
        ({"bounds": [(0, 1)] * 2}, "unconstrained"),
        ({"options": {"xtol": 1}}, "no option 'xtol'"),
        ({"options": {"alpha": 2}}, "'alpha'"),
        ({"x0": [0, np.nan]}, "x0.*NaN"),
        ({"x0": np.eye(2)}, "x0.*shape"),
        ({"fun": lambda x: x}, "one number"),
        ({"jac": lambda x: x[:1]}, r"jac.*\(2,\)"),
        ({"jac": True}, "value and the gradient"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"fun": rosen, "x0": [0, 0], **settings})
