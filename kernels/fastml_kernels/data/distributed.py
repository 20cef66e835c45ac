"""Arrays whose rows lie in parts on other machines, and code that serves them and NumPy's alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np


class StatefulPasses(Protocol):
    """Passes over the parts of a `DistributedArray`, each of which keeps a state of its own."""

    def total(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Return the sum, in order, of `function(state, first_row, *parts)` over the parts.

        `state` is the part's own dict, and `parts` are its rows of `arrays`. Lists are joined,
        tuples are added field by field, and None is skipped.
        """


class DistributedArray(ABC):
    """X, or an array with an item for each of its rows. All those of one fit have the same parts.

    Inside a function that a row source runs, `array[block.span]` is the block's own items.
    Elsewhere, `array[rows]` fetches a few.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def each(self, function: Callable[..., Any], *others: Any) -> list[Any]:
        """Return the function's small result for each part of this array and the others."""

    @abstractmethod
    def mapped(self, function: Callable[..., Any], *others: Any) -> "DistributedArray":
        """Return the array of the function's results, which stay where they are."""

    @abstractmethod
    def __getitem__(self, rows: Any) -> Any: ...

    @abstractmethod
    def source(self, weights: Any, dtype: Any) -> Any:
        """Return the row source of this matrix."""

    @abstractmethod
    def passes(self) -> StatefulPasses:
        """Return a new series of passes over the parts, which start with empty states."""

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator, weights: Any) -> tuple[Any, Any]:
        """Return the sorted indices of at most about `size` rows, and their weights."""

    @abstractmethod
    def workers(self) -> Any:
        """Return the workers of this matrix, for tasks that each need a copy of all its rows."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def min(self, axis: int | None = None) -> Any:
        return np.min(self.each(lambda part: part.min(axis=axis)), axis=0)

    def max(self, axis: int | None = None) -> Any:
        return np.max(self.each(lambda part: part.max(axis=axis)), axis=0)

    def reshape(self, _: int, *others: int) -> "DistributedArray":
        """Reshape each row."""
        return self.mapped(lambda part: part.reshape(len(part), *others))


def by_part(function: Callable[..., Any], first: Any, *others: Any) -> list[Any]:
    """Return the function's result for each part of some arrays. NumPy's are one part."""
    return (
        first.each(function, *others)
        if isinstance(first, DistributedArray)
        else [function(first, *others)]
    )


def per_row(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Return `function(first, *others)`, where the function treats each row on its own."""
    return (
        first.mapped(function, *others)
        if isinstance(first, DistributedArray)
        else function(first, *others)
    )


def class_totals(codes: Any, weights: Any, k: int) -> Any:
    """Return the weight of each of k classes, or its count if the weights are None."""

    def totals_of_part(own: Any, own_weights: Any) -> Any:
        if k == 2 and own_weights is None:  # several times as quick as `bincount`
            n_positive = np.count_nonzero(own)
            return np.array([len(own) - n_positive, n_positive])
        return np.bincount(own.astype(int, copy=False), own_weights, k)

    return sum(by_part(totals_of_part, codes, weights))


def or_ones(weights: Any, like: Any) -> Any:
    """Return the weights, or 1 for each item of `like` if they are None."""
    return per_row(lambda part: np.ones(len(part)), like) if weights is None else weights
