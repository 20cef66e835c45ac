"""Linear discriminant analysis."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from fastml._base import params
from fastml._base.checks import check_dense, check_not_tiny
from fastml._base.classes import encode_labels
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Maybe
from fastml._shared.centring import centred
from fastml._shared.distributions import check_shaped
from fastml._shared.linear import (
    GivesOdds,
    LinearClassifier,
    checked_outputs,
    require_memory_for_classes,
)
from fastml_kernels.projection.discriminant import (
    Classes,
    column_spreads,
    discriminants,
    ledoit_wolf,
    shrunk,
    spectrum,
)
from fastml_kernels.projection.shrinkage import Rule, shrunk_rule
from fastml_kernels.runtime.arrays import Floats, Matrix


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, GivesOdds, LinearClassifier
):
    """Gaussian classes that share a covariance, and Fisher's projection that parts them best.

    The covariance may be singular. A column in which the classes differ but do not vary is then
    the best of all. If the rows are too few to show the spread in every direction, as when there
    are more columns than rows, the covariance is shrunk and the probabilities are calibrated, both
    by leave-one-out cross-validation.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        All run the same method. As in scikit-learn, "svd" pools the rows' scatter and takes no
        shrinkage, the others pool the classes' covariances by their priors, and "eigen" projects X
        without centring it.
    shrinkage : float or "auto", default=None
        The share by which the covariance moves towards a sphere. "auto" is Ledoit and Wolf's.
        None shrinks only a covariance that has too few rows, and 0 never does.
    priors : array-like of shape (n_classes,), default=None
        The classes' probabilities. None is their shares of y.
    n_components : int, default=None
        The dimensions that `transform` gives. None is all: one fewer than the classes, at most.
    store_covariance : bool, default=False
        Keep `covariance_` with "svd" too.
    tol : float, default=1e-4
        The least spread within classes that a direction is taken to have, in standardised columns.
    covariance_estimator : estimator, default=None
        Its `covariance_` for each class's rows replaces theirs.
    n_jobs, verbose
        As in `LinearRegression`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    priors_, means_, xbar_ : ndarray
        The classes' probabilities and means, and the mean of those means.
    covariance_ : ndarray of shape (n_features, n_features)
        The shared covariance.
    scalings_ : ndarray of shape (n_features, min(n_classes - 1, n_features))
        The directions, best first. Along each, a class's variance is 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each one's share of the scatter between classes.

    Examples
    --------
    >>> from fastml.discriminant_analysis import LinearDiscriminantAnalysis
    >>> X, y = [[0, 0], [2, 0], [0, 9], [2, 9], [6, 0], [8, 0], [6, 9], [8, 9]], list("aaaabbbb")
    >>> model = LinearDiscriminantAnalysis().fit(X, y)
    >>> model.predict([[3, 50]]).tolist(), model.transform([[1, 0], [7, 0]]).round(6).tolist()
    (['a'], [[-3.0], [3.0]])
    """

    _rules: ClassVar = {
        "solver": params.one_of("svd", "lsqr", "eigen"),
        "shrinkage": params.one_of("auto") | params.real(0, 1, "[]") | params.NONE,
        "priors": params.ARRAY | params.NONE,
        "n_components": params.integer(1) | params.NONE,
        "store_covariance": params.BOOLEAN,
        "tol": params.real(0),
        "covariance_estimator": params.Rule("an estimator", lambda v: hasattr(v, "fit"))
        | params.NONE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        **{name: LinearClassifier._state[name] for name in ("classes_", "coef_", "intercept_")},
        "priors_": Array("f", ("classes",)),
        "means_": Array("f", ("classes", "columns")),
        "xbar_": Array("f", ("columns",)),
        "covariance_": Maybe(Array("f", ("columns", "columns"))),
        "scalings_": Array("f", ("columns", "directions")),
        "explained_variance_ratio_": Array("f", ("components",)),
    }
    solver: str
    shrinkage: Any
    priors: Any
    n_components: int | None
    store_covariance: bool
    tol: float
    covariance_estimator: Any

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def _check_settings(self, matrix: Matrix) -> None:
        check_dense(matrix, type(self).__name__)
        if self.solver == "svd" and self.shrinkage is not None:
            raise NotImplementedError(
                "shrinkage not supported with 'svd' solver. Pass solver='eigen'."
            )
        if self.solver == "svd" and self.covariance_estimator is not None:
            raise ValueError(
                "covariance estimator is not supported with svd solver. Try another solver"
            )
        if self.shrinkage and self.covariance_estimator is not None:
            raise ValueError(
                "covariance_estimator and shrinkage parameters are not None. "
                "Only one of the two can be set."
            )
        if (n_rows := matrix.shape[0]) == len(self.classes_):
            raise ValueError(
                "The number of samples must be more than the number of classes, "
                f"but n_samples={n_rows}."
            )
        if (self.n_components or 0) > min(len(self.classes_) - 1, matrix.shape[1]):
            raise ValueError("n_components cannot be larger than min(n_features, n_classes - 1).")

    def _priors(self, counts: Floats) -> Floats:
        priors = (
            counts if self.priors is None else check_shaped(self.priors, counts.shape, "priors")
        )
        if priors.min() < 0 or not priors.any():
            raise ValueError("priors must be non-negative, and not all zero.")
        if self.priors is not None and abs(priors.sum() - 1) > 1e-5:
            warnings.warn("The priors do not sum to 1. Renormalizing", stacklevel=4)
        return priors / priors.sum()

    def _of_class(self, classes: Classes, label: int) -> Floats:
        deviations = classes.deviations(label)
        if self.covariance_estimator is None:
            return ledoit_wolf(deviations)
        fitted = clone(self.covariance_estimator, safe=False)
        fitted.fit(deviations + self.means_[label])
        if not hasattr(fitted, "covariance_"):
            raise ValueError(f"{type(fitted).__name__} does not have a covariance_ attribute")
        return check_shaped(fitted.covariance_, (self.n_features_in_,) * 2, "covariance_")

    def _within(self, classes: Classes) -> tuple[Floats, bool]:
        """Return the covariance or, if that is smaller, its root, and which it is."""
        n_rows, d = classes.rows.source.shape
        if self.shrinkage == "auto" or self.covariance_estimator is not None:
            self.covariance_: Any = sum(
                p * self._of_class(classes, c) for c, p in enumerate(self.priors_)
            )
        elif self.solver != "svd" or self.store_covariance:
            self.covariance_ = shrunk(classes.covariance(self.priors_), self.shrinkage or 0)
        if self.solver != "svd":
            return self.covariance_, False
        if n_rows < d:
            return classes.deviations() / n_rows**0.5, True
        return classes.covariance(classes.counts / n_rows), False

    def _rule(self, classes: Classes, between: Floats) -> Rule:
        """Return the textbook's rule or, if the rows are too few for that, a shrunk one."""
        within, is_root = self._within(classes)
        peaks = abs(within).max(axis=0) if is_root else np.sqrt(within.diagonal())
        check_not_tiny(peaks + abs(between).max(axis=0), "X")
        found, rule = spectrum(within, between, is_root), None
        if self.shrinkage is None and self.covariance_estimator is None:
            rule = shrunk_rule(classes, between, found, column_spreads(within, is_root), self.tol)
        return rule or Rule(found.whitening(self.tol), 1.0, np.zeros(len(between)))

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit dense rows."""
        matrix = self._learn_columns(X)
        self.classes_, codes = encode_labels(y, matrix.shape[0], type(self).__name__)
        self._check_settings(matrix)
        require_memory_for_classes(len(self.classes_), matrix.shape[0], 64 * matrix.shape[1])
        with centred(self, matrix) as rows:
            classes = Classes(rows, codes)
            self.priors_ = self._priors(classes.counts)
            centre = self.priors_ @ classes.means
            self.means_, self.xbar_ = rows.origin + classes.means, rows.origin + centre
            white, confidence, noise = self._rule(classes, between := classes.means - centre)
            self.scalings_, ratios = discriminants(white, between, self.priors_)
            coef = confidence * (places := between @ white) @ white.T
            distances = np.square(places).sum(axis=1) - noise
            with np.errstate(divide="ignore"):
                levels = np.log(self.priors_) - confidence * distances / 2
            points = np.column_stack([coef, levels - coef @ centre - coef @ rows.origin])
        self._keep_points(points[1:] - points[:1] if len(points) == 2 else points)
        self.explained_variance_ratio_ = (ratios / (ratios.sum() or 1))[: self.n_components]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows' places along the best directions."""
        rows = self._conform(X)
        check_dense(rows, type(self).__name__)
        origin = None if self.solver == "eigen" else self.xbar_
        return checked_outputs(self, rows, self.scalings_.T[: self._n_features_out], origin=origin)
