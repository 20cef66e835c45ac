"""Reading true and predicted labels, and counting how they meet."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._base.checks import check_weights
from fastml._base.encoding import encode
from fastml_kernels.metrics.confusion import pair_table
from fastml_kernels.runtime.arrays import Floats, Ints

# Whole numbers within this range index a table as they are. A sample of them guesses the range.
MOST_SIDE, SAMPLE = 512, 2048


def check_same_length(*arrays: Any) -> None:
    """Raise ValueError unless all have as many rows, and some."""
    lengths = [array.shape[0] for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}")
    if not lengths[0]:
        raise ValueError(
            "Found empty input array, with 0 samples, while a minimum of 1 is required."
        )


def as_rows(values: Any, name: str) -> Any:
    """Return an array of one or two dimensions, or a CSR array. One column becomes a vector."""
    if sparse.issparse(values) and values.shape[1:] not in ((), (1,)):
        return sparse.csr_array(values)
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} has masked values.")
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, but its shape is {array.shape}.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def as_labels(y: Any, name: str) -> Any:
    """Return a vector of numbers or of text, or rows of 0 and 1 as a boolean CSR array."""
    labels = as_rows(y, name)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = as_rows(np.array(y, object), name)  # NumPy has turned any numbers into text
    if labels.dtype.kind == "O":
        kinds = {type(label) for label in labels.flat}
        if (
            len({issubclass(kind, str) for kind in kinds}) > 1
            or (labels := np.array(labels.tolist())).dtype.kind == "O"
        ):
            raise ValueError(f"{name} has missing labels, or mixes text and numbers.")
    if labels.ndim == 2:
        values = labels.data if sparse.issparse(labels) else labels
        if not ((values == 0) | (values == 1)).all():
            raise ValueError(
                f"{name} has several columns that are not 0 or 1: multioutput is not supported."
            )
        return sparse.csr_array(labels != 0)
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


def places_of(wanted: Any, classes: np.ndarray) -> Ints:
    """Return the place of each wanted label among the classes, or −1."""
    places = {name: place for place, name in enumerate(classes.tolist())}
    return np.array([places.get(name, -1) for name in np.ravel(wanted).tolist()], int)


class Pairs(NamedTuple):
    """Pairs of a true and a predicted class, by their places in `classes`, each with its weight."""

    classes: np.ndarray
    true: Ints
    predicted: Ints
    weights: Floats


class Compared(NamedTuple):
    """Checked labels: two vectors, or two boolean CSR arrays."""

    true: Any
    predicted: Any
    weights: Floats | None

    @property
    def is_multilabel(self) -> bool:
        return bool(self.true.ndim == 2)

    def is_wrong(self) -> Ints:
        """Return the mask of the rows with any wrong label."""
        differs = self.true != self.predicted
        return np.diff(differs.indptr) > 0 if self.is_multilabel else differs

    def _table(self, stride: int) -> tuple[int, Floats | None]:
        sample = np.concatenate([self.true[::stride], self.predicted[::stride]])
        low, high = int(sample.min()), int(sample.max())
        if high - low >= MOST_SIDE or max(-low, high) >= 2**62:
            return low, None
        table = pair_table(self.true, self.predicted, None, low, high - low + 1)
        return self._table(1) if table is None and stride > 1 else (low, table)

    def pairs(self) -> Pairs:
        """Return the distinct pairs if the classes are few, and otherwise each row's."""
        true, predicted, weights = self
        if self.is_multilabel:
            raise ValueError("multilabel-indicator is not supported")
        is_whole = true.dtype.kind in "biu" and predicted.dtype.kind in "biu"
        low, table = self._table(1 + len(true) // SAMPLE) if is_whole else (0, None)
        if table is None:
            classes, codes = encode(np.concatenate([true, predicted]))
            return Pairs(
                classes, *np.split(codes, 2), np.ones(len(true)) if weights is None else weights
            )  # type: ignore[call-arg]
        rows, columns = table.nonzero()
        is_present = np.zeros(len(table), bool)
        is_present[rows] = is_present[columns] = True
        places, classes = is_present.cumsum() - 1, is_present.nonzero()[0] + low
        weighted: Any = (
            table if weights is None else pair_table(true, predicted, weights, low, len(table))
        )
        return Pairs(classes, places[rows], places[columns], weighted[rows, columns])


def compared(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Compared:
    """Return the labels, if they are of one kind and length."""
    true, predicted = as_labels(y_true, "y_true"), as_labels(y_pred, "y_pred")
    check_same_length(true, predicted)
    if true.shape != predicted.shape:
        raise ValueError(
            "Classification metrics can't handle a mix of targets of the shapes "
            f"{true.shape} and {predicted.shape}."
        )
    if (true.dtype.kind in "US") != (predicted.dtype.kind in "US"):
        raise ValueError("Mix of label input types (string and number)")
    return Compared(true, predicted, check_weights(sample_weight, true.shape[0]))
