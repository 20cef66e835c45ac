"""Slow, obvious versions of the kernels, in NumPy alone and in float64."""
