"""Checks of values: in the matrix, the weights and the targets."""

import datetime
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastml._base.categories import is_missing
from fastml._base.encoding import encode
from fastml._base.schema import Schema, learn
from fastml._vectors import as_array, refuse_masked
from fastml._warnings import warn
from fastml_kernels.data.distributed import DistributedArray, by_part
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, Ints, Matrix

TINY = 1e-120


def check_finite(
    X: Matrix, schema: Schema, n_jobs: int | None = None, allow_nan: bool = False, name: str = "X"
) -> float:
    """Return the largest absolute value, or raise ValueError that says where NaN or infinity is."""
    if isinstance(X, DistributedArray):
        return max(X.each(lambda part: check_finite(part, schema, 1, allow_nan, name)))
    largest = max_abs(X, n_jobs, skip_nan=allow_nan)
    if np.isfinite(largest):
        return largest
    values = X.data if sparse.issparse(X) else X
    bad = np.isnan(values) if np.isnan(largest) else np.abs(values) > np.finfo(np.float64).max
    first = np.unravel_index(bad.argmax(), bad.shape)
    if sparse.issparse(X):
        first = np.searchsorted(X.indptr, first[0], "right") - 1, X.indices[first[0]]
    what = "NaN" if np.isnan(largest) else "infinity or a value too large for float64"
    raise ValueError(
        f"Input {name} contains {what}, first in {schema.column(first[1])}, row {first[0]}."
    )


def check_not_infinite(X: Matrix, schema: Schema, n_jobs: int | None = None) -> Matrix:
    """Return a matrix that may have missing values, if it has no infinity."""
    is_small = isinstance(X, np.ndarray) and X.size < 2**12 and X.itemsize <= 8
    if not is_small or np.count_nonzero(np.isinf(X)):
        check_finite(X, schema, n_jobs, allow_nan=True)
    return X


def check_dense(X: Matrix, owner: str) -> None:
    """Raise TypeError if the matrix is sparse."""
    if sparse.issparse(X):
        raise TypeError(f"{owner} takes no sparse data. Pass a dense array.")


def check_products(largest: float, name: str = "X") -> None:
    """Raise ValueError if products of values up to `largest` would overflow."""
    if largest > 10.0 ** (MAX_DECIMAL_EXPONENT / 2):
        raise ValueError(
            f"The values of {name} are too large: they reach {largest:.3g}, so products of them "
            "would overflow float64. Rescale them."
        )


def check_not_tiny(size: Any, name: str) -> None:
    """Raise ValueError if values of this size, or of one for each column, vanish in products."""
    if (is_tiny := (np.asarray(size) > 0) & (np.asarray(size) < TINY)).any():
        where = f", in column {is_tiny.argmax()}," if np.ndim(size) else ""
        raise ValueError(
            f"The values of {name}{where} are too small: products of them would underflow "
            "float64. Rescale them."
        )


def finite_matrix(X: Any, name: str) -> Matrix:
    """Return a matrix of finite numbers that is not a model's input, such as given centres."""
    matrix, schema = learn(X, name=name)
    check_finite(matrix, schema, name=name)
    return matrix


def _weights(sample_weight: Any, n_rows: int) -> Any:
    if isinstance(sample_weight, DistributedArray):
        return sample_weight.mapped(lambda part: _weights(part, len(part)))
    refuse_masked(sample_weight, "sample_weight")
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight").astype(
        float, copy=False
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}!")
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight, first in row {(weights < 0).argmax()}."
        )
    return weights


def check_sample_weight(sample_weight: Any, n_rows: int) -> Floats | None:
    """Return one finite, non-negative float64 for each row, or None."""
    if sample_weight is None:
        return None
    weights = _weights(sample_weight, n_rows)
    with np.errstate(over="ignore"):
        total = sum(by_part(np.sum, weights))
    if total == 0:
        raise ValueError("Every sample_weight is zero: at least one must be positive.")
    if not np.isfinite(total):
        raise ValueError("The sum of sample_weight is not finite. Rescale it.")
    return weights


def _targets(y: Any, n_rows: int, owner: str) -> np.ndarray:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    refuse_masked(y, "y")
    targets = as_array(y, "y")
    if len(targets) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} and y has {len(targets)}."
        )
    return targets


def check_values(y: Any, n_rows: int, owner: str) -> Floats:
    """Return a regressor's targets as float64, in their own shape."""
    if isinstance(y, DistributedArray):
        return y.mapped(lambda part: check_values(part, len(part), owner))  # type: ignore[return-value]
    targets = _targets(y, n_rows, owner)
    return finite_matrix(targets.reshape(n_rows, -1), "y").astype(float).reshape(targets.shape)


def warn_of_column() -> None:
    """Warn that y has the shape of several outputs, but only one."""
    warn(
        "A column-vector y was passed when a 1d array was expected. "
        "Please change the shape of y to (n_samples,), for example using ravel().",
        DataConversionWarning,
    )


