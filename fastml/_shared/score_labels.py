"""Counting how true and predicted labels meet."""

from typing import Any, NamedTuple

import numpy as np

from fastml._base.categories import EXACT_INTEGERS
from fastml._base.checks import check_sample_weight
from fastml._base.dask_input import compute_together
from fastml._base.encoding import encode
from fastml._shared.score_input import as_labels, check_same_length
from fastml_kernels.metrics.confusion import pair_table
from fastml_kernels.runtime.arrays import Floats, Ints

# Whole numbers within this range index a table as they are. A sample of them guesses the range.
MOST_SIDE, SAMPLE = 512, 2048
_KINDS = {"U": "string", "S": "bytes", "M": "date", "m": "duration", "O": "date with a time zone"}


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
            n = len(true)
            return Pairs(classes, codes[:n], codes[n:], np.ones(n) if weights is None else weights)
        rows, columns = table.nonzero()
        is_present = np.zeros(len(table), bool)
        is_present[rows] = is_present[columns] = True
        places, classes = is_present.cumsum() - 1, is_present.nonzero()[0] + low
        weighted: Any = (
            table if weights is None else pair_table(true, predicted, weights, low, len(table))
        )
        return Pairs(classes, places[rows], places[columns], weighted[rows, columns])


def _in_one_type(true: Any, predicted: Any) -> tuple[Any, Any]:
    """Return the labels so that NumPy does not meet them in float64, where 64-bit ids merge."""
    kinds = {true.dtype.kind, predicted.dtype.kind}
    if kinds not in ({"i", "u"}, {"i", "f"}, {"u", "f"}):
        return true, predicted
    ranges = [(int(y.min()), int(y.max())) for y in (true, predicted)]
    if "f" in kinds:
        if all(max(-low, high) >= EXACT_INTEGERS for low, high in ranges):
            raise ValueError(
                "y_true and y_pred hold labels beyond 2⁵³, but one holds them as floats, which "
                "cannot tell such ids apart. Pass both as integers."
            )
        return true, predicted
    if np.result_type(true, predicted).kind != "f":
        return true, predicted
    (low, other_low), (high, other_high) = zip(*ranges, strict=True)
    dtype: type = np.int64
    if max(high, other_high) >= 2**63:
        dtype = np.uint64 if min(low, other_low) >= 0 else object
    return true.astype(dtype), predicted.astype(dtype)


def compared(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Compared:
    """Return the labels, if they are of one kind and length."""
    y_true, y_pred, sample_weight = compute_together(
        y_true=y_true, y_pred=y_pred, sample_weight=sample_weight
    )
    true, predicted = as_labels(y_true, "y_true"), as_labels(y_pred, "y_pred")
    check_same_length(true, predicted)
    if true.shape != predicted.shape:
        raise ValueError(
            "Classification metrics can't handle a mix of targets of the shapes "
            f"{true.shape} and {predicted.shape}."
        )
    kinds = [_KINDS.get(y.dtype.kind, "number") for y in (true, predicted)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"Mix of label input types ({' and '.join(sorted(kinds, reverse=True))})")
    return Compared(
        *_in_one_type(true, predicted), check_sample_weight(sample_weight, true.shape[0])
    )
