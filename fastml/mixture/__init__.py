"""Mixture models, fitted by EM."""

import functools

from fastml import _missing
from fastml.mixture._binomial import BinomialMixture
from fastml.mixture._gaussian import GaussianMixture

__all__ = ["BinomialMixture", "GaussianMixture"]
__getattr__ = functools.partial(_missing.refuse, __name__)
