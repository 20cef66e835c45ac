"""Boltzmann machines against enumeration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import config_context

from fastml.neural_network import ART, BernoulliRBM, BoltzmannMachine, DeepBeliefClassifier
from fastml_kernels.neural import boltzmann, rbm
from fastml_kernels.neural.boltzmann import all_states
from fastml_kernels.reference.neural import boltzmann_table

PARITY = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]] * 250)


def frequencies(states):
    return np.bincount(states @ 2 ** np.arange(states.shape[1])[::-1]) / len(states)


@pytest.mark.parametrize(("n", "n_hidden"), [(1, 0), (5, 2), (6, 0)])
def test_energies_probabilities_and_samples(n, n_hidden, random):
    upper, b = np.triu(random.normal(size=(n, n)), 1), random.normal(size=n)
    model = BoltzmannMachine.from_weights(upper + upper.T, b, n_hidden)
    table = boltzmann_table(upper, b)
    assert_allclose(special.softmax(-model.energy(all_states(n))), table.ravel())
    assert_allclose(model.probabilities(), visible := table.sum(axis=tuple(range(n - n_hidden, n))))
    assert_allclose(model.score_samples(all_states(n - n_hidden)), np.log(visible.ravel()))
    drawn = frequencies(model.sample(40_000, n_gibbs_steps=20, hidden=True, random_state=0))
    assert_allclose(drawn, table.ravel()[: len(drawn)], atol=0.01)


def test_only_hidden_units_can_learn_parity():
    assert BoltzmannMachine(0, random_state=0).fit(PARITY).score(PARITY) < np.log(1 / 8) + 1e-6
    model = BoltzmannMachine(4, random_state=0).fit(PARITY)
    assert model.score(PARITY) > np.log(1 / 4) - 0.1
    assert (model.weights_ == model.weights_.T).all()


def enumerated(model):
    k, d = model.components_.shape
    W = np.pad(model.components_.T, [(0, k), (d, 0)])
    return boltzmann_table(W, np.append(model.intercept_visible_, model.intercept_hidden_)).reshape(
        2**d, 2**k
    )


@pytest.mark.parametrize(
    "settings", [{}, {"persistent": False}, {"persistent": False, "n_gibbs_steps": 3}]
)
def test_the_rbm_learns_a_distribution(settings, random):
    X = (random.integers(2, size=(1003, 1)) ^ (random.random((1003, 4)) < 0.15)).astype(int)
    model = BernoulliRBM(3, learning_rate=0.05, n_iter=150, random_state=0, **settings).fit(X)
    joint, states = enumerated(model), all_states(4)
    visible = joint.sum(axis=1)
    assert special.rel_entr(frequencies(X), visible).sum() < 0.05
    assert_allclose(special.softmax(-model.free_energy(states)), visible)
    assert_allclose(model.transform(states), joint @ all_states(3) / visible[:, None])
    chains = np.zeros((20_000, 4))
    for _ in range(60):
        chains = model.gibbs(chains)
    assert_allclose(frequencies(chains), visible, atol=0.015)
    pseudo = sum(np.log(visible[5] / (visible[5] + visible[5 ^ bit])) for bit in (1, 2, 4, 8))
    assert model.score_samples(states[[5] * 9999]).mean() == pytest.approx(pseudo, 0.03)


def test_a_large_rbm_has_the_same_bits_on_any_threads(random):
    X = random.random((300, 500)) < 0.2
    first, second = (BernoulliRBM(n_iter=1, random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    assert (first.components_ == second.components_).all()


@pytest.mark.parametrize(
    "model", [ART(), BernoulliRBM(), BoltzmannMachine(), DeepBeliefClassifier()]
)
@pytest.mark.parametrize("value", [-0.1, 255])
def test_values_outside_the_unit_range(model, value):
    with pytest.raises(ValueError, match=rf"\[0, 1\], but column 'b' has {value}"):
        model.fit(pd.DataFrame({"a": [0, 1], "b": [0, value]}), [0, 1])


def test_bad_input():
    with pytest.raises(ValueError, match="column 1 has 2"):
        BernoulliRBM().fit(sparse.csr_array([[0, 2]]))
    with pytest.raises(ValueError, match="symmetric"):
        BoltzmannMachine.from_weights([[0, 1], [2, 0]], [0, 0])
    with pytest.raises(ValueError, match="24 units"):
        BoltzmannMachine(30, n_epochs=1).fit(PARITY).probabilities()
    with pytest.raises(ValueError, match="0 or 1"):
        BoltzmannMachine(n_epochs=1).fit(PARITY).score([[0, 0.5, 1]])


def test_partial_fit_cannot_change_the_hidden_units():
    model = BernoulliRBM(2).partial_fit(PARITY)
    with pytest.raises(ValueError, match="n_components=2"):
        model.set_params(n_components=3).partial_fit(PARITY)


@pytest.mark.parametrize(
    ("model", "module", "limit", "name"),
    [
        (BernoulliRBM(3, n_iter=2), rbm, "MAX_CALL_WORK", "components_"),
        (BoltzmannMachine(n_epochs=2), boltzmann, "WORK_PER_CALL", "weights_"),
    ],
)
def test_a_batchs_gibbs_steps_may_span_many_calls(model, module, limit, name, monkeypatch):
    model.set_params(batch_size=len(PARITY), n_gibbs_steps=3, random_state=0)
    expected = getattr(model.fit(PARITY), name)
    monkeypatch.setattr(module, limit, 0)
    assert_allclose(getattr(model.fit(PARITY), name), expected)


def test_frames_as_output_do_not_reach_a_gibbs_step():
    expected = BernoulliRBM(2, n_iter=1, random_state=0).fit(PARITY).gibbs(PARITY)
    with config_context(transform_output="pandas"):
        model = BernoulliRBM(2, n_iter=1, random_state=0).fit(PARITY)
        assert isinstance(model.transform(PARITY), pd.DataFrame)
        assert (model.gibbs(PARITY) == expected).all()
