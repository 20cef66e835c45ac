"""Support vector machines."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.svm import *  # noqa: F403

    from fastml.svm._linear import LinearSVC
    from fastml.svm._linear_svr import LinearSVR
    from fastml.svm._nu import NuSVC, NuSVR
    from fastml.svm._one_class import OneClassSVM
    from fastml.svm._svc import SVC
    from fastml.svm._svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM"]
__getattr__, __dir__ = _lazy.exports(__name__)
