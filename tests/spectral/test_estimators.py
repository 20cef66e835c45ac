import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster as peer_cluster
from sklearn import manifold as peer_manifold
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastml._shared import affinity
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml.cluster import SpectralClustering, spectral_clustering
from fastml.manifold import SpectralEmbedding, spectral_embedding
from fastml.neighbors import kneighbors_graph
from fastml_kernels.runtime.arrays import dense
from tests.spectral import graphs

ASSIGNMENTS = ["kmeans", "discretize", "cluster_qr"]
INPUTS = {
    "nearest_neighbors": lambda X: X,
    "rbf": lambda X: X,
    "precomputed": lambda X: graphs.rbf(X, 5),
    "precomputed_nearest_neighbors": lambda X: cdist(X, X),
    lambda X: sparse.coo_array(graphs.rbf(X, 2)): lambda X: X,
}


def blobs(spread=1.0):
    centres = [[0, 0], [6, 0], [0, 6]]
    return make_blobs([150, 120, 80], centers=centres, cluster_std=spread, random_state=0)


@pytest.mark.parametrize("kind", INPUTS)
def test_embedding_is_the_peers(kind):
    X = INPUTS[kind](graphs.points(320))
    settings = {"affinity": kind, "n_neighbors": 20, "random_state": 0}
    ours = SpectralEmbedding(3, **settings).fit(X)
    theirs = peer_manifold.SpectralEmbedding(3, **settings).fit(X)
    np.testing.assert_allclose(dense(ours.affinity_matrix_), dense(theirs.affinity_matrix_))
    np.testing.assert_allclose(ours.embedding_, theirs.embedding_, atol=1e-7)


@pytest.mark.parametrize("norm_laplacian", [False, True])
@pytest.mark.parametrize("drop_first", [False, True])
def test_function_is_the_peers(norm_laplacian, drop_first):
    W = graphs.expander(50)
    settings = {"norm_laplacian": norm_laplacian, "drop_first": drop_first, "random_state": 0}
    expected = peer_manifold.spectral_embedding(W, **settings)
    np.testing.assert_allclose(spectral_embedding(W, **settings), expected, atol=1e-9)


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
@pytest.mark.parametrize("kind", ["rbf", "nearest_neighbors"])
def test_clusters_are_the_peers(kind, assign_labels):
    X, _ = blobs(1.2)
    settings = {"affinity": kind, "assign_labels": assign_labels, "random_state": 0}
    expected = peer_cluster.SpectralClustering(3, **settings).fit_predict(X)
    assert adjusted_rand_score(expected, SpectralClustering(3, **settings).fit_predict(X)) == 1


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
@pytest.mark.parametrize("distance", [15, 1e9])
def test_an_outlier_takes_no_cluster(assign_labels, distance):
    X, y = blobs(0.7)
    model = SpectralClustering(3, assign_labels=assign_labels, random_state=0)
    labels = model.fit_predict(np.vstack([[[-distance, 0]], X]))
    assert adjusted_rand_score(y, labels[1:]) == 1


@pytest.mark.parametrize("assign_labels", ASSIGNMENTS)
def test_the_largest_components_get_the_clusters(assign_labels):
    sizes = [4, 30, 3, 20, 10]
    W = graphs.side_by_side(*map(graphs.ring, sizes))
    labels = spectral_clustering(W, n_clusters=3, assign_labels=assign_labels, random_state=0)
    assert adjusted_rand_score(np.repeat([0, 1, 0, 2, 0], sizes), labels) == 1


