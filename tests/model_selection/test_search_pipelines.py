"""A pipeline's first steps are fitted once for each fold, and give what separate fits would."""

import threading
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB as PeerGaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.random_projection import GaussianRandomProjection

from fastml.decomposition import PCA
from fastml.model_selection import GridSearchCV, _engine, cross_val_predict, cross_validate
from fastml.model_selection._route import takes_our_route
from fastml.naive_bayes import GaussianNB, MultinomialNB
from fastml.neighbors import KNeighborsClassifier
from tests.model_selection.test_searches import BINARY, CODES, WEIGHTS, X, check_search

SMOOTHING = {"model__var_smoothing": [1e-9, 0.5, 5]}
LOSS = {"scoring": "neg_log_loss"}


def before_model(*steps):
    named = [(f"step{index}", step) for index, step in enumerate(steps)]
    return Pipeline([*named, ("model", GaussianNB())])


def count_fits(monkeypatch, *classes):
    counts = Counter()

    def counted(cls, fit_transform):
        def method(self, X, y=None):
            counts[cls] += 1
            return fit_transform(self, X, y)

        return method

    for cls in classes:
        monkeypatch.setattr(cls, "fit_transform", counted(cls, cls.fit_transform))
    return counts


def test_each_distinct_start_is_fitted_once_for_each_fold(monkeypatch):
    texts = [" ".join(f"w{j}{value:.0f}" for j, value in enumerate(row)) for row in X]
    pipeline = make_pipeline(CountVectorizer(), SelectKBest(), MultinomialNB())
    grid = {
        "countvectorizer__ngram_range": [(1, 1), (1, 2)],
        "selectkbest__k": [3, 6],
        "multinomialnb__alpha": [0.1, 1],
    }
    check_search(pipeline, grid, texts, BINARY, cv=2, return_train_score=False, **LOSS)
    counts = count_fits(monkeypatch, CountVectorizer, SelectKBest)
    GridSearchCV(pipeline, grid, cv=3, refit=False).fit(texts, BINARY)
    assert counts == {CountVectorizer: 3 * 2, SelectKBest: 3 * 2 * 2}


def test_steps_and_models_as_candidates():
    scaler = preprocessing.StandardScaler()
    grid = [
        {"step0": [PCA(2), "passthrough", None], "model": [GaussianNB(), PeerGaussianNB()]},
        {"step0": [PCA()], "step0__n_components": [1, 3], **SMOOTHING},
        {"steps": [[("a", scaler), ("b", GaussianNB())], [("b", KNeighborsClassifier())]]},
    ]
    check_search(before_model(scaler), grid, **LOSS)


def test_equal_numbers_of_other_types_are_other_settings():
    columns = preprocessing.FunctionTransformer(lambda X, a: X[:, : 1 + isinstance(a, float)])
    search = check_search(before_model(columns), {"step0__kw_args": [{"a": 1}, {"a": 1.0}]})
    assert len(set(search.cv_results_["mean_test_score"])) == 2


