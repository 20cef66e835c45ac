"""k-means, DBSCAN, HDBSCAN and agglomerative clustering."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from fastml._convert.conversion import UNSUPPORTED, Conversion, Fields, refuse, seed_of
from fastml.cluster._hierarchy import _takes_whole_matrix
from fastml_kernels.cluster.dbscan.definitions import NOISE
from fastml_kernels.cluster.hdbscan.hierarchy import Hierarchy

# The most that rounding may change a squared distance, relative to that between two centres.
MAX_ROUNDING = 0.01


def _check_rounding(ours: Any) -> None:
    """They find the nearest centre c by |c|² − 2x·c, which cancels far from zero."""
    centres = np.unique(ours.cluster_centers_, axis=0).astype(np.float64)
    if len(centres) < 2:
        return
    nearest, _ = NearestNeighbors(n_neighbors=1).fit(centres - centres.mean(axis=0)).kneighbors()
    rounding = np.finfo(ours.cluster_centers_.dtype).eps * np.square(centres).sum(axis=1)
    if (rounding > MAX_ROUNDING * nearest[:, 0] ** 2).any():
        refuse(
            ours,
            "its centres are so far from zero that scikit-learn's rounding would change labels",
            "Put StandardScaler(with_std=False) before it in a Pipeline.",
        )


def _their_kmeans(ours: Any, _: Any) -> Fields:
    _check_rounding(ours)
    return {
        "cluster_centers_": np.ascontiguousarray(ours.cluster_centers_),
        "_n_features_out": ours._n_features_out,
        "_n_threads": _openmp_effective_n_threads(),
    }


def _their_mini_batches(ours: Any, theirs: Any) -> Fields:
    return _their_kmeans(ours, theirs) | {
        "_counts": ours._counts.astype(ours.cluster_centers_.dtype),
        "_n_since_last_reassign": ours._n_since_reassignment,
        "_batch_size": ours.batch_size,
    }


def _our_mini_batches(theirs: Any, _: Any) -> Fields:
    return {
        "_remainders": np.zeros(theirs.cluster_centers_.shape),
        "_counts": theirs._counts.astype(np.float64),
        "_n_since_reassignment": int(theirs._n_since_last_reassign),
        "_seed": seed_of(theirs),
    }


def _our_cores(theirs: Any, _: Any) -> Fields:
    cores = theirs.components_
    return {"components_": cores if cores.dtype.kind == "f" else cores.astype(np.float64)}


def _their_metric(ours: Any) -> Fields:
    """They call a metric on the whole of X, never on two rows."""
    is_on_rows = callable(ours.metric) and not _takes_whole_matrix(ours.metric)
    return {"metric": UNSUPPORTED} if is_on_rows else {}


def _our_dendrogram(theirs: Any, _: Any) -> Fields:
    children, n_leaves = theirs.children_, int(theirs.n_leaves_)
    if len(children) < n_leaves - 1:
        refuse(theirs, "its tree stops before the root", "Fit it with compute_full_tree=True.")
    sizes = [1] * n_leaves
    for left, right in children.tolist():
        sizes.append(sizes[left] + sizes[right])
    heights = getattr(theirs, "distances_", np.full(len(children), np.nan))
    return {
        "linkage_matrix_": np.column_stack([children, heights, sizes[n_leaves:]]),
        "_n_columns": int(theirs.n_features_in_),
        "_n_merges": len(children),
        "_has_distances": hasattr(theirs, "distances_"),
    }


def _their_hierarchy(ours: Any, _: Any) -> Fields:
    return {
        "_single_linkage_tree_": ours._single_linkage_tree_,
        "_min_samples": ours.min_samples or ours.min_cluster_size,
        "_metric_params": ours.metric_params or {},
    }


def _our_hierarchy(theirs: Any, ours: Any) -> Fields:
    """Their last merges add the rows that are not finite, and they take no height as tied."""
    is_finite = theirs.labels_ >= NOISE
    n_finite = np.count_nonzero(is_finite)
    merges = theirs._single_linkage_tree_[: n_finite - 1]
    nodes = np.r_[is_finite.cumsum() - 1, n_finite + np.arange(len(merges))]
    children = nodes[merges["left_node"]], nodes[merges["right_node"]]
    matrix = np.column_stack([*children, merges["value"], merges["cluster_size"]])
    with np.errstate(invalid="ignore"):  # a cluster of theirs may be born at an infinite density
        trees = ours._tree_state(Hierarchy(matrix, is_tied=np.zeros(len(matrix), bool)))
    return {"_n_columns": int(theirs.n_features_in_), **trees}


_CENTRES = ("cluster_centers_", "labels_", "inertia_", "n_iter_")
_TREE = ("children_", "distances_", "n_leaves_", "n_connected_components_")
CONVERSIONS = {
    "AgglomerativeClustering": Conversion(
        (*_TREE, "labels_", "n_clusters_"), our_state=_our_dendrogram, their_params=_their_metric
    ),
    "DBSCAN": Conversion(("labels_", "core_sample_indices_", "components_"), our_state=_our_cores),
    "HDBSCAN": Conversion(
        ("labels_", "probabilities_", "centroids_", "medoids_"), _their_hierarchy, _our_hierarchy
    ),
    "KMeans": Conversion(_CENTRES, _their_kmeans, keeps_float32=True),
    "MiniBatchKMeans": Conversion(
        (*_CENTRES, "n_steps_"), _their_mini_batches, _our_mini_batches, keeps_float32=True
    ),
}
