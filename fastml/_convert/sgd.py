"""Linear models that were fitted by stochastic gradient descent, and LinearSVR."""

from fastml._convert.conversion import Conversion

CONVERSIONS: dict[str, Conversion] = {}
