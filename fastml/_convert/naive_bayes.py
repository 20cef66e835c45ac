"""Naive Bayes, with the statistics that `partial_fit` goes on from."""

from typing import Any

import numpy as np

from fastml._convert.conversion import Conversion, Fields, refuse, without_auto


def _check_variances(ours: Any, _: Any) -> Fields:
    if not (ours.var_ > 0).all():
        cause = "a column is constant in a class, where scikit-learn's likelihood is NaN"
        refuse(ours, cause, "Fit it with var_smoothing above 0.")
    return {}


def _our_moments(theirs: Any, _: Any) -> Fields:
    counts = np.broadcast_to(theirs.class_count_[:, None], theirs.theta_.shape).astype(np.float64)
    squared_deviations = counts * (theirs.var_ - theirs.epsilon_).clip(0)
    return {"_moments": np.array([counts, theirs.theta_, squared_deviations])}


def _check_probabilities(ours: Any, _: Any) -> Fields:
    tables = [ours.feature_log_prob_, ours._log_prob_absent()]
    if not all(table is None or np.isfinite(table).all() for table in tables):
        cause = "a feature has probability zero, where scikit-learn's likelihood is NaN"
        refuse(ours, cause, "Fit it with alpha above 0.")
    return {}


_DISCRETE = ("class_count_", "class_log_prior_", "feature_log_prob_")
_ON_COUNTS = Conversion(
    (*_DISCRETE, "feature_count_"), _check_probabilities, training_only=("prior_alpha",)
)
CONVERSIONS = {
    "BernoulliNB": _ON_COUNTS,
    "CategoricalNB": Conversion(
        (*_DISCRETE, "category_count_", "n_categories_"), training_only=("prior_alpha",)
    ),
    "GaussianNB": Conversion(
        ("class_count_", "class_prior_", "theta_", "var_", "epsilon_"),
        _check_variances,
        _our_moments,
        without_auto("var_smoothing"),
        training_only=("ddof", "prior_alpha"),
    ),
    "MultinomialNB": _ON_COUNTS,
}
