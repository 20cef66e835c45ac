"""Searches, cross-validation, testing out of bag, and bias-variance analysis.

All else is scikit-learn's own.
"""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.model_selection import *  # noqa: F403

    from fastml.model_selection._bias_variance import bias_variance
    from fastml.model_selection._bootstrap import Bootstrap
    from fastml.model_selection._prediction import cross_val_predict
    from fastml.model_selection._search import GridSearchCV, RandomizedSearchCV
    from fastml.model_selection._validation import cross_val_score, cross_validate, validation_curve

__all__ = [
    "Bootstrap",
    "GridSearchCV",
    "RandomizedSearchCV",
    "bias_variance",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "validation_curve",
]
__getattr__, __dir__ = _lazy.exports(__name__)
