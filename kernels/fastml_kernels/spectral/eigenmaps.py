"""Laplacian eigenmaps (Belkin and Niyogi, 2003): the lowest solutions of L·u = λ·M·u.

M is the diagonal of degrees for the normalised Laplacian, and else the identity. The null space is
known: it is the vectors that are constant on each connected component. So it is written down, and
only the rest is computed.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fastml_kernels.projection.eigen import dense_eigenpairs, flip_signs
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans
from fastml_kernels.spectral.lobpcg import Eigenpairs, StoppingRule, block_width, lobpcg
from fastml_kernels.spectral.multigrid import Level
from fastml_kernels.spectral.renumbering import local_order, subgraph

# LAPACK is quicker than iterating up to so many nodes, or so many for each vector of the block.
MAX_DIRECT_NODES, DIRECT_NODES_PER_VECTOR = 300, 16
# A weight below this fraction of the heaviest at both of its ends is lost in both degrees.
NEGLIGIBLE = 1e-17
# A node whose weights are all below this is isolated: the inverse of its degree could overflow.
MIN_WEIGHT = 1e-250
# A dense graph is made sparse if at most this fraction of a sample of its weights matter.
MAX_SPARSE_FRACTION, N_SAMPLED_ROWS = 1 / 4, 64
VALUES_PER_BLOCK = 2**16
# An entry √mᵢ·uᵢ of a unit eigenvector is uncertain by about `PRECISE_TOL`, which uᵢ magnifies. So
# at a node below this fraction of the mean mass, an entry below `UNRESOLVED` is computed again.
PRECISE_TOL, LIGHT_FRACTION, UNRESOLVED = 1e-6, 1e-8, 1e-5
# That leaves out transitions of less than this probability, and shifts λ so that none is singular.
MIN_TRANSITION, REGULARISATION = 1e-7, 1e-10


def _without_negligible_edges(level: Level) -> Matrix:
    """Return the weights: as they are, or in CSR without those that no degree can show."""
    W, degrees = level.W, level.degrees
    peaks = np.maximum(degrees.heaviest, -degrees.lightest)
    has_faint_node = ((peaks > 0) & (peaks < MIN_WEIGHT)).any()
    if sparse.issparse(W):
        return sparse.csr_array(W.multiply(abs(W) >= MIN_WEIGHT)) if has_faint_node else W
    floors = np.maximum(NEGLIGIBLE * peaks, MIN_WEIGHT)

    def matters(rows: slice) -> Floats:
        return abs(W[rows]) >= np.minimum(floors[rows, None], floors)

    def pruned(rows: slice) -> Matrix:
        block = W[rows]
        kept = np.flatnonzero(matters(rows))
        starts = kept.searchsorted(len(W) * np.arange(len(block) + 1)).astype(np.int32)
        columns = (kept % len(W)).astype(np.int32)
        return sparse.csr_array((block.ravel()[kept], columns, starts), block.shape)

    if not has_faint_node:
        sample = slice(None, None, 1 + len(W) // N_SAMPLED_ROWS)
        if len(W) <= MAX_DIRECT_NODES or matters(sample).mean() > MAX_SPARSE_FRACTION:
            return W
    blocks = spans(len(W), 4 * VALUES_PER_BLOCK / len(W))
    return sparse.vstack(parallel_map(pruned, blocks, level.team.n_threads), format="csr")


def _null_vectors(level: Level, n_vectors: int, rng: np.random.Generator | None) -> Floats:
    """Return at most so many null vectors, the constant one first. Isolated nodes are zero in all.

    The others set apart the largest components in turn or, with `rng`, mix all of them at random.
    """
    labels, is_linked = level.components.labels, ~level.is_isolated
    sizes = np.bincount(labels, is_linked)
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    volumes = np.bincount(labels, level.masses)[by_size]
    n_vectors = min(n_vectors, len(by_size))
    basis = np.zeros((len(by_size), n_vectors))
    # Helmert's contrasts, of each component with all the later ones, are exact for any volumes.
    later = volumes[::-1].cumsum()[::-1]
    basis[:, :1] = later[:1] ** -0.5
    for j in range(1, n_vectors):
        basis[j - 1, j] = np.sqrt(later[j] / later[j - 1] / volumes[j - 1])
        basis[j:, j] = -np.sqrt(volumes[j - 1] / later[j - 1] / later[j])
    if rng is not None and len(by_size) > n_vectors:
        basis[:, 1:] = rng.standard_normal((len(by_size), n_vectors - 1))
        roots = np.sqrt(volumes)[:, None]
        heaviest_first = np.argsort(-volumes, kind="stable")  # so that light rows keep their digits
        basis[heaviest_first] = np.linalg.qr((roots * basis)[heaviest_first])[0]
        basis /= roots
    table = np.zeros((len(sizes), n_vectors))
    table[by_size] = basis
    return table[labels]


def _diagonalise(level: Level, null_vectors: Floats, n_vectors: int) -> Eigenpairs:
    """Return the lowest eigenpairs outside the null space, by LAPACK."""
    require_memory(32 * level.n_nodes**2, f"Finding {n_vectors:,} eigenvectors of this graph")
    laplacian, roots = level.scaled_laplacian(), np.sqrt(level.masses)[:, None]
    beyond = 2 * abs(laplacian).sum(axis=1).max()  # above every eigenvalue
    known = roots * null_vectors
    laplacian += beyond * known @ known.T
    isolated = np.flatnonzero(level.is_isolated)
    laplacian[isolated, isolated] = beyond
    values, vectors = dense_eigenpairs(np.negative(laplacian, out=laplacian), n_vectors)
    vectors[isolated] = 0
    return Eigenpairs(-values, vectors / roots)


def _resolve_light_nodes(level: Level, is_light: Floats, found: Eigenpairs) -> None:
    """Compute the uncertain entries from their neighbours', by (1 − λ)·uᵢ = Σⱼ wᵢⱼ·uⱼ / dᵢ."""
    light = np.flatnonzero(is_light)

    def transitions_from(span: slice) -> Matrix:
        nodes = light[span]
        block = sparse.coo_array(level.W[nodes])
        is_edge = block.col != nodes[block.row]
        block.data = np.where(is_edge, block.data, 0) / level.masses[nodes][block.row]
        block.data[abs(block.data) < MIN_TRANSITION] = 0
        block.eliminate_zeros()
        return block

    blocks = spans(len(light), VALUES_PER_BLOCK * level.n_nodes / len(level.graph.weights))
    transitions = sparse.vstack([transitions_from(span) for span in blocks], format="csr")
    bounds = UNRESOLVED / np.sqrt(level.masses[light])
    for value, vector in zip(found.values, found.vectors.T, strict=True):
        check_interrupt()
        is_open = abs(vector[light]) < bounds
        nodes, rows = light[is_open], transitions[is_open]
        vector[nodes] = 0
        if (given := rows @ vector).any():
            system = (1 - value + REGULARISATION) * sparse.eye_array(len(nodes)) - rows[:, nodes]
            solution = spsolve(system.tocsc(), given)
            vector[nodes] = np.clip(solution, -bounds[is_open], bounds[is_open])


