"""Checks of the sequences, known states and priors that users give to a hidden Markov model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._base import params
from fastml._shared.distributions import check_shaped
from fastml_kernels.runtime.arrays import Floats, Ints

PRIOR = params.real(0) | params.ARRAY
CONCATENATE_HINT = (
    "Put the sequences end to end, with a row for each step, and pass their lengths: "
    "X = np.concatenate(sequences).reshape(-1, n_features), lengths = [len(s) for s in sequences]."
)


def _is_list_of_sequences(X: Any, lengths: Any) -> bool:
    """Return whether X's items are sequences: tables, ragged lists, or lists of the `lengths`."""
    ndim = getattr(X, "ndim", None)
    if ndim == 3 or isinstance(X, Iterator):
        return True
    is_object_vector = ndim == 1 and getattr(X, "dtype", None) == np.dtype(object)
    if not (isinstance(X, list | tuple) or is_object_vector):
        return False
    first: Any = next(iter(X), None)
    if not hasattr(first, "__len__") or isinstance(first, str):
        return False
    sizes = [len(item) for item in X if hasattr(item, "__len__")]
    if len(set(sizes)) > 1 or np.asarray(first, object).ndim > 1:
        return True
    return len(first) > 1 and np.array_equal(sizes, lengths)


def check_concatenated(X: Any, lengths: Any) -> None:
    """Raise a ValueError that says what to do, if X is a list of sequences."""
    if _is_list_of_sequences(X, lengths):
        raise ValueError(f"X looks like a list of sequences, not one table. {CONCATENATE_HINT}")


def check_states(states: Any, n_samples: int, n_states: int) -> Ints:
    """Return the known state of each step, from a vector or a single column."""
    given = np.asarray(states)
    if given.shape[1:] == (1,):
        given = given[:, 0]
    if given.shape != (n_samples,):
        raise ValueError(f"states has the shape {given.shape}, but X has {n_samples} samples.")
    if given.dtype.kind not in "biuf" or not np.isin(given, range(n_states)).all():
        raise ValueError(f"states must be whole numbers from 0 to {n_states - 1}.")
    return given.astype(int)


def check_prior(value: Any, shape: tuple[int, ...], name: str, min_value: float = 0) -> Floats:
    """Return a prior, broadcast to the shape of its parameter."""
    array = check_shaped(value, np.shape(value), name)
    if array.min(initial=min_value) < min_value:
        raise ValueError(f"{name} must be at least {min_value}.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has the shape {array.shape}, which does not fit {shape}."
        ) from None
