"""The textbook's optimisers behind SciPy's `minimize`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastml._base import params
from fastml._shared.distributions import check_shaped
from fastml.optimize._objective import NotFiniteError, UserObjective
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS, Broyden, DirectionMethod, ModifiedNewton
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.optimize.newton import DenseObjective, Status, StoppingRule, newton_iterates
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

METHODS = ("gradient-descent", "newton", "damped-newton", "dfp", "bfgs", "broyden", "l-bfgs")
ALIASES = {"gd": "gradient-descent", "lbfgs": "l-bfgs", "l-bfgs-b": "l-bfgs"}
# The values of `status`, as in SciPy.
CONVERGED = 0
MAX_ITER_REACHED = 1
NO_DESCENT = 2
NOT_FINITE = 3
STOPPED = 99
_DIFFERENCES = params.one_of("2-point", "3-point") | params.NONE
_UNCONSTRAINED = params.Rule(
    "empty: the methods are unconstrained", lambda v: v is None or v in ((), [])
)
_RULES = {
    "fun": params.CALLABLE,
    "method": params.one_of(*METHODS),
    "jac": params.CALLABLE | params.BOOLEAN | _DIFFERENCES,
    "hess": params.CALLABLE | _DIFFERENCES,
    "hessp": params.CALLABLE | params.NONE,
    "bounds": params.Rule(_UNCONSTRAINED.description, lambda v: v is None),
    "constraints": _UNCONSTRAINED,
    "tol": params.real(0) | params.NONE,
    "callback": params.CALLABLE | params.NONE,
    "options": params.DICT | params.NONE,
}
_OPTIONS = {
    "gtol": params.real(0),
    "maxiter": params.real(0),
    "maxls": params.integer(1),
    "maxcor": params.integer(1),
    "alpha": params.real(0, 1, "[]"),
    "disp": params.VERBOSE,
}


def _resolve_options(options: dict[str, Any], tol: float | None, n: int) -> dict[str, Any]:
    """Check the options for a problem of n unknowns, and fill in their defaults."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(f"There is no option {unknown[0]!r}. The options are {list(_OPTIONS)}.")
    given = {name: value for name, value in options.items() if value is not None}
    params.check_params("minimize", _OPTIONS, given)
    defaults = {
        "gtol": 1e-5 if tol is None else tol,
        "maxiter": max(20_000, 200 * n),
        "maxls": 60,
        "maxcor": 10,
        "alpha": 0.5,
        "disp": 0,
    }
    return defaults | given


def _search_direction(
    method: str, objective: UserObjective, options: dict[str, Any]
) -> DirectionMethod:
    """Return the object that chooses the directions of a line-search method."""
    if method == "gradient-descent":
        return LBFGS(0)
    if method == "l-bfgs":
        return LBFGS(int(options["maxcor"]))
    if method == "damped-newton":
        return ModifiedNewton(objective.hessian)
    return Broyden({"bfgs": 0, "dfp": 1, "broyden": options["alpha"]}[method])


def _pure_newton(objective: UserObjective, x0: Floats) -> Iterator[Point]:
    """Yield the start and the points of full Newton steps, until a Hessian is singular."""
    dense = DenseObjective(lambda x: (*objective(x), partial(objective.hessian, x)), damped=False)
    for iterate in newton_iterates(dense, x0, StoppingRule()):
        if iterate.status is Status.RUNNING:
            yield Point(iterate.x, iterate.value, dense.gradient)


def _wrap_callback(callback: Any) -> Callable[[Point], Any]:
    """Return a function of a point that calls the user's callback in either of SciPy's ways."""
    if callback is None:
        return lambda _: None
    with suppress(ValueError):  # a built-in method may have no signature
        if list(inspect.signature(callback).parameters) == ["intermediate_result"]:
            return lambda p: callback(intermediate_result=OptimizeResult(x=p.x.copy(), fun=p.value))
    return lambda point: callback(point.x.copy())