def _check_degrees(level: Level) -> None:
    if (is_bad := level.masses <= 0).any():
        raise ValueError(
            f"The affinities of row {is_bad.argmax()} to the other rows add up to "
            f"{level.masses[is_bad.argmax()]:.3g}, but the normalised Laplacian needs a positive "
            "sum. Use affinities that are not negative, such as 'rbf' or 'nearest_neighbors'."
        )


def _nonzero_eigenpairs(
    level: Level,
    multigrid: Level,
    null_vectors: Floats,
    n_vectors: int,
    rule: StoppingRule,
    rng: np.random.Generator,
    advance: Advance,
) -> Eigenpairs:
    """Return the lowest eigenpairs that follow the whole null space, without isolated nodes'."""
    n_free = np.count_nonzero(~level.is_isolated) - null_vectors.shape[1]
    n_vectors = min(n_vectors, int(n_free))
    if n_vectors == 0:
        return Eigenpairs(np.empty(0), np.empty((level.n_nodes, 0)))
    masses = level.masses[~level.is_isolated]
    width = block_width(n_vectors)
    if level.n_nodes <= max(MAX_DIRECT_NODES, DIRECT_NODES_PER_VECTOR * width):
        found = _diagonalise(level, null_vectors, n_vectors)
    elif n_free < 3 * width:  # nearly all the nodes are isolated
        linked = np.flatnonzero(~level.is_isolated)
        part = Level(dense(level.W[linked][:, linked]), masses, 1)
        found = _diagonalise(part, null_vectors[linked], n_vectors)
        vectors = np.zeros((level.n_nodes, n_vectors))
        vectors[linked] = found.vectors
        found = found._replace(vectors=vectors)
    else:
        require_memory(64 * level.n_nodes * width, f"Finding {n_vectors:,} eigenvectors")
        # Light nodes magnify the error, so they need a tolerance to match.
        needed = PRECISE_TOL * np.sqrt(max(1, masses.min() / masses.mean() / LIGHT_FRACTION))
        rule = rule._replace(tol=min(rule.tol, needed))
        found = lobpcg(level, multigrid, n_vectors, rule, rng, advance)
        found.vectors[level.is_isolated] = 0
    if (is_light := (level.masses < LIGHT_FRACTION * masses.mean()) & ~level.is_isolated).any():
        _resolve_light_nodes(level, is_light, found)
    return found


