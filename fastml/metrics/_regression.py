"""Regression metrics."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from fastml._base import params
from fastml._base.checks import check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml._shared.score_input import as_numbers, check_same_length
from fastml._warnings import warn
from fastml_kernels.metrics.errors import mean_residuals
from fastml_kernels.runtime.arrays import Floats

_AVERAGES = ("raw_values", "uniform_average")
_SHARED = """y_true, y_pred : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true and the predicted targets.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each.
    multioutput : str or array-like of shape (n_outputs,), default="uniform_average"
        The weights with which the outputs' scores are averaged. "uniform_average" weighs them
        equally, and "raw_values" gives each output's own score."""


class _Errors(NamedTuple):
    """The checked targets and weights, and each output's mean absolute and squared error."""

    true: Floats
    weights: Floats | None
    absolute: Floats
    squared: Floats


def _errors(y_true: Any, y_pred: Any, sample_weight: Any) -> _Errors:
    y_true, y_pred, sample_weight = compute_together(
        y_true=y_true, y_pred=y_pred, sample_weight=sample_weight
    )
    true, predicted = as_numbers(y_true, "y_true"), as_numbers(y_pred, "y_pred")
    check_same_length(true, predicted)
    true, predicted = true.reshape(len(true), -1), predicted.reshape(len(true), -1)
    if true.shape != predicted.shape or not true.size:
        raise ValueError(
            f"y_true and y_pred have different number of output "
            f"({true.shape[1]}!={predicted.shape[1]})"
        )
    weights = check_sample_weight(sample_weight, len(true))
    residuals = mean_residuals(true, predicted, weights)
    if not np.isfinite(residuals).all():  # one of these says where, unless the squares overflowed
        finite_matrix(true, "y_true")
        finite_matrix(predicted, "y_pred")
    return _Errors(
        true=true, weights=weights, absolute=residuals.absolute, squared=residuals.squared
    )


def _average_outputs(name: str, scores: Floats, multioutput: Any, *other_choices: str) -> Any:
    rule = params.one_of(*_AVERAGES, *other_choices) | params.ARRAY | params.NONE
    params.check_params(name, {"multioutput": rule}, {"multioutput": multioutput})
    if multioutput is None or isinstance(multioutput, str):
        return scores if multioutput == "raw_values" else float(scores.mean())
    if np.shape(multioutput) != scores.shape or len(scores) == 1:
        raise ValueError(
            f"There must be equally many custom weights ({np.size(multioutput)}) as outputs "
            f"({len(scores)}), and several outputs."
        )
    return float(np.average(scores, weights=check_sample_weight(multioutput, len(scores))))


@documented(shared=_SHARED)
def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the mean of (y_true − y_pred)².

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import mean_squared_error
    >>> mean_squared_error([1, 2], [1, 5])
    4.5
    """
    return _average_outputs(
        "mean_squared_error", _errors(y_true, y_pred, sample_weight).squared, multioutput
    )


@documented(shared=_SHARED)
def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the mean of the absolute errors.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from fastml.metrics import mean_absolute_error
    >>> mean_absolute_error([1, 2], [1, 5])
    1.5
    """
    return _average_outputs(
        "mean_absolute_error", _errors(y_true, y_pred, sample_weight).absolute, multioutput
    )


@documented(shared=_SHARED)
def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return 1 − the mean squared error over the variance of y_true.

    Parameters
    ----------
    {shared}
        "variance_weighted" weighs them by their variances.
    force_finite : bool, default=True
        Whether a constant y_true scores 1 if it is predicted exactly and 0 if not, rather than NaN
        and −∞.

    Examples
    --------
    >>> from fastml.metrics import r2_score
    >>> r2_score([0, 4], [1, 3])
    0.75
    """
    params.check_params("r2_score", {"force_finite": params.BOOLEAN}, locals())
    true, weights, _, errors = _errors(y_true, y_pred, sample_weight)
    if len(true) < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warn(message, UndefinedMetricWarning)
        return float("nan")
    origin = true[0 if weights is None else weights.argmax()]  # so that a constant has no variance
    mean = origin + mean_residuals(true, origin, weights).signed
    shift, _, variances = mean_residuals(true, mean, weights)
    if not np.isfinite([errors, variances]).all():
        raise ValueError("The values are too large: their squares overflow float64. Rescale them.")
    variances = np.maximum(0, variances - shift**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where((variances == 0) & force_finite, errors == 0, 1 - errors / variances)
        if isinstance(multioutput, str) and multioutput == "variance_weighted" and variances.any():
            return float(np.average(scores, weights=variances))
        return _average_outputs("r2_score", scores, multioutput, "variance_weighted")
