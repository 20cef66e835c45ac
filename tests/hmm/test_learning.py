import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from fastml.hmm import CategoricalHMM, ConvergenceMonitor, GaussianHMM
from fastml_kernels.chain import pieces
from fastml_kernels.reference import chain as reference
from tests.awkward import matrices
from tests.hmm.test_inference import assigned_model, log_weights_of, sample_with_missing_values

TYPES = ["diag", "full", "tied", "spherical"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def normalise(table):
    return table / table.sum(axis=-1, keepdims=True)


def assert_valid(model, X, lengths=None):
    tables = [model.startprob_, model.transmat_, model.predict_proba(X, lengths)]
    for table in [*tables, getattr(model, "emissionprob_", tables[0])]:
        assert table.min() >= 0
        np.testing.assert_allclose(table.sum(axis=-1), 1)
    assert np.isfinite(model.score(X, lengths))


@pytest.mark.parametrize("kind", ["symbols", "diag", "full"])
@pytest.mark.parametrize("piece_values", [pieces.PIECE_VALUES, 16])
def test_a_baum_welch_iteration_is_the_textbooks(kind, piece_values, random, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_VALUES", piece_values)
    model, lengths = assigned_model(kind, 3, random), np.array([1, 5, 6, 4] * 5)
    X = model.sample(lengths.sum(), 0)[0]
    total, posteriors, pairs = reference.for_each_sequence(
        reference.posteriors_by_enumeration, lengths, *log_weights_of(model, 1.0 * X)
    )
    model.set_params(init_params="", n_iter=1, transmat_prior=3)
    model.set_params(**{} if kind == "symbols" else {"covars_prior": 0}).fit(X, lengths)
    assert list(model.monitor_.history) == pytest.approx([total])
    np.testing.assert_allclose(
        model.startprob_, posteriors[lengths.cumsum() - lengths].mean(axis=0)
    )
    np.testing.assert_allclose(model.transmat_, normalise(pairs.sum(axis=0) + 2))
    if kind == "symbols":
        np.testing.assert_allclose(
            model.emissionprob_, normalise(posteriors.T @ np.eye(5)[X[:, 0]])
        )
    else:
        squares = np.array([np.cov(X.T, aweights=weights, ddof=0) for weights in posteriors.T])
        np.testing.assert_allclose(model.means_, normalise(posteriors.T) @ X)
        np.testing.assert_allclose(model.covars_, squares * (1 if kind == "full" else np.eye(3)))


@pytest.mark.parametrize("kind", ["symbols", *TYPES])
def test_the_likelihood_never_decreases_even_with_missing_values(kind, random):
    X = sample_with_missing_values(
        assigned_model(kind if kind == "symbols" else "full", 3, random), 600, random
    )
    model = CategoricalHMM(3) if kind == "symbols" else GaussianHMM(3, kind, covars_prior=0)
    model.set_params(n_iter=25, tol=-np.inf, random_state=0).fit(X, [200, 1, 399])
    assert model.monitor_.iter == len(model.monitor_.history) == 25
    assert np.diff(model.monitor_.history).min() > -1e-8


@given(
    matrices(st.integers(6, 90), st.integers(1, 4)),
    st.sampled_from(TYPES),
    st.integers(1, 6),
    st.booleans(),
)
def test_any_rows_give_a_valid_model(X, kind, k, are_single_steps):
    lengths = [1] * len(X) if are_single_steps else None
    assert_valid(GaussianHMM(k, kind, random_state=0).fit(X, lengths), X, lengths)


@given(st.lists(st.sampled_from([0, 1, 4, None]), min_size=1, max_size=30), st.integers(1, 9))
def test_any_symbols_give_a_valid_model(symbols, k):
    X = [[symbol] for symbol in symbols]
    assert_valid(CategoricalHMM(k, n_iter=50, random_state=0).fit(X), X)


@pytest.mark.parametrize("kind", ["symbols", "diag", "full"])
def test_zeros_stay_and_an_unused_state_keeps_its_parameters(kind, random):
    model = assigned_model(kind, 3, random, has_zeros=True).set_params(init_params="")
    model.startprob_, before = [0, 0.5, 0.5], model.transmat_.copy()
    assert_valid(model.fit(X := sample_with_missing_values(model, 50, random)), X)
    assert not np.tril(model.transmat_, -1).any()
    np.testing.assert_allclose(model.transmat_[0], before[0])


def test_only_the_named_parameters_are_learned(random):
    model = assigned_model("diag", 3, random).set_params(init_params="", params="tc")
    names = "startprob_", "transmat_", "means_", "covars_"
    before = [getattr(model, name).copy() for name in names]
    model.fit(model.sample(99, 0)[0])
    kept = [np.allclose(getattr(model, name), old) for name, old in zip(names, before, strict=True)]
    assert kept == [True, False, True, False]


def test_known_states_are_counted():
    X, states = [[1.0], [3.0], [np.nan], [10.0], [14.0], [2.0]], [0, 0, 1, 1, 1, 0]
    model = GaussianHMM(2, covars_prior=0).fit(X, [5, 1], states=states)
    assert model.startprob_.tolist() == [1, 0]
    assert model.transmat_.tolist() == [[0.5, 0.5], [0, 1]]
    np.testing.assert_allclose([model.means_[:, 0], model.covars_[:, 0, 0]], [[2, 12], [2 / 3, 4]])
    for bad, message in (([0] * 5, "shape"), ([0] * 5 + [2], "from 0 to 1")):
        with pytest.raises(ValueError, match=message):
            model.fit(X, states=bad)


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_known_states_with_missing_values_give_the_maximum_likelihood_means(kind, random):
    X = random.normal(5, 1, (400, 2)) @ [[1, 0.9], [0, 0.4]]
    X[X[:, 0] > 5.5, 1] = np.nan  # what is seen of the second column is too low
    model = GaussianHMM(2, kind, covars_prior=0).fit([*X, *-X], states=[0] * 400 + [1] * 400)
    seen = X[X[:, 1] == X[:, 1]]
    second = (
        np.polyval(np.polyfit(*seen.T, 1), X[:, 0].mean()) if kind == "full" else seen[:, 1].mean()
    )
    np.testing.assert_allclose(model.means_[0], [X[:, 0].mean(), second], atol=1e-3)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1, 1.7e9), (1e9, 0)])