class Squares(TransformerMixin, BaseEstimator):
    """It writes into its input."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y=None):
        self.thread_ = threading.current_thread()
        return self

    def transform(self, X):
        X[:, self.column] **= 2
        return X


def test_steps_that_write_into_their_input():
    before = X.copy()
    pipeline = before_model(preprocessing.MinMaxScaler(copy=False), Squares())
    grid = {"step0__feature_range": [(0, 1), (-3, 1)], "step1__column": [0, 1], **SMOOTHING}
    options = {"scoring": ["neg_log_loss", "accuracy"], "refit": False}
    check_search(pipeline, grid, return_train_score=False, scoring="neg_log_loss", refit=False)
    found = GridSearchCV(pipeline, grid, cv=KFold(2), return_train_score=True, **options)
    alone = clone(pipeline).set_params(**found.fit(X, CODES).cv_results_["params"][-1])
    accuracy = alone.fit(X[30:].copy(), CODES[30:]).score(X[30:].copy(), CODES[30:])
    assert found.cv_results_["split0_train_accuracy"][-1] == accuracy
    assert_array_equal(X, before)


def test_a_scorer_gets_the_whole_pipeline_and_rows_of_its_own():
    def scorer(pipeline, X, y):
        score = pipeline.predict_proba(X)[np.arange(len(y)), y].mean()
        X[:], y[:] = 0, 0
        return score

    check_search(before_model(PCA(2)), SMOOTHING, scoring=scorer, return_train_score=False)


def test_a_step_that_writes_into_its_targets():
    class Relabels(Squares):
        def fit(self, X, y):
            y[self.column :: 4] = 0
            return self

    grid = {"step0__column": [0, 1, 2]}
    check_search(before_model(Relabels()), grid, return_train_score=False, refit=False, **LOSS)


def test_a_scorer_may_keep_the_models_of_a_path():
    kept = []

    def scorer(model, X, y):
        kept.append((model, X, model.predict(X)))
        return 0

    GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 9]}, scoring=scorer).fit(X, CODES)
    assert len(kept) == 10
    for model, rows, predicted in kept:
        assert_array_equal(model.predict(rows), predicted)


def test_a_splitter_may_reuse_its_arrays():
    class Alternates(KFold):
        def split(self, X, y, groups=None):
            train = np.arange(0, len(X), 2)
            for _ in range(2):
                yield train, train ^ 1
                train ^= 1

    options = {"cv": Alternates(2), "params": {"model__sample_weight": WEIGHTS}, **LOSS}
    alone, together = (
        cross_validate(before_model(PCA(2)), X, CODES, n_jobs=n_jobs, **options)["test_score"]
        for n_jobs in (1, 2)
    )
    assert_array_equal(together, alone)


def test_foreign_code_among_a_models_settings_gets_its_processes():
    pipeline = make_pipeline(SelectKBest(), KNeighborsClassifier())
    assert takes_our_route(pipeline, 2, [{"selectkbest__score_func": [count_fits]}])
    assert not takes_our_route(pipeline, 2, [{"kneighborsclassifier__weights": [count_fits]}])
    assert not takes_our_route(pipeline[-1], 2, [{"weights": [count_fits]}])
    assert takes_our_route(pipeline[-1], None, [{"weights": [count_fits]}])


def test_a_target_encoder_is_cross_fitted_for_training_only():
    encoder = preprocessing.TargetEncoder(cv=KFold(3, shuffle=True, random_state=0))
    check_search(before_model(encoder), SMOOTHING, (3 * X).round(), BINARY, **LOSS)


def test_a_shared_random_state_starts_each_fit_alike():
    projection = GaussianRandomProjection(2, random_state=np.random.RandomState(0))
    check_search(before_model(projection), SMOOTHING, **LOSS)


def test_no_random_state_is_a_seed_for_each_fold():
    pipeline = before_model(GaussianRandomProjection(2), GaussianRandomProjection(2))

    def fitted(n_jobs):
        results = cross_validate(pipeline, X, CODES, cv=3, n_jobs=n_jobs, return_estimator=True)
        return [step.components_[0, 0] for each in results["estimator"] for step in each[:2]]

    np.random.seed(0)  # noqa: NPY002
    first, second = fitted(1), fitted(1)
    assert len({*first, *second}) == 12
    np.random.seed(0)  # noqa: NPY002
    assert fitted(3) == first
    assert pipeline[0].random_state is None


def test_a_frozen_step_is_left_as_it_is():
    projection = PCA(2).fit(X)
    check_search(before_model(FrozenEstimator(projection)), SMOOTHING, **LOSS)
    assert projection.random_state is None


@pytest.mark.filterwarnings("ignore:One or more of the")
def test_a_step_that_fails_fails_all_that_follow_it():
    with pytest.warns(FitFailedWarning, match="9 fits failed out of a total of 18"):
        check_search(
            before_model(PCA()), {"step0__n_components": [2, 9], **SMOOTHING}, error_score=np.nan
        )


@pytest.mark.filterwarnings("ignore:One or more of the")
def test_an_unseen_category_fails_the_scoring_of_its_fold():
    rows = np.sign(X)
    rows[0, 0] = 5
    pipeline = before_model(preprocessing.OrdinalEncoder())
    with pytest.warns(UserWarning, match="(?s)Scoring failed.*unknown categories"):
        search = check_search(pipeline, SMOOTHING, rows, cv=KFold(3), error_score=np.nan)
    assert np.isnan(search.cv_results_["split0_test_score"]).all()
    with pytest.raises(ValueError, match="unknown categories"):
        cross_val_predict(pipeline, rows, CODES)


def test_a_faulty_pipeline_says_what_is_wrong():
    with pytest.raises(TypeError, match="All intermediate steps"):
        cross_validate(before_model(GaussianNB()), X, CODES, error_score="raise")
    with pytest.raises(ValueError, match="does not accept the weights parameter"):
        cross_validate(before_model(PCA()), X, CODES, params={"weights": CODES})


def test_foreign_steps_stay_on_the_calling_thread():
    results = cross_validate(before_model(Squares()), X, CODES, n_jobs=4, return_estimator=True)
    assert {fitted[0].thread_ for fitted in results["estimator"]} == {threading.current_thread()}


def test_slow_foreign_steps_go_to_joblib_if_n_jobs_is_set(monkeypatch):
    sent = []

    def parallel(n_jobs):
        sent.append(n_jobs)
        return lambda calls: [call.function(*arguments) for call, arguments, _ in calls]

    monkeypatch.setattr(_engine, "Parallel", parallel)
    monkeypatch.setattr(_engine, "PROCESS_START_SECONDS", 0)
    monkeypatch.setattr(_engine, "PROCESS_FIT_SECONDS", 0)
    pipeline = before_model(preprocessing.MinMaxScaler())
    expected = cross_val_predict(pipeline, X, CODES, method="predict_proba")
    assert not sent
    found = cross_val_predict(pipeline, X, CODES, method="predict_proba", n_jobs=5)
    assert sent == [5]
    assert_array_equal(found, expected)
