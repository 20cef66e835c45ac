"""Fitted state: what a model means, as named arrays, JSON values and child estimators.

An estimator declares its fields in `_state`. Axes have names, and every axis of one name must have
one length; "columns" is the schema's. Nothing reaches a kernel from a pickle without this check.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

Lengths: TypeAlias = dict[str, int]


class Field(Protocol):
    """One fitted attribute."""

    def check(self, value: Any, lengths: Lengths) -> None:
        """Raise ValueError unless the value fits. Note the lengths of new axes."""


def _check_shape(shape: tuple[int, ...], axes: tuple[str, ...], lengths: Lengths) -> None:
    expected = tuple(lengths.setdefault(axis, n) for axis, n in zip(axes, shape, strict=False))
    if len(shape) != len(axes) or shape != expected:
        raise ValueError(f"its shape is {shape}, but its axes are {axes} with lengths {lengths}")


class Array(NamedTuple):
    """A NumPy array whose dtype is of one of these `kinds`. With `into`, it indexes that axis.

    If the axes are None, they depend on other fields, and the estimator's `_verify` checks them.
    """

    kinds: str
    axes: tuple[str, ...] | None
    into: str | None = None

    def check(self, value: Any, lengths: Lengths) -> None:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in self.kinds:
            raise ValueError(f"it is not an array of dtype kind {self.kinds!r}")
        if self.axes is not None:
            _check_shape(value.shape, self.axes, lengths)
        if self.into and value.size and not 0 <= value.min() <= value.max() < lengths[self.into]:
            raise ValueError(f"it points outside the {lengths[self.into]} {self.into}")


class Distinct(NamedTuple):
    """A vector of labels, of which no two are equal."""

    kinds: str
    axis: str

    def check(self, value: Any, lengths: Lengths) -> None:
        Array(self.kinds, (self.axis,)).check(value, lengths)
        if len(set(value.tolist())) < len(value):
            raise ValueError("it has a label twice")


class Numbers(NamedTuple):
    """A float, or an array of floats whose shape the estimator's `_verify` checks."""

    def check(self, value: Any, lengths: Lengths) -> None:
        if not isinstance(value, float):
            Array("f", None).check(value, lengths)


class Rows(NamedTuple):
    """A float matrix, dense or CSR."""

    axes: tuple[str, str]

    def check(self, value: Any, lengths: Lengths) -> None:
        if not (sparse.issparse(value) and value.format == "csr"):
            return Array("f", self.axes).check(value, lengths)
        _check_shape(value.shape, self.axes, lengths)
        return sparse.csr_array(value).check_format(full_check=True)


class Value(NamedTuple):
    """A JSON value of this type. With `length_of`, a number that is the length of that axis."""

    kind: Any
    length_of: str | None = None

    def check(self, value: Any, lengths: Lengths) -> None:
        if not isinstance(value, self.kind):
            raise ValueError(f"it is {type(value).__name__}, not {self.kind}")
        if self.length_of:
            _check_shape((value,), (self.length_of,), lengths)


class Child(NamedTuple):
    """Another estimator, which answers for its own state."""

    def check(self, value: Any, lengths: Lengths) -> None:
        Value(BaseEstimator).check(value, lengths)


class Each(NamedTuple):
    """A list along `axis`. Axes that first appear inside an item are that item's own."""

    axis: str
    field: Field

    def check(self, value: Any, lengths: Lengths) -> None:
        Value(list).check(value, lengths)
        _check_shape((len(value),), (self.axis,), lengths)
        for item in value:
            self.field.check(item, dict(lengths))


class OneOrEach(NamedTuple):
    """A field of a model of one output, or a list of them for several."""

    field: Field

    def check(self, value: Any, lengths: Lengths) -> None:
        field = Each("outputs", self.field) if isinstance(value, list) else self.field
        field.check(value, lengths)


class Maybe(NamedTuple):
    """A field that some fits leave out."""

    field: Field

    def check(self, value: Any, lengths: Lengths) -> None:
        self.field.check(value, lengths)


class OrNone(NamedTuple):
    """A fitted attribute that some settings leave as None."""

    field: Field

    def check(self, value: Any, lengths: Lengths) -> None:
        if value is not None:
            self.field.check(value, lengths)


def check_state(
    owner: str, fields: Mapping[str, Field], state: Mapping[str, Any], n_features: int
) -> None:
    """Raise ValueError, naming the field, unless the state is just what is declared."""
    lengths = {"columns": n_features}
    if unknown := sorted(set(state) - set(fields)):
        raise ValueError(f"{owner} has no fitted attribute {unknown[0]!r}.")
    for name, field in fields.items():
        try:
            if name in state:
                field.check(state[name], lengths)
            elif not isinstance(field, Maybe):
                raise ValueError("it is missing")
        except ValueError as error:
            raise ValueError(f"The fitted {name} of {owner} is damaged: {error}.") from None


def in_place_of(old: Any, new: Any) -> Any:
    """Return what a user has put in place of a fitted array, as an array if it can be one.

    A list becomes an array, whole numbers become floats, and one number fills the old shape.
    """
    if not sparse.issparse(new):
        with suppress(ValueError):  # a ragged list, which `check_state` refuses by name
            new = np.full(old.shape, new) if np.isscalar(new) else np.asarray(new)
            if old.dtype.kind == "f" and new.dtype.kind in "biu":
                return new.astype(old.dtype)
    return new
