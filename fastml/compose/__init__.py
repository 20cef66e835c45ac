"""Transforming each column of a table in its own way."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.compose import *  # noqa: F403

    from fastml.compose._columns import ColumnTransformer, make_column_transformer

__all__ = ["ColumnTransformer", "make_column_transformer"]
__getattr__, __dir__ = _lazy.exports(__name__)
