"""Several classes from classifiers of two. One-vs-one and one-vs-rest are scikit-learn's own."""

import functools

from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from fastml import _missing
from fastml.multiclass._codes import code_distances
from fastml.multiclass._ecoc import ECOCClassifier

__all__ = ["ECOCClassifier", "OneVsOneClassifier", "OneVsRestClassifier", "code_distances"]
__getattr__ = functools.partial(_missing.refuse, __name__)
