"""Scalers and the imputer."""

from fastml._convert.conversion import Conversion

CONVERSIONS: dict[str, Conversion] = {}
