"""Multiclass from binary classifiers."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.multiclass import *  # noqa: F403

    from fastml.multiclass._codes import code_distances
    from fastml.multiclass._ecoc import ECOCClassifier

__all__ = ["ECOCClassifier", "code_distances"]
__getattr__, __dir__ = _lazy.exports(__name__)
