"""The textbook's optimisers behind one call."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastml._base import params
from fastml._shared.distributions import check_shaped
from fastml.optimize._objective import NotFiniteError, Objective
from fastml_kernels.optimize.descent import descend, newton
from fastml_kernels.optimize.directions import Broyden, Curvature, Memory
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

METHODS = ("gradient-descent", "newton", "damped-newton", "dfp", "bfgs", "broyden", "l-bfgs")
ALIASES = {"gd": "gradient-descent", "lbfgs": "l-bfgs", "l-bfgs-b": "l-bfgs"}
CONVERGED, OUT_OF_STEPS, STUCK, NOT_FINITE, STOPPED = 0, 1, 2, 3, 99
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
    "bounds": params.Rule(_UNCONSTRAINED.words, lambda v: v is None),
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


def _settings(options: dict[str, Any], tol: float | None, n: int) -> dict[str, Any]:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(f"There is no option {unknown[0]!r}. The options are {list(_OPTIONS)}.")
    given = {name: value for name, value in options.items() if value is not None}
    params.check_params("minimize", _OPTIONS, given)
    usual = {"maxiter": max(20_000, 200 * n), "maxls": 60, "maxcor": 10, "alpha": 0.5, "disp": 0}
    return {"gtol": 1e-5 if tol is None else tol, **usual, **given}


def _guide(method: str, objective: Objective, settings: dict[str, Any], n: int) -> Any:
    if method in ("gradient-descent", "l-bfgs"):
        return Memory(int(settings["maxcor"]) * (method == "l-bfgs"))
    require_memory(32 * n * n, f"The matrix of {method!r} for {n:,} unknowns")
    if method.endswith("newton"):
        return Curvature(objective.hessian)
    return Broyden({"bfgs": 0, "dfp": 1}.get(method, settings["alpha"]))


def _reporter(callback: Any) -> Callable[[Point], Any]:
    if callback is None:
        return lambda _: None
    with suppress(ValueError):  # a built-in method may have no signature
        if list(inspect.signature(callback).parameters) == ["intermediate_result"]:
            return lambda p: callback(intermediate_result=OptimizeResult(x=p.x.copy(), fun=p.value))
    return lambda point: callback(point.x.copy())


def _follow(
    points: Iterator[Point],
    settings: dict[str, Any],
    report: Callable[[Point], Any],
    result: OptimizeResult,
) -> tuple[int, str]:
    """Keep the last finite point in the result, and return why there is no further one."""
    with progress("minimize", int(settings["maxiter"]), settings["disp"]) as advance:
        for count, point in enumerate(points):
            is_finite = np.isfinite(point.value) and np.isfinite(point.gradient).all()
            if is_finite or not count:
                result.update(x=point.x, fun=point.value, jac=point.gradient, nit=count)
            if not is_finite:
                what = "gradient" if np.isfinite(point.value) else "objective"
                return NOT_FINITE, f"The {what} is NaN or infinite at step {count}."
            if count:
                advance(1)
                try:
                    report(point)
                except StopIteration:
                    return STOPPED, "The callback raised StopIteration."
            if abs(point.gradient).max() <= settings["gtol"]:
                return CONVERGED, "The gradient is within the tolerance."
            if count >= settings["maxiter"]:
                return OUT_OF_STEPS, "The maximum number of iterations has been reached."
    return (
        STUCK,
        "No step lowers the objective: it is unbounded, or the gradient is wrong or at rounding.",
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
        ``fun(x, *args)`` gives a number.
    x0 : array-like of shape (n,)
        The start.
    args : tuple, default=()
        More arguments for `fun` and its derivatives.
    method : str, default="bfgs"
        "gradient-descent", "newton", "damped-newton", "dfp", "bfgs", "broyden" or "l-bfgs", in any
        letter case. All but "newton" search along each step for a lower point. "damped-newton" also
        turns an indefinite Hessian into a positive one.
    jac : callable or bool, default=None
        The gradient, or True if `fun` returns it beside the value. None takes central differences.
    hess, hessp : callable, default=None
        The Hessian, or its product with a vector, for the Newton methods. None takes differences.
    bounds, constraints
        Must be left empty. They keep SciPy's order of arguments.
    tol : float, default=1e-5
        Stop when no entry of the gradient is larger.
    callback : callable, default=None
        Gets x after each step or, if its one parameter is `intermediate_result`, an
        `OptimizeResult`. It may raise `StopIteration`.
    options : dict, default=None
        `gtol` replaces `tol`. `maxiter` limits the steps, and `maxls` the trials of a line search.
        `maxcor` is the steps that "l-bfgs" remembers, 10. `alpha` is DFP's share in "broyden",
        0.5; the rest is BFGS. `disp` shows a progress bar.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, `fun`, `jac`, `success`, `status`, `message`, `nit`, `nfev`, `njev`, `nhev` and, for
        the Broyden family, `hess_inv`. The status is 0 for success, 1 at `maxiter`, 2 if no step
        can be taken, 3 for NaN or infinity, and 99 if the callback stopped it.

    Examples
    --------
    >>> from fastml.optimize import minimize
    >>> found = minimize(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1])
    >>> found.success, found.x.round(3).tolist()
    (True, [1.0, 1.0])
    """
    if isinstance(method := "bfgs" if method is None else method, str):
        method = "-".join(method.lower().replace("_", " ").split())
        method = ALIASES.get(method, method)
    params.check_params("minimize", _RULES, locals())
    if np.ndim(x0) > 1 or not np.size(x0):
        raise ValueError(f"x0 must be a list of numbers, but its shape is {np.shape(x0)}.")
    x = check_shaped(np.atleast_1d(x0), (np.size(x0),), "x0")
    objective = Objective(fun, args if isinstance(args, tuple) else (args,), jac, hess, hessp)
    settings, result = _settings(options or {}, tol, len(x)), OptimizeResult()
    guide = _guide(method, objective, settings, len(x))
    if method == "newton":
        points = newton(objective, objective.hessian, x)
    else:
        points = descend(objective, x, guide, max_trials=settings["maxls"])
    with single_threaded_blas, np.errstate(all="ignore"):
        try:
            status, message = _follow(points, settings, _reporter(callback), result)
        except NotFiniteError as error:
            status, message = NOT_FINITE, str(error)
    if status == STUCK and method == "newton":
        message = "The Hessian is singular. Try 'damped-newton'."
    elif status == STUCK and objective.was_nan:
        status, message = NOT_FINITE, "The objective or its gradient is NaN where the steps lead."
    if isinstance(guide, Broyden):
        result["hess_inv"] = np.eye(len(x)) if guide.inverse is None else guide.inverse
    calls = objective.calls
    result.update(nfev=calls["fun"], njev=calls["jac"], nhev=calls["hess"] + calls["hessp"])
    result.update(status=status, success=status == CONVERGED, message=message)
    return result
