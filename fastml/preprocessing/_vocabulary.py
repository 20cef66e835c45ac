"""The categories of one column: learning them, checking given ones, and finding values among them.

Values match if they are equal, so the integer 3 is the float 3.0, and 64-bit ids stay apart. There
are two missing categories, which come last: None, and then NaN, which also stands for NaT and
pandas' NA.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from fastml._base.categories import EXACT_INTEGERS, UNSEEN, is_missing, is_nan, key_of, native
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.lazy import lazy

_NAN = object()  # the key of NaN, which is not equal to itself
_OWN_KEYS = {str, bytes, int, bool}
# From so many numbers, a binary search of the whole vector is quicker than a dict.
MIN_SEARCHED = 64


class MixedColumnError(TypeError, ValueError):
    """A column's values cannot be sorted together."""


def _key(value: Any) -> Any:
    if type(value) in _OWN_KEYS:
        return value
    return _NAN if is_nan(value) else key_of(value)


def _items(values: np.ndarray) -> list[Any]:
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def as_dtype(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Return the values in a dtype. As objects, NumPy would turn nanoseconds into integers."""
    if values.dtype.kind in "mM" and np.dtype(dtype) == object:
        return np.fromiter(map(native, values), object, len(values))
    return values.astype(dtype, copy=False)


def common_dtype(arrays: Sequence[np.ndarray]) -> np.dtype[Any]:
    """Return NumPy's dtype for all the arrays, or object if that would change a value."""
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) > 1 and kinds & set("mMT"):
        return np.dtype(object)
    dtype = np.result_type(*{array.dtype for array in arrays})
    integers = (array for array in arrays if array.dtype.kind in "iu")
    if dtype.kind == "f" and any(
        (abs(ids.astype(float)) >= EXACT_INTEGERS).any() for ids in integers
    ):
        return np.dtype(object)
    return dtype


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return vectors end to end, with no value changed."""
    if len(arrays) == 1:
        return arrays[0]
    is_alike = len({array.dtype.kind in "US" for array in arrays}) == 1
    dtype = common_dtype(arrays) if is_alike else object
    return np.concatenate([as_dtype(array, dtype) for array in arrays])


def _mixed(items: list[Any], place: str) -> MixedColumnError:
    types = sorted({type(item).__qualname__ for item in items})
    text = next((item for item in items if isinstance(item, str)), None)
    found = "values of no order" if text is None else f"text, such as {text!r}, and other values"
    return MixedColumnError(
        f"In X, {place} holds {found}. An encoder's argument must be uniformly strings or numbers "
        f"in each column. Got {types}. Convert it to one type first."
    )


def _sorted_objects(values: np.ndarray, place: str) -> tuple[np.ndarray, Ints]:
    positions = np.empty(len(values), np.int32)
    items = values.tolist()
    absent = [k for k, item in enumerate(items) if type(item) is not str and is_missing(item)]
    present = np.delete(np.arange(len(items)), absent)
    try:
        hash(tuple(items))
        order = np.array(sorted(present.tolist(), key=items.__getitem__), np.intp)
    except TypeError:
        raise _mixed(values[present].tolist(), place) from None
    ordered, is_first = values[order], np.ones(len(order), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    positions[order] = is_first.cumsum() - 1
    categories = ordered[is_first]
    for missing in (None, np.nan):
        if rows := [k for k in absent if (items[k] is None) == (missing is None)]:
            positions[rows] = len(categories)
            categories = np.append(categories, np.array([missing], object))
    return categories, positions


def sorted_distinct(values: np.ndarray, place: str) -> tuple[np.ndarray, Ints]:
    """Return the sorted distinct values, and each value's position among them."""
    if values.dtype.kind in "OT":
        return _sorted_objects(values.astype(object, copy=False), place)
    categories, positions = np.unique(values, return_inverse=True)
    return categories.astype(values.dtype.newbyteorder("="), copy=False), positions.astype(np.int32)


def _in_type_of(values: np.ndarray, given: Any, j: int) -> np.ndarray:
    """Return given categories in a column's dtype, unless that would cut them short."""
    kind = values.dtype.kind
    is_empty = kind == "f" and np.isnan(values).all() and any(isinstance(c, str) for c in given)
    if kind in "OUT" or is_empty:
        return np.fromiter(map(native, given), object, len(given))
    try:
        if kind in "biu" and (own := np.asarray(given)).dtype.kind in "iuf":
            with np.errstate(invalid="ignore"):
                cast = own.astype(values.dtype)
            return cast if np.array_equal(cast, own) else own
        return np.array(given, kind if kind == "S" else values.dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"In column {j}, the predefined categories do not suit its {values.dtype}: {error}"
        ) from None


def given_categories(given: Any, values: np.ndarray, j: int) -> np.ndarray:
    """Return the user's categories for column j, of which `values` is a sample."""
    if np.isscalar(given) or not hasattr(given, "__len__") or len(given) == 0:
        raise ValueError(f"In column {j}, the predefined categories must be a list of some values.")
    categories = _in_type_of(values, given, j)
    if isinstance(categories[0], bytes) and not isinstance(values[0], bytes):
        raise ValueError(
            f"In column {j}, the predefined categories have type 'bytes' which is incompatible "
            f"with values of type '{type(values[0]).__name__}'."
        )
    keys = list(map(_key, _items(categories)))
    if any(key is _NAN for key in keys[:-1]):
        raise ValueError(f"Nan should be the last element of the categories of column {j}.")
    if len(set(keys)) < len(keys):
        raise ValueError(f"In column {j}, the predefined categories contain duplicate elements.")
    if categories.dtype.kind not in "OUS" and (categories[1:] < categories[:-1]).any():
        raise ValueError(f"Unsorted categories are not supported for numbers, as in column {j}.")
    return categories


class Vocabulary:
    """Finds values among the categories of a column."""

    def __init__(self, categories: np.ndarray) -> None:
        self.categories = categories

    @lazy
    def _position_of(self) -> dict[Any, int]:
        keys = [item if type(item) is str else _key(item) for item in _items(self.categories)]
        position_of = dict(zip(keys, range(len(keys)), strict=True))
        # Containers write a missing value as either, so one that training lacked means the other.
        if _NAN in position_of:
            position_of.setdefault(None, position_of[_NAN])
        elif None in position_of:
            position_of[_NAN] = position_of[None]
        return position_of

    @lazy
    def _order(self) -> Ints:
        return self.categories.argsort()

    def _search(self, values: np.ndarray) -> Ints:
        ordered = self.categories[self._order]
        ranks = ordered.searchsorted(values).clip(max=len(ordered) - 1)
        found = ordered[ranks]
        is_known = (found == values) | ((found != found) & (values != values))
        return np.where(is_known, self._order[ranks], UNSEEN).astype(np.int32)

    def find(self, values: np.ndarray, place: str) -> Ints:
        """Return each value's int32 position among the categories, or UNSEEN."""
        is_searchable = len(values) >= MIN_SEARCHED and values.dtype.kind in "iufmM"
        if is_searchable and values.dtype == self.categories.dtype:
            return self._search(values)
        items, position_of = _items(values), self._position_of
        try:
            positions = list(map(position_of.get, items, repeat(UNSEEN)))
        except TypeError:
            raise _mixed(items, place) from None
        if UNSEEN in positions:  # NaN and dates are not their own keys
            positions = [
                position_of.get(_key(item), UNSEEN) if position == UNSEEN else position
                for item, position in zip(items, positions, strict=True)
            ]
        return np.array(positions, np.int32)
