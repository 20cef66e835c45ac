"""Moved to `linalg/linear_outputs.py`."""

from fastml_kernels.linalg.linear_outputs import linear_outputs

__all__ = ["linear_outputs"]
