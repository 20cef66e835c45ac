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
from fastml._saving.building import Parts, build
from fastml._saving.classes import (
    CALLBACKS,
    REQUESTS,
    is_private,
    may_hold,
    name_of,
    parameter_names,
    record_of,
)
from fastml._saving.refusals import refuse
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


def _recorded_state(
    model: Any, params: dict[str, Any], place: str
) -> tuple[dict[str, Any], set[str]]:
    """Return the state by the class's record, if it loads, and the attributes it covers."""
    if (record := record_of(model.__class__)) is None:
        return {}, set()
    from fastml._convert import ConversionError

    try:
        state = record.state_of(model)
        rebuilt = build(type(model), Parts(params, state, {}, list(params)))
    except ConversionError as error:
        raise TypeError(
            f"{place} cannot be saved, since a file keeps it as fastml's namesake. {error}"
        ) from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{place} cannot be saved: {str(error).rstrip('.')}. If it was changed after its fit, "
            "fit it again. Or keep the whole with pickle, for this release only."
        ) from error
    scratch = record.scratch
    if scratch is None:
        scratch = tuple(filter(is_private, vars(model)))
    return state, {*vars(rebuilt), *scratch}


def _other_attributes(model: Any, covered: set[str], place: str) -> dict[str, Any]:
    """Return what a user has put on a model. A splitter is only its parameters."""
    left_out = {*covered, *CALLBACKS, REQUESTS} if hasattr(model, "get_params") else vars(model)
    others = {name: value for name, value in vars(model).items() if name not in left_out}
    if unknown := [name for name in others if is_private(name) or not may_hold(model, name)]:
        raise TypeError(
            f"{place} has the attribute {unknown[0]!r}, which cannot be saved. If you set it, "
            "delete it or make it public. If scikit-learn did, upgrade fastml."
        )
    return others


def _notes(model: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that only some objects have. They hold plain JSON."""
    notes: dict[str, Any] = {}
    if record_of(model.__class__):
        from fastml._convert.records.parameters import chosen_names

        notes["chosen"] = chosen_names(type(model), params)
    if REQUESTS in vars(model):
        from fastml._convert.records.scorers import requests_of

        notes["requests"] = requests_of(model)
    return notes


def _item_place(place: str, position: int, item: Any) -> str:
    """Name a step, such as ("scale", scaler) or ("scale", scaler, columns), as the user did."""
    is_step = type(item) is tuple and len(item) in (2, 3) and type(item[0]) is str
    return f"{place}[{item[0]!r}]" if is_step else f"{place}[{position}]"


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
            if set(map(type, value)) == {str}:  # such as a vocabulary
                return value
            return [self.write(item, _item_place(place, i, item)) for i, item in enumerate(value)]
        if name := name_of(cls):
            return self._object(value, name, place)
        if (kind := kind_of(value)) in ("dict", "bunch"):
            pairs = ((key, item, f"{place}[{key!r}]") for key, item in value.items())
            return {kind: [[self.write(k, at), self.write(item, at)] for k, item, at in pairs]}
        if kind:
            return {kind: self._parts(KINDS[kind].parts(value), place)}
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if hasattr(cls, "__array__"):
            return self.write(np.asarray(value), place)
        refuse(value, place)

    def _parts(self, parts: Any, place: str) -> Any:
        """A user does not know a value's parts by their positions, so all have its own place."""
        if type(parts) is list:
            return [self.write(part, place) for part in parts]
        return self.write(parts, place)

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
        params = {key: given[key] for key in parameter_names(model.__class__)}
        found: dict[str, Any] = {"class": name}
        if isinstance(model, Estimator):
            is_fitted = model.__sklearn_is_fitted__()
            state = _checked_state(model, params, place) if is_fitted else {}
            covered = set(model._fitted_names() if is_fitted else ())
            found |= self._estimator(model, params, state, place)
        else:
            found["params"] = self._fields(params, place)
            state, covered = _recorded_state(model, params, place)
            found["state"] = self._fields(state, place)
        found["attributes"] = self._fields(
            _other_attributes(model, {*params, *covered}, place), place
        )
        found |= _notes(model, params)

        self._written[id(model)] = written = _Written(len(self._written), model, params, state)
        if state:
            self._latest_fitted[type(model)] = written
        return {"object": found}

    def _estimator(
        self, model: Estimator, params: dict[str, Any], state: dict[str, Any], place: str
    ) -> dict[str, Any]:
        """Write the parameters and state, or how they differ from those of the latest like it."""
        found: dict[str, Any] = {}
        like = self._latest_fitted.get(type(model))
        if like and like.state.keys() == state.keys():  # as an ensemble's members are
            if _has_same_columns(model, like.model):
                state["schema"] = like.state["schema"]
            found["like"] = like.number
            params, state = _changes(params, like.params), _changes(state, like.state)
        return found | {"params": self._fields(params, place), "state": self._fields(state, place)}

    def _fields(self, fields: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.write(value, f"{place}.{name}") for name, value in fields.items()}
