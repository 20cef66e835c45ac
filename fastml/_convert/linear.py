"""Linear models. Our solvers' names are hints, so each becomes one of theirs that fits."""

from typing import Any

import numpy as np

from fastml._convert.conversion import DROP, UNSUPPORTED, Conversion, Fields, without_auto
from fastml_kernels.losses.families import FAMILIES

_NEAREST_SOLVER = {"newton": "newton-cholesky", "bfgs": "lbfgs", "gd": "lbfgs"}
_TWEEDIE_POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2}


def output_intercepts(theirs: Any, _: Any) -> Fields:
    """Return an intercept for each output. They have a bare 0.0 if they fit none."""
    n_outputs = theirs.coef_.shape[0] if theirs.coef_.ndim == 2 else 1
    return {"intercept_": np.full(n_outputs, theirs.intercept_, np.float64)}


def target_intercepts(theirs: Any, _: Any) -> Fields:
    """Return an intercept for each of several targets. They have a bare 0.0 if they fit none."""
    if theirs.coef_.ndim == 1:
        return {}
    return {"intercept_": np.full(len(theirs.coef_), theirs.intercept_, np.float64)}


def ridge_solver(ours: Any) -> Fields:
    """Their "lbfgs" is for positive coefficients, and no other solver is."""
    return {} if (ours.solver == "lbfgs") == bool(ours.positive) else {"solver": "auto"}


def ridge_steps(theirs: Any) -> list[int]:
    """Return the iterations for each target, which are zero for a direct solver."""
    n_targets = len(np.atleast_2d(theirs.coef_))
    return [0] * n_targets if theirs.n_iter_ is None else np.ravel(theirs.n_iter_).tolist()


def _our_ridge(theirs: Any, ours: Any) -> Fields:
    return target_intercepts(theirs, ours) | {"_steps": ridge_steps(theirs)}


def _penalty_of(ours: Any) -> str | None:
    """Return the penalty as their solvers' checks name it."""
    if ours.penalty != "deprecated":
        return ours.penalty
    if np.inf == ours.C:
        return None
    return {None: "l2", 0: "l2", 1: "l1"}.get(ours.l1_ratio, "elasticnet")


def logistic_solver(ours: Any, penalty: str | None) -> Fields:
    """Return their nearest solver that takes the penalty."""
    solver = _NEAREST_SOLVER.get(ours.solver, ours.solver)
    if penalty == "elasticnet" or (penalty == "l1" and solver != "liblinear"):
        solver = "saga"
    elif penalty is None and solver == "liblinear":
        solver = "lbfgs"
    has_dual = solver == "liblinear" and penalty == "l2"
    return {"solver": solver, "dual": ours.dual if has_dual else False}


def _logistic_params(ours: Any) -> Fields:
    return logistic_solver(ours, _penalty_of(ours)) | {"n_jobs": DROP}  # they warn of any


def _tweedie_params(ours: Any) -> Fields:
    if ours.family not in _TWEEDIE_POWERS:
        return {"family": UNSUPPORTED}
    return {
        "family": DROP,
        "power": _TWEEDIE_POWERS[ours.family],
        "link": getattr(ours, "link_", ours.link or FAMILIES[ours.family].links[0]),
        "alpha": 0.0,
        "solver": "newton-cholesky",
    }


_ELASTIC_NET = Conversion(
    ("coef_", "intercept_", "dual_gap_", "n_iter_"), our_state=target_intercepts
)
CONVERSIONS = {
    "ElasticNet": _ELASTIC_NET,
    "GeneralizedLinearModel": Conversion(
        ("coef_", "intercept_", "n_iter_"),
        their_state=lambda _, theirs: {"_base_loss": theirs._get_loss()},
        their_params=_tweedie_params,
        their_name="TweedieRegressor",
    ),
    "Lasso": _ELASTIC_NET,
    "LinearRegression": Conversion(
        ("coef_", "intercept_", "rank_", "singular_"),
        our_state=target_intercepts,
        their_params=without_auto("tol"),
    ),
    "LogisticRegression": Conversion(
        ("coef_", "intercept_", "n_iter_"),
        our_state=output_intercepts,
        their_params=_logistic_params,
    ),
    "Perceptron": Conversion(
        ("coef_", "intercept_", "n_iter_", "t_"),
        our_state=lambda *_: {"n_updates_": 0},  # they do not count them
        keeps_float32=True,
    ),
    "Ridge": Conversion(
        ("coef_", "intercept_", "n_iter_", "solver_"),
        our_state=_our_ridge,
        their_params=ridge_solver,
    ),
}
