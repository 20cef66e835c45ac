"""How arrays and named tuples are passed from one lowered function to another.

Numba passes each field of each array apart, which is hundreds of instructions for one call. Here
each is one LLVM value. A named tuple that could never stay in registers is passed by its address,
so that a call of a subroutine copies nothing.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, datamodel
from numba.core.datamodel import models

from fastml_kernels.runtime.compiler.machine_code import MODULE

Value = Any  # an LLVM value
# A named tuple of so many arrays is passed by its address.
MIN_ARRAYS_IN_MEMORY = 6


class _WholeArgument:
    def get_argument_type(self: Any) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Value) -> Value:
        return value

    def from_argument(self, builder: Any, value: Value) -> Value:
        return value


class _ArrayModel(_WholeArgument, models.ArrayModel):
    pass


class _NamedUniTupleModel(_WholeArgument, models.UniTupleModel):
    pass


class _NamedTupleModel(_WholeArgument, models.TupleModel):
    """Its LLVM type has a name. Otherwise each instruction would spell out all the fields."""

    def __init__(self, manager: Any, named_tuple: Any) -> None:
        super().__init__(manager, named_tuple)
        fields = super().get_value_type().elements
        self._value_type = _named_structure(tuple(map(str, fields)))
        if self._value_type.is_opaque:
            self._value_type.set_body(*fields)


@functools.cache
def _named_structure(fields: tuple[str, ...]) -> ir.IdentifiedStructType:
    return MODULE.context.get_identified_type(f"tuple.{len(MODULE.get_identified_types())}")


class InMemoryModel(_NamedTupleModel):
    """A value that was read from memory keeps that `address`, where its fields are read too."""

    def get_argument_type(self) -> Any:
        return self.get_value_type().as_pointer()

    def as_argument(self, builder: Any, value: Value) -> Value:
        return self.in_memory(builder, value).address

    def from_argument(self, builder: Any, value: Value) -> Value:
        loaded = builder.load(value)  # LLVM drops this, if only fields are used
        loaded.address = value
        return loaded

    def in_memory(self, builder: Any, value: Value) -> Value:
        """Return the value with an address: its own, or that of a copy on the stack."""
        if hasattr(value, "address"):
            return value
        with builder.goto_entry_block():
            address = builder.alloca(self.get_value_type())
        builder.store(value, address)
        return self.from_argument(builder, address)

    def read_field(self, builder: Any, value: Value, position: int) -> Value:
        """Return one field of a value that has an address."""
        address = cgutils.gep_inbounds(builder, value.address, 0, position)
        model = self.get_model(position)
        if isinstance(model, InMemoryModel):
            return model.from_argument(builder, address)
        return builder.load(address)


def _count_arrays(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_arrays, kind))
    return int(isinstance(kind, types.Array))


def _model_of_named_tuple(manager: Any, named_tuple: Any) -> _NamedTupleModel:
    if _count_arrays(named_tuple) >= MIN_ARRAYS_IN_MEMORY:
        return InMemoryModel(manager, named_tuple)
    return _NamedTupleModel(manager, named_tuple)


def data_models() -> Any:
    """Return Numba's data models, with ours in their place."""
    own = datamodel.DataModelManager()
    own.register(types.Array, _ArrayModel)
    own.register(types.NamedTuple, _model_of_named_tuple)
    own.register(types.NamedUniTuple, _NamedUniTupleModel)
    return own.chain(datamodel.default_manager)
