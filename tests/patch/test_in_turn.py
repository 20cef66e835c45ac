"""Under the patch, scikit-learn's own loops take our estimators, and start no workers for them."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV, learning_curve
from sklearn.naive_bayes import GaussianNB as PeerGaussianNB

from fastml._patch import in_turn
from fastml.naive_bayes import GaussianNB

X = np.random.default_rng(0).normal(size=(80, 3))
Y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)


def calibrated(model, n_jobs):
    return CalibratedClassifierCV(model, cv=3, n_jobs=n_jobs).fit(X, Y).predict_proba(X)


def curve(model, n_jobs):
    return learning_curve(model, X, Y, train_sizes=[0.5, 1], cv=2, n_jobs=n_jobs)[2]


def halving(model, n_jobs):
    grid = {"var_smoothing": [0.1, 1, 9]}
    search = HalvingGridSearchCV(model, grid, cv=2, random_state=0, n_jobs=n_jobs)
    return search.fit(X, Y).cv_results_["mean_test_score"]


@pytest.fixture
def sent(patched, monkeypatch):
    """The number of tasks of each loop that would have gone to workers, and runs here."""
    counts = []

    def call(loop, tasks):
        results = [function(*arguments, **options) for function, arguments, options in tasks]
        if loop.n_jobs != 1:
            counts.append(len(results))
        return results

    monkeypatch.setattr(joblib.Parallel, "__call__", call)
    monkeypatch.setattr(in_turn, "WORKER_START_SECONDS", np.inf)
    return counts


@pytest.mark.parametrize("job", [calibrated, curve, halving])
def test_our_fits_run_in_turn(job, sent):
    assert_array_equal(job(GaussianNB(), 2), job(GaussianNB(), None))
    assert not sent


def test_other_estimators_and_backends_are_left_alone(sent):
    calibrated(PeerGaussianNB(), 2)
    with joblib.parallel_config(backend="threading"):
        calibrated(GaussianNB(), 2)
    assert sent == [3, 3]


def test_workers_start_once_the_cores_have_idled(sent, monkeypatch):
    monkeypatch.setattr(in_turn, "WORKER_START_SECONDS", 0)
    monkeypatch.setattr(in_turn.time, "process_time", lambda: 0)
    assert_array_equal(calibrated(GaussianNB(), 2), calibrated(GaussianNB(), None))
    assert sent == [2]
