"""Every estimator that shares work scores as separate fits do, and never sees a test row."""

import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline

from fastml._base.sharing import FitsPaths
from fastml.model_selection import GridSearchCV
from fastml.model_selection._seeds import seeded_clone
from fastml.preprocessing import StandardScaler
from tests.estimators import answers, for_each, sample

pytestmark = pytest.mark.sweep

# The values that are tried for each parameter of a path, out of order
VALUES = {
    "C": [1, 0.1, 3],
    "alpha": [0.1, 1, 0.01],
    "epsilon": [0.1, 0.3],
    "l1_ratio": [0.5, 0.9],
    "max_depth": [3, 1],
    "max_iter": [3, 5, 1],
    "min_samples_split": [2, 20],
    "n_estimators": [3, 4, 1],
    "n_neighbors": [3, 7, 1],
    "nu": [0.3, 0.5],
    "weights": ["uniform", "distance"],
}
TRAIN, TEST = np.arange(66), np.arange(66, 90)
QID = np.arange(90) // 6


def has_path(case):
    """A model that chooses its own penalty inherits the protocol, and has no use for it."""
    return isinstance(case.estimator, FitsPaths) and not case.name.endswith("CV")


class Job:
    """A scaler and the estimator, with a grid over its whole path."""

    def __init__(self, case):
        model = case.new()
        known = model.get_params()
        if "random_state" in known:
            model.set_params(random_state=0)
        if case.converges and "tol" in known:
            model.set_params(tol=1e-8)
        if known.get("probability") is True:  # it would leave the path
            model.set_params(probability=False)
        self.pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
        names = [name for name in model._path_params() if name in known]
        self.grid = {f"model__{name}": VALUES[name] for name in names}
        self.X, self.y = sample(case)
        self.X += np.random.default_rng(0).normal(0, 20, self.X.shape)  # so that models differ
        self.params = {"model__qid": QID} if "Ranker" in case.name else {}

    def scores(self, scoring):
        search = GridSearchCV(self.pipeline, self.grid, cv=[(TRAIN, TEST)], refit=False)
        search.set_params(scoring=scoring, error_score="raise")
        return search.fit(self.X, self.y, **self.params).cv_results_


def total_answer(pipeline, X, y):
    found = answers(pipeline, X)
    return sum(np.abs(found[name]).sum() for name in found if found[name].dtype.kind == "f")


@for_each(has_path)
def test_scores_are_those_of_separate_fits(case, monkeypatch):
    job, cls = Job(case), type(case.estimator)
    fit_path, n_yielded = cls._fit_path, []

    def counted(_, *arguments, **params):
        for model in fit_path(*arguments, **params):
            n_yielded.append(1)
            yield model

    monkeypatch.setattr(cls, "_fit_path", classmethod(counted))
    scoring = {"answers": total_answer}
    if is_classifier(case.estimator) or is_regressor(case.estimator):
        scoring["own"] = None
    found = job.scores(scoring)
    assert len(n_yielded) == len(ParameterGrid(job.grid))  # none fell back to its own fit
    params = {name: values[TRAIN] for name, values in job.params.items()}
    for index, candidate in enumerate(found["params"]):
        alone = job.pipeline.set_params(**candidate).fit(job.X[TRAIN], job.y[TRAIN], **params)
        for name, scorer in scoring.items():
            expected = (scorer or Pipeline.score)(alone, job.X[TEST], job.y[TEST])
            assert_allclose(found[f"mean_test_{name}"][index], expected, 1e-5 * case.converges)


@for_each(has_path)
def test_no_test_row_reaches_the_model(case):
    job = Job(case)
    probes = job.X.copy()

    def digest(pipeline, X, y):
        return zlib.crc32(b"".join(part.tobytes() for part in answers(pipeline, probes).values()))

    scoring = {"first": "neg_mean_absolute_error", "digest": digest}  # it predicts the test rows
    before = job.scores(scoring)
    job.X[TEST], job.y[TEST] = 1000 - 7 * job.X[TEST], job.y[TEST[::-1]]
    after = job.scores(scoring)
    assert after["mean_test_digest"].tolist() == before["mean_test_digest"].tolist()
    assert after["mean_test_first"].tolist() != before["mean_test_first"].tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@for_each()
def test_no_fit_draws_from_the_global_generator(case):
    """It would draw in the order in which the threads came."""
    template, (X, y) = case.new(), sample(case)
    if isinstance(getattr(template, "random_state", None), int):
        template.set_params(random_state=None)
    model = seeded_clone(template, (0,), y)
    before = repr(np.random.get_state())  # noqa: NPY002
    getattr(model, "fit_transform", model.fit)(X, y)
    assert repr(np.random.get_state()) == before  # noqa: NPY002
