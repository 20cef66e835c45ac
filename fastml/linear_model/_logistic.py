"""Logistic regression."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.classes import CLASS_WEIGHT, weighted_labels
from fastml._base.estimator import keep_params, updates
from fastml._base.sharing import FitsPaths
from fastml._base.state import Array
from fastml._shared.collinear import collinear_advice
from fastml._shared.distributions import check_shaped
from fastml._shared.linear import (
    LinearClassifier,
    LogitsMixin,
    Sparsifiable,
    require_memory_for_classes,
)
from fastml._warnings import warn
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.data.labels import Labels
from fastml_kernels.linear.logistic import fit_logistic
from fastml_kernels.linear.logistic_path import logistic_path
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit, LogisticSettings
from fastml_kernels.linear.separation import BYTES_PER_OUTPUT
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress

# A larger strength would overflow, and already leaves every coefficient at zero.
_MAX_STRENGTH = 1e100
_DEFAULT_MAX_ITER = 100
_SCIKIT_LEARN_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


class LogisticProblem(NamedTuple):
    """Training data, as the drivers take it."""

    matrix: Matrix
    max_abs: float
    labels: Labels


def warn_unless_optimal(
    estimator: Any, found: LinearFit, remedy: str, X: Matrix | None = None
) -> None:
    """Warn the caller of `fit` if it stopped early, or had no optimum to reach.

    Given the training rows X, the warning names any columns that nearly cancel.
    """
    if not found.has_optimum:
        message = (
            "No optimum exists: the classes, or some of their rows, are separable, so some "
            f"coefficients only grow with more steps. {remedy}"
        )
    elif not found.converged:
        name = type(estimator).__name__
        message = f"{name} failed to converge in max_iter={estimator.max_iter} iterations."
        if X is not None:
            message += collinear_advice(estimator, X)
    else:
        return
    warn(message, ConvergenceWarning)


class LogisticRegression(LogitsMixin, Sparsifiable, FitsPaths, LinearClassifier):
    """Binary or multinomial logistic regression, which reaches its optimum in any units.

    It minimises ``C * sum(log_loss) + r * sum(abs(w)) + (1 - r) * sum(w**2) / 2``.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default="deprecated"
        The older way to say r = 0, r = 1, r = `l1_ratio`, or no penalty.
    C : float, default=1.0
        The inverse of the regularisation strength. Infinity is no penalty.
    l1_ratio : float or None, default=0.0
        r, the L1 term's fraction of the penalty. None is 0.
    dual : bool, default=False
        Accepted for scikit-learn's solvers. It has no effect.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left, in the norm of the inverse Hessian.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    intercept_scaling : float, default=1
        With "liblinear" only, the intercept is the coefficient of a column of this value, and is
        penalised with the rest.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each class's loss. A class with no weight is left out.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    solver : str, default="lbfgs"
        "newton", and scikit-learn's "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag" and
        "saga", all take Newton's steps for two classes. For more, they take rounds of L-BFGS, each
        from a fresh Hessian. "bfgs" is plain quasi-Newton and "gd" gradient descent, both on
        standardised columns. Each takes every penalty, but "liblinear" refuses the elastic net, and
        more than two classes.
    max_iter : int, default=100
        The maximum number of steps, or rounds, in one fit.
    verbose : int, default=0
        1 shows a progress bar.
    warm_start : bool, default=False
        Start from the fitted coefficients.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        The coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    n_iter_ : ndarray of shape (1,)
        The steps, or rounds.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import LogisticRegression
    >>> times = [[1.7e9 + 3600 * hour] for hour in range(6)]
    >>> model = LogisticRegression().fit(times, ["off", "off", "on", "off", "on", "on"])
    >>> model.predict_proba(times)[:, 1].round(2).tolist()
    [0.05, 0.14, 0.35, 0.65, 0.86, 0.95]
    """

    _rules: ClassVar = {
        **dict.fromkeys(("dual", "fit_intercept", "warm_start"), params.BOOLEAN),
        "penalty": params.one_of("l1", "l2", "elasticnet", "deprecated") | params.NONE,
        "C": params.real(0, ends="(]"),
        "l1_ratio": params.real(0, 1, "[]") | params.NONE,
        "tol": params.real(0),
        "intercept_scaling": params.real(0, ends="()"),
        "class_weight": CLASS_WEIGHT,
        "random_state": params.RANDOM_STATE,
        "solver": params.one_of(*_SCIKIT_LEARN_SOLVERS, "newton", "bfgs", "gd"),
        "max_iter": params.integer(0),
        "verbose": params.VERBOSE,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {**LinearClassifier._state, "n_iter_": Array("i", ("fits",))}
    _fits_on_dask = True
    penalty: str | None
    C: float
    l1_ratio: float | None
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    solver: str
    max_iter: int
    verbose: int
    warm_start: bool

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _l1_ratio(self) -> float:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        given = float(self.l1_ratio or 0)
        ratio = {"l1": 1.0, "l2": 0.0, None: 0.0}.get(self.penalty, given)
        if given not in (0, ratio) or (self.penalty is None and self.C not in (1, np.inf)):
            ignored = "l1_ratio" if self.penalty else "the C and l1_ratio parameters"
            warn(f"Setting penalty={self.penalty} will ignore {ignored}.")
        return ratio

    def _settings(self, n_classes: int) -> LogisticSettings:
        l1_ratio = self._l1_ratio()
        strength = 0.0 if self.penalty is None else min(1 / float(self.C), _MAX_STRENGTH)
        intercept_scale = FREE_INTERCEPT
        if self.solver == "liblinear" and strength:
            if n_classes > 2 or 0 < l1_ratio < 1:
                raise ValueError(
                    "The 'liblinear' solver does not support multiclass classification or the "
                    "elastic net. Leave solver at its default."
                )
            intercept_scale = min(FREE_INTERCEPT, float(self.intercept_scaling))
        return LogisticSettings(
            penalty=Penalty(l1=strength * l1_ratio, l2=strength * (1 - l1_ratio)),
            intercept_scale=intercept_scale if self.fit_intercept else 0.0,
            method=self.solver if self.solver in ("bfgs", "gd") else "newton",
            tol=min(float(self.tol), 1),
            max_iter=int(self.max_iter),
        )

    def _start(self, earlier: dict[str, Any]) -> Floats | None:
        if not self.warm_start or "coef_" not in earlier:
            return None
        coef = check_shaped(
            dense(earlier["coef_"]), (self._n_outputs, self.n_features_in_), "coef_"
        )
        intercepts = np.resize(earlier["intercept_"] if self.fit_intercept else 0.0, len(coef))
        return np.column_stack([coef, intercepts])

    def _problem(self, X: Any, y: Any, sample_weight: Any = None) -> LogisticProblem:
        """Return the checked data, and keep what describes its columns and labels."""
        matrix = for_many_passes(self._learn_columns(X))
        check_products(max_abs := check_finite(matrix, self._schema, self.n_jobs))
        self.classes_, labels = weighted_labels(
            self, y, matrix.shape[0], sample_weight, balance_weights=True
        )
        return LogisticProblem(matrix, max_abs, labels)

    def _require_memory(
        self, problem: LogisticProblem, path: Sequence[LogisticSettings], n_fits: int
    ) -> None:
        """Refuse so many fits, under these settings, if the classes are too many."""
        n_samples, n_features = problem.matrix.shape
        bytes_per_class = (400 + 16 * (n_fits - 1)) * n_features
        is_unpenalised = any(settings.penalty.is_zero for settings in path)
        if is_unpenalised and not isinstance(problem.matrix, DistributedArray):
            bytes_per_class += BYTES_PER_OUTPUT * n_samples
        require_memory_for_classes(len(self.classes_), n_samples, bytes_per_class)

    def _take(self, found: LinearFit) -> None:
        self._set_coefficients(found.params)
        self.n_iter_ = np.array([found.n_iter], np.int32)

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's loss. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        earlier = dict(vars(self))
        self._forget()
        problem = self._problem(X, y, sample_weight)
        start, settings = self._start(earlier), self._settings(len(self.classes_))
        self._require_memory(problem, [settings], n_fits=1)
        with (
            single_threaded_blas,
            progress("LogisticRegression", settings.max_iter, self.verbose) as advance,
        ):
            found = fit_logistic(*problem, settings, start, self.n_jobs, advance)
        self._take(found)
        warn_unless_optimal(self, found, "Set a finite C.", problem.matrix)
        return self

    def _path_params(self) -> tuple[str, ...]:
        # A fit that is cut short depends on its start, and so does the answer under no penalty.
        is_penalised = self.penalty is not None and np.isfinite(self.C)
        converges = self.max_iter >= _DEFAULT_MAX_ITER and self.solver not in ("bfgs", "gd")
        return ("C",) if is_penalised and converges else ()

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        model = copy.copy(candidates[0])
        problem = model._problem(X, y, **fit_params)
        path = [candidate._settings(len(model.classes_)) for candidate in candidates]
        model._require_memory(problem, path, n_fits=len(path))
        with single_threaded_blas:
            fits = logistic_path(*problem, path, model.n_jobs)
        for candidate, found in zip(candidates, fits, strict=True):
            if found.converged:
                model._take(found)
                candidate._import_state(model._export_state())
                yield candidate
