import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster as peer
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from fastml.cluster import MiniBatchKMeans


def test_as_good_as_the_peer_on_digits():
    X = load_digits().data
    ours, theirs = (
        np.mean([cls(10, batch_size=256, random_state=s).fit(X).inertia_ for s in range(8)])
        for cls in (MiniBatchKMeans, peer.MiniBatchKMeans)
    )
    assert ours < 1.02 * theirs


def test_partial_fit_matches_the_peer(random):
    X, weights = random.normal(size=(600, 4)), random.random(600)
    ours, theirs = (
        cls(5, init=X[:5], reassignment_ratio=0) for cls in (MiniBatchKMeans, peer.MiniBatchKMeans)
    )
    for rows in np.split(np.arange(600), 6):
        ours.partial_fit(X[rows], sample_weight=weights[rows])
        theirs.partial_fit(X[rows], sample_weight=weights[rows])
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_array_equal(ours.labels_, theirs.labels_)


def test_small_steps_add_up_in_float32_far_from_zero():
    model = MiniBatchKMeans(1).partial_fit(np.full((1000, 1), 2**23, np.float32))
    for _ in range(250):  # each moves the mean by less than half of float32's spacing
        model.partial_fit(np.full((4, 1), 2**23 + 8, np.float32))
    assert model.cluster_centers_[0, 0] == 2**23 + 4


def test_learning_goes_on_after_a_pickle(random):
    first, second = random.normal(size=(2, 300, 3))
    model = MiniBatchKMeans(20, reassignment_ratio=0.5, random_state=0).partial_fit(first)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(
        copy.partial_fit(second).cluster_centers_, model.partial_fit(second).cluster_centers_
    )


def test_a_bad_batch_loses_nothing(random):
    model = MiniBatchKMeans(2, random_state=0).partial_fit(random.random((9, 2)))
    before = model.cluster_centers_.copy()
    with pytest.raises(ValueError, match="overflows"):
        model.partial_fit([[1e100, 0]], sample_weight=[1e300])
    assert_array_equal(model.cluster_centers_, before)
    assert model.n_steps_ == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_steps_in_python_are_the_compiled_steps(container, is_weighted, random, monkeypatch):
    X, weights = random.standard_t(2, (900, 5)), random.random(900) if is_weighted else None
    model = MiniBatchKMeans(9, batch_size=101, reassignment_ratio=0.3, random_state=0)
    compiled = clone(model).fit(X, sample_weight=weights)
    monkeypatch.setattr("fastml_kernels.cluster.kmeans.minibatch.MAX_STEPS_PER_CALL", 0)
    model.fit(container(X), sample_weight=weights)
    assert model.n_steps_ == compiled.n_steps_
    assert_allclose(model.cluster_centers_, compiled.cluster_centers_, rtol=1e-10)


def test_stopping_rules(random):
    X = random.normal(size=(1000, 2))
    common = {"batch_size": 100, "random_state": 0, "max_no_improvement": None}
    assert MiniBatchKMeans(3, max_iter=7, **common).fit(X).n_steps_ == 70
    assert MiniBatchKMeans(3, tol=1e-2, **common).fit(X).n_steps_ < 70
    with pytest.warns(ConvergenceWarning):
        MiniBatchKMeans(3, tol=1e-12, max_iter=2, **common).fit(X)


def test_without_labels_the_inertia_is_estimated(random):
    X = random.normal(size=(5000, 2))
    model = MiniBatchKMeans(3, compute_labels=False, random_state=0).fit(X)
    assert not hasattr(model, "labels_")
    assert_allclose(model.inertia_, -model.score(X), rtol=0.1)