def _iterate(
    points: Iterator[Point],
    options: dict[str, Any],
    callback: Callable[[Point], Any],
    result: OptimizeResult,
) -> tuple[int, str]:
    """Run a method to its end, and return the status and the message.

    The last finite point is written to `result`.
    """
    with progress("minimize", int(options["maxiter"]), options["disp"]) as advance:
        for n_iter, point in enumerate(points):
            is_finite = np.isfinite(point.value) and np.isfinite(point.gradient).all()
            if is_finite or n_iter == 0:
                result.update(x=point.x, fun=point.value, jac=point.gradient, nit=n_iter)
            if not is_finite:
                culprit = "gradient" if np.isfinite(point.value) else "objective"
                return NOT_FINITE, f"The {culprit} is NaN or infinite at iteration {n_iter}."
            if n_iter > 0:
                advance(1)
                try:
                    callback(point)
                except StopIteration:
                    return STOPPED, "The callback raised StopIteration."
            if abs(point.gradient).max() <= options["gtol"]:
                return CONVERGED, "The gradient is within the tolerance."
            if n_iter >= options["maxiter"]:
                return MAX_ITER_REACHED, "The maximum number of iterations has been reached."
    return NO_DESCENT, (
        "No step lowers the objective: it is unbounded, or the gradient is wrong or only rounding "
        "error."
    )


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    method: str | None = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: None = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
) -> OptimizeResult:
    """Minimise a smooth function, with no constraints.

    Parameters
    ----------
    fun : callable
        The objective: ``fun(x, *args)`` returns a number.
    x0 : array-like of shape (n,)
        The starting point.
    args : tuple, default=()
        More arguments for `fun` and its derivatives.
    method : str, default="bfgs"
        "gradient-descent", "newton", "damped-newton", "dfp", "bfgs", "broyden" or "l-bfgs", in any
        letter case. All but "newton" use a line search with the strong Wolfe conditions.
        "damped-newton" also makes an indefinite Hessian positive definite.
    jac : callable or bool, default=None
        The gradient, or True if `fun` returns it beside the value. None takes central differences.
    hess : callable, default=None
        ``hess(x, *args)`` returns the Hessian, for the Newton methods. Without it or `hessp`, they
        take differences of the gradient.
    hessp : callable, default=None
        ``hessp(x, p, *args)`` returns the Hessian's product with p, in place of `hess`.
    bounds : None, default=None
        Must be None. It keeps SciPy's order of arguments.
    constraints : tuple, default=()
        Must be empty. It keeps SciPy's order of arguments.
    tol : float, default=1e-5
        Stop when no entry of the gradient is larger.
    callback : callable, default=None
        Called after each iteration with x or, if its one parameter is `intermediate_result`, with
        an `OptimizeResult`. It may raise `StopIteration`.
    options : dict, default=None
        `gtol` replaces `tol`. `maxiter` limits the iterations, and `maxls` the trials of a line
        search. `maxcor`, by default 10, is the number of correction pairs that "l-bfgs" keeps.
        `alpha`, by default 0.5, is the weight of DFP's update in "broyden", and the rest is
        BFGS's. `disp` shows a progress bar.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, `fun`, `jac`, `success`, `status`, `message`, `nit`, `nfev`, `njev`, `nhev` and, for
        the Broyden family, `hess_inv`. The status is 0 for success, 1 at `maxiter`, 2 if no step
        can be taken, 3 for NaN or infinity, and 99 if the callback stopped it.

    Examples
    --------
    >>> from fastml.optimize import minimize
    >>> result = minimize(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1])
    >>> result.success, result.x.round(3).tolist()
    (True, [1.0, 1.0])
    """
    if method is None:
        method = "bfgs"
    if isinstance(method, str):
        method = "-".join(method.lower().replace("_", " ").split())
        method = ALIASES.get(method, method)
    params.check_params("minimize", _RULES, locals())
    if np.ndim(x0) > 1 or not np.size(x0):
        raise ValueError(f"x0 must be a list of numbers, but its shape is {np.shape(x0)}.")
    n = np.size(x0)
    x = check_shaped(np.atleast_1d(x0), (n,), "x0")
    objective = UserObjective(fun, args if isinstance(args, tuple) else (args,), jac, hess, hessp)
    options = _resolve_options(options or {}, tol, n)
    if method not in ("gradient-descent", "l-bfgs"):
        require_memory(32 * n * n, f"The matrix of {method!r} for {n:,} unknowns")
    direction = None
    if method == "newton":
        points = _pure_newton(objective, x)
    else:
        direction = _search_direction(method, objective, options)
        points = descend(objective, x, direction, max_trials=options["maxls"])
    result = OptimizeResult()
    with single_threaded_blas, np.errstate(all="ignore"):
        try:
            status, message = _iterate(points, options, _wrap_callback(callback), result)
        except NotFiniteError as error:
            status, message = NOT_FINITE, str(error)
    if status == NO_DESCENT and method == "newton":
        message = "The Hessian is singular. Try 'damped-newton'."
    elif status == NO_DESCENT and objective.has_returned_nan:
        status, message = NOT_FINITE, "The objective or its gradient is NaN where the steps lead."
    if isinstance(direction, Broyden):
        inverse_hessian = direction.inverse_hessian
        result["hess_inv"] = np.eye(n) if inverse_hessian is None else inverse_hessian
    n_calls = objective.n_calls
    result.update(nfev=n_calls["fun"], njev=n_calls["jac"], nhev=n_calls["hess"] + n_calls["hessp"])
    result.update(status=status, success=status == CONVERGED, message=message)
    return result
