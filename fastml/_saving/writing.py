"""From a model to JSON values and arrays.

A JSON object has one key, which says what it stands for.
"""

import datetime
import decimal
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from fastml._base.estimator import Estimator
from fastml._base.params import check_params
from fastml._saving.archive import KINDS, pool_name
from fastml._saving.classes import REBUILT, may_hold, name_of, parameter_names

_COLLECTIONS = {tuple: "tuple", set: "set", frozenset: "frozenset"}
SPARSE = {kind.__name__: kind for kind in (sparse.csr_array, sparse.csr_matrix)}


class Writer:
    """Each `place` is the words for a value in an error."""

    def __init__(self) -> None:
        self.pools: dict[str, list[np.ndarray]] = defaultdict(list)
        self._numbers: dict[int, tuple[int, Any]] = {}  # holding an object keeps its id its own

    def write(self, value: Any, place: str) -> Any:
        """Return the JSON value that stands for it."""
        kind: Any = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._each(value, place)
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if name := name_of(kind):
            return self._object(value, name, place)
        return self._other(value, place)

    def _each(self, items: Any, place: str) -> list[Any]:
        return [self.write(item, f"{place}[{i}]") for i, item in enumerate(items)]

    def _fields(self, fields: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.write(value, f"{place}.{name}") for name, value in fields.items()}

    def _array(self, array: np.ndarray, place: str) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            return {"masked": self._each([array.filled(0), np.ma.getmaskarray(array)], place)}
        if array.dtype.kind not in KINDS or array.dtype.type is np.longdouble:
            if array.dtype.kind not in "OfT":
                raise TypeError(f"{place} is an array of {array.dtype}, which cannot be saved.")
            if array.dtype.kind == "f":
                return self._array(array.astype(float), place)
            return {"objects": [list(array.shape), self._each(array.astype(object).flat, place)]}
        is_turned = array.flags.f_contiguous and not array.flags.c_contiguous
        self.pools[pool_name(array.dtype)].append(array.T if is_turned else array)
        return {"array": [pool_name(array.dtype), list(array.shape), "F" if is_turned else "C"]}

    def _object(self, model: Any, name: str, place: str) -> Any:
        if id(model) in self._numbers:
            return {"same": self._numbers[id(model)][0]}
        given, state = {**getattr(model, "__dict__", {}).get("cvargs", {}), **vars(model)}, None
        settings = {key: given[key] for key in parameter_names(model.__class__)}
        left_out = {*settings, *REBUILT} if hasattr(model, "get_params") else set(given)
        if isinstance(model, Estimator) and model.__sklearn_is_fitted__():
            state, left_out = model._export_state(), {*left_out, *model._fitted_names()}
        others = {key: value for key, value in given.items() if key not in left_out}
        if strangers := [key for key in others if not may_hold(model, key)]:
            raise TypeError(f"{place} has the attribute {strangers[0]!r}, which cannot be saved.")
        parts = {"params": settings, "state": state or {}, "attributes": others}
        found = {"class": name, **{key: self._fields(own, place) for key, own in parts.items()}}
        if state:
            check_params(place, model._rules, settings)
        self._numbers[id(model)] = len(self._numbers), model
        return {"object": found}

    def _other(self, value: Any, place: str) -> Any:
        kind: Any = type(value)
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.array(value), place)}
        if kind in _COLLECTIONS:
            return {_COLLECTIONS[kind]: self._each(value, place)}
        if isinstance(value, Mapping):
            pairs = [
                [self.write(k, place), self.write(v, f"{place}[{k!r}]")] for k, v in value.items()
            ]
            return {"bunch" if kind is Bunch else "dict": pairs}
        if kind in (float, decimal.Decimal):
            return {kind.__name__.lower(): str(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, datetime.date) and not getattr(value, "nanosecond", 0):
            return {"date" if kind is datetime.date else "datetime": value.isoformat()}
        if kind.__name__ == "Interval" and kind.__module__.startswith("pandas"):
            return {"interval": self._each([value.left, value.right, value.closed], place)}
        if kind is np.random.RandomState:
            return {"random_state": self._each(value.get_state(), place)}
        if sparse.issparse(value):
            rows = value.tocsr()
            return {
                "sparse": self._each(
                    [type(rows).__name__, rows.shape, rows.data, rows.indices, rows.indptr], place
                )
            }
        if hasattr(kind, "__array__"):
            return self._array(np.asarray(value), place)
        what = getattr(value, "__name__", None) if callable(value) else None
        raise TypeError(
            f"{place} is "
            f"{f'the callable {what}' if what else f'a {kind.__module__}.{kind.__qualname__}'}, "
            "which cannot be saved: a model file holds no code, and only the classes that fastml "
            "lists."
        )
