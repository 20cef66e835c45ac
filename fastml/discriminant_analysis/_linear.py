"""Linear discriminant analysis."""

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
    LinearClassifier,
    LogitsMixin,
    checked_outputs,
    require_memory_for_classes,
)
from fastml._warnings import warn
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.collinear import Basis, collinear_basis
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.projection.lda import (
    MIN_STD,
    ClassStatistics,
    Spectrum,
    WithinCovariance,
    discriminants,
    ledoit_wolf,
    shrunk_covariance,
    spectrum_of,
)
from fastml_kernels.projection.shrinkage import DecisionRule, regularised_rule
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, LogitsMixin, LinearClassifier
):
    """Gaussian classes that share a covariance, and Fisher's projection that separates them best.

    The covariance may be singular. A column in which the classes differ but do not vary is then
    the best of all. If the rows are too few to show the variance in every direction, as when
    there are more columns than rows, the covariance is shrunk and the probabilities are calibrated,
    both by leave-one-out cross-validation.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        All run the same method, with scikit-learn's conventions: "svd" pools the rows' scatter and
        takes no shrinkage, the others pool the classes' covariances by their priors, and "eigen"
        projects X without centring it.
    shrinkage : float or "auto", default=None
        The weight of a multiple of the identity in the covariance. "auto" is Ledoit and Wolf's.
        None shrinks only a covariance that has too few rows, and 0 never does.
    priors : array-like of shape (n_classes,), default=None
        The classes' probabilities. None is their frequencies in y.
    n_components : int, default=None
        The dimensions that `transform` gives. None is all: one fewer than the classes, at most.
    store_covariance : bool, default=False
        Keep `covariance_` with "svd" too.
    tol : float, default=1e-4
        A floor on any direction's standard deviation within classes, in standardised features.
        The difference of features that nearly cancel is standardised as a feature of its own.
    covariance_estimator : estimator, default=None
        Its `covariance_` for each class's rows replaces theirs.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        The coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    priors_ : ndarray of shape (n_classes,)
        The classes' probabilities.
    means_ : ndarray of shape (n_classes, n_features)
        The classes' means.
    xbar_ : ndarray of shape (n_features,)
        The mean of those means, weighted by the priors.
    covariance_ : ndarray of shape (n_features, n_features)
        The shared covariance. "svd" keeps it only with `store_covariance`.
    scalings_ : ndarray of shape (n_features, min(n_classes - 1, n_features))
        The directions, best first. Along each, a class's variance is 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each one's fraction of the variance between classes.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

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
        if matrix.shape[0] == len(self.classes_):
            raise ValueError(
                "The number of samples must be more than the number of classes, "
                f"but n_samples={matrix.shape[0]}."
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
            warn("The priors do not sum to 1. Renormalizing")
        return priors / priors.sum()

    def _class_covariance(self, classes: ClassStatistics, label: int) -> Floats:
        deviations = classes.deviations(label)
        if self.covariance_estimator is None:
            return ledoit_wolf(deviations)
        fitted = clone(self.covariance_estimator, safe=False)
        fitted.fit(deviations + self.means_[label])
        if not hasattr(fitted, "covariance_"):
            raise ValueError(f"{type(fitted).__name__} does not have a covariance_ attribute")
        return check_shaped(fitted.covariance_, (self.n_features_in_,) * 2, "covariance_")

    def _pooled_covariance(self, classes: ClassStatistics) -> WithinCovariance:
        """Return the covariance within classes by the solver's convention, with no shrinkage."""
        n_samples, n_features = classes.rows.source.shape
        if self.solver != "svd":
            return WithinCovariance(classes.pooled_covariance(self.priors_))
        if n_samples < n_features:
            return WithinCovariance(classes.deviations() / n_samples**0.5, is_factor=True)
        return WithinCovariance(classes.pooled_covariance(classes.counts / n_samples))

    def _within_covariance(self, classes: ClassStatistics) -> WithinCovariance:
        """Return the covariance within classes, and set `covariance_` if it is to be kept."""
        if self.shrinkage == "auto" or self.covariance_estimator is not None:
            self.covariance_: Any = sum(
                prior * self._class_covariance(classes, label)
                for label, prior in enumerate(self.priors_)
            )
        elif self.solver != "svd" or self.store_covariance:
            pooled = classes.pooled_covariance(self.priors_)
            self.covariance_ = shrunk_covariance(pooled, self.shrinkage or 0)
        if self.solver != "svd":
            return WithinCovariance(self.covariance_)
        return self._pooled_covariance(classes)

    def _rule_in_basis(self, matrix: Matrix, basis: Basis, labels: Ints) -> DecisionRule:
        """Return the rule that rotated rows give, in which no features nearly cancel."""
        source = ArrayRows(basis.transform(matrix), None, self.n_jobs)
        classes = ClassStatistics(CentredRows(source), labels)
        centred_means = classes.means - self.priors_ @ classes.means
        within = self._pooled_covariance(classes)
        spectrum = spectrum_of(within, centred_means)
        rule = self._rule_of(classes, centred_means, spectrum, within.feature_stds())
        return rule._replace(whitening=basis.expand(rule.whitening.T).T)

    def _decision_rule(
        self, matrix: Matrix, classes: ClassStatistics, centred_means: Floats
    ) -> DecisionRule:
        """Return the rule of these rows. Features that nearly cancel are rotated first."""
        within = self._within_covariance(classes)
        stds = within.feature_stds()
        magnitudes = abs(within.matrix).max(axis=0) if within.is_factor else stds
        check_not_tiny(magnitudes + abs(centred_means).max(axis=0), "X")
        spectrum = spectrum_of(within, centred_means)
        is_pooled = not self.shrinkage and self.covariance_estimator is None
        if is_pooled and spectrum.stds.min() < max(self.tol, MIN_STD):
            basis = collinear_basis(classes.rows.source, Penalty(), FREE_INTERCEPT)
            if basis is not None:
                return self._rule_in_basis(matrix, basis, classes.labels)
        return self._rule_of(classes, centred_means, spectrum, stds)

    def _rule_of(
        self, classes: ClassStatistics, centred_means: Floats, spectrum: Spectrum, stds: Floats
    ) -> DecisionRule:
        """Return the rule of plain LDA or, if the rows are too few for that, a regularised one."""
        if self.shrinkage is None and self.covariance_estimator is None:
            rule = regularised_rule(classes, centred_means, spectrum, stds, self.tol)
            if rule is not None:
                return rule
        return DecisionRule(
            spectrum.whitening(self.tol), inverse_temperature=1.0, bias=np.zeros(len(centred_means))
        )

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the classes' means, their shared covariance and the discriminant directions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, which must be dense, finite, and more than the classes.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        matrix = self._learn_columns(X)
        self.classes_, labels = encode_labels(y, matrix.shape[0], type(self).__name__)
        self._check_settings(matrix)
        require_memory_for_classes(len(self.classes_), matrix.shape[0], 64 * matrix.shape[1])
        with centred(self, matrix) as rows:
            classes = ClassStatistics(rows, labels)
            self.priors_ = self._priors(classes.counts)
            centre = self.priors_ @ classes.means
            self.means_, self.xbar_ = rows.origin + classes.means, rows.origin + centre
            centred_means = classes.means - centre
            rule = self._decision_rule(matrix, classes, centred_means)
            self.scalings_, ratios = discriminants(rule.whitening, centred_means, self.priors_)
            whitened_means = centred_means @ rule.whitening
            coef = rule.inverse_temperature * whitened_means @ rule.whitening.T
            distances = np.square(whitened_means).sum(axis=1) - rule.bias
            with np.errstate(divide="ignore"):
                scores_at_centre = np.log(self.priors_) - rule.inverse_temperature * distances / 2
            intercept = scores_at_centre - coef @ centre - coef @ rows.origin
        if len(self.classes_) == 2:  # one output: the second class's log-odds
            coef, intercept = coef[1:] - coef[:1], intercept[1:] - intercept[:1]
        self.coef_, self.intercept_ = coef, intercept
        self.explained_variance_ratio_ = (ratios / (ratios.sum() or 1))[: self.n_components]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the rows' coordinates along the discriminant directions."""
        rows = self._conform(X)
        check_dense(rows, type(self).__name__)
        origin = None if self.solver == "eigen" else self.xbar_
        return checked_outputs(self, rows, self.scalings_.T[: self._n_features_out], origin=origin)
