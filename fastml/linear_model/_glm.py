"""Generalised linear models."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_not_tiny, check_one_value, check_products, check_sample_weight
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_shaped
from fastml.linear_model._regressor import LinearRegressor, precision_of
from fastml_kernels.data.access import for_many_passes
from fastml_kernels.linear import glm
from fastml_kernels.linear.families import FAMILIES, LINKS
from fastml_kernels.linear.least_squares import Settings
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress

_RANGES = {"binomial": "from 0 to 1", "poisson": "zero or more", "gamma": "positive"}


def _offsets(offset: Any, n_rows: int) -> Floats:
    given = 0.0 if offset is None else offset
    return check_shaped(
        np.full(n_rows, given) if np.isscalar(given) else given, (n_rows,), "offset"
    )


class GeneralizedLinearModel(LinearRegressor):
    """A model in which link(mean of y) = X @ coef_ + intercept_ + offset, by Newton steps.

    The fit keeps every training row's mean in the family's range. With a link that can leave the
    range, such as the binomial's log link, the optimum may lie on its edge.

    Parameters
    ----------
    family : {"gaussian", "binomial", "poisson", "gamma"}, default="gaussian"
        The distribution of y. A binomial y is the share of successes, and its weight the trials.
    link : str, default=None
        None is the first of the family's. Gaussian: "identity", "log", "inverse". Binomial:
        "logit", "probit", "cloglog", "log", "identity". Poisson: "log", "identity", "sqrt".
        Gamma: "log", "inverse", "identity".
    tol : float, default=1e-10
        Stop when a step gains less than this share of the dispersion.
    max_iter : int, default=100
        The most steps.
    fit_intercept, n_jobs, verbose
        As in `LinearRegression`.

    Attributes
    ----------
    standard_errors_, intercept_standard_error_ : ndarray of shape (n_features,), and float
        From Fisher's information. A weight counts as so many rows. They are infinite for columns
        that depend on others, and NaN where X is too wide to give them.
    deviance_ : float
        Twice the log-likelihood that a perfect fit would add, at a dispersion of 1.
    dispersion_ : float
        1 for the binomial and Poisson families, and otherwise Pearson's estimate.
    link_, n_iter_ : str and int
        The link, and the steps.
    coef_, intercept_, n_features_in_, feature_names_in_
        As in `LinearRegression`.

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

    def _checked_targets(self, y: Any, n_rows: int) -> Floats:
        targets, family = check_one_value(y, n_rows, type(self).__name__), FAMILIES[self.family]
        check_products(largest := abs(targets).max(), "y")
        check_not_tiny(largest, "y")
        is_bad = (
            (targets < family.low)
            | (targets > family.high)
            | ((targets == 0) & (self.family == "gamma"))
        )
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
        """Fit dense or sparse rows. The offset is on the link's scale, such as ln exposure."""
        family = FAMILIES[self.family]
        self.link_ = self.link or family.links[0]
        if self.link_ not in family.links:
            raise ValueError(
                f"The {self.family} family takes the links {family.links}, not {self.link_!r}."
            )
        matrix = self._checked(for_many_passes(self._learn_columns(X)))
        targets = self._checked_targets(y, n_rows := matrix.shape[0])
        weights: Any = check_sample_weight(1.0 if sample_weight is None else sample_weight, n_rows)
        data = matrix, targets, weights, _offsets(offset, n_rows)
        problem = glm.Problem(*data, family, LINKS[self.link_], bool(self.fit_intercept))
        settings = Settings(precision=precision_of(matrix), needs_factor=True)
        with single_threaded_blas, progress("GLM", self.max_iter, self.verbose) as advance:
            found = glm.fit(problem, settings, self.tol, self.max_iter, self.n_jobs, advance)
        self.coef_, self.intercept_ = found.point[:-1], found.point[-1]
        self.standard_errors_, self.intercept_standard_error_ = found.errors[:-1], found.errors[-1]
        self.deviance_ = found.deviance
        self.dispersion_ = found.dispersion
        self.n_iter_ = found.n_iter
        if not found.has_optimum:
            warnings.warn(
                "No optimum exists: the columns separate some rows, whose means go to the edge of "
                "their range. Some coefficients only grow with more steps.",
                ConvergenceWarning,
                stacklevel=3,
            )
        elif not found.converged:
            self._warn_unconverged()
        return self

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> Floats:
        """Return each row's mean."""
        outputs = self._outputs(X)
        return LINKS[self.link_].mean(outputs + _offsets(offset, len(outputs)))
