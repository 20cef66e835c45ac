"""What the linear regressors share."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_products, check_sample_weight, check_values
from fastml._base.estimator import Estimator
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Array, Numbers
from fastml._shared.linear import checked_outputs
from fastml._warnings import warn
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.runtime.arrays import Floats, Matrix


def precision_of(X: Matrix) -> float:
    """Return the relative rounding error of X's values. Integers count as float64."""
    is_float32 = X.dtype.kind == "f" and X.dtype.itemsize == 4
    return float(np.finfo(np.float32 if is_float32 else np.float64).eps)


def intercepts_of(rows: CentredRows, coef: Floats) -> Floats:
    """Return the intercepts of the (n_features, n_targets) fit of the centred rows."""
    intercepts = rows.y_mean - rows.offset @ coef - rows.origin @ coef
    if not (np.isfinite(coef).all() and np.isfinite(intercepts).all()):
        raise ValueError("The coefficients overflow float64. Rescale X or y.")
    return intercepts


def warn_of_max_iter(model: Any, advice: str = "") -> None:
    """Warn the caller of `fit` that it stopped early."""
    message = f"{type(model).__name__} did not converge. Raise max_iter or tol.{advice}"
    warn(message, ConvergenceWarning)


class LinearRegressor(ScoredByR2, Estimator):
    """A regressor whose outputs are X @ coef_.T + intercept_."""

    _rules: ClassVar = {
        "fit_intercept": params.BOOLEAN,
        "verbose": params.VERBOSE,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {"coef_": Array("f", None), "intercept_": Numbers()}

    fit_intercept: bool
    verbose: int
    n_jobs: int | None
    coef_: Floats
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, sample_weight: Any, n_samples: int) -> tuple[Floats, Floats | None]:
        targets = check_values(y, n_samples, type(self).__name__)
        check_products(max(targets.max(), -targets.min()), "y")
        return targets, check_sample_weight(sample_weight, n_samples)

    def _set_coefficients(
        self, rows: CentredRows, coef: Floats, y: Floats, flattens: bool = False
    ) -> None:
        """Set `coef_` and `intercept_` from the (n_features, n_targets) fit of the centred rows.

        With `flattens`, a y of one column gives a flat `coef_` too.
        """
        intercepts = intercepts_of(rows, coef)
        is_flat = y.ndim == 1 or (flattens and y.shape[1] == 1)
        self.coef_ = coef[:, 0].copy() if is_flat else coef.T.copy()
        self.intercept_ = intercepts[0] if y.ndim == 1 else intercepts

    def _verify(self) -> None:
        *outputs, n_features = self.coef_.shape or [0]
        shapes = [tuple(outputs)] if outputs else [(), (1,)]
        self._require(len(outputs) < 2 and n_features == self.n_features_in_, "coef_")
        self._require(np.shape(self.intercept_) in shapes, "intercept_")

    def _outputs(self, X: ArrayLike) -> Floats:
        outputs = checked_outputs(self, self._conform(X), np.atleast_2d(self.coef_))
        return (outputs[:, 0] if np.ndim(self.coef_) == 1 else outputs) + self.intercept_

    def predict(self, X: ArrayLike) -> Floats:
        """Return the fitted value of each row."""
        return self._outputs(X)
