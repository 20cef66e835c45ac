"""Inference with assigned parameters, against listing every path."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

from fastml.hmm import CategoricalHMM, GaussianHMM
from fastml_kernels.chain import pieces, short_sequences
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.reference import chain as reference
from fastml_kernels.reference.mixture import gaussian_log_densities

EMISSION_TYPES = ["symbols", "diag", "full"]


def assigned_model(kind, k, random, has_zeros=False):
    model = CategoricalHMM(k) if kind == "symbols" else GaussianHMM(k, kind)
    table = random.dirichlet(np.ones(k), k + 1)
    table[1:] = np.triu(table[1:]) if has_zeros else table[1:]
    model.startprob_, *model.transmat_ = table / table.sum(axis=1, keepdims=True)
    if kind == "symbols":
        model.emissionprob_ = random.dirichlet(np.ones(5), k)
    else:
        roots = random.normal(size=(k, 3, 6))
        model.means_ = random.normal(0, 2, (k, 3))
        model.covars_ = roots @ roots.mT if kind == "full" else (roots**2).sum(axis=2)
    return model


def sample_with_missing_values(model, n_steps, random, outlier_scale=1):
    X = model.sample(n_steps, 0)[0].astype(float)
    X[::3] *= 1 if X.shape[1] == 1 else outlier_scale
    X[random.random(X.shape) < 0.2] = np.nan
    return X


def log_weights_of(model, X):
    if isinstance(model, GaussianHMM):
        logs = gaussian_log_densities(X, model.means_, model.covars_)
    else:
        logs = np.where(
            np.isnan(X), 0, np.log(model.emissionprob_.T[np.nan_to_num(X[:, 0]).astype(int)])
        )
    return safe_log(model.startprob_), safe_log(model.transmat_), logs


def log_probability_of(path, model, X, lengths):
    log_start, log_transition, log_emission = log_weights_of(model, X)
    entering = log_transition[np.roll(path, 1), path]
    firsts = lengths.cumsum() - lengths
    entering[firsts] = log_start[path[firsts]]
    return entering.sum() + log_emission[np.arange(len(path)), path].sum()


@given(
    st.integers(0, 999),
    st.sampled_from(EMISSION_TYPES),
    st.integers(1, 5),
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([1, 40, 1000]),
)
def test_inference_agrees_with_listing_every_path(seed, kind, k, lengths, has_zeros, outlier_scale):
    model = assigned_model(kind, k, random := np.random.default_rng(seed), has_zeros)
    X, lengths = (
        sample_with_missing_values(model, sum(lengths), random, outlier_scale),
        np.array(lengths),
    )
    total, posteriors, _ = reference.for_each_sequence(
        reference.posteriors_by_enumeration, lengths, *log_weights_of(model, X)
    )
    best, path = reference.for_each_sequence(
        reference.best_path_by_enumeration, lengths, *log_weights_of(model, X)
    )
    assert model.score(X, lengths) == pytest.approx(total)
    np.testing.assert_allclose(model.predict_proba(X, lengths), posteriors, atol=1e-7)
    assert model.decode(X, lengths)[0] == pytest.approx(best)
    # Paths with the same factors in another order tie exactly, and rounding chooses among them.
    if not np.array_equal(found := model.predict(X, lengths), path):
        assert log_probability_of(found, model, X, lengths) == pytest.approx(best, rel=1e-14)
    np.testing.assert_array_equal(model.decode(X, lengths, "map")[1], posteriors.argmax(axis=1))
    both = model.log_forward(X, lengths) + model.log_backward(X, lengths)
    np.testing.assert_allclose(
        np.exp(both - np.logaddexp.reduce(both, 1)[:, None]), posteriors, atol=1e-7
    )
    assert model.log_viterbi(X, lengths)[lengths.cumsum() - 1].max(axis=1).sum() == pytest.approx(
        best
    )


@pytest.mark.parametrize(
    ("kind", "k", "has_zeros"), [("symbols", 41, False), ("diag", 3, True), ("full", 9, False)]
)
def test_a_long_sequence_in_pieces_is_the_same(kind, k, has_zeros, random, monkeypatch):
    model = assigned_model(kind, k, random, has_zeros)
    X, lengths = sample_with_missing_values(model, 700, random, 30), [3, 0, 600, 97]

    def answers():
        tables = (f(X, lengths) for f in (model.log_forward, model.log_backward, model.log_viterbi))
        return (
            model.score(X, lengths),
            *model.score_samples(X, lengths),
            *model.decode(X, lengths),
            *tables,
        )

    whole = answers()
    monkeypatch.setattr(pieces, "PIECE_VALUES", 256)
    for found, expected in zip(answers(), whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_a_state_that_underflows_and_later_wins():
    """Scaling alone loses the first state, which is the only one that can give the last symbol."""
    model = CategoricalHMM(2)
    model.startprob_, model.transmat_ = [0.5, 0.5], np.eye(2)
    model.emissionprob_ = [[0.01, 0.99], [1, 0]]
    X = [[0]] * 500 + [[1]]
    assert model.score(X) == pytest.approx(np.log(0.5) + 500 * np.log(0.01) + np.log(0.99))
    np.testing.assert_allclose(model.predict_proba(X), [[1, 0]] * 501)


@pytest.mark.parametrize("k", [2, 9, 17, 40])
def test_ties_go_to_the_lowest_state(k, random):
    """Symbol s comes from the states from s on, and each gives it with the same probability."""
    model, gives = CategoricalHMM(k), np.tri(k) / (k + 1)
    model.startprob_, model.transmat_ = np.full(k, 1 / k), np.full((k, k), 1 / k)
    model.emissionprob_ = np.column_stack([gives, 1 - gives.sum(axis=1)])
    lengths = random.integers(1, 30, 11)
    symbols = random.integers(k, size=lengths.sum())
    np.testing.assert_array_equal(model.predict(symbols[:, None], lengths), symbols)


def test_an_impossible_sequence():
    model = CategoricalHMM(2)
    model.startprob_, model.transmat_, model.emissionprob_ = [1, 0], np.eye(2), np.eye(2)
    X = [[0], [1], [0]]
    assert model.score(X) == model.decode(X)[0] == model.score(X, [1, 2]) == -np.inf
    assert model.predict_proba(X).tolist() == [[1, 0]] * 3


def test_samples_follow_the_model(random):
    model = assigned_model("symbols", 3, random)
    X, states = model.sample(60_000, 0, currstate=2)
    counted = CategoricalHMM(3).fit(X, states=states)
    assert states[0] == 2
    np.testing.assert_allclose(counted.transmat_, model.transmat_, atol=0.02)
    np.testing.assert_allclose(counted.emissionprob_, model.emissionprob_, atol=0.02)
    np.testing.assert_allclose(
        np.bincount(states) / len(X), model.get_stationary_distribution(), atol=0.02
    )


def test_all_sequences_have_a_total_probability_of_one(random):
    model = assigned_model("symbols", 3, random)
    scores = [
        model.score(np.c_[list(symbols)]) for symbols in itertools.product(range(5), repeat=2)
    ]
    assert np.exp(scores).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("X", "lengths", "message"),
    [
        ([[0], [1]], [1, 2], "sum to 3, but X has 2"),
        ([[0], [1]], [3, -1], "negative"),
        ([[0], [1]], [0.5, 1.5], "whole numbers"),
        ([[0], [5]], None, "Largest symbol is 5"),
        ([[0], [-1]], None, "nonnegative"),
        ([[0], [1.5]], None, "integers, but X holds 1.5"),
        ([[0], [np.inf]], None, "integers"),
        ([[0, 1], [1, 0]], None, "one column"),
        ([["a"]], None, "text"),
    ],
)
def test_bad_sequences(X, lengths, message, random):
    model = assigned_model("symbols", 2, random).set_params(init_params="")
    for method in (model.score, model.decode, model.fit):
        with pytest.raises(ValueError, match=message):
            method(X, lengths)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("startprob_", [0.5, 0.6], "startprob_.*normalized"),
        ("transmat_", np.eye(3), "transmat_.*shape"),
        ("transmat_", [[2, -1], [0, 1]], "transmat_.*range"),
        ("means_", np.full((2, 3), np.nan), "means_.*NaN"),
        ("covars_", np.ones((2, 3, 3)), "positive-definite"),
    ],
)
def test_bad_parameters(name, value, message, random):
    setattr(model := assigned_model("full", 2, random), name, value)
    with pytest.raises(ValueError, match=message):
        model.score(np.zeros((4, 3)))


def test_what_is_not_set_is_named():
    model = GaussianHMM(2)
    model.startprob_, model.means_ = [1, 0], [[0], [1]]
    with pytest.raises(NotFittedError, match="transmat_, covars_"):
        model.score([[0.0]])


@pytest.mark.parametrize("kind", EMISSION_TYPES)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_the_compiled_pass_agrees_with_pieces(kind, has_zeros, random, monkeypatch):
    lengths = [*random.integers(40, size=300), 1500, 1]
    source = assigned_model(kind, 5, random, has_zeros)
    X = source.sample(sum(lengths), 0)[0]
    X[::50] *= 1 if kind == "symbols" else 40

    def answers(n_jobs):
        model = copy.deepcopy(source).set_params(n_jobs=n_jobs, n_iter=1, init_params="")
        found = model.score(X, lengths), model.predict_proba(X, lengths)
        found += (model.decode(X, lengths)[0],)
        model.fit(X, lengths)
        emission = model.emissionprob_ if kind == "symbols" else model.covars_
        return *found, model.startprob_, model.transmat_, emission

    compiled = answers(1)
    monkeypatch.setattr(short_sequences, "WORK_PER_CALL", 1)  # a call for each thread's task
    for found, expected in zip(answers(3), compiled, strict=True):
        np.testing.assert_array_equal(found, expected)
    monkeypatch.setattr(pieces, "PIECE_VALUES", 4096)
    for found, expected in zip(answers(1), compiled, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