def test_raw_columns(unit, offset, random):
    states = np.repeat(np.arange(20) % 2, 15)
    X = (random.normal(0, 0.2, (300, 2)) + 2 * states[:, None]) * unit + offset
    model = GaussianHMM(2, "full", random_state=0).fit(X)
    assert np.ptp(model.predict(X) ^ states) == 0
    np.testing.assert_allclose(model.covars_ / unit**2, [0.04 * np.eye(2)] * 2, atol=0.015)


def test_restarts_keep_the_best(random):
    X = assigned_model("symbols", 4, random).sample(300, 0)[0]
    ends = [
        [CategoricalHMM(4, n_init=n, random_state=s).fit(X).monitor_.history[-1] for n in (1, 6)]
        for s in range(4)
    ]
    assert np.diff(ends).min() >= 0
    assert np.diff(ends).max() > 0


def test_the_stopping_criteria(random):
    class Impatient(ConvergenceMonitor):
        converged = property(lambda self: self.iter == 3)

    model = CategoricalHMM(3, n_iter=5, tol=1e-9, random_state=0)
    with pytest.warns(ConvergenceWarning, match="n_iter=5"):
        model.fit(X := random.integers(4, size=(99, 1)))
    assert model.set_params(tol=1e6).fit(X).monitor_.iter == 2
    model.monitor_ = Impatient(0, 5, False)
    assert model.fit(X).monitor_.iter == 3


def test_the_first_fit_sets_the_number_of_symbols_as_in_hmmlearn():
    model = CategoricalHMM(2).fit([[0], [1]])
    with pytest.raises(ValueError, match="Set n_features"):
        model.fit([[0], [4]])
    assert model.set_params(n_features=None).fit([[0], [4]]).n_features == 5


def test_a_huge_model_is_refused():
    with pytest.raises(MemoryError, match="emission parameters"):
        CategoricalHMM(2).fit([[0], [10**12]])
    with pytest.raises(MemoryError, match="1,000,000 states"):
        GaussianHMM(10**6).fit([[0.0], [1.0]])
