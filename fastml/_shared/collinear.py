"""The advice for a linear model that has not converged on columns that nearly cancel."""

from typing import Any

from fastml_kernels.data.rows import rows_of
from fastml_kernels.linear.collinear import collinear_groups
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Matrix
from fastml_kernels.runtime.blas import single_threaded_blas

_MAX_NAMED = 8


def collinear_advice(estimator: Any, X: Matrix) -> str:
    """Return a sentence to append that names such columns of the training rows, or else ""."""
    with single_threaded_blas:
        groups = collinear_groups(rows_of(X), Penalty(), with_mean=estimator.fit_intercept)
    features = [j for group in groups if group.is_hidden for j in group.features.tolist()]
    if not features:
        return ""
    names = getattr(estimator, "feature_names_in_", range(X.shape[1]))
    named = ", ".join(repr(names[j]) for j in features[:_MAX_NAMED])
    if len(features) > _MAX_NAMED:
        named += f" and {len(features) - _MAX_NAMED} more"
    return (
        f" Columns {named} nearly cancel, which more iterations may not resolve: keep one of them,"
        " and replace the others by their differences from it."
    )
