"""UMAP's graph, its map, its supervision, and the placing of new rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

import fastml
from fastml.manifold import UMAP
from fastml_kernels.reference import umap as reference
from fastml_kernels.runtime import threads
from fastml_kernels.umap import epoch, layout
from fastml_kernels.umap.duplicates import row_hashes


def umap(**settings):
    return UMAP(**{"n_epochs": 60, "random_state": 0, **settings})


def blobs(sizes=(50, 50, 50), seed=0):
    """Return groups so far apart that the graph is in pieces, and each row's group."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(groups), 6))
    return noise + 30 * np.eye(6)[groups], groups


def noise(n_rows=200):
    return np.random.default_rng(0).normal(size=(n_rows, 6))


def agreement(places, labels, new_places=None, new_labels=None):
    """Return the fraction of points whose nearest training point has their label."""
    if new_places is not None:
        return np.mean(labels[cdist(new_places, places).argmin(axis=1)] == new_labels)
    return np.mean(labels[cdist(places, places).argsort(axis=1)[:, 1]] == labels)


def plain_directed_graph(X, k=15, local_connectivity=1.0):
    distances = cdist(X, X)
    neighbours = distances.argsort(axis=1)[:, 1:k]
    weights = reference.memberships(np.sort(distances)[:, 1:k], local_connectivity)
    graph = np.zeros(distances.shape)
    np.put_along_axis(graph, neighbours, weights, axis=1)
    return graph


def union(P):
    return P + P.T - P * P.T


@pytest.mark.parametrize(
    ("k", "ratio", "connectivity"), [(15, 1, 1), (2, 1, 1), (7, 0.3, 2.5), (40, 0, 0)]
)
def test_the_graph_is_the_papers(k, ratio, connectivity):
    X = noise(80)
    model = umap(n_neighbors=k, set_op_mix_ratio=ratio, local_connectivity=connectivity).fit(X)
    P = plain_directed_graph(X, k, connectivity)
    expected = ratio * union(P) + (1 - ratio) * P * P.T
    np.testing.assert_allclose(model.graph_.toarray(), expected, atol=1e-5)
    assert (model.graph_ != model.graph_.T).nnz == 0


def test_the_curve_has_the_published_parameters():
    np.testing.assert_allclose(layout.fit_similarity(0.1, 1), [1.577, 0.895], atol=1e-3)
    np.testing.assert_allclose(layout.fit_similarity(0.001, 1), [1.929, 0.7915], atol=1e-3)
    a, b = layout.fit_similarity(1, 10)
    np.testing.assert_allclose([a * 10 ** (2 * b), b], [1.577, 0.895], atol=1e-3)


def test_digits_keep_their_neighbours_and_new_ones_join_them():
    X, y = load_digits(return_X_y=True)
    model = UMAP(random_state=0).fit(X[:1000:2])
    assert trustworthiness(X[:1000:2], model.embedding_, n_neighbors=10) > 0.97
    assert agreement(model.embedding_, y[:1000:2]) > 0.95
    assert agreement(model.embedding_, y[:1000:2], model.transform(X[1:1000:2]), y[1:1000:2]) > 0.94


def test_a_hub_takes_each_edge_in_proportion_to_its_weight(random):
    """Each tail lies on an axis of its own, so that axis counts the steps towards it."""
    n_tails, schedule = 3 * epoch.EDGES_PER_ROUND, layout.Schedule(200, 1e-7, 0)
    weights = np.where(np.arange(n_tails) % 2, 1, random.random(n_tails))
    edges = layout.separate_edges(np.arange(n_tails)[None], weights[None])
    start, forces = np.zeros((1, n_tails)), epoch.Forces(1.0, 1.0, 1.0, 0)
    (moved,) = layout.descend(edges, start, np.eye(n_tails), forces, schedule, 1)
    # The mean pull is 2, the rates add up to 100.5 times the first, and momentum doubles a step.
    np.testing.assert_allclose(moved * weights.sum() / (2 * 100.5e-7 * 2), weights, atol=0.03)


def test_threads_and_calls_change_no_bit(monkeypatch):
    X, y = noise(1500), np.arange(1500) % 3
    expected = umap(n_epochs=9, n_jobs=1).fit(X, y)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    monkeypatch.setattr(layout, "WORK_PER_CALL", 200_000)
    found = umap(n_epochs=9, n_jobs=3).fit(X, y)
    np.testing.assert_array_equal(found.embedding_, expected.embedding_)
    np.testing.assert_array_equal(found.transform(X + 0.1), expected.transform(X + 0.1))