def connected_eigenvectors(
    level: Level, n_vectors: int, rule: StoppingRule, rng: np.random.Generator
) -> Floats:
    """Return at most so many eigenvectors after the constant one, of a connected graph."""
    with single_threaded_blas:
        constant = _null_vectors(level, 1, None)
        found = _nonzero_eigenpairs(level, level, constant, n_vectors, rule, rng, silent)
    return flip_signs(np.ascontiguousarray(found.vectors.T)).T


def lowest_eigenpairs(
    W: Matrix,
    n_vectors: int,
    rule: StoppingRule,
    rng: np.random.Generator,
    n_threads: int,
    *,
    normalised: bool = True,
    mixes_components: bool = False,
    advance: Advance = silent,
) -> Eigenpairs:
    """Return at most so many eigenpairs of a symmetric matrix of weights, dense or CSR.

    The null space comes first. If it is larger than `n_vectors`, the vectors set apart the largest
    components or, with `mixes_components`, all of them. An isolated node is zero in every vector
    but its own, whose eigenvalue is 1 if `normalised`, and else 0.
    """
    masses = None if normalised else np.ones(W.shape[0])
    level = Level(W, masses, n_threads)
    if (pruned := _without_negligible_edges(level)) is not W:
        level = Level(pruned, masses, n_threads)
    _check_degrees(level)
    is_signed = level.degrees.lightest.any()
    order = None if is_signed else local_order(level)
    if order is not None:
        level = Level(subgraph(level.graph, order, level.team), masses, n_threads)
    multigrid = Level(abs(level.W), level.masses, n_threads) if is_signed else level
    isolated = np.flatnonzero(level.is_isolated)[:n_vectors]
    with single_threaded_blas:
        null = _null_vectors(multigrid, n_vectors, rng if mixes_components else None)
        n_left = n_vectors - null.shape[1]
        found = _nonzero_eigenpairs(level, multigrid, null, n_left, rule, rng, advance)
    values, vectors = found.values, found.vectors
    if len(isolated):
        indicators = np.zeros((level.n_nodes, len(isolated)))
        indicators[isolated, np.arange(len(isolated))] = 1
        values = np.concatenate([np.full(len(isolated), float(normalised)), values])
        lowest = np.argsort(values, kind="stable")[:n_left]
        values, vectors = values[lowest], np.hstack([indicators, vectors])[:, lowest]
    values = np.concatenate([np.zeros(null.shape[1]), values])
    vectors = np.hstack([null, vectors])
    if order is not None:
        vectors[order] = vectors.copy()
    vectors = flip_signs(np.ascontiguousarray(vectors.T)).T
    return Eigenpairs(values, vectors, found.converged, int(level.is_isolated.sum()))
