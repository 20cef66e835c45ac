"""True and predicted labels: their validation, and the entries of their confusion matrix."""

from typing import Any, NamedTuple

import numpy as np

from fastml._base.categories import EXACT_INTEGERS
from fastml._base.checks import check_sample_weight
from fastml._base.dask_input import compute_together
from fastml._base.encoding import encode
from fastml._shared.score_input import as_labels, check_same_length
from fastml_kernels.metrics.confusion import confusion_counts
from fastml_kernels.runtime.arrays import Floats, Ints

# Integer labels within a range this wide index the confusion matrix without being encoded.
MAX_LABEL_RANGE = 512
# That range is first guessed from about this many samples.
N_RANGE_SAMPLES = 2048
_KINDS = {"U": "string", "S": "bytes", "M": "date", "m": "duration", "O": "date with a time zone"}


class ConfusionEntries(NamedTuple):
    """A confusion matrix in coordinate form: indices into `classes`, and weights to be summed."""

    classes: np.ndarray
    true: Ints
    predicted: Ints
    weights: Floats


class LabelPair(NamedTuple):
    """Checked labels: two vectors, or two boolean CSR arrays."""

    true: Any
    predicted: Any
    weights: Floats | None

    @property
    def is_multilabel(self) -> bool:
        return bool(self.true.ndim == 2)

    def is_wrong(self) -> Ints:
        """Return the mask of the samples with any wrong label."""
        differs = self.true != self.predicted
        return np.diff(differs.indptr) > 0 if self.is_multilabel else differs

    def _integer_counts(self, stride: int) -> tuple[int, Floats | None]:
        """Return the lowest label and the unweighted counts, or None if the range is too wide."""
        sample = np.concatenate([self.true[::stride], self.predicted[::stride]])
        low, high = int(sample.min()), int(sample.max())
        if high - low >= MAX_LABEL_RANGE or max(-low, high) >= 2**62:
            return low, None
        counts = confusion_counts(self.true, self.predicted, None, low, high - low + 1)
        if counts is None and stride > 1:  # the subsample missed a label
            return self._integer_counts(stride=1)
        return low, counts

    def confusion_entries(self) -> ConfusionEntries:
        """Return an entry for each distinct pair of few integer labels, or else for each sample."""
        true, predicted, weights = self
        if self.is_multilabel:
            raise ValueError("multilabel-indicator is not supported")
        n_samples = len(true)
        low, counts = 0, None
        if true.dtype.kind in "biu" and predicted.dtype.kind in "biu":
            low, counts = self._integer_counts(stride=1 + n_samples // N_RANGE_SAMPLES)
        if counts is None:
            classes, codes = encode(np.concatenate([true, predicted]))
            return ConfusionEntries(
                classes=classes,
                true=codes[:n_samples],
                predicted=codes[n_samples:],
                weights=np.ones(n_samples) if weights is None else weights,
            )
        rows, columns = counts.nonzero()
        is_present = np.zeros(len(counts), bool)
        is_present[rows] = is_present[columns] = True
        class_indices = is_present.cumsum() - 1
        if weights is not None:
            counts = confusion_counts(true, predicted, weights, low, len(counts))
            assert counts is not None
        return ConfusionEntries(
            classes=np.flatnonzero(is_present) + low,
            true=class_indices[rows],
            predicted=class_indices[columns],
            weights=counts[rows, columns],
        )


def _kind_of(labels: Any) -> str:
    is_text = labels.dtype.kind == "O" and isinstance(labels[0], str)
    return "string" if is_text else _KINDS.get(labels.dtype.kind, "number")


def _to_common_dtype(true: Any, predicted: Any) -> tuple[Any, Any]:
    """Return the labels in dtypes that are not promoted to float64, where 64-bit ids merge."""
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


def check_label_pair(y_true: Any, y_pred: Any, sample_weight: Any = None) -> LabelPair:
    """Return the labels, which must be of one kind and one length."""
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
    kinds = [_kind_of(true), _kind_of(predicted)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"Mix of label input types ({' and '.join(sorted(kinds, reverse=True))})")
    return LabelPair(
        *_to_common_dtype(true, predicted), check_sample_weight(sample_weight, true.shape[0])
    )
