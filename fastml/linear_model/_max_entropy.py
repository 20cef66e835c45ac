"""The maximum-entropy classifier."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.categories import native
from fastml._base.checks import check_dense, check_products, check_sample_weight
from fastml._base.classes import CLASSES, encode_labels, indices_among, require_two, sorted_classes
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Value
from fastml._shared.linear import LogitsMixin, require_memory_for_classes
from fastml._shared.tokens import Closed, Vocabulary, encode
from fastml.linear_model._logistic import warn_unless_optimal
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linear.collinear import collinear_basis, fit_in_basis
from fastml_kernels.linear.max_entropy import MaxEntProblem
from fastml_kernels.linear.multinomial import multinomial
from fastml_kernels.linear.outliers import (
    Outliers,
    find_outliers,
    fit_by_continuation,
    outlier_features,
)
from fastml_kernels.linear.plan import MILD_OUTLIER_DISTANCE
from fastml_kernels.linear.problem import LinearFit, LogisticSettings
from fastml_kernels.linear.separation import BYTES_PER_OUTPUT, fit_and_check_separation
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance, progress

_FUNCTIONS = params.Rule(
    "a list of functions f(x, y)", lambda v: isinstance(v, list | tuple) and all(map(callable, v))
)


def _are_dicts(X: Any) -> bool:
    is_list = (
        isinstance(X, list | tuple)
        or getattr(X, "ndim", 0) == 1
        or nw.dependencies.is_into_series(X)
    )
    return is_list and not sparse.issparse(X) and isinstance(next(iter(X), None), Mapping)


def _items(X: Any) -> list[Any]:
    check_dense(X, "A list of functions")
    items = nw.from_native(X).rows(named=True) if nw.dependencies.is_into_dataframe(X) else list(X)
    if not items:
        raise ValueError("X has 0 sample(s), while a minimum of 1 is required.")
    return items


def _feature_matrix(functions: Any, items: list[Any], classes: list[Any]) -> Matrix:
    """Return f(x, y) for each class and then each item, with a column for each function."""
    columns = [sparse.csc_array((len(items) * len(classes), 0))]
    for j, function in enumerate(functions):
        values = np.array([function(x, y) for y in classes for x in items])
        if values.ndim != 1 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise ValueError(
                f"features[{j}] must return a finite number or a bool for every x and y."
            )
        check_products(abs(values.astype(float)).max(), f"features[{j}]")
        columns.append(sparse.csc_array(values[:, None], dtype=float))
    return sparse.hstack(columns, "csr")


class MaxEntClassifier(LogitsMixin, ScoredByAccuracy, Estimator):
    """The classifier of greatest entropy among those that expect each feature's observed sum.

    P(y | x) is proportional to exp Σ w·f(x, y). X may be a matrix, whose columns are each paired
    with each class. It may be a list of dicts: ``{"sky": "blue", "wind": 2.5}`` has the columns
    ``sky:blue`` and ``wind``. Or give the features as functions. With none, all classes are equal.

    Parameters
    ----------
    features : list of callables, default=None
        Functions f(x, y) of an item of X, which may be anything, and a label. A frame's items are
        dicts.
    classes : array-like, default=None
        All the labels, if y may lack some.
    solver : {"bfgs", "iis"}, default="bfgs"
        A quasi-Newton method, or improved iterative scaling, which takes no negative feature and
        needs far more iterations. Columns that nearly cancel are always fitted by "bfgs".
    alpha : float, default=0.0
        Adds ``alpha * sum(w**2) / 2`` to the negative log-likelihood.
    tol : float, default=1e-7
        The tolerance on the difference of expected and observed sums, relative to their noise.
    max_iter : int, default=10000
        The maximum number of iterations.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (n_classes, n_features), or (n_functions,)
        The coefficients w.
    attributes_ : list of str or None
        The columns' names, if X was dicts.
    n_iter_ : int
        The number of iterations.
    n_features_in_ : int
        The number of columns, or of functions.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X was a frame.

    Examples
    --------
    >>> from fastml.linear_model import MaxEntClassifier
    >>> model = MaxEntClassifier([lambda x, y: y in "AB"], classes=list("ABCDE"))
    >>> model.fit([None] * 10, list("AAACCCCCCC")).predict_proba([None]).round(3).tolist()
    [[0.15, 0.15, 0.233, 0.233, 0.233]]
    """

    _rules: ClassVar = {
        "features": _FUNCTIONS | params.NONE,
        "classes": params.ARRAY | params.NONE,
        "solver": params.one_of("bfgs", "iis"),
        "alpha": params.real(0),
        "tol": params.real(0),
        "max_iter": params.integer(1),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "classes_": CLASSES,
        "coef_": Array("f", None),
        "attributes_": Value(list | None),
        "n_iter_": Value(int),
    }
    _derived: ClassVar = ("_vocabulary",)
    features: Any
    classes: Any
    solver: str
    alpha: float
    tol: float
    max_iter: int
    n_jobs: int | None
    verbose: int
    coef_: Floats
    attributes_: list[str] | None

    def __init__(
        self,
        features: Any = None,
        *,
        classes: Any = None,
        solver: str = "bfgs",
        alpha: float = 0.0,
        tol: float = 1e-7,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.positive_only = True, self.solver == "iis"
        return tags

    def _verify(self) -> None:
        if self.features is None:
            shape: tuple[int, ...] = len(self.classes_), self.n_features_in_
        else:
            shape = (len(self.features),)
        self._require(self.coef_.shape == shape, "coef_")

    def _derive(self) -> None:
        self._vocabulary = Closed((name, j) for j, name in enumerate(self.attributes_ or ()))

    def _check_rows(self, X: Any, reset: bool) -> Matrix:
        if not reset and _are_dicts(X) != (self.attributes_ is not None):
            kind = "a matrix" if _are_dicts(X) else "dicts"
            raise TypeError(f"The model was fitted on {kind}, and needs the same.")
        if not _are_dicts(X):
            rows = self._learn_columns(X) if reset else self._conform(X)
        else:
            vocabulary = Vocabulary() if reset else self._vocabulary
            rows = encode([X], vocabulary, is_flat=True).X
            if reset:
                self.attributes_ = list(vocabulary)
                self._adopt(Schema(rows.shape[1], None, {}))
        return self._checked(rows)

    def _encode_labels(self, y: Any, n_samples: int) -> Ints:
        present, codes = encode_labels(y, n_samples, type(self).__name__)
        self.classes_ = present if self.classes is None else sorted_classes(self.classes)
        require_two(self.classes_)
        return indices_among(self.classes_, present)[codes]

    def _bytes_per_class(self, data: Any) -> int:
        if self.features is not None:
            return BYTES_PER_OUTPUT * len(data)
        if self.solver == "iis":
            return 80 * data.size + BYTES_PER_OUTPUT * data.shape[0]
        return 400 * data.shape[1] + (0 if self.alpha else BYTES_PER_OUTPUT * data.shape[0])

    def _fit_rows(
        self,
        outliers: Outliers | None,
        data: Matrix,
        start: Floats | None,
        *,
        solver: str,
        codes: Ints,
        weights: Floats,
        advance: Advance,
    ) -> LinearFit:
        """Fit X, or the feature functions' matrix. Each row of the result is (w, intercept 0)."""
        n_classes = len(self.classes_)
        settings = LogisticSettings(
            penalty=Penalty(l2=float(self.alpha)),
            intercept_scale=0.0,
            tol=min(self.tol, 1),
            max_iter=self.max_iter,
            outlier_features=outlier_features(outliers),
        )
        if self.features is None and solver == "bfgs":
            source = ArrayRows(for_many_passes(data), weights, self.n_jobs)

            def solve(tol: float, max_iter: int, start: Any) -> LinearFit:
                own = settings._replace(tol=tol, max_iter=max_iter)
                return multinomial(source, codes, n_classes, own, start, self.n_jobs, advance)

            def outputs(candidate: Floats) -> Floats:
                return linear_outputs(data, candidate[:, :-1], np.transpose, self.n_jobs)

            return fit_and_check_separation(solve, outputs, codes, weights, settings, start)
        F = data
        if self.features is None:
            F = sparse.block_diag([csr_of(data).astype(float)] * n_classes, "csr")
        problem = MaxEntProblem(F, codes, weights, self.alpha)
        method = problem.bfgs if solver == "bfgs" else problem.iterative_scaling

        def solve_from(tol: float, max_iter: int, coef: Floats | None) -> LinearFit:
            return LinearFit(
                *method(np.zeros(F.shape[1]) if coef is None else coef, tol, max_iter, advance)
            )

        found = fit_and_check_separation(
            solve_from,
            lambda coef: problem.scores(coef).T,
            codes,
            weights,
            settings,
            None if start is None else start[:, :-1].reshape(-1),
        )
        coef = found.params.reshape(n_classes if self.features is None else 1, -1)
        return found._replace(params=np.pad(coef, ((0, 0), (0, 1))))

    def _solve(self, data: Matrix, codes: Ints, weights: Floats, advance: Advance) -> LinearFit:
        """Run `_fit_rows`, with continuation for outliers and a basis for collinear features."""
        largest, penalty = max_abs(data, self.n_jobs), Penalty(l2=float(self.alpha))
        outliers = find_outliers(data, largest, MILD_OUTLIER_DISTANCE)
        fit = partial(self._fit_rows, codes=codes, weights=weights, advance=advance)

        def fit_stage(rows: Matrix, start: Floats | None) -> LinearFit:
            basis = collinear_basis(ArrayRows(rows, None, self.n_jobs), penalty, 0.0, largest)
            if basis is None:
                return fit(outliers, rows, start, solver=self.solver)
            by_bfgs = partial(fit, solver="bfgs")  # iterative scaling takes no negative difference
            return fit_in_basis(by_bfgs, rows, basis, MILD_OUTLIER_DISTANCE, start)

        return fit_by_continuation(fit_stage, data, outliers)

    @fits
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a matrix, a list of dicts, or the items that `features` take.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or list
            The rows, or a dict for each row. With `features`, any n_samples items.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's log-likelihood. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self.attributes_ = None
        if self.features is None:
            data = self._check_rows(X, reset=True)
            n_samples = data.shape[0]
        else:
            data = _items(X)
            n_samples = len(data)
            self._adopt(Schema(max(1, len(self.features)), None, {}))
        codes = self._encode_labels(y, n_samples)
        weights: Any = check_sample_weight(
            1.0 if sample_weight is None else sample_weight, n_samples
        )
        require_memory_for_classes(len(self.classes_), n_samples, self._bytes_per_class(data))
        if self.features is not None:
            data = _feature_matrix(self.features, data, list(map(native, self.classes_)))
        if self.solver == "iis" and data.size and data.min() < 0:
            raise ValueError(
                "Negative values in data: iterative scaling takes none. Use solver='bfgs'."
            )
        with single_threaded_blas, progress("MaxEnt", self.max_iter, self.verbose) as advance:
            found = self._solve(data, codes, weights, advance)
        coef = found.params[:, :-1].copy()
        self.coef_ = coef if self.features is None else coef[0]
        self.n_iter_ = found.n_iter
        warn_unless_optimal(self, found, "Set alpha above zero.")
        return self

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        if self.features is None:
            return linear_outputs(
                self._check_rows(X, reset=False), self.coef_, np.transpose, self.n_jobs
            )
        F = _feature_matrix(self.features, _items(X), list(map(native, self.classes_)))
        return (F @ self.coef_).reshape(len(self.classes_), -1).T

    def decision_function(self, X: Any) -> Floats:
        """Return Σ w·f(x, y) for each class. With two classes, the log-odds of the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class, the first of equals."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]
