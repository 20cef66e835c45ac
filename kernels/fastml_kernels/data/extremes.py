"""The largest absolute value of a matrix: the pass that validates every input."""

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    lane_max,
    load_masked,
    maximum,
    prefetch,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# The values that a thread claims at a time, and that one call reads.
TASK_VALUES, CALL_VALUES = 2**16, 2**27
# How far ahead values are fetched. Without it the pass runs at a third of the memory's speed.
PREFETCHED_VECTORS = 32


@inline
def _scan(index: int, thread: int, values: Floats, maxima: Floats, has_nan: Floats) -> None:
    own, width = values[index * TASK_VALUES : (index + 1) * TASK_VALUES], strip_lanes(values)
    largest = is_nan = zeros(values, width)
    for i in range(0, len(own), width):
        prefetch(own, i + PREFETCHED_VECTORS * width)
        x = load_masked(own, i, width, len(own) - i)
        largest = maximum(abs(x), largest)  # which ignores NaN
        is_nan = where(x != x, 1, is_nan)
    maxima[index], has_nan[index] = lane_max(largest), lane_max(is_nan)


@kernel
def _scan_all(team: Team, values: Floats, maxima: Floats, has_nan: Floats) -> None:
    """Write max |x| over the numbers of each run of `TASK_VALUES`, and 1 if it has a NaN."""
    parallel_for(team, len(maxima), _scan, (values, maxima, has_nan))


def max_abs_of_vector(values: Floats, n_threads: int, skip_nan: bool) -> float:
    """Return max |x| of a contiguous float vector, or NaN if there is one and it is not skipped."""
    largest = 0.0
    for span in spans(len(values), CALL_VALUES):
        check_interrupt()
        maxima, has_nan = np.empty((2, -(-len(values[span]) // TASK_VALUES)))
        _scan_all(team_of(min(n_threads, len(maxima))), frozen(values[span]), maxima, has_nan)
        if not skip_nan and has_nan.any():
            return np.nan
        largest = max(largest, float(maxima.max()))
    return largest


def max_abs(X: Matrix, n_jobs: int | None = None, skip_nan: bool = False) -> float:
    """Return the largest absolute value, or NaN if there is one and it is not skipped."""
    values = X.data if sparse.issparse(X) else X.T if X.flags.f_contiguous else X
    if values.flags.c_contiguous:
        values = values.reshape(-1)
        is_plain = values.dtype in (np.float32, np.float64) and values.flags.aligned
        if is_plain and values.size >= CACHED_VALUES:  # a smaller job need not wait for a compiler
            return max_abs_of_vector(values, thread_count(n_jobs), skip_nan)
    higher, lower = (np.fmax, np.fmin) if skip_nan else (np.maximum, np.minimum)

    def block_maximum(cut: slice) -> float:
        piece = values[cut]
        return max(float(higher.reduce(piece, None)), -float(lower.reduce(piece, None)))

    blocks = spans(len(values), CACHED_VALUES * len(values) / max(1, values.size))
    maxima = parallel_map(block_maximum, blocks, thread_count(n_jobs, 4 * values.size))
    return float(higher.reduce([0, *maxima]))
