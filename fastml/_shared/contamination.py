"""The `contamination` of an outlier detector: the fraction of its training rows that it flags."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml_kernels.runtime.arrays import Floats

CONTAMINATION = params.one_of("auto") | params.real(0, 0.5, "(]")


def offset_for(scores: Floats, contamination: Any) -> float:
    """Return the score below which that fraction of the scores lie, but for ties."""
    return float(np.percentile(scores, 100.0 * contamination))
