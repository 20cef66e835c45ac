"""Where EM starts Gaussians and coins."""

from typing import Any

import numpy as np

from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.restarts import best_run
from fastml_kernels.cluster.kmeans.seeding import plus_plus, random_rows
from fastml_kernels.data.rows import ArrayRows, Block, RowSource, max_abs
from fastml_kernels.mixture.covariances import pooled
from fastml_kernels.mixture.gaussians import Gaussians, Scatter, diagonals, products
from fastml_kernels.mixture.passes import Mixture, one_hot, tally
from fastml_kernels.mixture.steps import maximise
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch
from fastml_kernels.runtime.progress import silent
from fastml_kernels.runtime.streams import stream

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
MOST_ROUNDS, TOLERANCE = 300, 1e-4  # of k-means
# Centres that only start another method come from so many rows for each, and so many runs.
ROWS_PER_CENTRE, N_RUNS = 2**10, 10
# The rows that are farthest from rough centres join that sample, up to this fraction of its size.
FAR_FRACTION = 1 / 8


def _gathered(
    source: RowSource, means: Floats, is_full: bool, share: Any, extra: Any
) -> tuple[Scatter, Floats]:
    """Return the scatter of the rows in their shares, and covariances for components with none."""
    k, d = means.shape
    unit = np.tile(np.eye(d), (k, 1, 1)) if is_full else np.ones((k, d))
    blank, scratch = Gaussians(means.astype(float), unit, factors=unit), Scratch()
    if share is None:  # each component has just the row at its mean
        return Scatter(np.ones(k), blank.means, 0 * unit), unit
    return blank.measure(lambda anchored: tally(source, anchored, share, scratch), extra)[1], unit


def around(source: RowSource, means: Floats, kind: str, extra: Any) -> Mixture:
    """Return the mixture of these means, with the weight and spread of the rows nearest to each."""
    # Spheres as wide as a far mean is distant would give the near ones the same rounded density.
    spacings = np.diff(np.unique(means[:, np.ptp(means, axis=0).argmax()]))
    width = max(spacings.min(), 1e-50 * spacings.max()) if len(spacings) else 1.0
    spheres = Gaussians(means, np.full(means.shape, float(width) ** 2 or 1.0))
    scratch = Scratch()

    def share(first: int, X: Matrix) -> tuple[Floats, float]:
        return one_hot(spheres.weigh(X, scratch)[:, : len(X)].argmax(axis=0), len(means)), 0.0

    found, unit = _gathered(source, means, kind in ("full", "tied"), share, extra)
    away = products(np.sqrt(found.counts)[:, None] * (found.means - means), unit.ndim == 3)
    squares = found.squares + away
    squares += squares.sum(axis=0) / source.shape[0]  # and one average row each, so none is flat
    return maximise(Scatter(found.counts + 1, means, squares), kind, extra, unit)


def first_mixture(
    source: RowSource, k: int, kind: str, extra: Any, method: str, random: np.random.Generator
) -> Mixture:
    """Return the M-step of k-means's clusters, of random shares, or of k single rows."""
    is_seeded = method in ("kmeans", "k-means++")
    means = plus_plus(source, k, random).centres if is_seeded else random_rows(source, k, random)
    if method == "kmeans":
        means, labels = lloyd(source, means, MOST_ROUNDS, TOLERANCE, silent)[:2]
        labels = source.beside(labels)
    seed = int(random.integers(2**63))

    def share(first: int, X: Matrix) -> tuple[Floats, float]:
        if method == "kmeans":
            return one_hot(labels[first : first + len(X)], k), 0.0
        draws = stream(seed, first).random((k, len(X)))
        return draws / draws.sum(axis=0), 0.0

    sharing = share if method in ("kmeans", "random") else None
    found, unit = _gathered(source, means, kind in ("full", "tied"), sharing, extra)
    return maximise(found, kind, extra, unit)


