"""From UMAP's y to one target for each vertex of its graph, and to the supervised graph."""

from typing import Any

import numpy as np

from fastml._base.categories import is_missing
from fastml._base.checks import check_values
from fastml._base.encoding import encode
from fastml._vectors import as_array, refuse_masked
from fastml.neighbors import NearestNeighbors
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.umap.duplicates import distinct_rows, row_hashes
from fastml_kernels.umap.fuzzy_graph import directed_graph
from fastml_kernels.umap.memberships import memberships
from fastml_kernels.umap.targets import UNLABELLED, with_target_graph


def _class_codes(y: Any, n_rows: int) -> Ints:
    """Return each row's class, numbered from zero, or `UNLABELLED`."""
    refuse_masked(y, "y")
    labels = as_array(y, "y")
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"y needs one label for each of the {n_rows} rows of X, but its shape is "
            f"{labels.shape}. For several numeric targets, set target_metric='euclidean'."
        )
    labels = labels.ravel()
    if labels.dtype == object:
        is_absent = np.frompyfunc(is_missing, 1, 1)(labels).astype(bool)
    else:
        is_absent = labels != labels
    if is_absent.any():
        raise ValueError(
            f"y has missing labels (NaN or None), first in row {is_absent.argmax()}. "
            "Give an unlabelled row the label -1."
        )
    # NumPy makes text of a -1 that stands among text.
    is_labelled = labels != ("-1" if labels.dtype.kind in "UT" else -1)
    if labels.dtype == object:
        is_labelled &= labels != "-1"
    codes = np.full(n_rows, UNLABELLED)
    if not is_labelled.any():
        return codes
    try:
        classes, codes[is_labelled] = encode(labels[is_labelled])
    except TypeError as error:
        raise ValueError(f"y mixes text and numbers other than -1: {error}") from None
    if any(isinstance(label, float | np.floating) and label != np.rint(label) for label in classes):
        raise ValueError(
            "y is continuous, but target_metric='categorical' needs classes. Set "
            "target_metric='euclidean' to draw the map by y too, or target_metric=None to ignore y."
        )
    return codes


def vertex_labels(y: Any, vertex_of_row: Ints) -> Ints:
    """Return each vertex's class. That is the commonest among its equal rows, unless two tie."""
    codes, n_vertices = _class_codes(y, len(vertex_of_row)), vertex_of_row.max() + 1
    is_labelled = codes != UNLABELLED
    n_classes = max(1, codes.max() + 1)
    pairs, votes = np.unique((vertex_of_row * n_classes + codes)[is_labelled], return_counts=True)
    vertices, classes = np.divmod(pairs, n_classes)
    most_votes = np.zeros(n_vertices, votes.dtype)
    np.maximum.at(most_votes, vertices, votes)
    wins = votes == most_votes[vertices]
    labels = np.full(n_vertices, UNLABELLED)
    labels[vertices[wins]] = classes[wins]
    labels[np.bincount(vertices[wins], minlength=n_vertices) > 1] = UNLABELLED
    return labels


def vertex_values(y: Any, vertices: Ints, vertex_of_row: Ints) -> Floats:
    """Return each vertex's numeric targets, as a row: the mean of its equal rows'."""
    values = check_values(y, len(vertex_of_row), "UMAP").reshape(len(vertex_of_row), -1)
    # Measured from the first, so that targets which agree keep their bits.
    firsts = values[vertices]
    sums = [np.bincount(vertex_of_row, column) for column in (values - firsts[vertex_of_row]).T]
    return firsts + np.transpose(sums) / np.bincount(vertex_of_row)[:, None]


def with_values(
    graph: Matrix, values: Floats, search: NearestNeighbors, target_weight: float
) -> Matrix:
    """Return the graph supervised by numeric targets, whose neighbours `search` finds."""
    distances, neighbours = search.fit(values).kneighbors()
    weights = memberships(distances, 1.0, search.n_jobs) * (distances > 0)
    target_graph = directed_graph(neighbours, weights, search.n_jobs)
    target_graph.eliminate_zeros()
    _, originals = distinct_rows(row_hashes(values, search.n_jobs))
    return with_target_graph(graph, target_graph, originals, target_weight, search.n_jobs)
