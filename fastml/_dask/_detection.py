"""Recognising Dask's collections without importing Dask."""

from collections.abc import Mapping
from typing import Any


def is_dask(X: Any) -> bool:
    """Return whether this is a Dask collection."""
    return hasattr(type(X), "__dask_graph__")


def any_dask(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """Return whether a call has a Dask collection among its arguments."""
    return any(map(is_dask, args)) or any(map(is_dask, kwargs.values()))


def has_rows(value: Any) -> bool:
    """Return whether an argument may have an item for each row."""
    return is_dask(value) or isinstance(value, list | range) or bool(getattr(value, "shape", ()))