def completed(
    given: tuple[Any, Any, Any],
    source: RowSource,
    k: int,
    kind: str,
    extra: Any,
    method: str,
    random: np.random.Generator,
) -> Mixture:
    """Return the given weights, means and covariances. The method finds those that are None."""
    parts: Any = given
    if any(part is None for part in given):
        if given[1] is not None and method == "kmeans":
            weights, found = around(source, given[1], kind, extra)
        else:
            weights, found = first_mixture(source, k, kind, extra, method, random)
        own = weights, found.means, found.covariances
        parts = [b if a is None else a for a, b in zip(given, own, strict=True)]
    return Mixture(parts[0], Gaussians(*parts[1:]))


def first_chances(
    source: RowSource, k: int, n_trials: Floats, random: np.random.Generator
) -> Floats:
    """Return the shares of heads in k rows that are far apart, each moved towards the mean."""
    totals = source.total(lambda block: block.X.sum(axis=0, dtype=float), source.size)
    rows = np.resize(plus_plus(source, min(k, source.shape[0]), random).centres, (k, len(totals)))
    pull = random.uniform(0.25, 0.5, rows.shape)
    return (pull * (totals + 0.5) / (source.shape[0] + 1) + (1 - pull) * rows) / n_trials


def _stratified_sample(source: ArrayRows, k: int, random: np.random.Generator) -> ArrayRows:
    """Return the rows farthest from rough centres, and a weighted uniform sample of the others.

    A uniform sample alone would miss a rare group.
    """
    n_rows, size = source.shape[0], ROWS_PER_CENTRE * k
    rows = np.sort(random.choice(n_rows, size, replace=False))
    rough = plus_plus(source.part(rows, np.ones(size)), k, random).centres
    labels = labels_and_inertia(source, rough)[0]

    def squared_distances(block: Block) -> Floats:
        residuals = block.X - rough[labels[block.start : block.start + len(block.X)]]
        return np.einsum("ij,ij->i", residuals, residuals)

    distances = np.concatenate(list(source.map(squared_distances, 4 * source.size)))
    n_far = int(FAR_FRACTION * size)
    far = np.flatnonzero(distances > np.partition(distances, -n_far)[-n_far])
    near = np.setdiff1d(rows, far)
    weights = np.repeat([1, (n_rows - len(far)) / len(near)], [len(far), len(near)])
    return source.part(np.append(far, near), weights)


def sample_centres(
    X: Floats, centre: Floats, k: int, random: np.random.Generator, n_jobs: int | None
) -> Floats:
    """Return k-means's centres of a sample of the rows. Missing values are the centre's."""
    if np.isnan(max_abs(X, n_jobs)):
        X = X[~np.isnan(X).all(axis=1)].astype(float, copy=False)
        np.copyto(X, centre, where=np.isnan(X))
    if len(X) < k:
        raise ValueError(f"n_samples={len(X)} should be >= n_components={k}, without the gaps.")

    def seeds(source: RowSource, own: np.random.Generator) -> Floats:
        return plus_plus(source, k, own).centres

    source = ArrayRows(X, None, n_jobs, float)
    if len(X) > ROWS_PER_CENTRE * k:
        source = _stratified_sample(source, k, random)
    best = best_run(source, seeds, N_RUNS, int(random.integers(2**63)), MOST_ROUNDS, TOLERANCE)
    return best.centres


def overall(
    source: RowSource, centre: Floats, variances: Floats, k: int, kind: str, extra: Floats
) -> Floats:
    """Return the covariance of all the rows in this type, with `extra` added, k times over."""
    squares = variances[None].copy()
    if kind in ("full", "tied"):

        def of_block(block: Any) -> Floats:
            return (centred := np.nan_to_num(block.X - centre)).T @ centred

        squares = source.total(of_block, source.size * len(centre))[None] / source.shape[0]
    diagonals(squares)[:] = variances + extra
    return pooled(squares, np.ones(1), kind, squares).repeat(k, axis=0)
