"""Imbalanced classes: resampling and cost-sensitive classification."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from fastml.imbalance._easy import EasyEnsembleClassifier
    from fastml.imbalance._risk import MinimumRiskClassifier
    from fastml.imbalance._samplers import SMOTE, RandomUnderSampler

__all__ = ["SMOTE", "EasyEnsembleClassifier", "MinimumRiskClassifier", "RandomUnderSampler"]
__getattr__, __dir__ = _lazy.exports(__name__)
