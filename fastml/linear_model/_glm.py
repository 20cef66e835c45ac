"""Generalised linear models."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_not_tiny, check_one_value, check_products, check_sample_weight
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_shaped
from fastml._warnings import warn
from fastml.linear_model._regressor import LinearRegressor, precision_of, warn_of_max_iter
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.linear.glm import fit_glm
from fastml_kernels.linear.irls import GLMProblem
from fastml_kernels.losses.families import FAMILIES
from fastml_kernels.losses.links import LINKS
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress

_RANGES = {"binomial": "from 0 to 1", "poisson": "zero or more", "gamma": "positive"}


def _check_offset(offset: Any, n_samples: int) -> Floats:
    """Return an offset for each row, from None, a number or an array."""
    if offset is None:
        offset = 0.0
    if np.isscalar(offset):
        offset = np.full(n_samples, offset)
    return check_shaped(offset, (n_samples,), "offset")


class GeneralizedLinearModel(LinearRegressor):
    """A model in which ``link(mean of y) = X @ coef_ + intercept_ + offset``.

    It is fitted by iteratively reweighted least squares (IRLS), which is Newton's method.
    The fit keeps every training row's mean in the family's range. With a link that can leave the
    range, such as the binomial's log link, the optimum may lie on its boundary.

    Parameters
    ----------
    family : {"gaussian", "binomial", "poisson", "gamma"}, default="gaussian"
        The distribution of y. A binomial y is the fraction of successes, and its weight the number
        of trials.
    link : str, default=None
        None is the first of the family's. Gaussian: "identity", "log", "inverse". Binomial:
        "logit", "probit", "cloglog", "log", "identity". Poisson: "log", "identity", "sqrt".
        Gamma: "log", "inverse", "identity".
    fit_intercept : bool, default=True
        Whether there is an intercept.
    tol : float, default=1e-10
        Stop when a step would lower the deviance by less than this fraction of the dispersion.
    max_iter : int, default=100
        The maximum number of IRLS iterations.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients, on the link's scale.
    intercept_ : float
        The intercept.
    standard_errors_ : ndarray of shape (n_features,)
        The coefficients' standard errors, from the Fisher information. They are infinite for
        columns that depend on others, and NaN where X is too wide to give them.
    intercept_standard_error_ : float
        The intercept's standard error.
    deviance_ : float
        Twice the log-likelihood that a perfect fit would add, at a dispersion of 1.
    dispersion_ : float
        1 for the binomial and Poisson families, and otherwise Pearson's estimate.
    link_ : str
        The link that was used.
    n_iter_ : int
        The number of IRLS iterations.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import GeneralizedLinearModel
    >>> claims, years = [10, 40], [5, 10]
    >>> model = GeneralizedLinearModel("poisson").fit([[0], [1]], claims, offset=np.log(years))
    >>> model.predict([[0], [1]]).round(6).tolist(), model.standard_errors_.round(3).tolist()
    ([2.0, 4.0], [0.354])
    """

    _rules: ClassVar = {
        **LinearRegressor._rules,
        "family": params.one_of(*FAMILIES),
        "link": params.one_of(*LINKS) | params.NONE,
        "tol": params.real(0),
        "max_iter": params.integer(1),
    }
    _state: ClassVar = {
        **LinearRegressor._state,
        "standard_errors_": Array("f", ("columns",)),
        **dict.fromkeys(("intercept_standard_error_", "deviance_", "dispersion_"), Value(float)),
        "link_": Value(str),
        "n_iter_": Value(int),
    }
    family: str
    link: str | None
    tol: float
    max_iter: int

    def __init__(
        self,
        family: str = "gaussian",
        link: str | None = None,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 100,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags

    def _verify(self) -> None:
        super()._verify()
        self._require(self.link_ in LINKS, "link_")

    def _checked_targets(self, y: Any, n_samples: int) -> Floats:
        targets = check_one_value(y, n_samples, type(self).__name__)
        largest = abs(targets).max()
        check_products(largest, "y")
        check_not_tiny(largest, "y")
        family = FAMILIES[self.family]
        is_bad = (targets < family.min_mean) | (targets > family.max_mean)
        if self.family == "gamma":
            is_bad |= targets == 0
        if is_bad.any():
            raise ValueError(
                f"For the {self.family} family, y must be {_RANGES[self.family]}, "
                f"but row {is_bad.argmax()} is {targets[is_bad.argmax()]}."
            )
        return targets

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit dense or sparse rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The targets: from 0 to 1 for "binomial", zero or more for "poisson", and positive for
            "gamma".
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as so many rows, in the standard errors too. None is 1 for every row.
        offset : float or array-like of shape (n_samples,), default=None
            Added to each row's linear predictor, such as the logarithm of its exposure. None is 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        family = FAMILIES[self.family]
        self.link_ = self.link or family.links[0]
        if self.link_ not in family.links:
            raise ValueError(
                f"The {self.family} family takes the links {family.links}, not {self.link_!r}."
            )
        matrix = self._checked(for_many_passes(self._learn_columns(X)))
        n_samples = matrix.shape[0]
        targets = self._checked_targets(y, n_samples)
        weights = check_sample_weight(sample_weight, n_samples)
        problem = GLMProblem(
            X=matrix,
            y=targets,
            sample_weight=np.ones(n_samples) if weights is None else weights,
            offset=_check_offset(offset, n_samples),
            family=family,
            link=LINKS[self.link_],
            fit_intercept=bool(self.fit_intercept),
            precision=precision_of(matrix),
        )
        with single_threaded_blas, progress("GLM", self.max_iter, self.verbose) as advance:
            fit = fit_glm(problem, self.tol, self.max_iter, self.n_jobs, advance)
        self.coef_, self.intercept_ = fit.params[:-1], fit.params[-1]
        self.standard_errors_ = fit.standard_errors[:-1]
        self.intercept_standard_error_ = fit.standard_errors[-1]
        self.deviance_ = fit.deviance
        self.dispersion_ = fit.dispersion
        self.n_iter_ = fit.n_iter
        if not fit.has_optimum:
            warn(
                "No optimum exists: the columns separate some rows, whose means go to the end of "
                "their range. Some coefficients only grow with more iterations.",
                ConvergenceWarning,
            )
        elif not fit.converged:
            warn_of_max_iter(self)
        return self

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> Floats:
        """Return each row's mean.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        offset : float or array-like of shape (n_samples,), default=None
            Added to each row's linear predictor, such as the logarithm of its exposure. None is 0.

        Returns
        -------
        means : ndarray of shape (n_samples,)
            The means, on the scale of y.
        """
        outputs = self._outputs(X)
        return LINKS[self.link_].inverse(outputs + _check_offset(offset, len(outputs)))
