"""TSNE's maps, its settings, and hard input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import manifold as peer
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from fastml.manifold import TSNE
from fastml.neighbors import KNeighborsTransformer
from fastml_kernels.reference import tsne as reference
from fastml_kernels.tsne import plan

METHODS = ["barnes_hut", "exact"]
SETTINGS = {"perplexity": 8, "max_iter": 400, "random_state": 0}


def groups(n_samples=120, n_features=6):
    """Return rows in three groups, so far apart that no neighbours join them."""
    labels = np.arange(n_samples) % 3
    X = np.random.default_rng(0).normal(size=(n_samples, n_features))
    return X + 30 * np.eye(3, n_features)[labels], labels


def fitted(X, **settings):
    return TSNE(**SETTINGS | settings).fit(X)


def assert_separates(points, labels, fraction=1.0):
    assert np.isfinite(points).all()
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    assert np.mean(labels[distances.argmin(axis=1)] == labels) >= fraction


@pytest.mark.parametrize(
    ("method", "n_components"), [*((m, k) for m in METHODS for k in (1, 2, 3)), ("exact", 4)]
)
def test_the_divergence_is_that_of_the_map(method, n_components):
    X, labels = groups()
    model = fitted(X, method=method, n_components=n_components)
    P = reference.joint_probabilities(cdist(X, X), 8, 119 if method == "exact" else 25)
    _, divergence = reference.gradient_and_divergence(P, model.embedding_)
    assert model.embedding_.shape == (120, n_components)
    assert model.kl_divergence_ == pytest.approx(divergence, rel=1e-5)
    assert_separates(model.embedding_, labels, 0.95 if n_components == 1 else 1)


@pytest.mark.full
@pytest.mark.parametrize(("n_components", "max_iter"), [(2, 300), (2, 500), (3, 400)])
def test_as_good_as_scikit_learn(n_components, max_iter):
    X = load_digits().data[:700] + np.random.default_rng(0).normal(0, 0.01, (700, 64))
    P = reference.joint_probabilities(cdist(X, X), 30, 91)

    def divergence(kind):
        with threadpool_limits(1):
            points = kind(n_components, max_iter=max_iter, random_state=0).fit_transform(X)
        return reference.gradient_and_divergence(P, points)[1]

    assert divergence(TSNE) < 1.02 * divergence(peer.TSNE)


def test_a_map_of_few_rows_is_not_scrambled_by_its_first_steps():
    """At a rate of 50 the mean is 0.25, and that of scikit-learn 1.9 is 0.29."""
    tables = np.split(load_digits().data[:400], 4)
    assert np.mean([TSNE(max_iter=300).fit(X).kl_divergence_ for X in tables]) < 0.2


def test_a_map_of_ten_rows_is_not_thrown_apart():
    assert TSNE(perplexity=8).fit(load_digits().data[:10]).kl_divergence_ < 0.05


def test_a_map_on_the_grid(monkeypatch):
    monkeypatch.setattr(plan, "GRID_COST", 0)
    X, labels = groups(750, 2)
    on_grid, on_two_threads = (fitted(X, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_array_equal(on_grid.embedding_, on_two_threads.embedding_)
    assert_separates(on_grid.embedding_, labels)
    direct = fitted(X, angle=0)
    assert not np.array_equal(on_grid.embedding_, direct.embedding_)
    assert on_grid.kl_divergence_ == pytest.approx(direct.kl_divergence_, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("cosine", {}),
        ("minkowski", {"p": 1}),
        ("canberra", {}),
        (lambda a, b, power: abs(a - b).max() ** power, {"power": 2}),
    ],
)
def test_a_metric_is_its_precomputed_distances(method, metric, options):
    X, settings = groups(30)[0], {"method": method, "init": "random", "max_iter": 250}
    expected = fitted(cdist(X, X, metric, **options), metric="precomputed", **settings)
    found = fitted(X, metric=metric, metric_params=options, **settings)
    assert_allclose(found.embedding_, expected.embedding_, atol=1e-3)


def test_a_graph_and_sparse_rows():
    X = groups()[0].round()
    X[:, 0] += np.random.default_rng(0).random(len(X))  # so that no distances tie
    expected = fitted(X, init="random").embedding_
    on_graph = TSNE(metric="precomputed", init="random", **SETTINGS)
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=25), on_graph)
    assert_allclose(pipeline.fit_transform(X), expected, atol=1e-3)
    assert_allclose(fitted(sparse.csr_array(X), init="random").embedding_, expected, atol=1e-3)


def test_given_points_are_the_start_and_are_not_changed():
    X, start = groups()[0], np.random.default_rng(1).normal(size=(120, 2)).astype(np.float32)
    before = start.copy()
    points = fitted(X, init=start, learning_rate=1e-9).embedding_
    assert_array_equal(start, before)
    assert_allclose(points - points[0], start - start[0], atol=1e-5)


def test_only_gaps_far_wider_than_the_given_groups_are_narrowed():
    (X, labels), noise = groups(), np.random.default_rng(1).normal(size=(120, 2))
    points = fitted(X, init=noise + 1e8 * labels[:, None], learning_rate=1e-9).embedding_
    assert_allclose(points[2::3] - points[2], noise[2::3] - noise[2], atol=1e-4)
    assert_allclose(points[1::3].min(axis=0) - points[::3].max(axis=0), 50, atol=1e-4)
    points = fitted(X, init=1e5 * noise, learning_rate=1e-9).embedding_
    assert_allclose(points - points[0], 1e5 * (noise - noise[0]), atol=1)


def test_the_learning_rate():
    assert fitted(groups()[0]).learning_rate_ == 50
    assert fitted(groups()[0], learning_rate=7).learning_rate_ == 7
    assert fitted(groups(300)[0], early_exaggeration=1.25, max_iter=250).learning_rate_ == 60


def test_early_stopping():
    X = groups()[0]
    assert fitted(X, max_iter=333).n_iter_ == 332
    assert fitted(X, min_grad_norm=1e3).n_iter_ == 99  # one check in each phase
    stuck = {"init": np.zeros((120, 2)), "min_grad_norm": 0}
    assert fitted(X, **stuck).n_iter_ == 99
    wild = {"learning_rate": 1e8, "max_iter": 1500}
    assert fitted(X, n_iter_without_progress=0, **wild).n_iter_ < 1499
    assert fitted(X, n_iter_without_progress=1500, **wild).n_iter_ == 1499


def with_outlier(X):
    X[0, 3] = 1e15
    return X


HARD_ROWS = {
    "duplicates": lambda X: np.tile(X[:3], (len(X) // 3, 1)),
    "constant columns": lambda X: np.c_[X[:, :3] @ [0, 1, 2], np.ones((len(X), 3))],
    "one column": lambda X: X[:, :3] @ [[0], [1], [2]],
    "time stamps": lambda X: X + 1.7e9,
    "outlier": with_outlier,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", HARD_ROWS)
def test_hard_rows(method, name):
    X, labels = groups()
    points = fitted(HARD_ROWS[name](X), method=method).embedding_
    assert_separates(points[1:], labels[1:])
    assert points.std(axis=0).min() > 0.1 * points.std(axis=0).max() or name == "duplicates"


def test_many_copies_of_a_row_do_not_squeeze_the_others():
    X = groups(600)[0]
    alone = fitted(X[300:]).embedding_
    X[:300] = -30
    beside_copies = fitted(X).embedding_[300:]
    assert beside_copies[::3].std(axis=0).min() > alone[::3].std(axis=0).min() / 4


@pytest.mark.parametrize("method", METHODS)
def test_zero_rows_under_cosine(method):
    X, labels = groups()
    X[:6] = 0
    points = fitted(X, method=method, metric="cosine").embedding_
    assert np.isfinite(points).all()
    assert_separates(points[6:], labels[6:])


@pytest.mark.parametrize(("method", "n_samples"), [("exact", 20), ("barnes_hut", 2000)])
def test_equal_rows_are_one_point(method, n_samples):
    model = fitted(np.full((n_samples, 3), 0.1), method=method)
    assert not np.ptp(model.embedding_, axis=0).any()
    assert np.isfinite(model.kl_divergence_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_samples", [2, 3, 5])
def test_a_few_rows(method, n_samples):
    model = fitted(groups(n_samples)[0], method=method, perplexity=n_samples - 0.5, n_components=3)
    assert np.isfinite(model.embedding_).all()
    assert 0 <= model.kl_divergence_ < 1


def test_noise_recovers_from_shrinking_under_exaggeration():
    X = np.random.default_rng(0).normal(size=(1200, 50))
    points = fitted(X, perplexity=30, init="random", min_grad_norm=0, max_iter=450).embedding_
    assert len(np.unique(points, axis=0)) == len(X)
    assert points.std() > 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"perplexity": 12}, r"perplexity \(12\) must be less than n_samples \(12\)"),
        ({"n_components": 4}, "Use method='exact'"),
        ({"init": np.zeros((12, 3))}, r"init should have the shape \(12, 2\)"),
        ({"init": np.full((12, 2), np.nan)}, "init"),
        ({"init": 1e20 * np.eye(12, 2)}, "Scale it"),
        ({"metric": "precomputed"}, "cannot be used"),
        ({"metric": "precomputed", "init": "random"}, "square"),
        ({"metric": lambda a, b: np.nan}, "finite and not negative"),
        ({"metric": lambda a, b: -1.0}, "finite and not negative"),
        ({"metric_params": {"q": 1}}, "'euclidean' cannot take 'q'"),
        ({"metric": "haversine", "metric_params": {"w": 1}, "method": "exact"}, "no parameters"),
    ],
)
def test_clear_errors(settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(groups(12)[0], **settings)


def test_missing_values():
    X, labels = groups()
    X[::7, 4] = np.nan
    assert_separates(fitted(X, metric="nan_euclidean", init="random").embedding_, labels)
    with pytest.raises(ValueError, match='Use init="random"'):
        fitted(X, metric="nan_euclidean")
    with pytest.raises(ValueError, match="NaN"):
        fitted(X)


def test_too_many_pairs_are_refused():
    with pytest.raises(MemoryError, match="barnes_hut"):
        TSNE(method="exact").fit(np.zeros((2_000_000, 1), np.float32))
