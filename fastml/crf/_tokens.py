"""Turning sequences of tokens into a sparse matrix of attributes, named as CRFsuite names them."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Ints, Matrix


class Sequences(NamedTuple):
    """A CSR row of attributes for each token, with the sequences end to end."""

    X: Matrix
    lengths: Ints


class Vocabulary(dict[str, int]):
    """Numbers the names as they come."""

    def __missing__(self, name: str) -> int:
        self[name] = number = len(self)
        return number


class Closed(dict[str, int]):
    """Gives −1 for a name that it does not know."""

    def __missing__(self, name: str) -> int:
        return -1


def is_matrix(X: Any) -> bool:
    """Return whether X is a table of numbers with a row for each token."""
    is_array = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2
    return is_array or sparse.issparse(X) or nw.dependencies.is_into_dataframe(X)


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise TypeError(f"a name must be a string, not {name!r}")
    return name.decode() if isinstance(name, bytes) else str(name)


def _attributes(prefix: str, token: Any) -> Iterator[tuple[str, float]]:
    if isinstance(token, str | bytes) or not isinstance(token, Iterable):
        what = f"{prefix[:-1]!r}" if prefix else "it"
        raise TypeError(f"{what} is {token!r}, where a dict or a list of strings may be")
    if not isinstance(token, Mapping):
        names = map(_text, token)
        yield from (
            (prefix + name, 1.0)
            for name in (sorted(names) if isinstance(token, set | frozenset) else names)
        )
        return
    for key, value in token.items():
        if isinstance(value, str | bytes):
            yield f"{prefix}{_text(key)}:{_text(value)}", 1.0
        elif isinstance(value, Real | np.bool_):
            yield prefix + _text(key), float(value)
        else:
            yield from _attributes(f"{prefix}{_text(key)}:", value)


def encode(X: Iterable[Any], numbers: dict[str, int]) -> Sequences:
    """Return the sequences, with each attribute in the column that `numbers` gives its name."""
    columns: list[int] = []
    values: list[float] = []
    ends, lengths, add_column, add_value = [0], [], columns.append, values.append
    for s, sequence in enumerate(X):
        if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
            raise TypeError(
                f"X must hold sequences, each a list of tokens, but item {s} is {sequence!r}."
            )
        first = len(ends)
        for token in sequence:
            try:
                for key, value in token.items() if type(token) is dict else [(None, token)]:
                    if type(value) is str and type(key) is str:  # the usual cases come first
                        add_column(numbers[f"{key}:{value}"])
                        add_value(1.0)
                    elif type(value) in (bool, float) and type(key) is str:
                        add_column(numbers[key])
                        add_value(value)
                    else:
                        for name, amount in _attributes(
                            "", token if value is token else {key: value}
                        ):
                            add_column(numbers[name])
                            add_value(amount)
            except (TypeError, OverflowError) as error:
                raise TypeError(f"In sequence {s}, token {len(ends) - first}: {error}.") from None
            ends.append(len(columns))
        lengths.append(len(ends) - first)
    places, amounts = np.array(columns, int), np.array(values, float)
    if not (is_finite := np.isfinite(amounts)).all():
        at = is_finite.argmin()
        where = np.searchsorted(np.take(ends, np.cumsum(lengths)), at, "right")
        whose = next((f" of {name!r}" for name, j in numbers.items() if j == places[at]), "")
        raise ValueError(f"In sequence {where}, a value{whose} is NaN or infinite.")
    matrix = sparse.csr_array(
        (amounts * (places >= 0), places.clip(0), ends), (len(ends) - 1, max(1, len(numbers)))
    )
    matrix.eliminate_zeros()
    return Sequences(matrix, np.array(lengths, int))
