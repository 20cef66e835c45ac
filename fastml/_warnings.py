"""Warnings that point at the user's own line, however deep in a fit they arise."""

import sys
import warnings
from types import FrameType

# A warning is attributed to the nearest caller outside these packages.
LIBRARIES = frozenset(
    {"fastml", "fastml_kernels", "sklearn", "joblib", "abc", "contextlib", "functools"}
)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the line that called the library."""
    frame, stacklevel = sys._getframe(), 1
    while frame.f_back is not None and _package_of(frame) in LIBRARIES:
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, category, stacklevel=stacklevel)
