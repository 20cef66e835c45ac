"""Clusters and projections, with linear discriminants."""

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cityblock
from sklearn import cluster as peer
from sklearn import decomposition as peer_decomposition
from sklearn import discriminant_analysis as peer_discriminants
from sklearn.neighbors import kneighbors_graph

import fastml
from fastml import cluster
from fastml.decomposition import PCA
from fastml.discriminant_analysis import LinearDiscriminantAnalysis
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    table,
)


@pytest.mark.parametrize("kind", [cluster.KMeans, cluster.MiniBatchKMeans])
def test_float32_centres_stay_float32(kind, tmp_path):
    X, _, _, queries = table()
    X, queries = X.astype(np.float32), queries.astype(np.float32)
    ours = kind(3, random_state=0)
    theirs, back = check_both_ways(ours, X, None, queries, tmp_path, tolerance=1e-5)
    assert theirs.cluster_centers_.dtype == back.cluster_centers_.dtype == np.float32
    assert theirs.score(queries) == pytest.approx(ours.score(queries), 1e-5)
    assert theirs.get_feature_names_out().tolist() == ours.get_feature_names_out().tolist()


def test_mini_batches_go_on_alike():
    X, _, _, queries = table()
    ours = cluster.MiniBatchKMeans(3, reassignment_ratio=0, random_state=0).partial_fit(X)
    theirs = exported(ours)
    back = imported(theirs)
    expected = ours.partial_fit(queries).cluster_centers_
    assert_close(theirs.partial_fit(queries).cluster_centers_, expected)
    assert_close(back.partial_fit(queries).cluster_centers_, expected)


@pytest.mark.parametrize(("dtype", "shift"), [(np.float64, 1.7e9), (np.float32, 1e4)])
def test_centres_far_from_zero_are_refused(dtype, shift):
    X = (table()[0] + shift).astype(dtype)
    ours = cluster.KMeans(3, random_state=0).fit(X)
    with pytest.raises(ValueError, match="rounding would change labels"):
        fastml.to_sklearn(ours)


@pytest.mark.parametrize("rows", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("eps", [0.1, 3])
def test_core_samples_of_whole_numbers(rows, eps, tmp_path):
    theirs = peer.DBSCAN(eps).fit(rows((2 * table()[0]).astype(int)))
    assert_close(imported(theirs, tmp_path).components_, theirs.components_)


def test_the_linkage_matrix_is_rebuilt():
    X = table()[0]
    with_heights = imported(peer.AgglomerativeClustering(compute_distances=True).fit(X))
    assert_close(with_heights.linkage_matrix_, linkage(X, "ward"))
    without = imported(peer.AgglomerativeClustering().fit(X))
    assert np.isnan(without.linkage_matrix_[:, 2]).all()
    assert not hasattr(without, "distances_")


def test_hierarchies_that_are_refused():
    X = table()[0]
    graph = kneighbors_graph(X, 10)
    theirs = peer.AgglomerativeClustering(5, connectivity=graph, compute_full_tree=False).fit(X)
    with pytest.raises(ValueError, match="compute_full_tree=True"):
        fastml.from_sklearn(theirs)
    with pytest.raises(ValueError, match="does not take metric=<function cityblock"):
        fastml.to_sklearn(cluster.AgglomerativeClustering(metric=cityblock, linkage="single"))


def test_whitened_components(tmp_path):
    X, _, _, queries = table()
    ours = PCA(3, whiten=True)
    theirs, _ = check_both_ways(ours, X, None, queries, tmp_path, but=["score_samples"])
    assert_close(theirs.inverse_transform(X[:, :3]), ours.inverse_transform(X[:, :3]))


def test_whitening_a_component_of_no_variance_is_refused():
    X = np.column_stack([table()[0][:, 0], np.ones(90)])
    with pytest.raises(ValueError, match="whiten component 1"):
        fastml.to_sklearn(PCA(whiten=True).fit(X))
    with pytest.raises(ValueError, match="whiten component 1"):
        fastml.from_sklearn(peer_decomposition.PCA(whiten=True).fit(X))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "settings", [{"n_components": 1}, {"solver": "eigen", "shrinkage": "auto"}, {"solver": "lsqr"}]
)
def test_discriminants(settings, n_classes, tmp_path):
    X, y, _, queries = table(n_classes)
    but = ["transform"] if settings.get("solver") == "lsqr" else []
    check_both_ways(LinearDiscriminantAnalysis(**settings), X, y, queries, tmp_path, but=but)


def test_discriminants_by_least_squares_can_transform():
    X, y, _, queries = table()
    theirs = peer_discriminants.LinearDiscriminantAnalysis("lsqr").fit(X, y)
    assert_same_answers(
        imported(theirs),
        LinearDiscriminantAnalysis("lsqr").fit(X, y),
        queries,
        but=["decision_function"],
    )
