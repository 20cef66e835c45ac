"""Moved to `optimize/temperature_scaling.py`."""

from fastml_kernels.optimize.temperature_scaling import fit_temperature as calibrate

__all__ = ["calibrate"]