@pytest.mark.parametrize(
    "setting",
    [
        {"n_neighbors": 5},
        {"metric": "minkowski", "metric_kwds": {"p": 1}},
        {"n_epochs": 61},
        {"learning_rate": 0.5},
        {"init": "random"},
        {"init": "pca"},
        {"min_dist": 0.5},
        {"spread": 2},
        {"repulsion_strength": 2},
        {"negative_sample_rate": 2},
        {"a": 1, "b": 1},
        {"random_state": 1},
    ],
    ids=str,
)
def test_a_setting_changes_the_map_and_keeps_the_groups(setting):
    X, groups = blobs()
    places = umap(**setting).fit_transform(X)
    assert not np.allclose(places, umap().fit_transform(X))
    assert agreement(places, groups) > 0.97


def test_min_dist_spreads_points_out():
    tight, loose = (umap(min_dist=d).fit_transform(noise()) for d in (0, 1))
    gaps = [np.median(np.sort(cdist(places, places))[:, 1]) for places in (tight, loose)]
    assert gaps[1] > 2 * gaps[0]


def test_a_given_start_is_scaled_to_the_box():
    X = noise()
    start = X[:, :3] + 1e9
    places = umap(n_components=3, init=start, n_epochs=0).fit_transform(X)
    expected = 10 * (start - start.min(axis=0)) / np.ptp(start, axis=0)
    np.testing.assert_allclose(places, expected, atol=1e-3)


def test_a_rows_place_does_not_depend_on_its_batch(random):
    X = noise()
    model = umap().fit(X)
    queries = np.vstack([X[:150] + 0.3, X[:20]])
    places, order = model.transform(queries), random.permutation(len(queries))
    np.testing.assert_array_equal(places[150:], model.embedding_[:20])
    np.testing.assert_array_equal(model.transform(queries[order]), places[order])
    np.testing.assert_array_equal(model.transform(queries[[77]]), places[[77]])
    reseeded = model.set_params(transform_seed=1).transform(queries)
    assert (reseeded != places).any(axis=1).tolist() == [True] * 150 + [False] * 20


def test_equal_rows_count_once(random):
    X, groups = blobs()
    rows = np.append(np.arange(150), random.integers(5, size=1000))
    model, expected = umap().fit(X[rows], groups[rows]), umap().fit(X, groups)
    np.testing.assert_array_equal(model.embedding_, expected.embedding_[rows])
    np.testing.assert_array_equal(model.transform(X[rows]), model.embedding_)
    np.testing.assert_array_equal(model.transform(X + 0.1), expected.transform(X + 0.1))
    assert (model.graph_[:150, :150] != expected.graph_).nnz == 0
    np.testing.assert_array_equal(model.graph_[150:].toarray(), np.eye(1150)[rows[150:]])


def test_hashes_tell_rows_apart_in_any_container():
    X = np.indices((3,) * 8).reshape(8, -1).T - 1.0
    hashes = row_hashes(X, None)
    assert len(set(hashes)) == len(X)
    for same in (X.astype(np.int8), sparse.csr_array(X), np.where(X == 0, -0.0, X)):
        np.testing.assert_array_equal(row_hashes(same, None), hashes)


@pytest.mark.parametrize("init", ["spectral", "pca"])
@pytest.mark.parametrize(("n_rows", "n_distinct"), [(2, 2), (3, 3), (5, 2), (20, 20), (20, 1)])
def test_tiny_data(n_rows, n_distinct, init):
    X = noise(n_distinct)[np.arange(n_rows) % n_distinct]
    model = umap(n_neighbors=n_rows, n_components=3, init=init).fit(X, np.arange(n_rows) % 2)
    assert len(np.unique(model.embedding_, axis=0)) == n_distinct
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(X + 1)).all()


