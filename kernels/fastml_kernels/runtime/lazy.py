"""Attributes that are made when they are first read."""

import functools
from typing import Any, TypeVar

Value = TypeVar("Value")


class lazy(functools.cached_property[Value]):  # noqa: TID251
    """A `cached_property` with no lock, as from Python 3.12.

    In 3.11 all the objects of a class share one. A child that is forked while another thread holds
    it would wait for ever.
    """

    def __get__(self, owner: Any, _: Any = None) -> Any:  # type: ignore[override]
        return self if owner is None else vars(owner).setdefault(self.attrname, self.func(owner))
