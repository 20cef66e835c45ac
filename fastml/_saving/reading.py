"""From JSON values and arrays back to a model. Nothing is built but listed classes and kinds."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._base.estimator import Estimator
from fastml._base.params import check_params
from fastml._saving.building import Parts, build
from fastml._saving.classes import class_named
from fastml._saving.values import KINDS

# An empty array may have an axis that is longer than its pool, but not absurdly.
LONGEST_EMPTY_AXIS = 2**31


class _Read(NamedTuple):
    """An object, and what it was built from."""

    model: Any
    params: dict[str, Any]
    state: dict[str, Any]


class Reader:
    """Each array is the next values of its pool, so no two overlap."""

    def __init__(self, pools: dict[str, np.ndarray]) -> None:
        self._pools, self._used = pools, dict.fromkeys(pools, 0)
        self._objects: list[_Read] = []

    def whole(self, value: Any) -> Any:
        """Return the model, if it uses up the pools."""
        model = self._read(value)
        sizes = {name: len(pool) for name, pool in self._pools.items()}
        if not hasattr(model, "get_params") or sizes != self._used:
            raise ValueError("its arrays are not those of one model")
        return model

    def _read(self, value: Any) -> Any:
        if type(value) is list:
            return [self._read(item) for item in value]
        if type(value) is not dict:
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return self._array(*content)
        if kind == "object":
            return self._object(content)
        if kind == "same":
            return self._objects[content].model
        return KINDS[kind].build(self._read(content))

    def _array(self, name: str, shape: list[int], order: Any) -> np.ndarray:
        pool, start = self._pools[name], self._used[name]
        longest = max(len(pool), LONGEST_EMPTY_AXIS)
        is_shape = all(type(n) is int and 0 <= n <= longest for n in shape)
        if not is_shape or (end := start + math.prod(shape)) > len(pool):
            raise ValueError(f"it claims an array of the shape {shape}, which it does not hold")
        self._used[name] = end
        return pool[start:end].reshape(shape, order=order)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self._read(value) for name, value in fields.items()}

    def _object(self, content: dict[str, Any]) -> Any:
        if (cls := class_named(content["class"])) is None:
            raise ValueError(f"it names the class {content['class']!r}, which fastml does not list")
        params = new_params = self._fields(content["params"])
        state, others = self._fields(content["state"]), self._fields(content["attributes"])
        for name, field in content.get("moved", {}).items():  # by a migration
            value = others.pop(name)
            if field:
                state[field] = value
        if "like" in content:
            like = self._objects[content["like"]]
            if type(like.model) is not cls or not like.state:
                raise ValueError(f"a {cls.__name__} is said to be like no fitted one")
            params, state = like.params | params, like.state | state
        if state and issubclass(cls, Estimator):
            check_params(cls.__name__, cls._rules, new_params)
        model = build(cls, Parts(params, state, others, content.get("chosen", list(params))))
        if "requests" in content:
            from fastml._convert.records.scorers import give_requests

            give_requests(model, content["requests"])
        self._objects.append(_Read(model, params, state))
        return model
