"""Models whose parameters a user sets, and sequences in a form that a user may try."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import fastml
from fastml.hmm import CategoricalHMM, GaussianHMM

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CHAIN = {"startprob_": [0.4, 0.6], "transmat_": [[0.9, 0.1], [0.2, 0.8]]}
COVARIANCES = {
    "diag": [[1, 2], [3, 4]],
    "spherical": [1, 2],
    "tied": [[2, 1], [1, 2]],
    "full": [[[2, 1], [1, 2]], [[1, 0], [0, 3]]],
}
every_type = pytest.mark.parametrize("kind", ["symbols", *COVARIANCES])


def case(kind):
    """Return a blank model, its parameters, and data."""
    settings, random = {"init_params": "", "random_state": 0}, np.random.default_rng(0)
    if kind == "symbols":
        emissions = {"emissionprob_": [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]}
        return CategoricalHMM(2, **settings), CHAIN | emissions, random.integers(3, size=(40, 1))
    emissions = {"means_": [[0, 0], [1, 2]], "covars_": COVARIANCES[kind]}
    return GaussianHMM(2, kind, **settings), CHAIN | emissions, random.normal(size=(40, 2))


def copies(model, folder):
    fastml.save(model, folder / "model")
    return fastml.load(folder / "model"), pickle.loads(pickle.dumps(model))


@every_type
@pytest.mark.parametrize("is_fitted_first", [False, True])
def test_a_model_that_is_set_by_hand_is_stored(kind, is_fitted_first, tmp_path):
    model, values, X = case(kind)
    if is_fitted_first:
        model.fit(X)
    for name, value in values.items():
        setattr(model, name, value)
    stored = copies(model, tmp_path)
    assert [copy.score(X) for copy in stored] == [model.score(X)] * 2
    assert [copy.fit(X).score(X) for copy in stored] == [model.fit(X).score(X)] * 2


@every_type
def test_a_model_that_is_partly_set_is_stored(kind, tmp_path):
    for name, value in case(kind)[1].items():
        model, _, X = case(kind)
        setattr(model, name, value)
        stored, expected = copies(model, tmp_path), model.fit(X).score(X)
        for copy in stored:
            with pytest.raises(NotFittedError):
                copy.score(X)
            assert copy.fit(X).score(X) == expected


@pytest.mark.parametrize("model", [CategoricalHMM(2), GaussianHMM(2)])
@pytest.mark.parametrize(
    ("X", "lengths"),
    [
        ([[0, 1, 1], [1, 0]], None),
        ([[0, 1, 1], [1, 0, 0]], [3, 3]),
        ([np.zeros((3, 1), int)] * 2, None),
        ([pd.DataFrame({"a": [0, 1]})] * 2, None),
        (np.zeros((2, 3, 1), int), None),
        (pd.Series([[0, 1, 1], [1, 0]]), None),
        (iter([[0, 1, 1], [1, 0]]), None),
    ],
)
def test_a_list_of_sequences_is_told_what_to_do(model, X, lengths):
    with pytest.raises(ValueError, match=r"np\.concatenate\(sequences\)"):
        model.fit(X, lengths)
    with pytest.raises(ValueError, match=r"np\.concatenate\(sequences\)"):
        type(model)(2).fit([[0], [1], [0]]).predict(X, lengths)


def test_ids_are_told_to_be_numbered():
    with pytest.raises(MemoryError, match="return_inverse"):
        CategoricalHMM(2).fit([[2**62], [2**62 + 1]])