@pytest.mark.parametrize("kind", ["rbf", "nearest_neighbors"])
def test_duplicates_a_constant_column_and_time_stamps(kind):
    X, y = blobs(0.5)
    X = np.column_stack([X.round() + 1.7e9, np.full(len(X), 7)])
    model = SpectralClustering(3, affinity=kind, n_neighbors=70, random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1


def test_rows_in_a_tiny_unit():
    """The affinities differ from 1 by about 1e-11, and the eigenvalues by as little."""
    X, y = blobs(0.7)
    assert adjusted_rand_score(y, SpectralClustering(3, random_state=0).fit_predict(1e-6 * X)) == 1


def test_the_graph_of_wide_rows_is_exact():
    X = np.random.default_rng(0).normal(size=(6000, 20))
    assert cheapest_algorithm(X, 5, "euclidean") == "approximate"
    A = kneighbors_graph(X, 5, include_self=True)
    model = SpectralClustering(1, affinity="nearest_neighbors", n_neighbors=5, n_init=1).fit(X)
    assert (2 * model.affinity_matrix_ != A + A.T).nnz == 0


def test_float32_holds_the_coordinates_of_a_faint_pair():
    X = np.float32([[0], [1], [2], [100], [115]])
    points = SpectralEmbedding(affinity="rbf").fit_transform(X)
    assert points.dtype == np.float32
    assert np.isfinite(points).all()


def test_sparse_rows_get_their_neighbours():
    X = graphs.points(60)
    found = SpectralEmbedding(random_state=0).fit(sparse.csr_array(X))
    assert (found.affinity, found.n_neighbors_) == ("nearest_neighbors", 6)
    np.testing.assert_allclose(found.embedding_, SpectralEmbedding(random_state=0).fit_transform(X))


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_array])
def test_asymmetric_affinities_are_averaged(container):
    A = np.random.default_rng(0).random((250, 250))
    with pytest.warns(UserWarning, match="not symmetric"):
        found = spectral_embedding(container(A), n_components=2)
    np.testing.assert_allclose(found, spectral_embedding((A + A.T) / 2, n_components=2), atol=1e-12)


@pytest.mark.parametrize("n_rows", [2, 3, 10, 19])
def test_the_default_graph_of_few_rows_has_edges(n_rows):
    line = 1.05 ** np.arange(n_rows)[:, None]
    points = SpectralEmbedding(1).fit_transform(line).ravel()
    assert abs(np.corrcoef(points, np.arange(n_rows))[0, 1]) > 0.95


def test_more_components_than_rows():
    points = SpectralEmbedding(3, affinity="rbf").fit_transform([[0], [1]])
    assert points[0, 0] == pytest.approx(-points[1, 0])
    assert points[:, 0].all()
    assert not points[:, 1:].any()


def test_a_graph_without_edges_warns():
    with pytest.warns(UserWarning, match="20 of the 20 rows have no affinity"):
        SpectralClustering(2, random_state=0).fit(1e3 * np.arange(20)[:, None])


def test_reaching_the_last_iteration_warns(monkeypatch):
    monkeypatch.setattr(affinity, "MAX_ITER", 2)
    with pytest.warns(ConvergenceWarning, match="eigen_tol"):
        spectral_embedding(graphs.grid(20), n_components=2, random_state=0)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (SpectralClustering(), np.zeros((3_000_000, 1)), "dense affinity.*nearest_neighbors"),
        (SpectralEmbedding(), np.zeros((3_000_000, 1)), "Set n_neighbors lower"),
        (SpectralEmbedding(n_neighbors=9), np.eye(5), "n_neighbors = 9 and X has 5 rows"),
        (SpectralClustering(9), np.eye(5), "n_clusters=9"),
        (SpectralEmbedding(affinity="precomputed"), np.ones((5, 4)), "must be square"),
        (SpectralEmbedding(affinity=lambda X: np.eye(3)), np.eye(5), "returned the shape"),
        (SpectralClustering(2, affinity="additive_chi2"), np.eye(5), "positive sum"),
    ],
)
def test_refusals(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def test_progress(capsys):
    SpectralEmbedding(verbose=1, random_state=0).fit(graphs.points(320))
    assert "eigenvectors" in capsys.readouterr().err


@pytest.mark.parametrize("unit", [1e-7, 1e-9, 1e-100])
def test_rows_in_tiny_units_keep_their_clusters_and_their_embedding(unit):
    X, y = make_blobs(60, centers=[[20, 20], [29, 20], [20, 27]], random_state=0)
    for kernel in ("rbf", "laplacian"):
        model = SpectralClustering(3, affinity=kernel, random_state=0).fit(X * unit)
        assert adjusted_rand_score(y, model.labels_) == 1
    embed = SpectralEmbedding(affinity="rbf", random_state=0).fit_transform
    expected = embed(X * 1e-3)
    np.testing.assert_allclose(embed(X * unit), expected, atol=1e-4 * abs(expected).max())
