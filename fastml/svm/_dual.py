"""The bases of the machines on the dual solver: its settings, its warnings, and paths of fits."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import fits
from fastml._base.schema import for_users
from fastml._base.sharing import FitsPaths
from fastml._base.state import Rows, Value
from fastml._shared.kernel_machine import KernelMachine
from fastml._shared.linear import warn_unconverged
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.machines import FittedMachine
from fastml_kernels.svm.pairs import PairSolutions
from fastml_kernels.svm.solver import DualSolution, SolverSettings

C_RULE = params.real(0, ends="(]")
NU_RULE = params.real(0, 1, ends="(]")


def margin(squared_norm: Floats | float) -> Floats:
    """Return the margin's width, 2 / |w|. With an indefinite kernel, |w|² may not be positive."""
    with np.errstate(divide="ignore"):
        return 2 / np.sqrt(np.where(squared_norm > 0, squared_norm, 0.0))


class SupportVectorMachine(KernelMachine):
    """A kernel machine that is fitted by solving the SVM's dual problem."""

    _rules: ClassVar = {
        **KernelMachine._rules,
        "tol": params.real(0, ends="()"),
        "shrinking": params.BOOLEAN,
        "max_iter": params.integer(-1),
    }
    _state: ClassVar = {
        **KernelMachine._state,
        "dual_coef_": Rows(("opponents", "vectors")),
        "fit_status_": Value(int),
    }
    _derived: ClassVar[tuple[str, ...]] = (*KernelMachine._derived, "shape_fit_")
    # What makes the solver's problem easier, besides scaled columns.
    _easier: ClassVar = "lower C"

    tol: float
    shrinking: bool
    max_iter: int

    def _solver_settings(self) -> SolverSettings:
        return SolverSettings(
            tol=float(self.tol),
            max_iter=min(int(self.max_iter), 2**62),
            shrinking=bool(self.shrinking),
            cache_bytes=self._cache_bytes,
            n_threads=self._n_threads,
        )

    def _describe_cap(self) -> str:
        """Return why the dual coefficients have reached the limit of float64."""
        C = getattr(self, "C", None)
        if C is None:
            return "The kernel's values are too large for float64."
        if np.inf == C:
            return "No hard margin fits these rows: give C a finite value."
        return "C is too large for float64 with a kernel of this size: lower it."

    def _finish_fit(
        self, gram: Gram, support: Ints, dual_coef: Floats, solved: DualSolution | PairSolutions
    ) -> None:
        """Keep the support vectors and their coefficients, and warn if a problem is unsolved."""
        is_sparse = sparse.issparse(getattr(self, "_vectors", None))
        self.dual_coef_ = for_users(sparse.csr_array(dual_coef)) if is_sparse else dual_coef
        self._keep_support(gram, support)
        reached_cap = np.any(solved.reached_cap)
        converged = np.all(solved.converged)
        self.fit_status_ = int(reached_cap or not converged)
        if reached_cap:
            warn_unconverged(self._describe_cap())
        elif not converged:
            violation = np.max(solved.kkt_violation)
            warn_unconverged(
                f"Solver terminated early (max_iter={self.max_iter}). ",
                f" Or {self._easier}, or set a higher max_iter. "
                f"The KKT violation is {violation:.3g}.",
            )

    def _derive(self) -> None:
        self.shape_fit_: tuple[int, ...] = (self._n_rows, self.n_features_in_)
        if self.n_features_in_ == 0:  # a callable kernel's samples need not be vectors
            self.shape_fit_ = (self._n_rows,)
        super()._derive()


class SingleOutputMachine(SupportVectorMachine):
    """A machine with one function f, and so one dual problem."""

    _state: ClassVar = {
        **SupportVectorMachine._state,
        "n_iter_": Value(int),
        "dual_objective_": Value(float),
        "kkt_violation_": Value(float),
    }
    _derived: ClassVar[tuple[str, ...]] = (*SupportVectorMachine._derived, "n_support_")

    def _weights(self, sample_weight: ArrayLike | None) -> Floats:
        weights = check_sample_weight(sample_weight, self._n_rows)
        return np.ones(self._n_rows) if weights is None else weights

    def _publish(self, gram: Gram, fitted: FittedMachine) -> None:
        solution = fitted.solution
        self.intercept_ = np.array([solution.intercept])
        self.n_iter_ = solution.n_steps
        self.kkt_violation_ = solution.kkt_violation
        self.dual_objective_ = -solution.objective
        self._finish_fit(gram, fitted.support, solution.beta[None], solution)

    def _dual_coef_by_output(self) -> Matrix:
        return self.dual_coef_.T

    def _derive(self) -> None:
        self._require(len(self.intercept_) == 1, "intercept_")
        self.n_support_ = np.array([len(self.support_)], np.int32)
        super()._derive()


class SupervisedMachine(FitsPaths, SupportVectorMachine):
    """A machine that is solved for a path of one parameter's values. A fit is a path of one."""

    _path_param: ClassVar = "C"

    def _solve_path(
        self, gram: Gram, y: ArrayLike, sample_weight: ArrayLike | None, path: Sequence[float]
    ) -> Iterator[Any]:
        """Check the targets, keep what all the values share, and return their solutions."""
        raise NotImplementedError

    def _publish(self, gram: Gram, fitted: Any) -> None:
        """Set the fitted attributes that come from one of those solutions."""
        raise NotImplementedError

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse data, or a precomputed kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. For "precomputed", their dense (n_samples, n_samples) kernel
            matrix. For a callable kernel, any sequence of samples that it takes.
        y : array-like of shape (n_samples,)
            A classifier's labels, or a regressor's targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies the upper bound of each sample's alpha. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        gram = self._training_gram(X)
        path = [float(getattr(self, self._path_param))]
        (fitted,) = self._solve_path(gram, y, sample_weight, path)
        self._publish(gram, fitted)
        return self

    def _path_params(self) -> tuple[str, ...]:
        # The start decides where a fit ends if its steps are limited, or if it is not convex.
        is_convex = self.kernel in ("linear", "rbf", "laplacian") or (
            self.kernel == "poly" and self.coef0 >= 0
        )
        return (self._path_param,) if is_convex and self.max_iter < 0 else ()

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        rising = sorted(candidates, key=lambda model: getattr(model, cls._path_param))
        path = [float(getattr(model, cls._path_param)) for model in rising]
        common = clone(rising[0])
        gram = common._training_gram(X)
        solutions = common._solve_path(gram, y, path=path, **{"sample_weight": None, **fit_params})
        for model, fitted in zip(rising, solutions, strict=True):
            yield model._take_solution(common, gram, fitted)

    @fits
    def _take_solution(self, common: Self, gram: Gram, fitted: Any) -> Self:
        """Become the model of one solution on a path, for which `common` has read the data."""
        for name in vars(common).keys() & set(common._fitted_names()):
            setattr(self, name, getattr(common, name))
        self._publish(gram, fitted)
        return self
