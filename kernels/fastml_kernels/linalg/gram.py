"""The weighted Gram matrix Σ w·x·xᵀ, with Σ w·t·xᵀ for targets t, in one pass over the rows.

Newton steps, least squares and projections start from it. Dense rows are taken a *panel* at a time:
z = √|w|·(x, t) is packed into strips of columns, and z·zᵀ is added up a register tile at a time, as
in BLAS's SYRK. Only the lower triangle is computed.

Threads share a small matrix's work by chunks of rows, each with its own sums. A large matrix would
cost too much to zero and add for each chunk, so threads share each panel by blocks of the matrix.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import SparseAccess, access
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import parallel_for
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    TILE_ROWS,
    convert,
    fma,
    lane_sum,
    lanes,
    load,
    load_column,
    load_masked,
    prefetch,
    sqrt,
    store,
    strip_lanes,
    zero_tile,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

STRIP = STRIP_BYTES // 8
# The rows of one thread's panel, and of a shared one. More spend less on adding tiles to the
# matrix; fewer stay in cache.
PANEL_ROWS, SHARED_PANEL_ROWS = 128, 256
# Threads share a matrix of more entries than this, in square blocks of the second number's side.
MAX_PRIVATE_ENTRIES, BLOCK_SIDE = 2**17, 64
# Multiply-adds that take as long as reading and packing one value, as starting on one row, and as
# one product of a sparse row's values.
VALUE_COST, ROW_COST, SPARSE_PRODUCT_COST = 1, 16, 16
# Tiles do so many multiply-adds in the time of one elsewhere. Counting their work so makes a chunk
# several panels long, of which only the first has to wait for memory.
TILE_SPEED = 8
# Columns that are mirrored together, so that the rows they are read from stay in cache.
MIRRORED_COLUMNS = 32
# Larger tiles spend less on BLAS's packing; smaller ones divide more evenly among threads.
BLAS_TILE = 512

NO_TARGETS, NO_GROUPS = frozen(np.empty((0, 0))), frozen([], np.int64)


class GramTerms(NamedTuple):
    """What a pass needs to know of each row of a block, besides its features."""

    weights: Floats  # of either sign. A row of no weight is not read.
    targets: Floats = NO_TARGETS  # (n_rows, n_targets)
    groups: Ints = NO_GROUPS  # which origin each row is taken about; by default the first


class Gram(NamedTuple):
    """Weighted sums over the rows x and targets t, each about its origin."""

    lower: Floats  # Σ w·x·xᵀ, in the lower triangle of a matrix that may have more columns
    cross: Floats  # Σ w·t·xᵀ, (n_targets, n_features)
    sums: Floats  # Σ w·x
    total_weight: float
    n_rows: int  # of nonzero weight

    def symmetric(self, offset: Floats | None = None) -> Floats:
        """Return Σ w·x·xᵀ − offset·Σ w·xᵀ, which for the mean as `offset` is the scatter matrix."""
        n_features = len(self.sums)
        offset = np.zeros(n_features) if offset is None else offset
        out = np.empty((n_features, n_features))
        _symmetrise(self.lower, frozen(offset), frozen(self.sums), out)
        return out


class _GramSums(NamedTuple):
    """Views of the parts of a pass's vector of sums. The matrix is padded to whole tiles."""

    products: Floats  # the rows of `Gram.lower`, and then those of `Gram.cross`
    first_moments: Floats
    counts: Floats  # the total weight, and the number of rows


class _GramPanel(NamedTuple):
    """Workspace for a panel of rows."""

    indices: Ints  # (height,)
    sqrt_weights: Floats  # (height,)
    packed: Floats  # (n_strips, height, STRIP)


@inline
def _split(sums: Floats, n_features: int) -> _GramSums:
    side = (n_features + STRIP - 1) // STRIP * STRIP
    n_rows = len(sums) // side - 1
    matrix = sums[: n_rows * side].reshape(n_rows, side)
    return _GramSums(matrix[: n_rows - 1], matrix[n_rows - 1], sums[n_rows * side :])


