"""Turning sequences of tokens into a sparse matrix of attributes, named as CRFsuite names them."""

import array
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


def _advice(token: Any) -> str:
    """Return what to do about a token that has no attributes as it stands."""
    if isinstance(token, str | bytes | Real):
        return (
            "Describe each token by its attributes, as in "
            "[[{'word': str(word)} for word in sentence] for sentence in X]"
        )
    if isinstance(token, Mapping):
        return "Give each attribute a string or a number, or leave it out"
    return (
        "Name numbers in a dict or, if the tokens are vectors, pass one matrix and the sequences' "
        "lengths: np.concatenate(X), lengths=[len(sequence) for sequence in X]"
    )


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


class _Items(dict[tuple[Any, Any], int]):
    """Gives a token's (key, value) its place in the lists of columns and amounts.

    Most items come again and again, and then cost one look-up.
    """

    def __init__(self, numbers: dict[str, int]) -> None:
        self.numbers = numbers
        self.columns: list[int] = []
        self.amounts: list[float] = []

    def __missing__(self, item: tuple[Any, Any]) -> int:
        (key, value), place = item, len(self.columns)
        if type(key) is not str or not isinstance(value, (str, float, int)):
            raise TypeError("not a plain item")
        name, amount = (f"{key}:{value!s}", 1.0) if isinstance(value, str) else (key, float(value))
        self.columns.append(self.numbers[name])
        self.amounts.append(amount)
        if amount in (0, 1):
            self[item] = place
        return place

    def places(self, token: Any) -> list[int]:
        """Return those of all a token's attributes."""
        try:
            return [*map(self.__getitem__, dict.items(token))]
        except TypeError:  # a list, or nested
            return [*map(self.__getitem__, _attributes("", token))]


def encode(
    X: Iterable[Any], numbers: dict[str, int], is_flat: bool = False, keep_zeros: bool = False
) -> Sequences:
    """Return the sequences, with each attribute in the column that `numbers` gives its name.

    With `is_flat`, there is one sequence, and messages call its tokens rows. With `keep_zeros`, an
    attribute whose value is 0 or False is a stored zero: then `numbers` must be a `Vocabulary`.
    """
    items, ends, lengths, found = _Items(numbers), [0], [], array.array("q")
    for s, sequence in enumerate(X):
        if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
            raise TypeError(
                f"X must hold sequences, each a list of tokens, but item {s} is {sequence!r}. "
                "Two sequences look like [[{'word': 'a'}, {'word': 'cat'}], [{'word': 'hi'}]]."
            )
        if type(sequence) is not list and nw.dependencies.is_into_dataframe(sequence):
            sequence = nw.from_native(sequence, eager_only=True).iter_rows(named=True)
        first = len(ends)
        for token in sequence:
            try:
                found.fromlist(items.places(token))
            except (TypeError, OverflowError) as error:
                place = "row" if is_flat else f"sequence {s}, token"
                advice = "" if is_flat else f" {_advice(token)}."
                raise TypeError(f"In {place} {len(ends) - first}: {error}.{advice}") from None
            ends.append(len(found))
        lengths.append(len(ends) - first)
    places, amounts = np.array(items.columns, int)[found], np.array(items.amounts, float)[found]
    if not (is_finite := np.isfinite(amounts)).all():
        at = is_finite.argmin()
        row = np.searchsorted(ends, at, "right") - 1
        place = f"row {row}" if is_flat else f"sequence {(np.cumsum(lengths) <= row).sum()}"
        whose = next((f" of {name!r}" for name, j in numbers.items() if j == places[at]), "")
        raise ValueError(f"In {place}, a value{whose} is NaN or infinite.")
    matrix = sparse.csr_array(
        (amounts * (places >= 0), places.clip(0), ends), (len(ends) - 1, max(1, len(numbers)))
    )
    if not keep_zeros:
        matrix.eliminate_zeros()
    return Sequences(matrix, np.array(lengths, int))
