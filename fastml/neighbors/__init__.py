"""Exact nearest neighbours."""

import functools

from fastml import _missing
from fastml.neighbors._classifier import KNeighborsClassifier
from fastml.neighbors._regressor import KNeighborsRegressor
from fastml.neighbors._unsupervised import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
__getattr__ = functools.partial(_missing.refuse, __name__)
