"""The assignment step of k-means: label each sample with its nearest centre.

    label(x) = argmin_c |x − centre_c|², the lowest c among equals

The step also returns each sample's *margin* for Hamerly's test (`hamerly.py`): a lower bound of
the distance to the second nearest centre, minus an upper bound of the distance to the nearest.
`reference.cluster.assign_to_nearest_centre` is the plain version.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.hamerly import (
    UNASSIGNED,
    Assignment,
    samples_to_assign,
    store_assignment,
)
from fastml_kernels.cluster.kmeans.statistics import Members, add_members, cluster_sums_in
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.distance.float32_filter import ABSOLUTE_ERROR, MAX_QUERY_NORM, Float32Filter
from fastml_kernels.distance.metrics import Euclidean, Product
from fastml_kernels.distance.reductions import ArgminWithMargin
from fastml_kernels.distance.sparse_dense import all_squared_distances
from fastml_kernels.distance.tiles import Points, exact_references, new_panel, sweep_strips
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel

# The relative difference that is allowed between float64 sums that were taken in different orders.
ROUNDING_TOLERANCE = 1e-10
# The samples that go through the steps together. More fill the strips of the tiles when Hamerly's
# test leaves few, and fewer stay in cache until they are added to the sums.
BATCH_SIZE = 1024


class PackedCentres(NamedTuple):
    """Centres, and their copies in the two layouts that the tiles of distances read."""

    centres: Floats  # (n_clusters, n_features), float64
    exact_references: Floats
    zeros: Floats  # (n_features,), in the samples' dtype: the origin of exact distances
    filter_references: Floats  # of a `Float32Filter`, like the fields below; empty if none is used
    origin: Floats
    scale: float
    relative_error: float


def pack_centres(centres: Floats, sample_dtype: Any, wants_filter: bool) -> PackedCentres:
    """Return float64 centres as the assignment step takes them. They are not copied."""
    zeros = np.zeros(centres.shape[1], sample_dtype)
    packed = PackedCentres(
        centres=centres,
        exact_references=exact_references(centres),
        zeros=zeros,
        filter_references=np.empty((0, 0), np.float32),
        origin=zeros,
        scale=1.0,
        relative_error=0.0,
    )
    if not wants_filter or not (float32_filter := Float32Filter(centres, sample_dtype)).is_usable:
        return packed
    return packed._replace(
        filter_references=float32_filter.references,
        origin=float32_filter.origin,
        scale=float32_filter.scale,
        relative_error=float32_filter.relative_error,
    )


@inline
def write_filter_references(
    points: Floats, origin: Floats, scale: float, relative_error: float, references: Floats
) -> bool:
    """Pack points as a `Float32Filter` does, and return whether none is too far away for it.

    The row for a centred and scaled point y is −2·y and then, in its last column, the value from
    which a sum starts: |y|², less the bound of the rounding error.
    """
    n_points, n_features = points.shape
    for c in range(n_points):
        squared_norm = 0.0
        for j in range(n_features):
            y = (points[c, j] - origin[j]) * scale
            references[c, j] = -2 * y
            squared_norm += y * y
        if not squared_norm < MAX_QUERY_NORM * MAX_QUERY_NORM:
            return False
        references[c, n_features] = (1 - relative_error) * squared_norm - ABSOLUTE_ERROR
    return True


@inline
def repack_centres(packed: PackedCentres) -> bool:
    """Copy centres that have moved to both layouts, and return whether the filter can be used."""
    n_clusters, n_features = packed.centres.shape
    for c in range(n_clusters):
        for j in range(n_features):
            packed.exact_references[c, j] = packed.centres[c, j]
    if len(packed.filter_references) == 0:
        return False
    return write_filter_references(
        packed.centres, packed.origin, packed.scale, packed.relative_error, packed.filter_references
    )


class AssignmentWorkspace(NamedTuple):
    """The buffers for a batch of samples. The first axis of each is the thread."""

    indices: Ints  # of the samples to assign
    labels: Ints
    margins: Floats
    undecided_indices: Ints  # of the samples that the filter leaves open
    undecided_labels: Ints
    undecided_margins: Floats
    change_indices: Ints  # the fields of `Members`
    change_labels: Ints
    change_weights: Floats
    float32_panels: Floats
    float64_panels: Floats


def new_panels(n_threads: int, n_features: int, dtype: Any) -> Floats:
    """Return a panel of the tiles for each thread."""
    panel = new_panel(n_features, dtype)
    return panel[None] if n_threads == 1 else aligned_empty((n_threads, *panel.shape), dtype)


def assignment_workspace(n_threads: int, n_features: int) -> AssignmentWorkspace:
    """Return the workspace of `assignment_step`."""
    shape, changes_shape = (n_threads, BATCH_SIZE), (n_threads, 2 * BATCH_SIZE)
    panels = new_panels(n_threads, n_features, np.float64)
    return AssignmentWorkspace(
        indices=np.empty(shape, np.int64),
        labels=np.empty(shape, np.int32),
        margins=np.empty(shape),
        undecided_indices=np.empty(shape, np.int64),
        undecided_labels=np.empty(shape, np.int32),
        undecided_margins=np.empty(shape),
        change_indices=np.empty(changes_shape, np.int64),
        change_labels=np.empty(changes_shape, np.int32),
        change_weights=np.empty(changes_shape),
        float32_panels=panels.view(np.float32),
        float64_panels=panels,
    )


@inline
def sweep_all(
    metric: Any, reduction: Any, samples: Points, references: Floats, panel: Floats
) -> None:
    """Give the reduction the tiles of all the samples and all the references, inside a kernel."""
    first_sample = first_reference = 0
    span = first_sample, len(samples.chosen)
    sweep_strips(metric, reduction, samples, span, references, first_reference, panel)


@inline
def _assign_by_differences(
    X: Floats, indices: Ints, centres: PackedCentres, panel: Floats, out: Assignment
) -> None:
    """Take the argmin over c of Σ_j (x_j − c_j)², in float64.

    `sweep_all` computes the distances a few samples and centres at a time, and hands them to
    the reduction, which keeps each sample's two smallest. No distance matrix is stored.
    """
    argmin = ArgminWithMargin(
        labels=out.labels,
        margins=out.margins,
        relative_error=ROUNDING_TOLERANCE,
        absolute_error=0.0,
        distance_unit=1.0,
    )
    samples = Points(X=X, chosen=indices, origin=centres.zeros, scale=1.0, shrink=0.0)
    sweep_all(Euclidean(power=2.0), argmin, samples, centres.exact_references, panel)


@inline
def _assign_by_float32_products(
    X: Floats, indices: Ints, centres: PackedCentres, panel: Floats, out: Assignment
) -> None:
    """Take the argmin over c of |x|² + |c|² − 2·x·c, in float32, on centred and scaled points.

    A label is certain only where its margin is positive.
    """
    argmin = ArgminWithMargin(
        labels=out.labels,
        margins=out.margins,
        relative_error=centres.relative_error,
        absolute_error=ABSOLUTE_ERROR,
        distance_unit=1 / centres.scale,
    )
    shrink = 1 - centres.relative_error
    samples = Points(X=X, chosen=indices, origin=centres.origin, scale=centres.scale, shrink=shrink)
    sweep_all(Product(power=1.0), argmin, samples, centres.filter_references, panel)


@inline
def assign_to_nearest_centre(
    X: Floats,
    indices: Ints,
    centres: PackedCentres,
    uses_filter: bool,
    workspace: AssignmentWorkspace,
    thread: int,
) -> Assignment:
    """Return the nearest centre of each of the dense samples `X[indices]`, and its margin.

    Float32 dot products decide most samples. Where their error bounds leave no positive margin,
    float64 differences decide, so the labels are always those of exact distances.
    """
    count = len(indices)
    result = Assignment(workspace.labels[thread][:count], workspace.margins[thread][:count])
    if uses_filter:
        _assign_by_float32_products(X, indices, centres, workspace.float32_panels[thread], result)
    undecided = workspace.undecided_indices[thread]
    n_undecided = 0
    for i in range(count):
        # A margin is NaN if the sample is so far away that float32 overflowed.
        if not (uses_filter and result.margins[i] > 0):
            undecided[n_undecided] = indices[i]
            n_undecided += 1
    exact = Assignment(
        workspace.undecided_labels[thread][:n_undecided],
        workspace.undecided_margins[thread][:n_undecided],
    )
    panel = workspace.float64_panels[thread]
    _assign_by_differences(X, undecided[:n_undecided], centres, panel, exact)
    i = 0
    for u in range(n_undecided):
        while indices[i] != undecided[u]:  # if a sample is listed twice, both are undecided
            i += 1
        result.labels[i], result.margins[i] = exact.labels[u], exact.margins[u]
        i += 1
    return result


@inline
def _assign_chunk(
    start: int,
    stop: int,
    thread: int,
    totals: Floats,
    X: Floats,
    sample_weight: Floats,
    centres: PackedCentres,
    uses_filter: bool,
    decrements: Floats,
    stored: Assignment,
    workspace: AssignmentWorkspace,
    first_thread: int,
) -> None:
    thread += first_thread
    n_clusters, n_features = centres.centres.shape
    for first in range(start, stop, BATCH_SIZE):
        end = min(first + BATCH_SIZE, stop)
        count = samples_to_assign(stored, first, end, decrements, workspace.indices[thread])
        indices = workspace.indices[thread][:count]
        new = assign_to_nearest_centre(X, indices, centres, uses_filter, workspace, thread)
        if len(totals) == 0:
            for i in range(count):
                is_finite = not np.isnan(new.margins[i])
                stored.labels[indices[i]] = new.labels[i] if is_finite else UNASSIGNED
            continue
        changes = Members(
            indices=workspace.change_indices[thread],
            labels=workspace.change_labels[thread],
            weights=workspace.change_weights[thread],
        )
        n = store_assignment(indices, new, stored, sample_weight, changes)
        changes = Members(changes.indices[:n], changes.labels[:n], changes.weights[:n])
        add_members(X, changes, centres.centres, cluster_sums_in(totals, n_clusters, n_features))
        totals[-1] += n


@kernel
def assignment_step(
    chunks: Chunks,
    X: Floats,
    sample_weight: Floats,
    centres: PackedCentres,
    uses_filter: bool,
    decrements: Floats,
    stored: Assignment,
    workspace: AssignmentWorkspace,
    first_thread: int,
) -> None:
    """Assign to its nearest centre each sample of X that fails Hamerly's test, on threads.

    It updates `stored`, (n_samples,), and adds to `chunks.total` the change of the `ClusterSums`
    and then the number of changes of membership. If `chunks.total` has length zero, it only writes
    the labels, with `UNASSIGNED` for a sample that has no finite distance. `decrements` is as in
    `samples_to_assign`. The threads take the workspace's rows from `first_thread` on.
    """
    arguments = X, sample_weight, centres, uses_filter, decrements, stored, workspace, first_thread
    sum_over_chunks(chunks, _assign_chunk, arguments)


@kernel
def assign_sparse_samples(
    X: SparseRows,
    indices: Ints,
    centres: Floats,
    transposed: Floats,
    norms: Floats,
    squares: Floats,
    out: Assignment,
) -> None:
    """Write the nearest centre of each of the sparse samples `X[indices]`, and its margin.

    The centres come as `DenseReferences` holds them. `squares` is a workspace, (1, n_clusters).
    """
    for i in range(len(indices)):
        all_squared_distances(X, indices[i : i + 1], centres, transposed, norms, squares)
        label, smallest, second_smallest = 0, np.inf, np.inf
        for c in range(len(centres)):
            label = c if squares[0, c] < smallest else label
            second_smallest = min(second_smallest, max(smallest, squares[0, c]))
            smallest = min(smallest, squares[0, c])
        out.labels[i] = label
        out.margins[i] = np.sqrt(second_smallest) - np.sqrt(smallest * (1 + ROUNDING_TOLERANCE))
