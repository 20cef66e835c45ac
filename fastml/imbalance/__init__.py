"""Classes of unequal size or cost."""

import functools

from fastml import _missing
from fastml.imbalance._easy import EasyEnsembleClassifier
from fastml.imbalance._risk import MinimumRiskClassifier
from fastml.imbalance._samplers import SMOTE, RandomUnderSampler

__all__ = ["SMOTE", "EasyEnsembleClassifier", "MinimumRiskClassifier", "RandomUnderSampler"]
__getattr__ = functools.partial(_missing.refuse, __name__)
