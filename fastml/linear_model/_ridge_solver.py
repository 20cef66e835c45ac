"""What ridge regression and its classifier share: the fit under one alpha, or under many."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.estimator import Estimator, fits
from fastml._base.sharing import FitsPaths
from fastml._shared.centring import centred
from fastml._shared.distributions import check_shaped
from fastml.linear_model._regressor import LinearRegressor, precision_of, warn_of_max_iter
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.linear.least_squares import LeastSquaresFit, LeastSquaresOptions, ridge_path
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas

_DEFAULT_MAX_ITER = 100


class RidgeProblem(NamedTuple):
    """Training data, as least squares takes it."""

    matrix: Matrix
    targets: Floats  # flat, or (n_samples, n_targets)
    weights: Floats | None


class RidgeSolver(FitsPaths, Estimator):
    """An estimator that minimises squared errors plus ``alpha * sum(coef_**2)``."""

    _rules: ClassVar = {
        **LinearRegressor._rules,
        **dict.fromkeys(("copy_X", "positive"), params.BOOLEAN),
        "alpha": params.real(0) | params.ARRAY,
        "max_iter": params.integer(1) | params.NONE,
        "tol": params.real(0),
        "solver": params.one_of(
            "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"
        ),
        "random_state": params.RANDOM_STATE,
    }
    _derived: ClassVar = ("n_iter_", "solver_")
    alpha: Any
    fit_intercept: bool
    max_iter: int | None
    solver: str
    tol: float
    positive: bool

    def _problem(self, X: Any, y: Any, sample_weight: Any = None) -> RidgeProblem:
        """Return the checked data, and keep what describes its columns and labels."""
        raise NotImplementedError

    def _take_coefficients(self, rows: CentredRows, coef: Floats, targets: Floats) -> None:
        """Set `coef_` and `intercept_` from the (n_features, n_targets) fit of the centred rows."""
        raise NotImplementedError

    def _derive(self) -> None:
        self.n_iter_ = np.array(self._steps, np.int32) if any(self._steps) else None
        nearest = "sparse_cg" if any(self._steps) else "cholesky"
        self.solver_ = nearest if self.solver == "auto" else self.solver

    def _alphas(self, n_targets: int) -> list[float]:
        alphas = check_shaped(np.ravel(self.alpha), (np.size(self.alpha),), "alpha")
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {n_targets}"
            )
        if alphas.min() < 0:
            raise ValueError("alpha must not be negative.")
        return np.resize(alphas, n_targets).tolist()

    def _solve(
        self, problem: RidgeProblem, models: Sequence[Self]
    ) -> tuple[CentredRows, dict[float, LeastSquaresFit]]:
        """Return the centred rows, and the fit under every alpha that the models have."""
        matrix, targets, weights = problem
        Y = targets.reshape(len(targets), -1)
        alphas = list({alpha for model in models for alpha in model._alphas(Y.shape[1])})
        options = LeastSquaresOptions(
            positive=bool(self.positive),
            precision=precision_of(matrix),
            tol=self.tol,
            max_iter=self.max_iter or _DEFAULT_MAX_ITER,
        )
        with centred(self, matrix, Y, weights, self.fit_intercept) as rows:
            return rows, dict(zip(alphas, ridge_path(rows, options, alphas), strict=True))

    def _take(
        self, rows: CentredRows, targets: Floats, found: dict[float, LeastSquaresFit]
    ) -> bool:
        """Take each target's coefficients from its alpha's fit. Return whether all converged."""
        own = [found[alpha] for alpha in self._alphas(rows.Y.shape[1])]
        coef = np.column_stack([fit.coef[:, target] for target, fit in enumerate(own)])
        with single_threaded_blas:
            self._take_coefficients(rows, coef, targets)
        self._steps = [fit.n_iter or 0 for fit in own]
        return all(fit.converged for fit in own)

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            For `Ridge`, the targets. For `RidgeClassifier`, the labels, or a column of zeros and
            ones for each label.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's squared error. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        problem = self._problem(X, y, sample_weight)
        rows, found = self._solve(problem, [self])
        if not self._take(rows, problem.targets, found):
            warn_of_max_iter(self)
        return self

    def _path_params(self) -> tuple[str, ...]:
        # A fit that is cut short depends on its start.
        return ("alpha",) if (self.max_iter or _DEFAULT_MAX_ITER) >= _DEFAULT_MAX_ITER else ()

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        model = copy.copy(candidates[0])
        problem = model._problem(X, y, **fit_params)
        rows, found = model._solve(problem, candidates)
        for candidate in candidates:
            model.alpha = candidate.alpha
            if model._take(rows, problem.targets, found):
                candidate._import_state(model._export_state())
                yield candidate
