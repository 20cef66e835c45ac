import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from sklearn import manifold as peer

from fastml.manifold import MDS, ClassicalMDS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("n_rows", [3, 40, 600])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_classical_scaling_is_the_peers(n_rows, metric, random):
    X = random.normal(size=(n_rows, 4)) * [4, 3, 2, 1]
    expected = peer.ClassicalMDS(metric=metric).fit(X)
    given = ClassicalMDS(metric="precomputed").fit(expected.dissimilarity_matrix_)
    for model in (ClassicalMDS(metric=metric).fit(X), given):
        for name in ("embedding_", "eigenvalues_", "dissimilarity_matrix_"):
            np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-7)


def test_axes_that_do_not_exist_are_zero():
    model = ClassicalMDS(5, metric="precomputed").fit([[0, 1, 5], [1, 0, 1], [5, 1, 0]])
    np.testing.assert_allclose(model.embedding_[:, 1:], 0, atol=1e-7)
    assert model.eigenvalues_[2] < 0


def test_majorisation_takes_the_peers_steps_and_never_rises(random):
    D, start = squareform(pdist(random.normal(size=(37, 5)))), random.normal(size=(37, 3))
    models = [MDS(metric="precomputed", max_iter=n, eps=0).fit(D, init=start) for n in range(1, 8)]
    points, stress = peer.smacof(D, init=start, max_iter=7, eps=0)
    np.testing.assert_allclose(models[-1].embedding_, points)
    assert models[-1].stress_ == pytest.approx(stress)
    assert np.diff([model.stress_ for model in models]).max() < 0


def test_non_metric_scaling_needs_only_the_order(random):
    distances = pdist(random.normal(size=(30, 2)))
    D = squareform(np.exp(distances) * (random.random(len(distances)) > 0.05))
    model = MDS(metric="precomputed", metric_mds=False, n_init=3, max_iter=999, random_state=0).fit(
        D
    )
    assert spearmanr(pdist(model.embedding_), distances)[0] > 0.999
    assert model.stress_ < 0.01


@pytest.mark.parametrize("is_metric", [True, False])
@pytest.mark.parametrize("X", [np.ones((5, 3)), np.eye(3).repeat(2, axis=0), [[1.0, 2.0]]])
def test_rows_that_coincide(X, is_metric):
    model = MDS(metric_mds=is_metric, init="classical_mds").fit(X)
    assert model.stress_ == pytest.approx(0, abs=1e-9)
    assert np.isfinite(model.embedding_).all()


@pytest.mark.parametrize("kind", [MDS, ClassicalMDS])
@pytest.mark.parametrize(
    ("D", "message"),
    [([[0, 1], [2, 0]], "symmetric"), ([[0, 1]], "square"), ([[0, -1], [-1, 0]], "Negative")],
)
def test_bad_dissimilarities(kind, D, message):
    with pytest.raises(ValueError, match=message):
        kind(metric="precomputed").fit(D)


def test_too_many_rows_are_refused():
    with pytest.raises(MemoryError, match="1,000,000 rows"):
        MDS().fit(np.zeros((10**6, 1)))
