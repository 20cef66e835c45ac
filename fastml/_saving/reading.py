"""From JSON values and arrays back to a model. Nothing is built but what is listed here."""

import datetime
import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.utils import Bunch

from fastml._base.params import check_params
from fastml._saving.classes import class_named, may_hold
from fastml._saving.writing import SPARSE


def _objects(parts: list[Any]) -> np.ndarray:
    shape, items = parts
    return np.fromiter(items, object, len(items)).reshape(shape)


def _sparse(parts: list[Any]) -> Any:
    name, shape, *arrays = parts
    (rows := SPARSE[name](tuple(arrays), shape)).check_format(full_check=True)
    return rows


def _random_state(parts: list[Any]) -> np.random.RandomState:
    if parts[0] != "MT19937" or parts[1].shape != (624,) or not 0 <= parts[2] <= 624:
        raise ValueError("a random state is out of range")
    (random := np.random.RandomState(0)).set_state(tuple(parts))
    return random


def _interval(parts: list[Any]) -> Any:
    import pandas

    return pandas.Interval(
        *(pandas.Timestamp(p) if isinstance(p, datetime.date) else p for p in parts)
    )


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "bunch": lambda pairs: Bunch(**dict(pairs)),
    "float": float,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "range": lambda ends: range(*ends),
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "interval": _interval,
    "scalar": lambda array: array[()],
    "objects": _objects,
    "masked": lambda parts: np.ma.array(parts[0], mask=parts[1]),
    "sparse": _sparse,
    "random_state": _random_state,
}


class Reader:
    """Each array is the next values of its pool, so no two overlap."""

    def __init__(self, pools: dict[str, np.ndarray]) -> None:
        self._pools, self._used = pools, dict.fromkeys(pools, 0)
        self._models: list[Any] = []

    def whole(self, value: Any) -> Any:
        """Return the model, if it uses up the pools."""
        model = self._read(value)
        if not hasattr(model, "get_params") or any(
            len(self._pools[k]) != n for k, n in self._used.items()
        ):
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
        return self._models[content] if kind == "same" else _BUILDERS[kind](self._read(content))

    def _array(self, name: str, shape: list[int], order: Any) -> np.ndarray:
        pool, start = self._pools[name], self._used[name]
        if not all(type(n) is int and 0 <= n < 2**31 for n in shape) or start + math.prod(
            shape
        ) > len(pool):
            raise ValueError(f"it claims an array of the shape {shape}, which it does not hold")
        self._used[name] += math.prod(shape)
        return pool[start : self._used[name]].reshape(shape, order=order)

    def _object(self, content: dict[str, Any]) -> Any:
        if (cls := class_named(content["class"])) is None:
            raise ValueError(f"it names the class {content['class']!r}, which fastml does not list")
        settings, state, others = (
            {name: self._read(value) for name, value in content[part].items()}
            for part in ("params", "state", "attributes")
        )
        model = cls(**settings)
        for name, value in others.items():
            if not may_hold(model, name) or name in settings:
                raise ValueError(f"{cls.__name__} has no attribute {name!r}")
            setattr(model, name, value)
        if state:
            check_params(cls.__name__, model._rules, settings)
            model._import_state(state)
        if "best_index_" in others:
            several = model.scoring if model.multimetric_ else None
            named = (
                several
                if isinstance(several, dict)
                else dict(zip(several or (), several or (), strict=True))
            )
            scorers = {name: check_scoring(model.estimator, own) for name, own in named.items()}
            model.scorer_ = scorers or check_scoring(model.estimator, model.scoring)
        self._models.append(model)
        return model