def check_one_value(y: Any, n_rows: int, owner: str) -> Floats:
    """Return the targets of a regressor of one output."""
    targets = check_values(y, n_rows, owner)
    if targets.shape[1:] == (1,):
        warn_of_column()
    elif targets.ndim > 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {targets.shape} instead.")
    return targets if targets.ndim == 1 else targets.reshape(n_rows)


def _are_times(targets: np.ndarray) -> bool:
    """Return whether the labels are dates or durations. Raise ValueError if one is missing."""
    if targets.dtype.kind in "mM":
        is_missing_label = np.isnat(targets)
    elif isinstance(targets.flat[0], datetime.date | datetime.timedelta):
        is_missing_label = np.frompyfunc(is_missing, 1, 1)(targets).astype(bool)
    else:
        return False
    if is_missing_label.any():
        raise ValueError(f"y has missing labels, first in row {is_missing_label.nonzero()[0][0]}.")
    return True


def check_labels(
    y: Any, n_rows: int, owner: str, takes_column: bool = False, takes_any_pair: bool = False
) -> tuple[list[np.ndarray], Ints]:
    """Return the sorted classes of each output, and the labels as (n_rows, n_outputs) codes.

    With `takes_any_pair`, two values are classes even if they are fractions or objects.
    """
    targets = _targets(y, n_rows, owner)
    if targets.shape[1:] == (1,) and not takes_column:
        warn_of_column()
    columns = targets.reshape(n_rows, -1).T
    if targets.dtype.kind == "f":
        finite_matrix(columns.T, "y")
    are_times = _are_times(targets)
    try:
        found = [encode(column) for column in columns]
    except TypeError as error:
        raise ValueError(f"y has missing labels, or mixes text and numbers: {error}") from None
    is_whole = targets.dtype.kind == "f" and not any((classes % 1).any() for classes, _ in found)
    is_text = all(isinstance(classes[0], str) for classes, _ in found)
    is_pair = takes_any_pair and all(
        len(classes) <= 2 and not any(map(is_missing, classes)) for classes, _ in found
    )
    if targets.dtype.kind not in "biu" and not (is_whole or is_text or are_times or is_pair):
        check_classification_targets(targets)
    codes = [column[:, None] for _, column in found]
    return [classes for classes, _ in found], np.hstack(codes) if len(codes) > 1 else codes[0]


def check_clusters(labels: Any, name: str, n_rows: int | None = None) -> tuple[Ints, int]:
    """Return each row's cluster, numbered from zero, and how many there are."""
    refuse_masked(labels, name)
    given = as_array(labels, name, ensure_all_finite=True, ensure_min_samples=0, allow_nd=True)
    given = given[:, 0] if given.shape[1:] == (1,) else given
    if given.ndim != 1:
        raise ValueError(f"{name} must be 1D: shape is {given.shape}")
    if n_rows not in (None, len(given)):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n_rows, len(given)]}"
        )
    if len(given) == 0:
        return np.empty(0, np.int64), 0
    try:
        names, codes = encode(given)
    except TypeError as error:
        raise ValueError(f"{name} has missing labels, or mixes text and numbers: {error}") from None
    if names.dtype.kind == "f" and (names % 1).any():
        message = f"Clustering metrics expects discrete values, but {name} is continuous."
        warn(message)
    return codes, len(names)


def check_non_negative(X: Matrix, what: str) -> None:
    """Raise ValueError if a value is below zero."""
    if ((X.data if sparse.issparse(X) else X).min(initial=0)) < 0:
        raise ValueError(f"Negative values in data passed as {what}.")


def check_counts(X: Matrix, schema: Schema, owner: str) -> None:
    """Raise ValueError that names the column, if a numeric one has a value below zero."""
    if isinstance(X, DistributedArray):
        X = np.array(X.each(np.fmin.reduce))
    columns = X.indices[X.data < 0] if sparse.issparse(X) else np.flatnonzero(np.fmin.reduce(X) < 0)
    if (j := next((j for j in columns if j not in schema.categories), None)) is not None:
        raise ValueError(
            f"Negative values in data passed to {owner} (input X), as in {schema.column(j)}."
        )


def check_lengths(lengths: Any, n_rows: int) -> Ints:
    """Return the lengths of the sequences that lie end to end in X. None is one sequence."""
    given = np.asarray([n_rows] if lengths is None else lengths)
    if given.ndim != 1 or given.dtype.kind not in "iuf" or not (given == np.rint(given)).all():
        raise ValueError("lengths must be a list of whole numbers, one for each sequence.")
    if given.min(initial=0) < 0:
        raise ValueError(f"lengths must not be negative, but sequence {given.argmin()}'s is.")
    if (total := given.sum(dtype=float)) != n_rows:
        raise ValueError(f"lengths sum to {total:.0f}, but X has {n_rows} samples.")
    return given.astype(int)
