"""The sufficient statistics of Gaussians: moments of the samples, weighted by responsibilities.

The moments are those of the deviation d = x − origin, where each component has its own origin
near its mean. Moments about zero would cancel catastrophically when the mean is subtracted.

`resp` is the (n_components, n_samples) responsibilities, and may have columns of padding.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    lane_sum,
    lanes,
    load,
    load_column,
    load_masked,
    store,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)

# All components process this many samples in turn. Smaller batches stay in a nearer cache, and
# larger ones add to the moments less often. A power of two would make rows collide in the cache.
BATCH_ROWS = 240
# A responsibility up to this counts as zero, which skips work and avoids slow subnormal numbers.
NEGLIGIBLE_RESPONSIBILITY = 2.0**-64
# The components of `_add_four_components`.
GROUP_SIZE = 4
# The first axis of `imputed`.
IMPUTED_MEAN, IMPUTED_VARIANCE = range(2)


class GaussianMoments(NamedTuple):
    """Each component's moments. The features are padded to whole strips."""

    counts: Floats  # Σ r
    first: Floats  # Σ r·d
    second: Floats  # Σ r·d² for diagonal covariances, or the upper triangle of Σ r·d·dᵀ


@inline
def _copy_without_negligible(resp: Floats, out: Floats) -> float:
    """Copy the responsibilities, with zeros for the negligible ones, and return their sum."""
    n_lanes = strip_lanes(resp)
    total = zeros(resp, n_lanes)
    for i in range(0, len(resp), n_lanes):
        if i + n_lanes <= len(resp):
            r = load(resp, i, n_lanes)
        else:
            r = load_masked(resp, i, n_lanes, len(resp) - i)
        r = where(r > NEGLIGIBLE_RESPONSIBILITY, r, 0)
        store(out, i, r)
        total += r
    return lane_sum(total)


@inline
def _add_deviation(sums: tuple[Vector, Vector], r: Vector, d: Vector) -> tuple[Vector, Vector]:
    first, second = sums
    weighted = r * d
    return first + weighted, fma(weighted, d, second)


@inline
def _store_sums(moments: GaussianMoments, k: int, j: int, sums: tuple[Vector, Vector]) -> None:
    first, second = sums
    store(moments.first, (k, j), load(moments.first, (k, j), lanes(first)) + first)
    store(moments.second, (k, j), load(moments.second, (k, j), lanes(second)) + second)


@inline
def _add_four_components(
    X: Floats, resp: Floats, origins: Floats, k: int, j: int, moments: GaussianMoments
) -> None:
    """Add a vector of features from j to the components from k, whose `resp` are rows 0 to 3."""
    n_lanes = lanes(X)
    origin_0, origin_1 = load(origins, (k, j), n_lanes), load(origins, (k + 1, j), n_lanes)
    origin_2, origin_3 = load(origins, (k + 2, j), n_lanes), load(origins, (k + 3, j), n_lanes)
    sums_0 = sums_1 = sums_2 = sums_3 = zeros(X, n_lanes), zeros(X, n_lanes)
    for i in range(len(X)):
        x = load_masked(X, (i, j), n_lanes, X.shape[1] - j)
        sums_0 = _add_deviation(sums_0, load(resp, (0, i), 1), x - origin_0)
        sums_1 = _add_deviation(sums_1, load(resp, (1, i), 1), x - origin_1)
        sums_2 = _add_deviation(sums_2, load(resp, (2, i), 1), x - origin_2)
        sums_3 = _add_deviation(sums_3, load(resp, (3, i), 1), x - origin_3)
    _store_sums(moments, k, j, sums_0)
    _store_sums(moments, k + 1, j, sums_1)
    _store_sums(moments, k + 2, j, sums_2)
    _store_sums(moments, k + 3, j, sums_3)


@inline
def _add_one_component(
    X: Floats,
    resp: Floats,
    origins: Floats,
    imputed: Floats,
    k: int,
    j: int,
    moments: GaussianMoments,
) -> None:
    """Add a strip of features from j to component k. A missing value adds its expectations."""
    n_lanes = strip_lanes(X)
    origin = load(origins, (k, j), n_lanes)
    zero = zeros(X, n_lanes)
    first = second = zero
    for i in range(len(X)):
        x = load_masked(X, (i, j), n_lanes, X.shape[1] - j)
        r = load(resp, i, 1)
        if len(imputed):
            variance = where(x == x, zero, load(imputed, (IMPUTED_VARIANCE, k, j), n_lanes))
            second = fma(variance, r, second)
            x = where(x == x, x, load(imputed, (IMPUTED_MEAN, k, j), n_lanes))
        first, second = _add_deviation((first, second), r, x - origin)
    _store_sums(moments, k, j, (first, second))


@kernel
def add_diagonal_moments(
    X: Floats,
    resp: Floats,
    origins: Floats,
    imputed: Floats,
    moments: GaussianMoments,
    resp_buffer: Floats,
) -> None:
    """Add Σᵢ r, Σᵢ r·d and Σᵢ r·d² to `moments`, with r = resp[k, i] and d = X[i] − origins[k].

    `imputed` is the (2, n_components, padded n_features) means and variances, or empty if X has no
    missing values. Each SIMD lane is one feature, and components go in groups whose sums do not
    wait for each other. The workspace `resp_buffer` is (GROUP_SIZE, BATCH_ROWS).
    """
    n_components, n_features = len(origins), X.shape[1]
    for start in range(0, len(X), BATCH_ROWS):
        batch = X[start : start + BATCH_ROWS]
        for group in range(0, n_components, GROUP_SIZE):
            end = min(group + GROUP_SIZE, n_components)
            for k in range(group, end):
                batch_resp = resp[k, start : start + len(batch)]
                moments.counts[k] += _copy_without_negligible(batch_resp, resp_buffer[k - group])
            if end - group == GROUP_SIZE and not len(imputed):
                for j in range(0, n_features, lanes(X)):
                    _add_four_components(batch, resp_buffer, origins, group, j, moments)
                continue
            for k in range(group, end):
                for j in range(0, n_features, strip_lanes(X)):
                    own_resp = resp_buffer[k - group]
                    _add_one_component(batch, own_resp, origins, imputed, k, j, moments)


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
    receive their d and r·d, as (strips of features, BATCH_ROWS, lanes of a strip).
    """
    n_lanes = strip_lanes(X)
    n_features = X.shape[1]
    for start in range(0, len(X), BATCH_ROWS):
        batch = X[start : start + BATCH_ROWS]
        for k in range(len(origins)):
            n_rows = _select_responsible(resp[k, start : start + len(batch)], rows, selected_resp)
            if n_rows == 0:
                continue
            for j in range(0, n_features, n_lanes):
                origin = load(origins, (k, j), n_lanes)
                count = 0.0
                first = zeros(X, n_lanes)
                for i in range(n_rows):
                    r = selected_resp[i]
                    d = load_masked(batch, (rows[i], j), n_lanes, n_features - j) - origin
                    store(deviations, (j // n_lanes, i, 0), d)
                    store(weighted, (j // n_lanes, i, 0), d * r)
                    first = fma(d, r, first)
                    count += r
                store(moments.first, (k, j), load(moments.first, (k, j), n_lanes) + first)
                if j == 0:
                    moments.counts[k] += count
            _add_outer_products(weighted, deviations, n_rows, n_features, moments.second[k])
