"""Splitting, searching and the sources of error. What has no hot loop is scikit-learn's own."""

import functools

from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_score,
    train_test_split,
    validation_curve,
)

from fastml import _missing
from fastml.model_selection._bias_variance import bias_variance
from fastml.model_selection._bootstrap import Bootstrap

__all__ = [
    "Bootstrap",
    "GridSearchCV",
    "KFold",
    "LeaveOneOut",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "StratifiedKFold",
    "bias_variance",
    "cross_val_score",
    "train_test_split",
    "validation_curve",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
