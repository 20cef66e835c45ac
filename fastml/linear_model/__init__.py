"""Linear models."""

import functools

from fastml import _missing
from fastml.linear_model._kernel_perceptron import KernelPerceptron
from fastml.linear_model._perceptron import Perceptron

__all__ = ["KernelPerceptron", "Perceptron"]
__getattr__ = functools.partial(_missing.refuse, __name__)
