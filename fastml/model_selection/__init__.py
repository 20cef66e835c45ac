"""Cross-validation, searches and bias-variance analysis. Most are scikit-learn's own."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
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
__getattr__, __dir__ = _lazy.exports(__name__)
