"""Filling in missing values."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.impute import *  # noqa: F403

    from fastml.impute._simple import SimpleImputer

__all__ = ["SimpleImputer"]
__getattr__, __dir__ = _lazy.exports(__name__)
