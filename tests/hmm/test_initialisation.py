"""The initial parameters let Baum-Welch converge in few iterations, and miss no rare state."""

import numpy as np
import pytest

from fastml.hmm import CategoricalHMM, GaussianHMM
from fastml_kernels.chain import initialisation

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_bigrams_skip_missing_values_and_the_ends_of_sequences(random, monkeypatch):
    monkeypatch.setattr(initialisation, "STEPS_PER_CHUNK", 7)
    codes, bounds = random.integers(4, size=60), np.array([0, 1, 7, 8, 21, 40, 60])
    expected = np.zeros((4, 4))
    for sequence in np.split(codes, bounds[1:-1]):
        np.add.at(expected, (sequence[:-1], sequence[1:]), 1)
    assert (initialisation.count_bigrams(codes, 3, bounds).toarray() == expected[:3, :3]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("k", "n_symbols"), [(3, 12), (6, 300)])
def test_ten_iterations_find_most_of_the_structure_of_symbols(k, n_symbols, seed, random):
    truth = CategoricalHMM(k)
    truth.startprob_ = np.full(k, 1 / k)
    truth.transmat_ = 0.7 * np.roll(np.eye(k), 1, axis=1) + 0.3 / k
    truth.emissionprob_ = random.dirichlet(np.full(n_symbols, 0.1), k)
    X = truth.sample(5000, random_state=0)[0]
    independent = CategoricalHMM(1).fit(X).score(X)
    found = CategoricalHMM(k, random_state=seed).fit(X).score(X)
    assert found - independent > 0.7 * (truth.score(X) - independent)


def sticky(random, n_steps):
    return np.cumsum(random.random(n_steps) < 0.05) % 2


@pytest.mark.parametrize("kind", ["diag", "full"])
@pytest.mark.parametrize("unit", [1, 1e-5])
def test_an_outlier_spoils_neither_the_start_nor_the_variances(kind, unit, random):
    X = (random.normal(size=3000) + 6 * sticky(random, 3000))[:, None] * unit
    X[100] = 1e6 * unit
    model = GaussianHMM(3, kind, random_state=0).fit(X)
    order = model.means_[:, 0].argsort()[:2]
    np.testing.assert_allclose(model.means_[order, 0] / unit, [0, 6], atol=0.15)
    np.testing.assert_allclose(model.covars_[order, 0, 0] / unit**2, 1, atol=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_state_is_found(seed, random):
    X = (random.normal(size=100_000) + 10 * sticky(random, 100_000))[:, None]
    X[5000:5005] += 1000
    assert GaussianHMM(3, n_iter=1, random_state=seed).fit(X).means_.max() > 990


@pytest.mark.parametrize("kind", ["diag", "full", "tied", "spherical"])
def test_a_column_that_is_nearly_all_missing_is_learned(kind, random):
    X = random.normal(size=(4000, 2)) + 5 * sticky(random, 4000)[:, None]
    X[random.random(4000) < 0.95, 1] = np.nan
    model = GaussianHMM(2, kind, random_state=0).fit(X)
    np.testing.assert_allclose(np.sort(model.means_[:, 1]), [0, 5], atol=0.4)
    assert model.covars_[:, 1, 1].max() < 2.5
