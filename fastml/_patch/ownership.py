"""Whose code a module is: the user's own, or a library's."""

import functools
import sysconfig
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

# These need the originals even if they run from a checkout.
LIBRARIES = frozenset({"fastml", "fastml_kernels", "sklearn", "hmmlearn"})
# The packages that are the user's wherever they are installed. `python -m fastml -m` adds one.
programs = {"__main__", "__mp_main__"}


@functools.cache
def _is_installed(file: str) -> bool:
    path = PurePath(file)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or "site-packages" in path.parts or "dist-packages" in path.parts


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Return whether these are the globals of the user's own code. Code with no file is."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in LIBRARIES:
        return False
    return package in programs or not _is_installed(str(namespace.get("__file__")))
