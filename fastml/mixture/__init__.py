"""Mixture models, fitted by EM."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.mixture import *  # noqa: F403

    from fastml.mixture._binomial import BinomialMixture
    from fastml.mixture._gaussian import GaussianMixture

__all__ = ["BinomialMixture", "GaussianMixture"]
__getattr__, __dir__ = _lazy.exports(__name__)
