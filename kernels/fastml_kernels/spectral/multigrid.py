"""Aggregation multigrid: an approximate inverse of A = L + shift·M, as a preconditioner.

Jacobi's method removes the rough part of an error, and a graph of aggregates the smooth part. That
graph is treated alike, down to one that is small enough to diagonalise. Aggregates overstate the
energy of smooth vectors, so each coarse problem takes up to two steps of conjugate gradients, which
find the right scale: the K-cycle (Notay and Vassilevski, 2008).
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from fastml_kernels.runtime.arrays import Floats, Matrix, aligned_empty, dense
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.spectral.aggregation import aggregate, contract, groups_of
from fastml_kernels.spectral.graph import degrees_of, graph_of, team_for
from fastml_kernels.spectral.products import (
    JACOBI,
    PRODUCT,
    RESIDUAL,
    Groups,
    System,
    apply_laplacian,
    multiply_dense,
    prolong,
    restrict,
)

# A coarse graph of at most so many nodes is diagonalised. More save levels, at a cubic cost.
MAX_COARSEST_NODES = 128
# The damping of Jacobi's method. At 1 it would leave the roughest vector of a grid as it is.
DAMPING = 0.8
# With more edges for each node, the two products of smoothing cost more than the iterations that
# they save. The Jacobi step and the coarse correction are then simply added.
MAX_SMOOTHED_EDGES = 64
# A coarse graph gets a second step if it has at most this fraction of the edges, so that the cost
# of a cycle falls from level to level.
MAX_REVISITED_FRACTION = 1 / 3


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->j", a, b)


def _ratio(a: Floats, b: Floats) -> Floats:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)


class Level:
    """A graph with a mass for each node, and the coarser levels, which are built on demand.

    The masses are the degrees unless they are given. An isolated node then has the mass 1.
    """

    def __init__(self, W: Matrix, masses: Floats | None, n_threads: int) -> None:
        self.W, self.n_nodes, self.n_threads = W, W.shape[0], n_threads
        self.graph = graph_of(W)
        self.team = team_for(self.graph, n_threads)
        self.degrees = degrees_of(self.graph, self.team)
        self.is_isolated = self.degrees.heaviest == self.degrees.lightest
        if masses is None:
            masses = np.where(self.is_isolated, 1, self.degrees.total)
        self.masses = masses
        self.ones = np.ones(self.n_nodes)
        self._system = System(self.graph, masses, 0.0, self.ones)
        self._workspace = np.empty((0, 0))

    @lazy
    def aggregates(self) -> Groups:
        """The nodes that make up each node of the next level."""
        return aggregate(self.graph, self.degrees.heaviest, self.team)

    @lazy
    def coarser(self) -> "Level":
        """The next level."""
        W = contract(self.graph, self.aggregates, self.team)
        return Level(W, np.bincount(self.aggregates.labels, self.masses), self.n_threads)

    @lazy
    def coarse_components(self) -> Groups:
        """The connected components, as groups of aggregates. Isolated nodes share one."""
        # In a symmetric matrix the strong components are the same, and need no transpose.
        return groups_of(connected_components(self.coarser.W, connection="strong")[1])

    @lazy
    def components(self) -> Groups:
        """The connected components, as groups of nodes. Isolated nodes share one."""
        return groups_of(self.coarse_components.labels[self.aggregates.labels])

    def scaled_laplacian(self) -> Floats:
        """Return the dense matrix M^(−½)·L·M^(−½)."""
        laplacian = np.negative(dense(self.W), dtype=np.float64)
        np.fill_diagonal(laplacian, self.degrees.total)
        scales = self.masses**-0.5
        laplacian *= scales
        laplacian *= scales[:, None]
        return laplacian

    @lazy
    def _eigenpairs(self) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(self.scaled_laplacian())
        return np.maximum(values, 0), vectors / np.sqrt(self.masses)[:, None]

    def coarse_eigenvectors(self, first: int, width: int) -> Floats:
        """Return the coarsest level's eigenvectors from `first` on, and zeros if they run out."""
        if self.n_nodes > MAX_COARSEST_NODES:
            # Components that have shrunk to isolated nodes become one, and lose their null vectors.
            first -= max(0, int(self.is_isolated.sum()) - 1)
            return self.coarser.coarse_eigenvectors(first, width)[self.aggregates.labels]
        vectors = self._eigenpairs[1][:, max(0, first) :][:, :width]
        return np.pad(vectors, ((0, 0), (0, width - vectors.shape[1])))

    def remove_null_space(self, x: Floats) -> None:
        """Subtract from a block its weighted mean over each connected component."""
        coarser, components = self.coarser, self.coarse_components
        sums = np.empty((coarser.n_nodes, x.shape[1]))
        restrict(self.team, self.aggregates, self.masses, x, sums)
        means = np.empty((len(components.starts) - 1, x.shape[1]))
        restrict(coarser.team, components, coarser.ones, sums, means)
        means /= -np.bincount(components.labels, coarser.masses)[:, None]
        prolong(self.team, self.components.labels, means, self.ones, x, x)

    def multiply(self, x: Floats, out: Floats, shift: float = 0.0) -> None:
        """Write (L + shift·M)·x to `out`."""
        if self.graph.dense_width:
            diagonal = self.degrees.total + shift * self.masses
            multiply_dense(self.W, diagonal, x, out, self.n_threads)
        else:
            system = System(self.graph, self.masses, shift, self.ones)
            apply_laplacian(self.team, system, PRODUCT, x, x, out)

    def cycle(self, b: Floats, shift: float, out: Floats) -> None:
        """Write an approximation of (L + shift·M)⁻¹·b to `out`."""
        check_interrupt()
        if shift != self._system.shift:
            steps = DAMPING / (self.degrees.total + shift * self.masses)
            self._system = System(self.graph, self.masses, shift, steps)
        team, system, labels = self.team, self._system, self.aggregates.labels
        if self.graph.dense_width or len(self.graph.weights) > MAX_SMOOTHED_EDGES * self.n_nodes:
            prolong(team, labels, self._coarse_correction(b, shift), system.steps, b, out)
            return
        if self._workspace.shape != b.shape:
            self._workspace = aligned_empty(b.shape, np.float64)
        x = self._workspace
        prolong(team, labels, np.zeros((self.coarser.n_nodes, b.shape[1])), system.steps, b, x)
        apply_laplacian(team, system, RESIDUAL, x, b, out)
        prolong(team, labels, self._coarse_correction(out, shift), self.ones, x, x)
        apply_laplacian(team, system, JACOBI, x, b, out)

    def _coarse_correction(self, residual: Floats, shift: float) -> Floats:
        coarser = self.coarser
        b = np.empty((coarser.n_nodes, residual.shape[1]))
        restrict(self.team, self.aggregates, self.ones, residual, b)
        if coarser.n_nodes <= MAX_COARSEST_NODES:
            values, vectors = coarser._eigenpairs
            return vectors @ (vectors.T @ b / (values + shift)[:, None])
        is_cheap = len(coarser.graph.weights) <= MAX_REVISITED_FRACTION * len(self.graph.weights)
        return coarser._conjugate_gradients(b, shift, takes_two_steps=is_cheap)

    def _conjugate_gradients(self, b: Floats, shift: float, takes_two_steps: bool) -> Floats:
        """Return one or two flexible steps from zero, for each column. It overwrites b."""
        first, image = np.empty_like(b), np.empty_like(b)
        self.cycle(b, shift, first)
        self.multiply(first, image, shift)
        energy = _dots(first, image)
        length = _ratio(_dots(first, b), energy)
        if not takes_two_steps:
            return first * length
        b -= image * length
        second = np.empty_like(b)
        self.cycle(b, shift, second)
        second -= first * _ratio(_dots(second, image), energy)
        self.multiply(second, image, shift)
        second *= _ratio(_dots(second, b), _dots(second, image))
        first *= length
        return np.add(first, second, out=first)
