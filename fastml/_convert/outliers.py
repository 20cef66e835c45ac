"""The isolation forest and the local outlier factor."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.tree import ExtraTreeRegressor

from fastml._convert.conversion import Conversion, Fields, attributes, plain_schema, refuse
from fastml._convert.converter import fresh
from fastml._convert.neighbors import build_index, our_params, our_rows, their_params
from fastml._convert.trees import check_splits, our_member, their_member
from fastml.ensemble._tree_factory import set_tree
from fastml_kernels.outliers.isolation_tree import average_path_length, path_length
from fastml_kernels.outliers.local_factors import SMOOTHING
from fastml_kernels.tree.structure import LEAF, depths, parents_of


def _their_forest(ours: Any, theirs: Any) -> Fields:
    ours._predictor()  # which checks a list of trees that the user has changed
    if ours._expected_length != average_path_length(ours.max_samples_):
        refuse(
            ours,
            "its warm starts drew samples of several sizes, and its namesake scales all the path "
            "lengths by the last",
            "Give every fit at least max_samples rows.",
        )
    check_splits(ours, ours.estimators_, ours._member_columns())
    trees = [their_member(member, ExtraTreeRegressor) for member in ours]
    features = ours._member_columns() or [np.arange(ours.n_features_in_)] * len(ours)
    return {
        "estimator_": theirs._get_estimator().set_params(max_depth=ours.estimator_.max_depth),
        "estimators_": trees,
        "estimators_features_": features,
        "_average_path_length_per_tree": tuple(
            average_path_length(tree.tree_.n_node_samples) for tree in trees
        ),
        "_decision_path_lengths": tuple(tree.tree_.compute_node_depths() for tree in trees),
        "_max_features": min(map(len, features)),
        "_max_samples": ours.max_samples_,
        "_n_samples": ours._n_rows,
    }


def _with_path_lengths(member: Any) -> Any:
    """Return a tree that predicts path lengths. scikit-learn's hold the means of random targets."""
    tree = member._get_tree()
    leaf_depths = depths(parents_of(tree.packed_splits))[tree.packed_splits == LEAF]
    lengths = path_length(leaf_depths, average_path_length(tree.sizes))
    tree = tree._replace(values=lengths[:, None], inner_values=np.empty((0, 1)))
    return fresh(set_tree(member, tree))


def _our_forest(theirs: Any, ours: Any) -> Fields:
    schema = plain_schema(theirs)._replace(names=None)
    members = [
        _with_path_lengths(our_member(tree, schema._replace(n_features=tree.n_features_in_)))
        for tree in theirs.estimators_
    ]
    ours.max_samples_ = int(theirs.max_samples_)
    return {
        "n_features_in_": schema.n_features,
        "estimator_": ours._template(),
        "estimators_": members,
        "estimators_features_": theirs.estimators_features_[: len(members)],
        "_is_fused": True,
        "_expected_length": float(average_path_length(theirs._max_samples)),
        "_n_unknown_samples": len(members),
        "_n_rows": int(theirs._n_samples),
        "_with_replacement": bool(theirs.bootstrap),
    }


def _their_factors(ours: Any, theirs: Any) -> Fields:
    """They get an index of the rows, and our densities, which duplicates have not spoilt."""
    if ours.novelty and ours._smoothing != SMOOTHING:
        refuse(
            ours,
            f"some of its rows are within {ours._k_distances.min():.1g} of their neighbours, and "
            f"scikit-learn adds {SMOOTHING:g} to each distance",
            "Rescale the columns, or use fastml.to_onnx.",
        )
    searcher = NearestNeighbors()
    searcher.set_params(**attributes(theirs, *searcher.get_params()))
    fields = build_index(ours, searcher)
    vars(theirs).update(vars(searcher))
    dtype = ours.negative_outlier_factor_.dtype
    k_distances = ours._k_distances.astype(dtype)
    return fields | {
        # Only the last of its columns is read.
        "_distances_fit_X_": np.repeat(k_distances[:, None], ours.n_neighbors_, axis=1),
        "_lrd": ours._densities.astype(dtype),
    }


def _our_factors(theirs: Any, ours: Any) -> Fields:
    return our_rows(theirs, ours) | {
        "_k_distances": theirs._distances_fit_X_[:, -1].astype(np.float64),
        "_densities": theirs._lrd.astype(np.float64),
        "_smoothing": SMOOTHING,
    }


CONVERSIONS = {
    "IsolationForest": Conversion(("max_samples_", "offset_"), _their_forest, _our_forest),
    "LocalOutlierFactor": Conversion(
        same=("n_neighbors_", "negative_outlier_factor_", "offset_"),
        their_state=_their_factors,
        our_state=_our_factors,
        their_params=their_params,
        our_params=our_params,
        keeps_float32=True,
    ),
}
