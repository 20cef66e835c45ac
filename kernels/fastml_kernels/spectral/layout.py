"""A rough spectral layout of a graph, from which an embedding such as UMAP starts."""

import numpy as np
from scipy import sparse

from fastml_kernels.projection.eigen import double_centre, flip_signs, top_eigenpairs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.threads import spans
from fastml_kernels.spectral.aggregation import groups_of
from fastml_kernels.spectral.eigenmaps import connected_eigenvectors
from fastml_kernels.spectral.lobpcg import StoppingRule
from fastml_kernels.spectral.multigrid import Level
from fastml_kernels.spectral.products import CACHED_VALUES, Groups
from fastml_kernels.spectral.renumbering import local_order, subgraph

# A start needs only the coarse shape, which further iterations hardly change.
ROUGH = StoppingRule(tol=1e-2, max_iter=10)
# So many of the largest components get eigenvectors and are kept apart. The rest are random clouds.
MAX_ARRANGED = 256
# The rows of a component that estimate its centroid.
MAX_CENTROID_ROWS = 256
N_SEPARATION_STEPS = 50


def _scaled(points: Floats) -> Floats:
    """Return the points with each axis in [−1, 1], or at 0 if they all agree on it."""
    low, high = points.min(axis=0), points.max(axis=0)
    return (2 * points - (low + high)) / np.where(high > low, high - low, 1)


def _components(level: Level) -> Groups:
    """Return the connected components, one for each isolated node too, in a local order."""
    labels, others = level.components.labels.copy(), np.flatnonzero(level.is_isolated)[1:]
    labels[others] = labels.max() + 1 + np.arange(len(others))
    if (order := local_order(level)) is None:
        return groups_of(labels)
    _, starts, ranks = groups_of(labels[order])
    return Groups(labels, starts, order[ranks])


def _centroids(X: Matrix, components: Groups) -> Matrix:
    """Return each component's mean over evenly spaced rows. Dense ones are measured from X[0]."""
    sizes = np.diff(components.starts)
    ranks = np.arange(X.shape[0]) - np.repeat(components.starts[:-1], sizes)
    strides = np.repeat(-(-sizes // MAX_CENTROID_ROWS), sizes)
    rows = components.members[ranks % strides == 0]
    labels = components.labels[rows]
    averaging = sparse.csc_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(rows)))))
    if sparse.issparse(X):
        return sparse.csr_array(averaging @ X[rows].astype(np.float64))
    centroids = np.zeros((len(sizes), X.shape[1]))
    for span in spans(len(rows), CACHED_VALUES / X.shape[1]):
        met = slice(labels[span.start], labels[span.stop - 1] + 1)  # the labels ascend
        offsets = X[rows[span]].astype(np.float64) - X[0].astype(np.float64)
        centroids[met] += averaging[met, span] @ offsets
    return centroids


def _principal_scores(centroids: Matrix, largest: Ints, n_axes: int) -> Floats:
    """Return the centroids on the principal axes of the largest components' centroids."""
    if not sparse.issparse(centroids):
        centroids -= centroids[largest].mean(axis=0)
    centroids /= abs(centroids).max() or 1
    leading = centroids[largest]
    values, vectors = top_eigenpairs(double_centre(dense(leading @ leading.T)), n_axes)
    is_axis = values > 1e-12 * abs(values[0])
    axes = leading.T @ (flip_signs(vectors.T).T[:, is_axis] / np.sqrt(values[is_axis]))
    scores = np.pad(centroids @ axes, ((0, 0), (0, n_axes - axes.shape[1])))
    return scores - scores[largest].mean(axis=0)


def _separated(centres: Floats, radii: Floats) -> Floats:
    """Return the centres of balls after each has been pushed, time and again, out of the others."""
    for _ in range(N_SEPARATION_STEPS):
        offsets = centres[:, None] - centres
        distances = np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))
        np.fill_diagonal(distances, np.inf)
        overlaps = np.maximum(radii[:, None] + radii - distances, 0)
        if not overlaps.any():
            break
        fractions = radii / (radii[:, None] + radii)  # the smaller ball moves the more
        centres = centres + np.einsum("ij,ijk->ik", fractions * overlaps / distances, offsets)
    return centres


def spectral_layout(
    graph: Matrix,
    n_components: int,
    rng: np.random.Generator,
    n_threads: int,
    *,
    X: Matrix | None = None,
) -> Floats:
    """Return a point in [−1, 1]^n_components for each node of a symmetric CSR graph.

    A connected graph gets the lowest eigenvectors of its normalised Laplacian, after the constant.
    Otherwise each connected component gets its own, in a box whose volume follows its size. The
    boxes lie as the components' centroids do in the rows X, or else at random.
    """
    n_nodes = graph.shape[0]

    def embed(level: Level) -> Floats:
        return _scaled(connected_eigenvectors(level, n_components, ROUGH, rng))

    whole = Level(graph, None, n_threads)
    is_connected = not (whole.components.labels.any() or whole.is_isolated.any())
    if is_connected and n_nodes > n_components + 1:
        return embed(whole)
    components, edges, team = _components(whole), whole.graph, whole.team
    del whole  # its coarse levels are large

    sizes = np.diff(components.starts)
    largest = np.argsort(-sizes, kind="stable")[:MAX_ARRANGED]
    points = rng.uniform(-1, 1, (n_nodes, n_components))
    for component in largest[sizes[largest] > n_components + 1]:
        nodes = components.members[components.starts[component] : components.starts[component + 1]]
        points[nodes] = embed(Level(subgraph(edges, nodes, team), None, n_threads))

    centres = rng.uniform(-1, 1, (len(sizes), n_components))
    if X is not None:
        with single_threaded_blas:
            scores = _principal_scores(_centroids(X, components), largest, n_components)
        # A little of the random centres parts the components whose centroids coincide.
        centres = scores / (abs(scores).max() or 1) + 1e-3 * centres
    radii = 0.5 * (sizes / n_nodes) ** (1 / n_components)
    centres[largest] = _separated(centres[largest], np.sqrt(n_components) * radii[largest])
    points = centres[components.labels] + radii[components.labels, None] * points
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return points / (abs(points).max() or 1)
