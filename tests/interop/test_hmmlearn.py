import numpy as np
import pytest
from hmmlearn import hmm as peer
from hmmlearn.base import ConvergenceMonitor
from sklearn.base import clone

import fastml
from fastml import hmm
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    exported,
    imported,
    quietly,
    table,
)

X, SYMBOLS = table()[0], np.random.default_rng(0).integers(5, size=(90, 1))
MODELS = [
    (hmm.CategoricalHMM(3, random_state=0), SYMBOLS),
    *(
        (hmm.GaussianHMM(3, kind, random_state=0), X)
        for kind in ("full", "tied", "diag", "spherical")
    ),
]


def assert_same_model(found, expected, rows):
    # Symbols give paths of equal probability, among which rounding chooses.
    assert_same_answers(found, expected, rows, but=["predict"] if rows is SYMBOLS else [])
    assert found.decode(rows)[0] == pytest.approx(expected.decode(rows)[0])
    assert found.score(rows, [40, 50]) == pytest.approx(expected.score(rows, [40, 50]))
    assert found.n_features == expected.n_features
    assert list(found.monitor_.history) == list(expected.monitor_.history)


@pytest.mark.parametrize(("model", "rows"), MODELS)
def test_both_ways(model, rows, tmp_path):
    ours, theirs = quietly(clone(model).fit, rows), exported(model).fit(rows)
    assert type(theirs) is getattr(peer, type(model).__name__)
    for source, converted in ((ours, exported(ours)), (theirs, imported(theirs, tmp_path))):
        assert_same_model(converted, source, rows)
        assert converted.sample(4)[0].shape == (4, rows.shape[1])
        quietly(clone(converted).fit, rows)
        quietly(converted.set_params(init_params="").fit, rows)


@pytest.mark.parametrize("library", [hmm, peer])
def test_parameters_that_were_set_by_hand(library, tmp_path):
    source = library.GaussianHMM(2, "diag")
    source.startprob_, source.transmat_ = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.2, 0.8]])
    source.means_ = X[:2]
    # Ours takes diagonal covariances as full matrices too.
    source.covars_ = np.array([np.eye(5), 2 * np.eye(5)]) if library is hmm else [[1] * 5, [2] * 5]
    converted = exported(source) if library is hmm else imported(source, tmp_path)
    assert_close(converted.covars_, np.array([np.eye(5), 2 * np.eye(5)]))
    assert_same_model(converted, source, X)


def test_starting_values_are_kept():
    ours = hmm.CategoricalHMM(2, init_params="se", params="se", random_state=0)
    ours.transmat_ = [[0.9, 0.1], [0.2, 0.8]]
    assert_close(exported(ours).fit(SYMBOLS).transmat_, ours.transmat_)


def test_what_is_refused():
    class Patient(ConvergenceMonitor):
        pass

    theirs, ours = peer.GaussianHMM(), hmm.GaussianHMM()
    theirs.monitor_ = ours.monitor_ = Patient(0, 5, False)
    for convert, model in ((fastml.from_sklearn, theirs), (fastml.to_sklearn, ours)):
        with pytest.raises(ValueError, match="monitor_ of your own"):
            convert(model)
    with pytest.raises(ValueError, match="hmmlearn's GaussianHMM does not take n_init=3"):
        fastml.to_sklearn(hmm.GaussianHMM(n_init=3))
    with pytest.raises(ValueError, match=r"^GMMHMM cannot be converted"):
        fastml.from_sklearn(peer.GMMHMM())
