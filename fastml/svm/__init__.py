"""Support vector machines."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.svm import *  # noqa: F403

    from fastml.svm._linear import LinearSVC
    from fastml.svm._svc import SVC
    from fastml.svm._svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC"]
__getattr__, __dir__ = _lazy.exports(__name__)
