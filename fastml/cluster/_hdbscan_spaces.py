"""Quicker ways to the distances of metrics that no kernel computes.

Borůvka's rounds ask for a distance several times, and prune only under a compiled metric.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastml._shared.metric_callables import estimated_metric_params
from fastml._shared.metric_input import MetricInput
from fastml_kernels.data.origin import sample_median
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.distance.space import Space, dense_space, precomputed_space
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, spans

# The distances among at most this many rows are stored. They take 72 MB.
MAX_STORED_ROWS = 3000
# The rows of them that are computed at a time. Fewer compute less beyond the diagonal.
ROWS_PER_BAND = 16


def _whitened(X: Floats, metric: str, options: Mapping[str, Any]) -> Floats | None:
    """Return rows whose Euclidean distances are the metric's, or None if there are none."""
    options = {**options, **estimated_metric_params(metric, options, X)}
    centred = np.subtract(X, sample_median(X), dtype=np.float64)
    if metric == "seuclidean":
        variances = np.asarray(options["V"])
        return centred / np.sqrt(variances) if (variances > 0).all() else None
    precision = np.linalg.inv(options["V"]) if "V" in options else np.asarray(options["VI"])
    try:
        factor = np.linalg.cholesky((precision + precision.T) / 2)
    except np.linalg.LinAlgError:
        return None
    return np.einsum("ij,jk->ik", centred, factor)  # unlike BLAS, it keeps equal rows equal


def _stored(space: Space, verbose: int) -> Space:
    """Return the space with each distance computed once."""
    distances = np.empty((space.n_rows, space.n_rows))

    def fill(band: slice) -> None:
        block = space.between(np.arange(band.start, band.stop), slice(band.stop))
        distances[band, : band.stop], distances[: band.stop, band] = block, block.T
        advance(len(block))

    with progress("distances", space.n_rows, verbose, "sample") as advance:
        parallel_map(fill, spans(space.n_rows, ROWS_PER_BAND), space.threads(distances.size / 2))
    return precomputed_space(distances, space.n_jobs)


def quickest_space(
    data: MetricInput, metric: Any, options: Mapping[str, Any], verbose: int
) -> Space:
    """Return a space with the same distances as the data's."""
    X, _, space = data
    has_kernel = space.metric or (sparse.issparse(X) and isinstance(metric, str))
    if has_kernel or metric == "precomputed":
        return space
    points = _whitened(X, metric, options) if metric in ("seuclidean", "mahalanobis") else None
    if points is not None and np.isfinite(max_abs := np.abs(points).max()):
        check_magnitude(Euclidean(), max_abs)
        return dense_space(Euclidean(), points, space.n_jobs)
    return _stored(space, verbose) if space.n_rows <= MAX_STORED_ROWS else space