@subroutine
def _select(
    weights: Floats, start: int, stop: int, sign: float, panel: _GramPanel, counts: Floats
) -> tuple[int, int]:
    """Fill a panel with the next rows whose weights have this sign, and add them to `counts`.

    Return their number, and the row to go on from.
    """
    indices, roots, width = panel.indices, panel.sqrt_weights, lanes(weights)
    count = 0
    while start < stop and count < len(indices):
        weight = sign * weights[start]
        indices[count], roots[count] = start, weight
        count += not weight <= 0  # without a branch; a NaN is kept, so that it shows
        start += 1
    total = zeros(roots, width)
    for k in range(0, count, width):
        magnitudes = load_masked(roots, k, width, count - k)
        total += magnitudes
        store(roots, k, sqrt(magnitudes))
    counts[0] += sign * lane_sum(total)
    counts[1] += count
    return count, start


@subroutine
def _pack(
    X: Floats,
    origins: Floats,
    terms: GramTerms,
    panel: _GramPanel,
    count: int,
    sign: float,
    columns: tuple[int, int],
    first_moments: Floats,
) -> None:
    """Write a range of the columns of z to the panel's strips, and add w·x to `first_moments`."""
    indices, roots, packed = panel.indices, panel.sqrt_weights, panel.packed
    width, n_features = strip_lanes(packed), X.shape[1]
    for j in range(columns[0], columns[1], width):
        strip = packed[j // STRIP]
        origin = load_masked(origins, (0, j), width, n_features - j)
        total = zeros(packed, width)
        for k in range(count):
            if len(terms.groups):
                origin = load_masked(origins, (terms.groups[indices[k]], j), width, n_features - j)
            prefetch(X, (indices[k], j + 2 * width))
            x = convert(load_masked(X, (indices[k], j), width, n_features - j), packed)
            root = load(roots, k, 1)
            z = (x - origin) * root
            total = fma(z, root, total)
            store(strip, (k, 0), z)
        if j < n_features:
            store(first_moments, j, fma(total, sign, load(first_moments, j, width)))
    for j in range(max(columns[0], n_features), columns[1]):
        strip, lane, target_origin = packed[j // STRIP], j % STRIP, origins[0, j]
        for k in range(count):
            strip[k, lane] = (terms.targets[indices[k], j - n_features] - target_origin) * roots[k]


@subroutine
def _add_tiles(
    packed: Floats,
    count: int,
    sign: float,
    rows: tuple[int, int],
    columns: tuple[int, int],
    products: Floats,
    upcoming: Floats,
) -> None:
    """Add sign·Σ z·zᵀ to a block of the lower triangle, and meanwhile prefetch `upcoming`."""
    width = strip_lanes(packed)
    n_tiles = 0
    for j in range(columns[0], columns[1], width):
        n_tiles += len(range(max(j, rows[0]), rows[1], TILE_ROWS))
    # Prefetches are spread evenly, since a burst would hold up the tiles' own loads.
    n_fetched, step = 0, len(upcoming) // (n_tiles * count) + 1
    for j in range(columns[0], columns[1], width):
        right = packed[j // STRIP]
        for i in range(max(j, rows[0]), rows[1], TILE_ROWS):
            left = packed[i // STRIP].reshape(-1, 1)[i % STRIP :]
            tile = zero_tile(packed)
            for k in range(count):
                prefetch(upcoming, n_fetched)
                n_fetched += step
                tile = fma(load_column(left, k * width, 0), load(right, (k, 0), width), tile)
            add_tile(products, i, j, tile * sign)


@inline
def _add_dense_chunk(
    start: int,
    stop: int,
    thread: int,
    vector: Floats,
    X: Floats,
    origins: Floats,
    terms: GramTerms,
    panels: _GramPanel,
) -> None:
    n_features, n_columns = X.shape[1], origins.shape[1]
    panel = _GramPanel(panels.indices[thread], panels.sqrt_weights[thread], panels.packed[thread])
    sums = _split(vector, n_features)
    zero: Any = np.int64(0)  # Numba would compile the subroutines again for a literal
    for sign in (1.0, -1.0):
        first, is_fetched = start, False
        while first < stop:
            count, end = _select(terms.weights, first, stop, sign, panel, sums.counts)
            if count:
                if not is_fetched:  # row by row, which is quicker than in the strips' order
                    for i in panel.indices[:count]:
                        for j in range(0, n_features, CACHE_LINE // X.itemsize):
                            prefetch(X, (i, j))
                _pack(X, origins, terms, panel, count, sign, (zero, n_columns), sums.first_moments)
                # The next panel's rows are not known yet. If most rows have weight, fetch them all.
                is_fetched = 2 * count > end - first
                n_upcoming = end - first if is_fetched else 0
                upcoming = X[end : min(end + n_upcoming, stop)].reshape(-1)
                rows, columns = (zero, n_columns), (zero, n_features)
                _add_tiles(panel.packed, count, sign, rows, columns, sums.products, upcoming)
            first = end


@kernel
def _add_by_chunks(
    chunks: Chunks, X: Floats, origins: Floats, terms: GramTerms, panels: _GramPanel
) -> None:
    """Add dense rows to the Gram matrix's `_GramSums` in `chunks.total`, a chunk for each thread.

    `origins` is (n_groups, n_features + n_targets). Each array of `panels` has one for each thread.
    """
    sum_over_chunks(chunks, _add_dense_chunk, (X, origins, terms, panels))


@inline
def _block_range(index: int, length: int) -> tuple[int, int]:
    return index * BLOCK_SIDE, min((index + 1) * BLOCK_SIDE, length)


@inline
def _pack_block(
    index: int,
    thread: int,
    X: Floats,
    origins: Floats,
    terms: GramTerms,
    panel: _GramPanel,
    count: int,
    sign: float,
    sums: _GramSums,
) -> None:
    columns = _block_range(index, origins.shape[1])
    _pack(X, origins, terms, panel, count, sign, columns, sums.first_moments)


@inline
def _add_block(
    index: int,
    thread: int,
    X: Floats,
    n_columns: int,
    panel: _GramPanel,
    count: int,
    sign: float,
    sums: _GramSums,
) -> None:
    i, j = divmod(index, -(-X.shape[1] // BLOCK_SIDE))
    if j <= i:
        rows, columns = _block_range(i, n_columns), _block_range(j, X.shape[1])
        _add_tiles(panel.packed, count, sign, rows, columns, sums.products, X[0, :0])


@kernel
def _add_by_blocks(
    chunks: Chunks, X: Floats, origins: Floats, terms: GramTerms, panel: _GramPanel
) -> None:
    """Do as `_add_by_chunks` does, a panel at a time, with a block of the sums for each thread.

    No panel spans two chunks, so the bits do not depend on how the rows are cut into calls.
    """
    n_features, n_columns = X.shape[1], origins.shape[1]
    n_row_blocks, n_column_blocks = -(-n_columns // BLOCK_SIDE), -(-n_features // BLOCK_SIDE)
    sums = _split(chunks.total, n_features)
    for start in range(0, len(X), chunks.chunk_rows):
        stop = min(start + chunks.chunk_rows, len(X))
        for sign in (1.0, -1.0):
            first = start
            while first < stop:
                count, first = _select(terms.weights, first, stop, sign, panel, sums.counts)
                if count:
                    to_pack = X, origins, terms, panel, count, sign, sums
                    parallel_for(chunks.team, n_row_blocks, _pack_block, to_pack)
                    to_add = X, n_columns, panel, count, sign, sums
                    parallel_for(chunks.team, n_row_blocks * n_column_blocks, _add_block, to_add)


@inline
def _add_sparse_chunk(
    start: int,
    stop: int,
    thread: int,
    vector: Floats,
    rows: SparseAccess,
    target_origin: Floats,
    terms: GramTerms,
    n_features: int,
) -> None:
    products, first_moments, counts = _split(vector, n_features)
    for i in range(start, stop):
        weight = terms.weights[i]
        if not weight:
            continue
        counts[0] += weight
        counts[1] += 1
        rows.add(i, weight, first_moments)
        for t in range(len(target_origin)):
            rows.add(i, weight * (terms.targets[i, t] - target_origin[t]), products[n_features + t])
        first, end = rows.places(i)
        for position in range(first, end):
            j, x = rows.entry(i, position)
            for earlier in range(first, position + 1):
                k, y = rows.entry(i, earlier)
                products[j, k] += weight * x * y


@kernel
def _add_sparse(
    chunks: Chunks, rows: SparseAccess, target_origin: Floats, terms: GramTerms, n_features: int
) -> None:
    """Add sparse rows to the `_GramSums`, over the pairs of each row's stored values."""
    sum_over_chunks(chunks, _add_sparse_chunk, (rows, target_origin, terms, n_features))


def _new_panel(n_columns: int, height: int, *leading: int) -> _GramPanel:
    return _GramPanel(
        indices=aligned_empty((*leading, height), np.int64),
        sqrt_weights=aligned_empty((*leading, height), np.float64),
        packed=aligned_empty((*leading, -(-n_columns // STRIP), height, STRIP), np.float64),
    )


def gram_of(
    source: RowSource,
    origin: Floats,
    terms_of: Callable[[Block], GramTerms],
    advance: Advance = silent,
) -> Gram:
    """Return the sums of one pass. `advance` is told the number of rows of each block.

    `origin` has the features' origins and then the targets'. For dense rows it may be a matrix,
    with a row for each group. For sparse rows it is zero in each column that has a zero.
    """
    n_samples, n_features = source.shape
    origins = frozen(np.atleast_2d(origin), float)
    n_columns = origins.shape[1]
    side = round_up(n_features, STRIP)
    n_entries = round_up(n_columns, TILE_ROWS) * side
    is_sparse = source.is_sparse

    def add_block(block: Block, chunks: Chunks) -> None:
        weights, targets, groups = terms_of(block)
        terms = GramTerms(frozen(weights, float), frozen(targets, float), frozen(groups, np.int64))
        if is_sparse:
            of_features, of_targets = np.split(origins[0], [n_features])
            rows = access(block.X, of_features if of_features.any() else None)
            _add_sparse(chunks, rows, of_targets, terms, n_features)  # type: ignore[arg-type]
        elif n_entries > MAX_PRIVATE_ENTRIES:
            panel = _new_panel(n_columns, SHARED_PANEL_ROWS)
            _add_by_blocks(chunks, block.X, origins, terms, panel)
        else:
            panels = _new_panel(n_columns, PANEL_ROWS, chunks.team.n_threads)
            _add_by_chunks(chunks, block.X, origins, terms, panels)
        advance(len(weights))

    row_size = source.size / n_samples
    n_products = row_size * (row_size / 2 + n_columns - n_features)
    if is_sparse:
        n_products *= SPARSE_PRODUCT_COST
    elif n_entries <= MAX_PRIVATE_ENTRIES:
        n_products /= TILE_SPEED
    work = n_samples * (ROW_COST + VALUE_COST * row_size + n_products)
    products, sums, counts = _split(
        source.sum_chunks(add_block, n_entries + 2 * side, work), n_features
    )
    return Gram(
        lower=products[:n_features],
        cross=products[n_features:n_columns, :n_features],
        sums=sums[:n_features],
        total_weight=float(counts[0]),
        n_rows=int(counts[1]),
    )


@kernel
def _symmetrise(lower: Floats, u: Floats, v: Floats, out: Floats) -> None:
    """Write the symmetric matrix whose lower triangle is that of `lower` − u·vᵀ."""
    for first in range(0, len(out), MIRRORED_COLUMNS):
        for i in range(first, len(out)):
            for j in range(first, min(first + MIRRORED_COLUMNS, i + 1)):
                out[i, j] = out[j, i] = lower[i, j] - u[i] * v[j]


def row_gram(A: Floats, n_jobs: int | None) -> Floats:
    """Return A·Aᵀ, by BLAS on a tile at a time. Call it inside `single_threaded_blas`."""
    gram = np.empty((len(A), len(A)))

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        gram[rows, columns] = A[rows] @ A[columns].T
        gram[columns, rows] = gram[rows, columns].T

    tiles = list(itertools.combinations_with_replacement(spans(len(A), BLAS_TILE), 2))
    parallel_map(fill, tiles, thread_count(n_jobs, len(A) * A.size / 2))
    return gram
