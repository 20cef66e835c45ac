"""A deep copy in which chosen objects are replaced, wherever they lie.

It is a round trip through pickle, which reaches every part of any object: the steps of a pipeline,
the masked arrays of a search's results, a scorer's function. So no meta-estimator needs code here.
"""

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import numpy as np

UNCHANGED: Any = object()
PLAIN = frozenset({type(None), bool, int, float, str, bytes})
# These are shared, as `copy.deepcopy` shares them, so a lambda or a local class is no obstacle.
_CODE = (type, types.FunctionType, types.ModuleType)


class _Writer(pickle.Pickler):
    """Pickles a number in place of each object whose copy is ready in `parts`."""

    def __init__(self, file: io.BytesIO, replace: Callable[[Any], Any]) -> None:
        super().__init__(file, protocol=4)  # 5 would keep a read-only array so
        self.parts: dict[int, Any] = {}
        self._originals: list[Any] = []  # holding them keeps their ids their own
        self._replace = replace

    def _copy_of(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind not in "OT":
            return np.array(value)
        replacement = self._replace(value)
        return value if replacement is UNCHANGED and isinstance(value, _CODE) else replacement

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in PLAIN:
            return None
        if id(value) not in self.parts:
            if (part := self._copy_of(value)) is UNCHANGED:
                return None
            self.parts[id(value)] = part
            self._originals.append(value)
        return id(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: dict[int, Any]) -> None:
        super().__init__(file)
        self._parts = parts

    def persistent_load(self, number: int) -> Any:
        return self._parts[number]


def copy_replacing(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a deep copy. `replace` gives what stands for each object in it, or `UNCHANGED`."""
    if type(value) in PLAIN:
        return value
    file = io.BytesIO()
    writer = _Writer(file, replace)
    writer.dump(value)
    file.seek(0)
    return _Reader(file, writer.parts).load()
