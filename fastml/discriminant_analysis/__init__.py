"""Discriminant analysis."""

import functools

from fastml import _missing
from fastml.discriminant_analysis._kernel import KernelDiscriminantAnalysis

__all__ = ["KernelDiscriminantAnalysis"]
__getattr__ = functools.partial(_missing.refuse, __name__)
