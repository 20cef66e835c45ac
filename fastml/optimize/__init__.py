"""Minimising smooth functions, with SciPy's API."""

from fastml.optimize._minimize import minimize

__all__ = ["minimize"]
