"""Multiclass from binary classifiers. One-vs-one and one-vs-rest are scikit-learn's own."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

    from fastml.multiclass._codes import code_distances
    from fastml.multiclass._ecoc import ECOCClassifier

__all__ = ["ECOCClassifier", "OneVsOneClassifier", "OneVsRestClassifier", "code_distances"]
__getattr__, __dir__ = _lazy.exports(__name__)
