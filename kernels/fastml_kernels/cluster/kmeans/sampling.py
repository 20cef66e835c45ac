"""Samples of the rows: mini-batches, and samples for seeding that keep rare groups."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.cluster.kmeans.centres import (
    all_indices,
    assignment_work,
    centres_for,
    check_inertia,
)
from fastml_kernels.data.rows import ArrayRows, Block, RowSource, all_weights
from fastml_kernels.runtime.arrays import Floats, Ints, dense

# A function that draws a float64 batch of the given size.
Sampler: TypeAlias = Callable[[int], RowSource]

# The rows that are farthest from rough centres join a sample, up to this fraction of its size.
FAR_FRACTION = 1 / 8
# Of rows on other machines, seeding fetches so many values, but at least so many rows for each
# centre. The mean of one in so many of those stands for the middle of the data.
SAMPLED_VALUES, ROWS_PER_CENTRE, MEAN_STRIDE = 2**22, 64, 16


class FarthestSamples(NamedTuple):
    """The samples that are farthest from their centres, the farthest first."""

    indices: Ints
    weights: Floats
    total_weight: float  # of all the samples


def farthest_samples(
    source: RowSource, squared_distances: Callable[[Block], Floats], count: int, work: float
) -> FarthestSamples:
    """Return at most `count` samples, the first among equals. None has zero distance or weight."""

    def farthest_in_block(block: Block) -> tuple[Ints, Floats, Floats, list[float]]:
        squares = np.where(block.sample_weight > 0, squared_distances(block), 0)
        rank = max(0, len(squares) - count)
        threshold = np.partition(squares, rank)[rank]
        indices = np.flatnonzero((squares >= threshold) & (squares > 0))
        indices = indices[np.argsort(-squares[indices], kind="stable")[:count]]
        return (
            block.start + indices,
            squares[indices],
            block.sample_weight[indices],
            [block.sample_weight.sum()],
        )

    by_block = source.map(farthest_in_block, work)
    indices, squares, weights, totals = map(np.concatenate, zip(*by_block, strict=True))
    farthest = np.argsort(-squares, kind="stable")[:count]
    return FarthestSamples(indices[farthest], weights[farthest], float(totals.sum()))


def stratified_sample(
    source: RowSource, indices: Ints, weights: Floats, rough_centres: Floats
) -> RowSource:
    """Add the rows that are farthest from some centres to a random sample, to seed k-means from.

    The random sample, which is the rows `indices` with their `weights`, could miss a rare group.
    The far rows keep their own weights, and the others are scaled to stand for all the rest.
    """
    centres = centres_for(source, rough_centres)

    def squared_distances(block: Block) -> Floats:
        labels = centres.nearest_labels(ArrayRows(block.X, n_jobs=1))
        return centres.squared_residuals(block.X, all_indices(block), labels)

    count = max(1, int(FAR_FRACTION * len(indices)))
    work = assignment_work(source, len(rough_centres))
    far = farthest_samples(source, squared_distances, count, work)
    is_near = ~np.isin(indices, far.indices)
    near_weight = max(0.0, far.total_weight - far.weights.sum())
    near_weights = weights[is_near] * (near_weight / (weights[is_near].sum() or 1))
    return source.part(
        np.append(far.indices, indices[is_near]), np.append(far.weights, near_weights)
    )


def rows_for_seeding(source: RowSource, n_clusters: int, rng: np.random.Generator) -> RowSource:
    """Return the rows to choose initial centres from: all, or a sample of distributed ones."""
    size = max(SAMPLED_VALUES // source.shape[1], ROWS_PER_CENTRE * n_clusters)
    sample = source.sample_if_remote(size, rng)
    if sample is None:
        return source
    indices, weights = sample
    if weights is None:
        weights = np.ones(len(indices))
    if len(indices) == source.shape[0]:
        return source.part(indices, weights)
    few = source.take(indices[::MEAN_STRIDE])
    return stratified_sample(source, indices, weights, few.mean(axis=0, dtype=float)[None])


def weighted_indices(source: RowSource, rng: np.random.Generator) -> Callable[[int], Ints]:
    """Return a function that draws samples in proportion to their weights, with replacement."""
    sample_weight = all_weights(source)
    if sample_weight.min() == sample_weight.max():
        return lambda size: rng.integers(source.shape[0], size=size)
    cumulative = sample_weight.cumsum()
    return lambda size: np.searchsorted(cumulative, (1 - rng.random(size)) * cumulative[-1])


def weighted_sampler(source: RowSource, rng: np.random.Generator, n_jobs: int | None) -> Sampler:
    """Return a function that draws the samples of `weighted_indices`."""
    draw = weighted_indices(source, rng)
    return lambda size: ArrayRows(source.take(draw(size)), None, n_jobs, np.float64)


def coreset_sampler(source: RowSource, rng: np.random.Generator, n_jobs: int | None) -> Sampler:
    """Return a function that draws a lightweight coreset, which keeps a small distant group.

    Half of the probability is ∝ w, and half is ∝ w·|x − x₀|², for a random sample x₀. Each sample
    that is drawn is weighted by w over its probability, as in importance sampling.
    """
    fractions = all_weights(source)
    fractions /= fractions.sum()
    origin = centres_for(source, dense(source.take(rng.choice(len(fractions), 1, p=fractions))))

    def squared_distances(block: Block) -> Floats:
        labels = np.zeros(len(block.sample_weight), np.int32)
        return origin.squared_residuals(block.X, all_indices(block), labels)

    inertias = fractions * np.concatenate(source.map(squared_distances, assignment_work(source, 0)))
    probabilities = fractions + inertias / (check_inertia(inertias.sum()) or 1)
    cumulative = probabilities.cumsum()

    def draw(size: int) -> RowSource:
        indices = np.searchsorted(cumulative, (1 - rng.random(size)) * cumulative[-1])
        importance_weights = fractions[indices] / probabilities[indices]
        return ArrayRows(source.take(indices), importance_weights, n_jobs, np.float64)

    return draw
