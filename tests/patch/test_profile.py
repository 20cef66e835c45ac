"""`--profile` counts each estimator call under the library that ran it, and changes nothing."""

import inspect
import pickle
import types
from contextlib import ExitStack

import pytest
import sklearn.base
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml._patch.profile import Profile, Row, Totals
from fastml.naive_bayes import GaussianNB
from fastml.svm import SVC

X, Y = [[0.0], [1], [8], [9]], [1, 1, 2, 2]


class Subclass(GaussianNB):
    pass


@pytest.fixture
def profile():
    with ExitStack() as undo:
        (profile := Profile()).watch(sklearn.base, undo)
        yield profile


def test_each_call_has_its_library(profile):
    make_pipeline(StandardScaler(), GaussianNB()).fit(X, Y).score(X, Y)
    Subclass().fit(X, Y).fit(X, Y)
    rows = {tuple(line.split()[:3]) for line in profile.table().splitlines()}
    assert rows >= {
        ("Pipeline.fit", "scikit-learn", "1"),
        ("StandardScaler.transform", "scikit-learn", "2"),
        ("GaussianNB.fit", "fastml", "1"),
        ("GaussianNB.score", "fastml", "1"),
        ("Subclass.fit", "fastml", "2"),
    }


def test_own_time_leaves_out_the_calls_inside(profile, monkeypatch):
    clock = types.SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("fastml._patch.profile.time", clock)

    class Slow(sklearn.base.BaseEstimator):
        def fit(self):
            clock.now += 1
            self.predict(), self.predict()
            raise ValueError

        def predict(self):
            clock.now += 10

    with pytest.raises(ValueError):  # noqa: PT011
        Slow().fit()
    assert profile.totals == {
        Row("Slow.fit", "your code"): Totals(1, 21, 1),
        Row("Slow.predict", "your code"): Totals(2, 20, 20),
    }
    assert profile.table().splitlines()[1].startswith("Slow.predict")


def test_methods_stay_what_they_were(profile):
    model = GaussianNB().fit(X, Y)
    assert list(inspect.signature(model.fit).parameters) == ["X", "y", "sample_weight"]
    assert pickle.loads(pickle.dumps(model.predict))([[7.0]]).tolist() == [2]
    assert not hasattr(SVC(), "predict_proba")
