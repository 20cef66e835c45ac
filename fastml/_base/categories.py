"""Matching categories and labels by value, whatever type a container hands them over in.

The integer 3 is the float 3.0, a date is its own midnight in any unit, and the float32 nearest to
0.1 is 0.1. Values of different kinds, such as text and numbers, never match.
"""

import bisect
import datetime
import decimal
import numbers
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats

MISSING, UNSEEN = np.nan, -1
EXACT_INTEGERS = 2**53  # beyond this, float64 does not hold every integer
TEXT, NUMBERS = "text", "numbers"
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_PLAIN_KINDS = {str: TEXT, bool: NUMBERS, int: NUMBERS, float: NUMBERS}


def is_missing(value: Any) -> Any:
    """Return whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, str | int | float):
        return value != value
    # pandas' NA is not unequal to itself: the comparison gives NA again.
    return value is None or is_pandas_na(value) or np.all(value != value)


def items_of(values: np.ndarray) -> list[Any]:
    """Return a vector's items. `tolist` would turn nanoseconds into integers, and widen floats."""
    is_narrow_float = values.dtype.kind == "f" and values.itemsize < 8
    return list(values) if is_narrow_float or values.dtype.kind in "mM" else values.tolist()


def native(value: Any) -> Any:
    """Return a NumPy scalar as Python's own, unless it is a time finer than Python's can hold."""
    if not isinstance(value, np.generic):
        return value
    if value.dtype.kind in "mM" and isinstance(value.item(), int):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return coarse.item() if coarse == value and isinstance(coarse.item(), _TIMES) else value
    return value.item()


def _kind(value: Any) -> str:
    """Return the word for the kind of a value. Only values of one kind can be equal."""
    if type(value) in _PLAIN_KINDS:
        return _PLAIN_KINDS[type(value)]
    if isinstance(value, str):
        return TEXT
    if isinstance(value, datetime.timedelta | np.timedelta64):  # NumPy's is an integer too
        return "durations"
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        return NUMBERS
    if isinstance(value, datetime.date | np.datetime64):
        return "dates with a time zone" if getattr(value, "tzinfo", None) else "dates"
    return f"values of type {type(value).__name__}"


