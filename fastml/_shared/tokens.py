"""Vectorising sequences of tokens into a sparse matrix of attributes, named as CRFsuite names them.

A token is a dict, or a list of strings. `{"word": "cat"}` has the attribute "word:cat" with the
value 1, and `{"length": 3}` has "length" with the value 3. Nested keys are joined by colons.
"""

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
    """Maps attribute names to columns, and gives each new name the next column."""

    def __missing__(self, name: str) -> int:
        self[name] = column = len(self)
        return column


class Closed(dict[str, int]):
    """A vocabulary that does not grow. An unknown name gets the column −1, and is ignored."""

    def __missing__(self, name: str) -> int:
        return -1


def is_matrix(X: Any) -> bool:
    """Return whether X is a numeric matrix with a row for each token, rather than sequences."""
    is_array = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2
    return is_array or sparse.issparse(X) or nw.dependencies.is_into_dataframe(X)


def _advice(token: Any) -> str:
    """Return the part of an error message that says how to mend an invalid token."""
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


def _as_text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise TypeError(f"a name must be a string, not {name!r}")
    return name.decode() if isinstance(name, bytes) else str(name)


def _flatten_attributes(prefix: str, token: Any) -> Iterator[tuple[str, float]]:
    """Yield the name and the value of each attribute of a token, or of a nested part of one."""
    if isinstance(token, str | bytes) or not isinstance(token, Iterable):
        subject = repr(prefix.removesuffix(":")) if prefix else "it"
        raise TypeError(f"{subject} is {token!r}, where a dict or a list of strings may be")
    if not isinstance(token, Mapping):
        names: Iterable[str] = map(_as_text, token)
        if isinstance(token, set | frozenset):  # its own order differs from process to process
            names = sorted(names)
        for name in names:
            yield prefix + name, 1.0
        return
    for key, value in token.items():
        if isinstance(value, str | bytes):
            yield f"{prefix}{_as_text(key)}:{_as_text(value)}", 1.0
        elif isinstance(value, Real | np.bool_):
            yield prefix + _as_text(key), float(value)
        else:
            yield from _flatten_attributes(f"{prefix}{_as_text(key)}:", value)


class _AttributeCache(dict[tuple[Any, Any], int]):
    """Maps a token's (key, value) item to an entry of the parallel lists `columns` and `numbers`.

    Most items occur again and again, and then cost one dictionary look-up.
    """

    def __init__(self, vocabulary: dict[str, int]) -> None:
        self.vocabulary = vocabulary
        self.columns: list[int] = []
        self.numbers: list[float] = []

    def __missing__(self, item: tuple[Any, Any]) -> int:
        key, value = item
        if type(key) is not str or not isinstance(value, (str, float, int)):
            raise TypeError("the item must be flattened first")
        if isinstance(value, str):
            name = f"{key}:{value!s}"
            number = 1.0
        else:
            name = key
            number = float(value)
        entry = len(self.columns)
        self.columns.append(self.vocabulary[name])
        self.numbers.append(number)
        if number in (0, 1):  # other numbers seldom recur, and would only fill the cache
            self[item] = entry
        return entry

    def entries_of(self, token: Any) -> list[int]:
        """Return the entry of each of a token's attributes."""
        try:
            return [*map(self.__getitem__, dict.items(token))]
        except TypeError:  # the token is a list, or has nested values
            return [*map(self.__getitem__, _flatten_attributes("", token))]


def encode(
    X: Iterable[Any], vocabulary: dict[str, int], is_flat: bool = False, keep_zeros: bool = False
) -> Sequences:
    """Vectorise the sequences, with each attribute in the column that `vocabulary` gives its name.

    With `is_flat`, there is one sequence, and messages call its tokens rows. With `keep_zeros`, an
    attribute whose value is 0 or False is a stored zero: that needs a `Vocabulary`, which can grow.
    """
    cache = _AttributeCache(vocabulary)
    entries = array.array("q")
    indptr = [0]
    lengths = []
    for s, sequence in enumerate(X):
        if isinstance(sequence, str | bytes | Mapping) or not isinstance(sequence, Iterable):
            raise TypeError(
                f"X must hold sequences, each a list of tokens, but item {s} is {sequence!r}. "
                "Two sequences look like [[{'word': 'a'}, {'word': 'cat'}], [{'word': 'hi'}]]."
            )
        if type(sequence) is not list and nw.dependencies.is_into_dataframe(sequence):
            sequence = nw.from_native(sequence, eager_only=True).iter_rows(named=True)
        start = len(indptr)
        for token in sequence:
            try:
                entries.fromlist(cache.entries_of(token))
            except (TypeError, OverflowError) as error:
                t = len(indptr) - start
                if is_flat:
                    raise TypeError(f"In row {t}: {error}.") from None
                raise TypeError(f"In sequence {s}, token {t}: {error}. {_advice(token)}.") from None
            indptr.append(len(entries))
        lengths.append(len(indptr) - start)

    columns = np.array(cache.columns, int)[entries]
    values = np.array(cache.numbers, float)[entries]
    is_finite = np.isfinite(values)
    if not is_finite.all():
        first_bad = is_finite.argmin()
        row = np.searchsorted(indptr, first_bad, "right") - 1
        location = f"row {row}" if is_flat else f"sequence {(np.cumsum(lengths) <= row).sum()}"
        names = [name for name, column in vocabulary.items() if column == columns[first_bad]]
        subject = f"a value of {names[0]!r}" if names else "a value"
        raise ValueError(f"In {location}, {subject} is NaN or infinite.")
    is_unknown = columns < 0  # these become zeros in column 0, which are then removed
    values[is_unknown] = 0
    columns[is_unknown] = 0
    shape = len(indptr) - 1, max(1, len(vocabulary))
    matrix = sparse.csr_array((values, columns, indptr), shape)
    if not keep_zeros:
        matrix.eliminate_zeros()
    return Sequences(matrix, np.array(lengths, int))
