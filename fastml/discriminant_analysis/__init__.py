"""Discriminant analysis."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.discriminant_analysis import *  # noqa: F403

    from fastml.discriminant_analysis._kernel import KernelDiscriminantAnalysis
    from fastml.discriminant_analysis._linear import LinearDiscriminantAnalysis

__all__ = ["KernelDiscriminantAnalysis", "LinearDiscriminantAnalysis"]
__getattr__, __dir__ = _lazy.exports(__name__)
