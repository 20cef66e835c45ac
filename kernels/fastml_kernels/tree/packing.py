"""Pairs of small integers that are packed into one, and their accessors.

A packed pair sorts by its first item and then by its second, and is moved by one load and one
store. These functions take scalars in kernels, and NumPy arrays too in Python.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.compilation import inline

LOW_32_BITS = 2**32 - 1


@inline
def make_entry(key: Any, position: Any) -> Any:
    """Return an *entry*: a sort key, and the position of the item that has it, in one int64."""
    return (np.int64(key) << 32) + position


@inline
def entry_key(entry: Any) -> Any:
    """Return the key of an entry."""
    return entry >> 32


@inline
def entry_position(entry: Any) -> Any:
    """Return the position of an entry's item."""
    return entry & LOW_32_BITS


@inline
def pack_split(feature: Any, missing_go_to_left: Any) -> Any:
    """Return a split's feature, and whether its missing values go left, as one integer."""
    return 2 * feature + missing_go_to_left


@inline
def split_feature(packed_split: Any) -> Any:
    """Return the feature of a packed split. That of `LEAF` is `LEAF`."""
    return packed_split >> 1


@inline
def split_missing_go_to_left(packed_split: Any) -> Any:
    """Return 1 if a packed split sends missing values left, and otherwise 0."""
    return packed_split & 1


@inline
def pack_category(split: Any, code: Any) -> Any:
    """Return the number of a split, and the code of a category that it lists, in one int64."""
    return (np.int64(split) << 32) + code


@inline
def category_split(packed_category: Any) -> Any:
    """Return the number of the split that lists a packed category."""
    return packed_category >> 32


@inline
def category_code(packed_category: Any) -> Any:
    """Return the code of a packed category."""
    return packed_category & LOW_32_BITS


def with_feature(packed_split: Any, feature: Any) -> Any:
    """Return packed splits that test other features, and treat missing values as before."""
    return pack_split(feature, split_missing_go_to_left(packed_split))


def with_split_offset(packed_categories: Any, offset: Any) -> Any:
    """Return packed categories with `offset` added to the numbers of their splits."""
    return packed_categories + pack_category(offset, 0)