AWKWARD = {
    "constant columns": lambda X: np.column_stack([X, np.ones((len(X), 3))]),
    "time stamps": lambda X: X + 1.7e9,
    "float32 far from zero": lambda X: (X + 1e5).astype(np.float32),
    "tiny units": lambda X: X * 1e-30,
    "huge units": lambda X: X * 1e30,
    "an outlier": lambda X: X + 1e12 * (np.arange(len(X)) == 0)[:, None],
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_light_group_stays_apart_in_awkward_columns(name):
    (X, groups), (new, _) = blobs((200, 100, 16)), blobs((200, 100, 16), seed=1)
    model = umap().fit(AWKWARD[name](X))
    assert agreement(model.embedding_[1:], groups[1:]) == 1
    places = model.transform(AWKWARD[name](new))
    assert agreement(model.embedding_[1:], groups[1:], places[1:], groups[1:]) == 1


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_rows_without_a_direction(metric):
    X, groups = blobs()
    model = umap(metric=metric).fit(np.vstack([X, np.zeros((40, 6))]))
    assert np.isfinite(model.embedding_).all()
    assert agreement(model.embedding_[:150], groups) > 0.97
    assert np.isfinite(model.transform(np.ones((1, 6)))).all()


def test_a_row_with_no_mutual_neighbour_follows_its_nearest():
    X, _ = blobs()
    X[0] = [50, 0, 0, 0, 0, 0]
    model = umap(set_op_mix_ratio=0, init="random").fit(X)
    assert model.graph_[[0]].nnz == 0
    assert cdist(model.embedding_[:1], model.embedding_[1:50]).min() < 1


def test_precomputed_distances_give_the_rows_map():
    X = noise(100)[np.arange(120) % 100]
    new, start = X[:30] + 0.1, X[:, :2]
    expected = umap(init=start).fit(X)
    model = umap(init=start, metric="precomputed").fit(cdist(X, X))
    np.testing.assert_allclose(model.graph_.toarray(), expected.graph_.toarray(), atol=1e-6)
    np.testing.assert_array_equal(model.transform(cdist(X, X)), model.embedding_)
    model.embedding_ = expected.embedding_
    errors = abs(model.transform(cdist(new, X)) - expected.transform(new))
    assert np.median(errors) < 1e-3


def test_a_sparse_graph_of_distances_keeps_its_zeros():
    def graph_of(rows):
        distances = cdist(rows, X)
        nearest = distances.argsort(axis=1, kind="stable")[:, :15]
        values = np.take_along_axis(distances, nearest, axis=1).ravel()
        starts = np.arange(0, values.size + 1, 15)
        return sparse.csr_array((values, nearest.ravel(), starts), distances.shape)

    X, groups = blobs()
    X[:20], X[50:70] = X[0], X[50]  # their stored distances are all zero
    model = umap(metric="precomputed").fit(graph_of(X))
    np.testing.assert_array_equal(model.transform(graph_of(X)), model.embedding_)
    assert (model.embedding_[0] != model.embedding_[50]).any()
    assert agreement(model.embedding_, groups, model.transform(graph_of(X + 0.1)), groups) == 1


def test_labels_weaken_the_edges_between_classes():
    X, y = noise(80), np.arange(80) % 4 - 1
    exponents = np.where((y[:, None] < 0) | (y < 0), 1, 2.5 / 0.7 * (y[:, None] != y))
    P = union(plain_directed_graph(X)) * np.exp(-exponents)
    found = umap(target_weight=0.3).fit(X, y).graph_.toarray()
    np.testing.assert_allclose(found, union(P / P.max(axis=1, keepdims=True)), atol=1e-5)


@pytest.mark.parametrize("target_weight", [0.5, 1])
def test_labels_part_classes_that_overlap(target_weight):
    X, y = noise(), np.arange(200) % 2
    y[0] = 2  # it has no neighbour of its class
    assert agreement(umap().fit_transform(X), y) < 0.65
    assert agreement(umap(target_weight=target_weight).fit_transform(X, y), y) > 0.95


@pytest.mark.parametrize("container", [list, lambda y: np.array(y, object), pd.Series])
def test_text_labels_with_unlabelled_rows(container):
    X, y = noise(), np.arange(200) % 3 - 1
    names = container([[-1, "cat", "dog"][label + 1] for label in y])
    np.testing.assert_array_equal(umap().fit_transform(X, names), umap().fit_transform(X, y))


def test_equal_rows_of_two_classes_are_unlabelled():
    X, y = noise(), np.arange(200) % 2
    found = umap().fit_transform(np.vstack([X, X[:2]]), np.append(y, [1, -1]))
    np.testing.assert_array_equal(found[:200], umap().fit_transform(X, np.append(-1, y[1:])))


def test_equal_rows_take_their_commonest_class():
    X, y = noise(), np.arange(200) % 2
    found = umap().fit_transform(np.tile(X, (6, 1)), np.r_[1 - y, y, y, np.full(600, -1)])
    np.testing.assert_array_equal(found[:200], umap().fit_transform(X, y))


def test_few_distinct_rows_keep_their_groups():
    X, groups = blobs((4, 4, 4))
    assert agreement(umap().fit_transform(np.tile(X, (50, 1)))[:12], groups) == 1


def test_without_a_target_metric_y_is_ignored():
    X = noise()
    places = umap(target_metric=None).fit_transform(X, X[:, 0])
    np.testing.assert_array_equal(places, umap().fit_transform(X))


def test_a_far_row_lands_beside_its_nearest_group():
    X, groups = blobs()
    model = umap().fit(X)
    assert agreement(model.embedding_, groups, model.transform(1e9 * np.eye(3, 6)), range(3)) == 1


def test_a_numeric_target_is_intersected_with_the_graph(random):
    X, y = noise(80), random.normal(size=(80, 2))
    rows, targets = union(plain_directed_graph(X)), plain_directed_graph(y, 8)
    P = np.maximum(rows, rows[rows > 0].min() / 2) ** (1 / 3)
    P *= np.maximum(targets, min(1e-4, targets[targets > 0].min() / 2)) * (rows + targets > 0)
    model = umap(target_metric="l2", target_n_neighbors=8, target_weight=0.75).fit(X, y)
    expected = union(P / P.max(axis=1, keepdims=True))
    np.testing.assert_allclose(model.graph_.toarray(), expected, atol=1e-4)


def test_a_numeric_target_brings_like_rows_together():
    X, y = noise(), np.linspace(0, 1, 200)
    places = umap(target_metric="l2", target_weight=0.9).fit_transform(X, y)
    nearest = cdist(places, places).argsort(axis=1)[:, 1]
    assert spearmanr(y[nearest], y).statistic > 0.9


def test_tied_targets_make_no_hubs():
    X, y = noise(), np.arange(200) % 2
    model = umap(target_metric="l2").fit(X, y)
    assert model.graph_.nnz == umap().fit(X).graph_.nnz
    assert agreement(model.embedding_, y) > 0.95


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"n_neighbors": 21}, None, "n_neighbors=21 .* n_samples = 20"),
        ({"target_n_neighbors": 21}, None, "target_n_neighbors=21"),
        ({"target_n_neighbors": 1}, None, "'target_n_neighbors' parameter"),
        ({"a": 1}, None, "both a and b"),
        ({"min_dist": 2}, None, "at most spread"),
        ({"init": np.zeros((20, 3))}, None, r"shape \(20, 2\)"),
        ({"init": np.full((20, 2), np.nan)}, None, "init contains NaN"),
        ({"metric": "precomputed"}, None, "square"),
        ({"metric": "nan_euclidean", "init": "pca"}, None, "init='pca' needs"),
        ({"n_neighbors": 20, "n_components": 10**12}, None, "memory"),
        ({"learning_rate": 1e38}, None, "diverged"),
        ({}, [0] * 19, "one label for each of the 20 rows"),
        ({}, [0] * 19 + [np.nan], "row 19.* -1"),
        ({}, ["a"] * 19 + [None], "row 19.* -1"),
        ({}, np.array(["a"] * 19 + [3], object), "mixes text and numbers"),
        ({}, np.linspace(0, 1, 20), "continuous.*target_metric=None"),
        ({}, np.linspace(0, 1, 20).astype(object), "continuous"),
        ({"metric": "minkowski", "metric_kwds": {"p": 3, "q": 3}}, None, "take 'q'.*'p', 'w'"),
        ({"target_metric": "l2"}, [0] * 19 + [np.nan], "NaN"),
        ({"target_metric_kwds": {"p": 1}}, [0] * 20, "target_metric_kwds"),
    ],
)
def test_refusals(settings, y, message):
    with pytest.raises(ValueError, match=message):
        umap(**settings).fit(abs(noise(20)), y)


def test_conversion_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"^UMAP cannot be converted: .*other places"):
        fastml.to_sklearn(umap())


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target_metric", [None, "categorical", "l2"])
def test_the_graph_is_umap_learns(target_metric, random):
    peer = pytest.importorskip("umap")
    X = noise()
    y = {None: None, "categorical": np.arange(200) % 3 - 1, "l2": random.random(200)}[target_metric]
    settings = {"target_metric": target_metric or "categorical", "local_connectivity": 1.5}
    theirs = peer.UMAP(transform_mode="graph", **settings).fit(X, y)
    found = umap(**settings).fit(X, y).graph_
    np.testing.assert_allclose(found.toarray(), theirs.graph_.toarray(), atol=2e-3)
    with pytest.raises(ValueError, match=r"^UMAP cannot be converted: .*other places"):
        fastml.from_sklearn(theirs)
