"""Support vector machines."""

import functools

from fastml import _missing
from fastml.svm._linear import LinearSVC
from fastml.svm._svc import SVC
from fastml.svm._svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC"]
__getattr__ = functools.partial(_missing.refuse, __name__)
