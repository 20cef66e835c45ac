"""How much an ensemble's members differ, and what that gains (Zhou, section 8.5)."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml._base.checks import check_one_value, check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together, in_memory
from fastml._base.encoding import encode
from fastml._base.schema import unconverted
from fastml._shared.meta_estimators import some_columns
from fastml._shared.score_input import as_labels
from fastml._shared.score_labels import compared
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory


def member_predictions(ensemble: Any, X: ArrayLike) -> np.ndarray:
    """Return each member's predictions, as (n_members, n_samples), with the ensemble's own labels.

    Parameters
    ----------
    ensemble : fitted estimator
        A forest, or a bagging, AdaBoost, perturbed, easy, voting or stacking ensemble.
    X : array-like of shape (n_samples, n_features)

    Examples
    --------
    >>> from fastml.ensemble import BaggingClassifier, member_predictions
    >>> model = BaggingClassifier(n_estimators=2, bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> member_predictions(model, [[0], [1]]).tolist()
    [['no', 'yes'], ['no', 'yes']]
    """
    check_is_fitted(ensemble)
    members, rows = getattr(ensemble, "estimators_", None), unconverted(in_memory(X))[0]
    homes = {cls.__module__.partition(".")[2].partition(".")[0] for cls in type(ensemble).__mro__}
    if not isinstance(members, list) or not homes & {"ensemble", "imbalance"}:
        raise ValueError(
            f"{type(ensemble).__name__} has no members that each answer its whole task."
        )
    if rows.shape[1] != ensemble.n_features_in_:
        raise ValueError(
            f"X has {rows.shape[1]} features, but the ensemble has {ensemble.n_features_in_}."
        )
    columns = getattr(ensemble, "estimators_features_", [np.arange(rows.shape[1])] * len(members))
    found = np.array(
        [m.predict(some_columns(rows, own)) for m, own in zip(members, columns, strict=True)]
    )
    if not is_classifier(ensemble) or found.ndim > 2:
        return found
    classes = ensemble.classes_  # members know either these, or their places
    if any(np.array_equal(member.classes_, classes) for member in members):
        return found.astype(classes.dtype)
    return classes[found.astype(int)]


class Diversity(NamedTuple):
    """Each measure of each pair of members, as (n_members, n_members)."""

    disagreement: Floats
    correlation: Floats
    q: Floats
    kappa: Floats


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)


def diversity(predictions: ArrayLike, y_true: ArrayLike | None = None) -> Diversity:
    """Return the disagreement, correlation, Q statistic and κ of each pair of classifiers.

    Correlation and Q need two outcomes, and are NaN for more. A measure of 0 / 0 is NaN, with a
    warning.

    Parameters
    ----------
    predictions : array-like of shape (n_members, n_samples)
    y_true : array-like of shape (n_samples,), default=None
        If it is given, the outcomes are right and wrong, rather than the classes.

    Returns
    -------
    disagreement, correlation, q, kappa : ndarray of shape (n_members, n_members)

    Examples
    --------
    >>> from fastml.ensemble import diversity
    >>> [round(float(pairs[0, 1]), 2) for pairs in diversity([[1, 1, 0, 0], [1, 1, 1, 0]])]
    [0.25, 0.58, 1.0, 0.5]
    """
    predictions, y_true = compute_together(predictions=predictions, y_true=y_true)
    if (table := np.asarray(predictions)).ndim != 2 or not table.size:
        raise ValueError(
            f"predictions must be (n_members, n_samples), not of the shape {table.shape}."
        )
    m, n = table.shape
    require_memory(128 * m * m, f"Comparing {m:,} members")
    if y_true is not None:
        table = np.array([compared(y_true, own).is_wrong() for own in table])
    classes, codes = encode(as_labels(table.ravel(), "predictions"))
    agreed, by_chance = np.zeros((2, m, m))
    for code in range(len(classes)):
        with single_threaded_blas:
            a = (says := (codes.reshape(m, n) == code).astype(float)) @ says.T
        agreed, by_chance = agreed + a, by_chance + np.outer(a.diagonal(), a.diagonal())
    b, c = a.diagonal()[:, None] - a, a.diagonal() - a  # the textbook's table, for the last class
    d = n - a - b - c
    kappa = _ratio(n * agreed - by_chance, n * n - by_chance)
    correlation = _ratio(a * d - b * c, np.sqrt((a + b) * (a + c) * (c + d) * (b + d)))
    q = _ratio(a * d - b * c, a * d + b * c)
    if np.isnan(kappa).any():
        warnings.warn("A member has only one outcome, so some measures are NaN.", stacklevel=2)
    if len(classes) > 2:
        correlation, q = np.full((2, m, m), np.nan)
    return Diversity(1 - agreed / n, correlation, q, kappa)


class ErrorAmbiguity(NamedTuple):
    """E = Ē − Ā: the ensemble's squared error is its members' less their ambiguity."""

    error: float
    member_error: float
    ambiguity: float


def error_ambiguity(
    predictions: ArrayLike, y_true: ArrayLike, *, weights: ArrayLike | None = None
) -> ErrorAmbiguity:
    """Split the mean squared error of a weighted mean of regressors (Krogh and Vedelsby, 1995).

    Parameters
    ----------
    predictions : array-like of shape (n_members, n_samples)
    y_true : array-like of shape (n_samples,)
    weights : array-like of shape (n_members,), default=None

    Returns
    -------
    error, member_error, ambiguity : float

    Examples
    --------
    >>> from fastml.ensemble import error_ambiguity
    >>> error_ambiguity([[1], [5]], [2])
    ErrorAmbiguity(error=1.0, member_error=5.0, ambiguity=4.0)
    """
    predictions, y_true = compute_together(predictions=predictions, y_true=y_true)
    table = finite_matrix(predictions, "predictions")
    errors = table - check_one_value(y_true, table.shape[1], "error_ambiguity")
    shares = check_sample_weight(weights, len(table))
    joint = np.average(errors, 0, shares)
    each, spread = (
        float(np.average(np.square(gaps).mean(axis=1), 0, shares))
        for gaps in (errors, errors - joint)
    )
    return ErrorAmbiguity(float(np.square(joint).mean()), each, spread)
