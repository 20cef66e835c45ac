"""How much an ensemble's members differ, and what that gains (Zhou, section 8.5)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml._base.checks import check_one_value, check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together, in_memory
from fastml._base.encoding import encode
from fastml._base.schema import unconverted
from fastml._shared.meta_estimators import take_columns
from fastml._shared.score_input import as_labels
from fastml._shared.score_labels import check_label_pair
from fastml._warnings import warn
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
        The samples, in any form that the members take.

    Examples
    --------
    >>> from fastml.ensemble import BaggingClassifier, member_predictions
    >>> model = BaggingClassifier(n_estimators=2, bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> member_predictions(model, [[0], [1]]).tolist()
    [['no', 'yes'], ['no', 'yes']]
    """
    check_is_fitted(ensemble)
    members = getattr(ensemble, "estimators_", None)
    rows, _ = unconverted(in_memory(X))
    # The subpackages, of fastml or of scikit-learn, that the ensemble's classes come from.
    packages = {
        cls.__module__.partition(".")[2].partition(".")[0] for cls in type(ensemble).__mro__
    }
    if not isinstance(members, list) or not packages & {"ensemble", "imbalance"}:
        raise ValueError(
            f"{type(ensemble).__name__} has no members that each answer its whole task."
        )
    n_features = rows.shape[1]
    if n_features != ensemble.n_features_in_:
        raise ValueError(
            f"X has {n_features} features, but the ensemble has {ensemble.n_features_in_}."
        )
    all_features = [np.arange(n_features)] * len(members)
    pairs = zip(members, getattr(ensemble, "estimators_features_", all_features), strict=True)
    predictions = np.array([m.predict(take_columns(rows, features)) for m, features in pairs])
    if not is_classifier(ensemble) or predictions.ndim > 2:
        return predictions
    classes = ensemble.classes_  # members know either these, or their indices
    if any(np.array_equal(member.classes_, classes) for member in members):
        return predictions.astype(classes.dtype)
    return classes[predictions.astype(int)]


class Diversity(NamedTuple):
    """Each measure of each pair of members, as (n_members, n_members)."""

    disagreement: Floats
    correlation: Floats
    q: Floats
    kappa: Floats


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def diversity(predictions: ArrayLike, y_true: ArrayLike | None = None) -> Diversity:
    """Return the disagreement, correlation, Q statistic and κ of each pair of classifiers.

    Correlation and Q need two outcomes, and are NaN for more. A measure of 0 / 0 is NaN, with a
    warning.

    Parameters
    ----------
    predictions : array-like of shape (n_members, n_samples)
        Each member's predicted labels.
    y_true : array-like of shape (n_samples,), default=None
        If it is given, the outcomes are right and wrong, rather than the classes.

    Returns
    -------
    disagreement : ndarray of shape (n_members, n_members)
        The fraction of the samples on which two members' outcomes differ.
    correlation : ndarray of shape (n_members, n_members)
        The correlation coefficient of their outcomes.
    q : ndarray of shape (n_members, n_members)
        Yule's Q statistic of their outcomes.
    kappa : ndarray of shape (n_members, n_members)
        Cohen's κ: 1 if they always agree, and 0 if they agree only by chance.

    Examples
    --------
    >>> from fastml.ensemble import diversity
    >>> [round(float(pairs[0, 1]), 2) for pairs in diversity([[1, 1, 0, 0], [1, 1, 1, 0]])]
    [0.25, 0.58, 1.0, 0.5]
    """
    predictions, y_true = compute_together(predictions=predictions, y_true=y_true)
    outcomes = np.asarray(predictions)
    if outcomes.ndim != 2 or not outcomes.size:
        raise ValueError(
            f"predictions must be (n_members, n_samples), not of the shape {outcomes.shape}."
        )
    n_members, n_samples = outcomes.shape
    require_memory(128 * n_members**2, f"Comparing {n_members:,} members")
    if y_true is not None:
        outcomes = np.array([check_label_pair(y_true, y_pred).is_wrong() for y_pred in outcomes])
    classes, codes = encode(as_labels(outcomes.ravel(), "predictions"))
    codes = codes.reshape(n_members, n_samples)

    # For each pair: the samples on which they agree, and n_samples times the number expected.
    n_agreed = np.zeros((n_members, n_members))
    expected = np.zeros((n_members, n_members))
    for code in range(len(classes)):
        indicators = (codes == code).astype(float)
        with single_threaded_blas:
            n_both = indicators @ indicators.T
        n_each = n_both.diagonal()
        n_agreed += n_both
        expected += np.outer(n_each, n_each)
    kappa = _ratio(n_samples * n_agreed - expected, n_samples**2 - expected)
    if np.isnan(kappa).any():
        warn("A member has only one outcome, so some measures are NaN.")

    if len(classes) > 2:
        correlation, q = np.full((2, n_members, n_members), np.nan)
    else:  # the textbook's contingency table, for the last class
        a = n_both
        b = n_each[:, None] - a
        c = n_each - a
        d = n_samples - a - b - c
        correlation = _ratio(a * d - b * c, np.sqrt((a + b) * (a + c) * (c + d) * (b + d)))
        q = _ratio(a * d - b * c, a * d + b * c)
    disagreement = 1 - n_agreed / n_samples
    return Diversity(disagreement=disagreement, correlation=correlation, q=q, kappa=kappa)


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
        Each member's predicted values.
    y_true : array-like of shape (n_samples,)
        The true values.
    weights : array-like of shape (n_members,), default=None
        Each member's weight in the mean. None is equal weights.

    Returns
    -------
    error : float
        The mean squared error of the weighted mean, which is the next value less the last.
    member_error : float
        The weighted mean of the members' own mean squared errors.
    ambiguity : float
        The weighted mean of their mean squared differences from the ensemble.

    Examples
    --------
    >>> from fastml.ensemble import error_ambiguity
    >>> error_ambiguity([[1], [5]], [2])
    ErrorAmbiguity(error=1.0, member_error=5.0, ambiguity=4.0)
    """
    predictions, y_true = compute_together(predictions=predictions, y_true=y_true)
    outputs = finite_matrix(predictions, "predictions")
    errors = outputs - check_one_value(y_true, outputs.shape[1], "error_ambiguity")
    member_weights = check_sample_weight(weights, len(outputs))
    ensemble_errors = np.average(errors, 0, member_weights)

    def mean_square(differences: Floats) -> float:
        return float(np.average(np.square(differences).mean(axis=1), 0, member_weights))

    return ErrorAmbiguity(
        error=float(np.square(ensemble_errors).mean()),
        member_error=mean_square(errors),
        ambiguity=mean_square(errors - ensemble_errors),
    )
