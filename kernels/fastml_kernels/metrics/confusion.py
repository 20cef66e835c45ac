"""The confusion matrix of integer labels, in one pass that does not encode them."""

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import spans, thread_count

# The samples of a block, which stays in cache if its dtype must be converted.
BLOCK_SAMPLES = 2**17
# A matrix of at most `MAX_LABELS_WITH_COPIES` labels is counted in several copies, a power of two,
# so that an addition need not wait for the previous one.
N_COPIES, MAX_LABELS_WITH_COPIES = 4, 32
_NO_WEIGHTS = frozen(np.empty(0))


@kernel
def _count_pairs(
    y_true: Ints, y_pred: Ints, sample_weight: Floats, min_label: int, n_labels: int, copies: Floats
) -> bool:
    """Add each sample's weight, or 1, to C[y_true[i] − min_label, y_pred[i] − min_label].

    `copies` is (n_copies, n_labels²), and the samples take turns among these flat matrices C.
    Return False at once if a label is out of range.
    """
    copy_mask = len(copies) - 1
    for i in range(len(y_true)):
        row, column = np.uint64(y_true[i] - min_label), np.uint64(y_pred[i] - min_label)
        if max(row, column) >= np.uint64(n_labels):
            return False
        weight = sample_weight[i] if len(sample_weight) else 1.0
        copies[np.uint64(i & copy_mask), row * np.uint64(n_labels) + column] += weight
    return True


def confusion_counts(
    y_true: Ints, y_pred: Ints, sample_weight: Floats | None, min_label: int, n_labels: int
) -> Floats | None:
    """Return the confusion matrix of `n_labels` consecutive labels, or None if others occur."""
    n_copies = N_COPIES if n_labels <= MAX_LABELS_WITH_COPIES else 1

    def count_block(rows: slice) -> tuple[int, Floats]:
        copies = np.zeros((n_copies, n_labels**2))
        weights = _NO_WEIGHTS if sample_weight is None else frozen(sample_weight[rows], float)
        true, predicted = frozen(y_true[rows], np.int64), frozen(y_pred[rows], np.int64)
        is_in_range = _count_pairs(true, predicted, weights, min_label, n_labels, copies)
        return int(not is_in_range), copies.sum(axis=0)

    blocks = spans(len(y_true), max(BLOCK_SAMPLES, 8 * n_labels**2))
    n_failed, counts = ordered_total(count_block, blocks, thread_count(None, 16 * len(y_true)))
    return None if n_failed else counts.reshape(n_labels, n_labels)
