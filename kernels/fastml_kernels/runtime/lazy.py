"""Attributes that are made when they are first read."""

import functools
import os
import threading
from typing import Any, TypeVar

Value = TypeVar("Value")

_locks: dict[tuple[int, Any], Any] = {}  # of the attributes that are being made
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class lazy(functools.cached_property[Value]):  # noqa: TID251
    """A `cached_property` that one thread makes while the others wait, and that survives a fork.

    Python 3.11's own has a lock that a child may inherit held, and later ones have none.
    """

    def __get__(self, owner: Any, _: Any = None) -> Any:  # type: ignore[override]
        if owner is None:
            return self
        key, own = (id(owner), self.attrname), vars(owner)
        try:
            with _locks.setdefault(key, threading.RLock()):
                if self.attrname not in own:
                    own[self.attrname] = self.func(owner)
        finally:
            _locks.pop(key, None)
        return own[self.attrname]
