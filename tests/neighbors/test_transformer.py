import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer
from sklearn.pipeline import make_pipeline

from fastml.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors
from fastml_kernels.distance.cell_index import MIN_POINTS

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(MIN_POINTS + 40, 13)), [MIN_POINTS])


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_is_the_peers(mode):
    ours, theirs = (
        kind(mode=mode, n_neighbors=3, algorithm="kd_tree").fit(X[:60])
        for kind in (KNeighborsTransformer, peer.KNeighborsTransformer)
    )
    for rows in (X[:60], QUERIES):
        found, expected = ours.transform(rows), theirs.transform(rows)
        assert type(found) is type(expected)
        assert_array_equal(found.indptr, expected.indptr)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_a_classifier_votes_on_the_approximate_graph():
    y, settings = X[:, 0] > 0, {"algorithm": "approximate", "recall": 0.3}
    transformer = KNeighborsTransformer(n_neighbors=5, **settings)
    model = make_pipeline(transformer, KNeighborsClassifier(5, metric="precomputed")).fit(X, y)
    rows = NearestNeighbors(**settings).fit(X).kneighbors(QUERIES, 6)[1][:, :5]
    assert (rows != NearestNeighbors().fit(X).kneighbors(QUERIES)[1]).any()
    assert_allclose(model.predict_proba(QUERIES)[:, 1], y[rows].mean(axis=1))
