"""Validation of the labels and numbers that metrics take."""

import datetime
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.categories import is_missing, items_of, key_of
from fastml._base.checks import finite_matrix
from fastml_kernels.runtime.arrays import dense


def check_same_length(*arrays: Any) -> None:
    """Raise ValueError unless all have the same number of samples, and at least one."""
    lengths = [array.shape[0] for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}")
    if not lengths[0]:
        raise ValueError(
            "Found empty input array, with 0 samples, while a minimum of 1 is required."
        )


def _vector_or_matrix(values: Any, name: str) -> Any:
    """Return an array of one or two dimensions, or a CSR array. One column becomes a vector."""
    if sparse.issparse(values) and values.shape[1:] not in ((), (1,)):
        return sparse.csr_array(values)
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} has masked values.")
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, but its shape is {array.shape}.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _as_times(labels: np.ndarray, name: str) -> np.ndarray:
    """Return dates or durations in NumPy's types. Dates with a time zone stay objects."""
    items = labels.ravel().tolist()
    keys = {item: key_of(item) for item in set(items)}
    if any(map(is_missing, keys)) or len(kinds := {kind for kind, _ in keys.values()}) > 1:
        raise ValueError(f"{name} has missing labels, or mixes kinds of dates and durations.")
    if (dtype := {"dates": "M8", "durations": "m8"}.get(kinds.pop())) is None:
        return labels
    # Nanoseconds reach only the year 2262.
    needs_nanoseconds = any(nanoseconds % 1000 for _, nanoseconds in keys.values())
    unit, step = ("ns", 1) if needs_nanoseconds else ("us", 1000)
    counts = [keys[item][1] // step for item in items]
    return np.array(counts, f"{dtype}[{unit}]").reshape(labels.shape)


def as_labels(y: Any, name: str) -> Any:
    """Return a vector of numbers, text or times, or rows of 0 and 1 as a boolean CSR array.

    Python's strings stay objects, which are compared and hashed faster than they are converted.
    """
    starts_with_text = isinstance(y, list | tuple) and len(y) > 0 and isinstance(y[0], str)
    labels = _vector_or_matrix(np.array(y, object) if starts_with_text else y, name)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = _vector_or_matrix(np.array(y, object), name)  # NumPy has made text of any numbers
    if labels.dtype.kind in "OT":
        kinds = set(map(type, labels.ravel().tolist()))
        if kinds == {str} and labels.ndim == 1:
            return labels.astype(object, copy=False)
        if kinds and all(issubclass(kind, datetime.date | datetime.timedelta) for kind in kinds):
            labels = _as_times(labels, name)
        else:
            is_mixed = len({issubclass(kind, str) for kind in kinds}) > 1
            if not is_mixed:
                labels = np.array(labels.tolist())
            if is_mixed or labels.dtype.kind == "O":
                raise ValueError(f"{name} has missing labels, or mixes text and numbers.")
    if labels.ndim == 2:
        values = labels.data if sparse.issparse(labels) else labels
        if not ((values == 0) | (values == 1)).all():
            raise ValueError(
                f"{name} has several columns that are not 0 or 1: multioutput is not supported."
            )
        return sparse.csr_array(labels != 0)
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(f"Input {name} contains NaT.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(
            f"Input {name} contains {'NaN' if np.isnan(labels).any() else 'infinity'}."
        )
    if labels.dtype.kind == "f" and (labels != np.trunc(labels)).any():
        raise ValueError(
            f"{name} has fractions: continuous is not supported by classification metrics."
        )
    return labels


def as_numbers(values: Any, name: str) -> np.ndarray:
    """Return a vector or matrix of real numbers, which may not be finite."""
    array = dense(_vector_or_matrix(values, name))
    if array.dtype.kind in "biuf" or not len(array):
        return array
    return finite_matrix(array.reshape(len(array), -1), name).reshape(array.shape)


def in_class_order(table: Any, classes: np.ndarray) -> Any:
    """Return a pandas series or frame in the order of `classes`, on each axis that they label."""
    if not hasattr(table, "iloc"):
        return table
    names = list(map(key_of, items_of(classes)))
    for axis, index in enumerate(table.axes):
        labels = list(map(key_of, index.tolist()))
        if len(labels) == len(names) and set(labels) == set(names):
            table = table.take([labels.index(name) for name in names], axis=axis)
    return table


SCORED = """y_true : array-like of shape (n_samples,)
        The true classes.
    y_score : array-like of shape (n_samples,)
        Higher for samples that are more likely to be positive.
    pos_label : label, default=None
        The positive class. It may be left out if the classes are 0 or −1, and 1.
    sample_weight : array-like of shape (n_samples,), default=None
        The samples' weights. None is 1 for each."""
