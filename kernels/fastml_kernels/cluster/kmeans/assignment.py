"""The assignment step of k-means: label each sample with its nearest centre.

    label(x) = argmin_c |x − centre_c|², the lowest c among equals

The step also returns each sample's *margin* for Hamerly's test (`hamerly.py`): a lower bound of
the distance to the second nearest centre, minus an upper bound of the distance to the nearest.
`reference.cluster.assign_to_nearest_centre` is the plain version.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR, Float32Filter
from fastml_kernels.distance.metrics import Euclidean, Product
from fastml_kernels.distance.reductions import ArgminWithMargin
from fastml_kernels.distance.tiles import exact_points, exact_references, reduce_tiles
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.lazy import lazy

# The relative difference that is allowed between float64 sums that were taken in different orders.
ROUNDING_TOLERANCE = 1e-10
# Below this many multiply-adds, setting up the float32 filter costs more than it saves.
MIN_WORK_TO_FILTER = 2**20
# The multiply-adds that the argmin costs for each pair of a sample and a centre.
ARGMIN_WORK = 16


class Assignment(NamedTuple):
    """The nearest centre of each sample, and how much further every other centre is, at least."""

    labels: Ints  # int32
    margins: Floats


class PackedCentres:
    """Centres in the two layouts that the tiles of distances read. Each is made on first use."""

    def __init__(self, centres: Floats, sample_dtype: Any) -> None:
        self._centres = centres
        self._sample_dtype = sample_dtype

    @lazy
    def exact(self) -> Floats:
        return exact_references(self._centres)

    @lazy
    def float32_filter(self) -> Float32Filter:
        return Float32Filter(self._centres, self._sample_dtype)

    def is_worth_filtering(self, n_samples: int) -> bool:
        """Return whether the float32 filter saves time on this many samples."""
        work = n_samples * (self._centres.size + ARGMIN_WORK * len(self._centres))
        return work >= MIN_WORK_TO_FILTER and self.float32_filter.is_usable


def assign_to_nearest_centre(X: Floats, indices: Ints, centres: PackedCentres) -> Assignment:
    """Return the nearest centre of each of the dense samples `X[indices]`, and its margin.

    Float32 dot products decide most samples. Where their error bounds leave no positive margin,
    float64 differences decide, so the labels are always those of exact distances.
    """
    if not centres.is_worth_filtering(len(indices)):
        return _assign_by_differences(X, indices, centres)
    labels, margins = _assign_by_float32_products(X, indices, centres.float32_filter)
    # A margin is NaN if the sample is so far away that float32 overflowed.
    undecided = np.flatnonzero(~(margins > 0))
    if len(undecided):
        exact = _assign_by_differences(X, indices[undecided], centres)
        labels[undecided], margins[undecided] = exact.labels, exact.margins
    return Assignment(labels, margins)


def _assign_by_differences(X: Floats, indices: Ints, centres: PackedCentres) -> Assignment:
    """Take the argmin over c of Σ_j (x_j − c_j)², in float64.

    `reduce_tiles` computes the distances a few samples and centres at a time, and hands them to
    the reduction, which keeps each sample's two smallest. No distance matrix is stored.
    """
    argmin = ArgminWithMargin(
        labels=np.empty(len(indices), np.int32),
        margins=np.empty(len(indices)),
        relative_error=ROUNDING_TOLERANCE,
        absolute_error=0.0,
        distance_unit=1.0,
    )
    reduce_tiles(Euclidean(), argmin, exact_points(X, indices), centres.exact)
    return Assignment(argmin.labels, argmin.margins)


def _assign_by_float32_products(X: Floats, indices: Ints, centres: Float32Filter) -> Assignment:
    """Take the argmin over c of |x|² + |c|² − 2·x·c, in float32, on centred and scaled points.

    A label is certain only where its margin is positive.
    """
    argmin = ArgminWithMargin(
        labels=np.empty(len(indices), np.int32),
        margins=np.empty(len(indices)),
        relative_error=centres.relative_error,
        absolute_error=ABSOLUTE_ERROR,
        distance_unit=1 / centres.scale,
    )
    reduce_tiles(Product(), argmin, centres.scaled_points(X, indices), centres.references)
    return Assignment(argmin.labels, argmin.margins)


def assign_from_distances(squared_distances: Floats) -> Assignment:
    """Return the assignment of a matrix (n_samples, n_clusters), which it overwrites.

    Sparse samples take this path.
    """
    labels = squared_distances.argmin(axis=1)
    nearest = np.arange(len(labels)), labels
    upper_bounds = np.sqrt(squared_distances[nearest] * (1 + ROUNDING_TOLERANCE))
    squared_distances[nearest] = np.inf
    lower_bounds = np.sqrt(squared_distances.min(axis=1))
    return Assignment(labels, lower_bounds - upper_bounds)
