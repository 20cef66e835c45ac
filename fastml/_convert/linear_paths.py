"""Ridge's classifier, and the linear models that choose their own penalty."""

from fastml._convert.conversion import Conversion

CONVERSIONS: dict[str, Conversion] = {}
