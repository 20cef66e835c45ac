"""An affine map of each column, computed in float64 and rounded once."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    convert,
    full_like,
    lane_max,
    lanes,
    load,
    load_masked,
    maximum,
    minimum,
    store,
    store_masked,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

ORIGIN, DIVISOR, FACTOR, OFFSET = range(4)
# At least the lanes of float64 on any CPU.
MAX_LANES = 8
# Writing a value to fresh memory takes as long as so many multiply-adds.
VALUE_COST = 16


class Rescaling(NamedTuple):
    """x ↦ clip((x − origin) / divisor · factor + offset, low, high). NaN stays NaN.

    Each of the first four is a number, or has one for each column.
    """

    origin: Floats | float = 0.0
    divisor: Floats | float = 1.0
    factor: Floats | float = 1.0
    offset: Floats | float = 0.0
    low: float = -np.inf
    high: float = np.inf


@kernel
def _rescale(values: Floats, terms: Floats, low: float, high: float, out: Floats) -> float:
    """Write the rescaled `values`, which are rows end to end, and return the largest |value|.

    `terms` is (4, n_features + MAX_LANES), and its columns start again after the last feature. So a
    vector may run on into the next rows, and short rows fill it as well as long ones.
    """
    width = lanes(terms)
    n_features = terms.shape[1] - MAX_LANES
    step = width % n_features
    largest = zeros(terms, width)
    j = 0
    for i in range(0, len(values), width):
        n_left = len(values) - i
        x = convert(load_masked(values, i, width, n_left), terms)
        largest = maximum(abs(x), largest)  # which ignores NaN
        y = (x - load(terms, (ORIGIN, j), width)) / load(terms, (DIVISOR, j), width)
        y = y * load(terms, (FACTOR, j), width) + load(terms, (OFFSET, j), width)
        rounded = convert(minimum(full_like(y, high), maximum(full_like(y, low), y)), out)
        if n_left >= width:
            store(out, i, rounded)
        else:
            store_masked(out, i, rounded, n_left)
        j += step
        if j >= n_features:
            j -= n_features
    return lane_max(largest)


def rescale(X: Floats, rescaling: Rescaling, out: Floats, n_jobs: int | None = None) -> float:
    """Write the rescaled rows to `out`, which may be X, and return the largest |x| but for NaN.

    X is any dense matrix of numbers. `out` is float32 or float64, and holds X's values exactly.
    """
    n_samples, n_features = X.shape
    terms = np.empty((4, n_features))
    terms[ORIGIN], terms[DIVISOR] = rescaling.origin, rescaling.divisor
    terms[FACTOR], terms[OFFSET] = rescaling.factor, rescaling.offset
    terms = terms.take(np.arange(n_features + MAX_LANES) % n_features, axis=1)
    low, high = float(rescaling.low), float(rescaling.high)
    is_in_order = out.flags.c_contiguous and out.flags.aligned

    def rescale_rows(rows: slice) -> float:
        values = frozen(X[rows], out.dtype)
        target = np.asarray(out[rows]) if is_in_order else np.empty_like(values)
        largest = _rescale(values.reshape(-1), terms, low, high, target.reshape(-1))
        if not is_in_order:
            out[rows] = target
        return largest

    blocks = spans(n_samples, CACHED_VALUES / n_features)
    return max(parallel_map(rescale_rows, blocks, thread_count(n_jobs, VALUE_COST * X.size)))
