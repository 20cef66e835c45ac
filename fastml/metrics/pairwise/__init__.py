"""The functions of `fastml.metrics` that scikit-learn also keeps under this name."""

import functools

from fastml import _missing
from fastml.metrics._kernels import pairwise_kernels
from fastml.metrics._pairwise import pairwise_distances

__all__ = ["pairwise_distances", "pairwise_kernels"]
__getattr__ = functools.partial(_missing.refuse, __name__)
