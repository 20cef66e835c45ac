"""Moved to `linalg/qr.py` and `linalg/cholesky.py`."""

from fastml_kernels.linalg.cholesky import MIN_SQUARE as LEAST_SQUARE
from fastml_kernels.linalg.cholesky import pivoted_cholesky as cholesky
from fastml_kernels.linalg.qr import tall_qr as triangle

__all__ = ["LEAST_SQUARE", "cholesky", "triangle"]
