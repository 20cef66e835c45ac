"""Discriminant analysis."""

import functools

from fastml import _missing
from fastml.discriminant_analysis._kernel import KernelDiscriminantAnalysis
from fastml.discriminant_analysis._linear import LinearDiscriminantAnalysis

__all__ = ["KernelDiscriminantAnalysis", "LinearDiscriminantAnalysis"]
__getattr__ = functools.partial(_missing.refuse, __name__)
