"""LOBPCG (Knyazev, 2001): the lowest eigenpairs of L·x = λ·M·x outside the Laplacian's null space.

Each iteration takes the best block of vectors in the span of the current block, its preconditioned
residuals and its last step. A block finds repeated eigenvalues, which one Lanczos sequence misses,
and multigrid makes the rate depend on the eigenvalues' ratios, however near zero they all are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastml_kernels.runtime.arrays import Floats, round_up
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.spectral.multigrid import Level
from fastml_kernels.spectral.products import GROUP
from fastml_kernels.spectral.subspace import (
    CURRENT,
    SEARCH,
    STEP,
    gram_matrices,
    new_subspace,
    take_ritz_vectors,
)

# Spare vectors widen the gap that sets the rate: at least so many, or this fraction of the wanted.
MIN_SPARE_VECTORS, SPARE_FRACTION = 2, 1 / 4
# The preconditioner's shift, over the block's largest eigenvalue. It bounds how much the lowest
# eigenvectors are amplified, and so how many digits the others lose.
RELATIVE_SHIFT = 1e-3
# Residuals and eigenvalues below this fraction of the operator's norm are lost in rounding.
ROUNDING = 1e-13
# A unit direction whose squared distance from the others' span is below this is left out.
MIN_INDEPENDENCE = 1e-10
# A dense graph's eigenvalues are *crowded* above this fraction of the largest degree over mass.
CROWDED_FRACTION = 0.9
# Their tiny gaps bear less rounding, so directions must be more independent.
MIN_CROWDED_INDEPENDENCE = 1e-4
# Among equal eigenvalues, Rayleigh–Ritz cannot see a residual whose square is lost in rounding. So
# after so many iterations, crowded ones this near the block's last may keep such residuals.
TIE_PATIENCE, CROWDED_TIE = 32, 1e-10
# Davidson's directions can stall, so they take multigrid's this often.
PLAIN_INTERVAL = 4
# A vector whose error is below this fraction of its limit adds no direction: it would be noise.
LOCKING = 0.1
# Images are updated with their vectors, and computed afresh this often, before rounding builds up.
REFRESH_INTERVAL = 16
# The noise in the start, which brings in the eigenvectors that the coarsest graph lacks.
START_NOISE = 0.03


class Eigenpairs(NamedTuple):
    """Ascending eigenvalues, and their M-orthonormal eigenvectors as columns."""

    values: Floats
    vectors: Floats
    converged: bool = True
    n_isolated: int = 0  # the nodes that have no edge


class StoppingRule(NamedTuple):
    """`tol` bounds each residual over its eigenvalue's distance from the block's last."""

    tol: float
    max_iter: int


def block_width(n_vectors: int) -> int:
    """Return the number of vectors that are iterated to find so many."""
    return round_up(n_vectors + max(MIN_SPARE_VECTORS, int(SPARE_FRACTION * n_vectors)), GROUP)


def rayleigh_ritz(
    mass_gram: Floats,
    laplacian_gram: Floats,
    is_active: NDArray[np.bool_],
    min_independence: float = MIN_INDEPENDENCE,
) -> tuple[Floats, Floats]:
    """Return the lowest Ritz values, and their vectors' coefficients in the three blocks.

    The span has all the current vectors, and the search directions and steps of the active ones.
    """
    order, width, squares = len(mass_gram), len(is_active), mass_gram.diagonal()
    current = np.zeros((order, width))
    current[:width] = np.linalg.inv(np.linalg.cholesky(mass_gram[:width, :width])).T
    used = width + np.flatnonzero(np.tile(is_active, 2) & (squares[width:] > 0))
    others = np.eye(order)[:, used] / np.sqrt(squares[used])
    others -= current @ (current.T @ mass_gram @ others)
    sizes, directions = np.linalg.eigh(others.T @ mass_gram @ others)
    is_kept = sizes > min_independence
    basis = np.hstack([current, others @ (directions[:, is_kept] / np.sqrt(sizes[is_kept]))])
    values, vectors = np.linalg.eigh(basis.T @ laplacian_gram @ basis)
    return values[:width], basis @ vectors[:, :width]


def _write_start(multigrid: Level, rng: np.random.Generator, out: Floats) -> None:
    rng.random(out=out)
    out -= 0.5
    out *= (START_NOISE * np.sqrt(12 / len(out) / multigrid.masses))[:, None]
    n_components = len(multigrid.components.starts) - 1
    smooth = multigrid.coarser.coarse_eigenvectors(n_components, out.shape[1])
    out += smooth[multigrid.aggregates.labels]
    out[multigrid.is_isolated] = 0


def _davidson(
    level: Level, current: Floats, residuals: Floats, values: Floats, gap: float
) -> Floats:
    """Return the residuals over the diagonal of L − λ·M (Davidson, 1975), outside `current`'s span.

    A wide kernel resolves few eigenvectors. The rest have eigenvalues that crowd around 1, where
    multigrid tells nothing apart. Such a kernel is of low rank once its diagonal is put back, for
    which the heaviest weights stand in. `gap` keeps the divisors from zero.
    """
    diagonal = (level.degrees.total + level.degrees.heaviest) / level.masses
    scaled = residuals / (np.maximum(diagonal[:, None] - values, 0) + gap)
    return scaled / level.masses[:, None] - current @ (current.T @ scaled)


def lobpcg(
    level: Level,
    multigrid: Level,
    n_vectors: int,
    rule: StoppingRule,
    rng: np.random.Generator,
    advance: Advance,
) -> Eigenpairs:
    """Return the lowest eigenpairs of `level`. `multigrid` has its masses and absolute weights."""
    n_nodes, width, n_threads = level.n_nodes, block_width(n_vectors), level.team.n_threads
    space = new_subspace(level.masses, width, n_threads)
    current, search = space.vectors[CURRENT, :n_nodes], space.vectors[SEARCH, :n_nodes]
    residuals = space.images[SEARCH, :n_nodes]
    norm = (multigrid.degrees.total / level.masses).max()
    floor = ROUNDING * norm
    crowded_from = CROWDED_FRACTION * norm if level.graph.dense_width else np.inf
    root_masses = np.sqrt(level.masses)[:, None]

    def refresh(block: int) -> None:
        multigrid.remove_null_space(space.vectors[block, :n_nodes])
        level.multiply(space.vectors[block, :n_nodes], space.images[block, :n_nodes])

    _write_start(multigrid, rng, current)
    refresh(CURRENT)
    values, coefficients = rayleigh_ritz(*gram_matrices(space, n_threads), np.zeros(width, bool))
    converged = False
    for iteration in range(1, rule.max_iter + 1):
        take_ritz_vectors(space, values, coefficients, n_threads)
        if iteration % REFRESH_INTERVAL == 0:
            refresh(CURRENT)
            refresh(STEP)
        shift = float(max(RELATIVE_SHIFT * abs(values).max(), floor))
        multigrid.cycle(residuals, shift, search)
        is_crowded = np.minimum(values, values[n_vectors - 1]) > crowded_from
        crowded = residuals[:, is_crowded]  # a copy: the refresh overwrites the residuals
        if is_crowded.any() and iteration % PLAIN_INTERVAL:
            gap = values[-1] - values[n_vectors - 1] + floor
            search[:, is_crowded] = _davidson(level, current, crowded, values[is_crowded], gap)
        refresh(SEARCH)
        mass_gram, laplacian_gram = gram_matrices(space, n_threads)
        # rᵀ·A⁻¹·r weighs each part of a residual r by the error that it causes in the vector.
        energies = (laplacian_gram[width:, :width] - values * mass_gram[width:, :width]).diagonal()
        errors = np.sqrt(abs(energies) * (abs(values) + shift))
        errors[is_crowded] = np.linalg.norm(crowded / root_masses, axis=0)
        limits = np.maximum(rule.tol * (values[-1] - values), floor)
        if iteration > TIE_PATIENCE:
            is_tied = is_crowded & (values[-1] - values < CROWDED_TIE * norm)
            limits[is_tied] = np.sqrt(ROUNDING) * norm
        is_active = errors > LOCKING * limits
        independence = MIN_CROWDED_INDEPENDENCE if is_crowded.any() else MIN_INDEPENDENCE
        values, coefficients = rayleigh_ritz(mass_gram, laplacian_gram, is_active, independence)
        advance(1)
        converged = bool((errors <= limits)[:n_vectors].all())
        if converged:
            break
    take_ritz_vectors(space, values, coefficients, n_threads)
    return Eigenpairs(values[:n_vectors], current[:, :n_vectors].copy(), converged)
