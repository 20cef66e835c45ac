"""The sufficient statistics of Gaussians: moments of the samples, weighted by responsibilities.

The moments are those of the deviation d = x − origin, where each component has its own origin
near its mean. Moments about zero would cancel catastrophically when the mean is subtracted.

`resp` is the (n_components, n_samples) responsibilities, and may have columns of padding.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.transpose import add_tile, transpose_rows
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    fma,
    lane_sum,
    load,
    load_column,
    load_masked,
    store,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)

# All components process this many samples in turn. Smaller chunks stay in a nearer cache, and
# larger ones add to the moments less often.
CHUNK_ROWS = 256
# A responsibility up to this counts as zero, which skips work and avoids slow subnormal numbers.
NEGLIGIBLE_RESPONSIBILITY = 2.0**-64


class GaussianMoments(NamedTuple):
    """Each component's moments. The features are padded to whole strips."""

    counts: Floats  # Σ r
    first: Floats  # Σ r·d
    second: Floats  # Σ r·d² for diagonal covariances, or the upper triangle of Σ r·d·dᵀ


@inline
def _feature_moments(
    values: Floats, resp: Floats, origin: float, imputed: Floats
) -> tuple[float, float]:
    """Return Σ r·d and Σ r·d² for one feature and one component.

    `imputed` is empty if no value is missing. Otherwise it is the component's mean and variance,
    which give the expectations of d and d² for a missing value.
    """
    n_lanes = strip_lanes(values)
    first = zeros(values, n_lanes)
    second = zeros(values, n_lanes)
    for i in range(0, len(resp), n_lanes):
        d = load(values, i, n_lanes) - origin
        r = load(resp, i, n_lanes)
        if len(imputed):
            mean, variance = imputed[0], imputed[1]
            is_observed = d == d
            second = fma(where(is_observed, zeros(values, n_lanes), variance), r, second)
            d = where(is_observed, d, mean - origin)
        first = first + r * d
        second = fma(r * d, d, second)
    return lane_sum(first), lane_sum(second)


@kernel
def add_diagonal_moments(
    X: Floats,
    resp: Floats,
    origins: Floats,
    imputed: Floats,
    moments: GaussianMoments,
    transposed: Floats,
    resp_buffer: Floats,
) -> None:
    """Add Σᵢ r, Σᵢ r·d and Σᵢ r·d² to `moments`, with r = resp[k, i] and d = X[i] − origins[k].

    `imputed` is (n_components, n_features, 2) means and variances, with an empty last axis if X
    has no missing values. The workspace `transposed` holds a chunk of X with a row for each
    feature, so that each SIMD lane is one sample, and `resp_buffer` is as long as such a row.
    """
    n_lanes = strip_lanes(X)
    for start in range(0, len(X), CHUNK_ROWS):
        n_rows = min(CHUNK_ROWS, len(X) - start)
        n_padded = (n_rows + n_lanes - 1) // n_lanes * n_lanes
        chunk_resp = resp_buffer[:n_padded]
        transpose_rows(X, start, n_padded, transposed)
        for k in range(len(origins)):
            lane_counts = zeros(X, n_lanes)
            for i in range(0, n_rows, n_lanes):
                r = load_masked(resp, (k, start + i), n_lanes, n_rows - i)
                r = where(r > NEGLIGIBLE_RESPONSIBILITY, r, 0)
                store(chunk_resp, i, r)
                lane_counts += r
            count = lane_sum(lane_counts)
            if count == 0:
                continue
            moments.counts[k] += count
            for j in range(X.shape[1]):
                first, second = _feature_moments(
                    transposed[j], chunk_resp, origins[k, j], imputed[k, j]
                )
                moments.first[k, j] += first
                moments.second[k, j] += second


@inline
def _select_responsible(resp: Floats, rows: Ints, selected_resp: Floats) -> int:
    """List the rows whose responsibility is not negligible, and return their number.

    A branch would be unpredictable, so every row is written and only the count is conditional.
    Each responsibility is loaded one iteration early, so that it need not wait for those stores.
    """
    n_selected = 0
    next_r = resp[0]
    for i in range(len(resp)):
        r = next_r
        next_r = resp[np.uint64(min(i + 1, len(resp) - 1))]
        rows[np.uint64(n_selected)] = i
        selected_resp[np.uint64(n_selected)] = r
        n_selected += r > NEGLIGIBLE_RESPONSIBILITY
    return n_selected


@inline
def _add_outer_products(
    weighted: Floats, deviations: Floats, n_rows: int, n_features: int, second: Floats
) -> None:
    """Add the upper triangle of Σᵢ (rᵢ·dᵢ)·dᵢᵀ to `second`, one register tile at a time."""
    n_lanes = strip_lanes(second)
    for j in range(0, n_features, TILE_ROWS):
        # In this one-column view, features j onwards of sample i start at row i·n_lanes.
        left = weighted[j // n_lanes].reshape(-1, 1)[j % n_lanes :]
        for strip in range(j // n_lanes, len(deviations)):
            right = deviations[strip]
            tile = zero_tile(second)
            for i in range(n_rows):
                tile = fma(load_column(left, i * n_lanes, 0), load(right, (i, 0), n_lanes), tile)
            add_tile(second, j, strip * n_lanes, tile)


@kernel
def add_full_moments(
    X: Floats,
    resp: Floats,
    origins: Floats,
    moments: GaussianMoments,
    rows: Ints,
    selected_resp: Floats,
    deviations: Floats,
    weighted: Floats,
) -> None:
    """Add Σᵢ r, Σᵢ r·d and Σᵢ r·d·dᵀ to `moments`, with r = resp[k, i] and d = X[i] − origins[k].

    Most responsibilities are negligible, so each component first selects the samples that matter,
    into the workspaces `rows` and `selected_resp`. The workspaces `deviations` and `weighted`
    receive their d and r·d, as (strips of features, CHUNK_ROWS, lanes of a strip).
    """
    n_lanes = strip_lanes(X)
    n_features = X.shape[1]
    for start in range(0, len(X), CHUNK_ROWS):
        chunk = X[start : start + CHUNK_ROWS]
        for k in range(len(origins)):
            n_rows = _select_responsible(resp[k, start : start + len(chunk)], rows, selected_resp)
            if n_rows == 0:
                continue
            for j in range(0, n_features, n_lanes):
                origin = load(origins, (k, j), n_lanes)
                count = 0.0
                first = zeros(X, n_lanes)
                for i in range(n_rows):
                    r = selected_resp[i]
                    d = load_masked(chunk, (rows[i], j), n_lanes, n_features - j) - origin
                    store(deviations, (j // n_lanes, i, 0), d)
                    store(weighted, (j // n_lanes, i, 0), d * r)
                    first = fma(d, r, first)
                    count += r
                store(moments.first, (k, j), load(moments.first, (k, j), n_lanes) + first)
                if j == 0:
                    moments.counts[k] += count
            _add_outer_products(weighted, deviations, n_rows, n_features, moments.second[k])
