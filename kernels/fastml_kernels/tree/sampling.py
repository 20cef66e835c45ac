"""The samples of one tree. These passes are compiled so that a forest's threads need no GIL."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.branch_free import add_if


@kernel
def _count_draws(rows: Ints, counts: Floats) -> None:
    """Write to `counts[i]` how often i is in `rows`."""
    for i in range(len(counts)):  # `np.zeros` would hold the GIL for this
        counts[i] = 0
    for row in rows:
        counts[np.uint32(row)] += 1


def draw_counts(rows: Ints, n_samples: int) -> Floats:
    """Return how often each sample is among the drawn rows, which must all be below `n_samples`."""
    counts = np.empty(n_samples)
    _count_draws(frozen(rows, np.int32), counts)
    return counts


@kernel
def _list_weighted(sample_weight: Floats, indices: Ints) -> int:
    """Write the indices of the positive weights, and count them. Both arrays are (n_samples,)."""
    count = 0
    for i in range(len(sample_weight)):
        indices[np.uint64(count)] = i  # the next overwrites it if its weight is 0
        count = add_if(count, 1, sample_weight[i] > 0)
    return count


def weighted_samples(sample_weight: Floats) -> Ints:
    """Return the indices of the samples of positive weight, as uint32."""
    indices = np.empty(len(sample_weight), np.uint32)
    return indices[: _list_weighted(frozen(sample_weight, float), indices)]
