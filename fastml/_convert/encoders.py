"""Encoders of categories."""

from fastml._convert.conversion import Conversion

CONVERSIONS: dict[str, Conversion] = {}
