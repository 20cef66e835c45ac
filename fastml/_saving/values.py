"""The values, besides JSON's, that a label, a category or a parameter may have.

Each kind is taken apart into simpler values, and built again from them.
"""

import datetime
import decimal
import functools
import importlib
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from fastml._saving import functions
from fastml._saving.archive import DTYPE_KINDS

_SPARSE = {kind.__name__: kind for kind in (sparse.csr_array, sparse.csr_matrix)}


class Kind(NamedTuple):
    """`parts` gives what `build` takes."""

    parts: Callable[[Any], Any]
    build: Callable[[Any], Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _scorers() -> Any:
    return importlib.import_module("fastml._convert.records.scorers")


def _listed(find: Callable[[str], Any], name: str) -> Any:
    if (found := find(name)) is None:
        raise ValueError(f"it names {name!r}, which fastml does not list")
    return found


def _distribution(parts: list[Any]) -> Any:
    name, args, keywords = parts
    return _listed(functions.family_named, name)(*args, **keywords)


def _moment_text(moment: Any) -> str:
    zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return moment.isoformat() + (f"[{zone}]" if zone else "")


def _moment(text: str, parse: Callable[[str], Any]) -> Any:
    moment, _, zone = text.removesuffix("]").partition("[")
    return parse(moment).astimezone(zoneinfo.ZoneInfo(zone)) if zone else parse(moment)


def _pairs(mapping: Any) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


def _items(array: np.ndarray) -> list[Any]:
    return [list(array.shape), list(array.astype(object).flat)]


def _objects(parts: list[Any]) -> np.ndarray:
    shape, items = parts
    return np.fromiter(items, object, len(items)).reshape(shape)


def _sparse_parts(matrix: Any) -> list[Any]:
    rows = matrix.tocsr()
    return [type(rows).__name__, rows.shape, rows.data, rows.indices, rows.indptr]


def _sparse(parts: list[Any]) -> Any:
    name, shape, *arrays = parts
    rows = _SPARSE[name](tuple(arrays), shape)
    rows.check_format(full_check=True)
    return rows


def _random_state(parts: list[Any]) -> np.random.RandomState:
    if parts[0] != "MT19937" or parts[1].shape != (624,) or not 0 <= parts[2] <= 624:
        raise ValueError("a random state is out of range")
    random = np.random.RandomState(0)
    random.set_state(tuple(parts))
    return random


def _labelled_parts(table: Any) -> list[Any]:
    return [table.to_numpy(), *map(list, table.axes)]


KINDS = {
    "tuple": Kind(list, tuple),
    "set": Kind(list, set),
    "frozenset": Kind(list, frozenset),
    "dict": Kind(_pairs, dict),
    "vocabulary": Kind(
        lambda columns: [list(columns), np.array(list(columns.values()))],
        lambda parts: dict(zip(*parts, strict=True)),
    ),
    "bunch": Kind(_pairs, lambda pairs: Bunch(**dict(pairs))),
    "range": Kind(lambda r: [r.start, r.stop, r.step], lambda ends: range(*ends)),
    "float": Kind(str, float),
    "decimal": Kind(str, decimal.Decimal),
    "uuid": Kind(str, uuid.UUID),
    "bytes": Kind(bytes.hex, bytes.fromhex),
    "date": Kind(datetime.date.isoformat, datetime.date.fromisoformat),
    "time": Kind(datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": Kind(_moment_text, lambda text: _moment(text, datetime.datetime.fromisoformat)),
    "timedelta": Kind(
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "timestamp": Kind(_moment_text, lambda text: _moment(text, _pandas().Timestamp)),
    "duration": Kind(lambda span: span.to_timedelta64(), lambda span: _pandas().Timedelta(span)),
    "period": Kind(
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    ),
    "interval": Kind(lambda i: [i.left, i.right, i.closed], lambda p: _pandas().Interval(*p)),
    "series": Kind(_labelled_parts, lambda parts: _pandas().Series(*parts)),
    "frame": Kind(_labelled_parts, lambda parts: _pandas().DataFrame(*parts)),
    "scalar": Kind(np.array, lambda array: array[()]),
    "objects": Kind(_items, _objects),
    "strings": Kind(_items, lambda parts: _objects(parts).astype(np.dtypes.StringDType())),
    "masked": Kind(
        lambda array: [array.filled(0), np.ma.getmaskarray(array)],
        lambda parts: np.ma.array(parts[0], mask=parts[1]),
    ),
    "sparse": Kind(_sparse_parts, _sparse),
    "random_state": Kind(lambda random: list(random.get_state()), _random_state),
    "slice": Kind(lambda s: [s.start, s.stop, s.step], lambda ends: slice(*ends)),
    "na": Kind(lambda _: None, lambda _: _pandas().NA),
    "nat": Kind(lambda _: None, lambda _: _pandas().NaT),
    "dtype": Kind(lambda dtype: dtype.str, np.dtype),
    "type": Kind(functions.type_name, functools.partial(_listed, functions.type_named)),
    "function": Kind(functions.function_name, functools.partial(_listed, functions.function_named)),
    "partial": Kind(
        lambda call: [call.func, call.args, call.keywords],
        lambda parts: functools.partial(parts[0], *parts[1], **parts[2]),
    ),
    "scorer": Kind(
        lambda scorer: _scorers().scorer_parts(scorer), lambda parts: _scorers().scorer_from(parts)
    ),
    "distribution": Kind(lambda law: [law.dist.name, law.args, law.kwds], _distribution),
}
_NAMES = {
    kind: kind.__name__.lower()
    for kind in (
        *(tuple, set, frozenset, dict, Bunch, range, float, decimal.Decimal, uuid.UUID, bytes),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
        *(slice, functools.partial),
    )
}
_OF_PANDAS = {
    "Timestamp": "timestamp",
    "Timedelta": "duration",
    "Period": "period",
    "Interval": "interval",
    "Series": "series",
    "DataFrame": "frame",
    "NAType": "na",
    "NaTType": "nat",
}


def _is_vocabulary(mapping: dict[Any, Any]) -> bool:
    """Return whether it maps text to NumPy's integers, which are slow to store one by one."""
    return set(map(type, mapping.values())) == {np.int64} and set(map(type, mapping)) == {str}


def _kind_of_name(value: Any) -> str | None:
    """Return the kind of a value that a file can only name, if it is listed."""
    module = type(value).__module__
    if isinstance(value, np.dtype):
        return "dtype" if value.kind in f"{DTYPE_KINDS}O" else None
    if isinstance(value, type):
        return "type" if functions.type_name(value) else None
    if module.startswith("scipy.stats"):
        return "distribution" if functions.is_distribution(value) else None
    if module.startswith("sklearn.metrics"):
        return "scorer" if _scorers().is_scorer(value) else None
    return "function" if callable(value) and functions.function_name(value) else None


def kind_of(value: Any) -> str | None:
    """Return the value's key in `KINDS`, or None if it has none."""
    cls = type(value)
    if cls.__module__.partition(".")[0] == "pandas":
        return _OF_PANDAS.get(cls.__name__)
    if isinstance(value, np.ma.MaskedArray):
        return "masked"
    if isinstance(value, np.ndarray):
        if value.dtype == np.dtypes.StringDType():  # one with a missing value is kept as objects
            return "strings"
        return "objects" if value.dtype.kind in "OT" else None
    if isinstance(value, np.generic):
        return "scalar"
    if cls is dict and _is_vocabulary(value):
        return "vocabulary"
    if sparse.issparse(value):
        return "sparse"
    if cls is np.random.RandomState and value.get_state(False)["bit_generator"] == "MT19937":
        return "random_state"
    return _NAMES.get(cls) or ("dict" if isinstance(value, Mapping) else _kind_of_name(value))
