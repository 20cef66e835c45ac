"""From a model to JSON values and arrays.

A JSON object has one key, which says what it stands for.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._base.estimator import Estimator
from fastml._base.params import check_params
from fastml._base.state import check_state
from fastml._saving.archive import DTYPE_KINDS, pool_name
from fastml._saving.classes import CALLBACKS, REBUILT, may_hold, name_of, parameter_names
from fastml._saving.values import KINDS, kind_of

_PLAIN = type(None), bool, int, str


class _Written(NamedTuple):
    """An object that is in the file. Holding it keeps its id its own."""

    number: int
    model: Any
    params: dict[str, Any]
    state: dict[str, Any]


def _is_same(first: Any, second: Any) -> bool:
    """Return whether the two are one object, or values that nobody could tell apart."""
    if type(first) in (*_PLAIN, float):
        return type(first) is type(second) and repr(first) == repr(second)
    return first is second


def _changes(fields: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not _is_same(value, earlier[name])}


def _has_same_columns(first: Estimator, second: Estimator) -> bool:
    ours, theirs = first._schema, second._schema
    return ours == theirs and not _changes(ours.categories, theirs.categories)  # type: ignore[arg-type]


def _checked_state(model: Estimator, params: dict[str, Any], place: str) -> dict[str, Any]:
    """Return the state, unless a user has changed the model into one that `load` would refuse."""
    check_params(place, model._rules, params)
    model._require_fitted()
    state = model._export_state()
    fields = {name: value for name, value in state.items() if name != "schema"}
    check_state(place, model._state, fields, model._schema.n_features)
    model._verify()
    return state


class Writer:
    """Turns values into JSON. Each `place` is how an error message names a value."""

    def __init__(self) -> None:
        self.pools: dict[str, list[np.ndarray]] = defaultdict(list)
        self._written: dict[int, _Written] = {}
        self._latest_fitted: dict[type, _Written] = {}

    def write(self, value: Any, place: str) -> Any:
        """Return the JSON value that stands for it."""
        cls: Any = type(value)
        if cls in _PLAIN or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self.write(item, f"{place}[{i}]") for i, item in enumerate(value)]
        if name := name_of(cls):
            return self._object(value, name, place)
        if (kind := kind_of(value)) in ("dict", "bunch"):
            pairs = ((key, item, f"{place}[{key!r}]") for key, item in value.items())
            return {kind: [[self.write(k, at), self.write(item, at)] for k, item, at in pairs]}
        if kind:
            return {kind: self.write(KINDS[kind].parts(value), place)}
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if hasattr(cls, "__array__"):
            return self.write(np.asarray(value), place)
        what = f"a {cls.__module__}.{cls.__qualname__}"
        if callable(value) and hasattr(value, "__name__"):
            what = f"the callable {value.__name__}"
        raise TypeError(
            f"{place} is {what}, which cannot be saved: a model file holds no code, and only the "
            "classes that fastml lists."
        )

    def _array(self, array: np.ndarray, place: str) -> Any:
        if array.dtype.kind not in DTYPE_KINDS:
            raise TypeError(f"{place} is an array of {array.dtype}, which cannot be saved.")
        if array.dtype.type is np.longdouble:  # its layout differs between machines
            array = array.astype(float)
        is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        self.pools[pool_name(array.dtype)].append(array.T if is_fortran else array)
        return {"array": [pool_name(array.dtype), list(array.shape), "F" if is_fortran else "C"]}

    def _object(self, model: Any, name: str, place: str) -> Any:
        if id(model) in self._written:
            return {"same": self._written[id(model)].number}
        given = {**vars(model).get("cvargs", {}), **vars(model)}  # a repeated splitter has these
        params, state = {key: given[key] for key in parameter_names(model.__class__)}, {}
        left_out = {*params, *REBUILT, *CALLBACKS} if hasattr(model, "get_params") else set(given)
        if isinstance(model, Estimator) and model.__sklearn_is_fitted__():
            state = _checked_state(model, params, place)
            left_out.update(model._fitted_names())
        others = {key: value for key, value in given.items() if key not in left_out}
        if unknown := [key for key in others if not may_hold(model, key)]:
            raise TypeError(f"{place} has the attribute {unknown[0]!r}, which cannot be saved.")

        found: dict[str, Any] = {"class": name}
        parts = {"params": params, "state": state, "attributes": others}
        like = self._latest_fitted.get(type(model))
        if like and like.state.keys() == state.keys():  # as an ensemble's members are
            if _has_same_columns(model, like.model):
                state["schema"] = like.state["schema"]
            found["like"] = like.number
            parts |= {"params": _changes(params, like.params), "state": _changes(state, like.state)}
        found |= {key: self._fields(fields, place) for key, fields in parts.items()}

        self._written[id(model)] = written = _Written(len(self._written), model, params, state)
        if state:
            self._latest_fitted[type(model)] = written
        return {"object": found}

    def _fields(self, fields: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.write(value, f"{place}.{name}") for name, value in fields.items()}