def _nanoseconds(time: Any) -> int:
    """Return a duration, or a date's time since 1970, exactly."""
    if isinstance(time, np.generic):
        return int(time.astype(f"{time.dtype.kind}8[ns]").astype(np.int64))
    if isinstance(time, datetime.timedelta):
        whole = datetime.timedelta(time.days, time.seconds, time.microseconds)
        return 1000 * (whole // _MICROSECOND) + getattr(time, "nanoseconds", 0)  # pandas has these
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    wall_clock = datetime.datetime.combine(time.date(), time.time())
    since_epoch = wall_clock - _EPOCH - (time.utcoffset() or datetime.timedelta())
    return _nanoseconds(since_epoch) + getattr(time, "nanosecond", 0)


def is_pandas_na(value: Any) -> bool:
    """Return whether this is pandas' NA, without importing pandas."""
    return type(value).__name__ == "NAType"


def is_nan(value: Any) -> bool:
    """Return whether this is NaN, NaT or pandas' NA. As in scikit-learn, None is none of them."""
    return type(value) is not str and value is not None and bool(is_missing(value))


def key_of(value: Any) -> Any:
    """Return what stands for a value in a dict, so that equal values of any two types meet."""
    if type(value) in _PLAIN_KINDS:
        return value
    value = native(value)
    if isinstance(value, _TIMES) and not is_missing(value):
        return _kind(value), _nanoseconds(value)
    return value


def sorted_categories(values: Iterable[Any]) -> list[Any]:
    """Return the distinct values that are not missing: each kind in order, and text last."""
    distinct = {key_of(value): native(value) for value in values if not is_missing(value)}
    order = {key: (isinstance(value, str), _kind(value), key) for key, value in distinct.items()}
    return [distinct[key] for key in sorted(distinct, key=order.__getitem__)]


def _check_kinds(values: Sequence[Any], categories: Sequence[Any], place: str) -> None:
    types = set(map(type, categories))
    if types <= _PLAIN_KINDS.keys():
        known = {_PLAIN_KINDS[plain] for plain in types}
    else:
        known = set(map(_kind, categories))
    for value in values:
        if known and _kind(value) not in known and not is_missing(value):
            raise ValueError(
                f"{place} holds {_kind(value)}, such as {native(value)!r}, but its categories are "
                f"{' and '.join(sorted(known))}, such as {categories[0]!r}. Convert it first."
            )


def _rounding_of(value: Any, is_category: bool) -> type[np.floating] | None:
    """Return the float type in which a number must be compared, or None if it is exact."""
    if isinstance(value, float | np.floating):
        own = type(value) if isinstance(value, np.float16 | np.float32) else np.float64
        if value.is_integer():
            return None if abs(float(value)) < 2.0 ** (np.finfo(own).nmant + 1) else own
        if own is not np.float64:
            return own
    elif _kind(value) != NUMBERS or isinstance(value, numbers.Integral | np.bool_):
        return None
    # A fraction that is no category may have been a float32, here or in training.
    return None if is_category else np.float32


class _RoundedCategories:
    """The numeric categories, by what they round to in a float type."""

    def __init__(self, categories: Sequence[Any], dtype: type[np.floating]) -> None:
        self._categories, self._dtype = categories, dtype
        self._codes: dict[float, list[int]] = defaultdict(list)
        for code, category in enumerate(categories):
            if _kind(category) == NUMBERS:
                self._codes[self._rounded(category)].append(code)

    def _rounded(self, number: Any) -> float:
        with np.errstate(over="ignore"):
            return float(self._dtype(number))

    def code_of(self, value: Any, place: str) -> int:
        """Return the code of the category that was rounded to the value, or the value to it."""
        rounded = self._rounded(value)
        codes = self._codes.get(rounded, [])
        if float(value) != rounded:
            either = (rounded, float(value))
            codes = [code for code in codes if float(self._categories[code]) in either]
        if len(codes) > 1:
            first, second = (self._categories[code] for code in codes[:2])
            raise ValueError(
                f"{place} holds {native(value)!r}, and as a {self._dtype.__name__} that may be "
                f"the category {first!r} or {second!r}. Pass it in the type it had in training."
            )
        return codes[0] if codes else UNSEEN


def codes_of_known_text(values: Sequence[Any], categories: Sequence[Any]) -> list[int] | None:
    """Return the values' positions among sorted categories of text, or None unless all are there.

    For a few values, this is quicker than building the table of `category_codes`.
    """
    if not categories or type(categories[0]) is not str:  # text is sorted last
        return None
    codes = []
    for value in values:
        if type(value) is not str:
            return None
        code = bisect.bisect_left(categories, value)
        if code == len(categories) or categories[code] != value:
            return None
        codes.append(code)
    return codes


def category_codes(values: Sequence[Any], categories: Sequence[Any], place: str) -> Floats:
    """Return each value's position among the categories, or MISSING, or UNSEEN.

    Raise ValueError, naming the `place`, for a value of another kind than the categories, or a
    float too coarse to tell two of them apart.
    """
    _check_kinds(values, categories, place)
    is_plain = set(map(type, categories)) <= _PLAIN_KINDS.keys()
    keys = categories if is_plain else map(key_of, categories)
    exact = dict(zip(keys, range(len(categories)), strict=True))
    rounded: dict[type, _RoundedCategories] = {}

    def code_of(value: Any) -> float:
        if type(value) is str or (type(value) is int and abs(value) <= EXACT_INTEGERS):
            return exact.get(value, UNSEEN)
        if is_missing(value):
            return MISSING
        code = exact.get(key_of(value), UNSEEN)
        if dtype := _rounding_of(value, is_category=code != UNSEEN):
            if dtype not in rounded:
                rounded[dtype] = _RoundedCategories(categories, dtype)
            return rounded[dtype].code_of(value, place)
        if code == UNSEEN and isinstance(value, int) and abs(value) < 2**64:
            code = exact.get(float(value), UNSEEN)  # the ids may have been floats in training
            return code if code != UNSEEN and isinstance(categories[code], float) else UNSEEN
        return code

    return np.array([code_of(value) for value in values], float)
