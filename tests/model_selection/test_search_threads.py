"""A search's threads: what they inherit, how many tables they hold, and how they stop."""

import threading
import time
import warnings
import weakref

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastml.compose import ColumnTransformer
from fastml.ensemble import GradientBoostingRegressor, RandomForestClassifier
from fastml.linear_model import LassoCV, Ridge
from fastml.model_selection import GridSearchCV, _balance, _engine, cross_val_score, cross_validate
from fastml.model_selection._seeds import seeded_clone
from fastml.naive_bayes import GaussianNB
from fastml.neighbors import KNeighborsClassifier
from fastml.neural_network._epochs import keep_model_on_interrupt
from fastml.preprocessing import TargetEncoder
from fastml_kernels.runtime.threads import check_interrupt, thread_count
from tests.model_selection.test_searches import CODES, SMOOTHING, VALUES, X


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(_balance, "default_threads", lambda: 2)


def before_each_fit(monkeypatch, action):
    fit = GaussianNB.fit

    def watched(self, X, y):
        action(X)
        return fit(self, X, y)

    monkeypatch.setattr(GaussianNB, "fit", watched)


def test_the_same_bits_on_any_number_of_threads():
    def scores(n_jobs):
        np.random.seed(0)  # noqa: NPY002
        grid = {"n_estimators": [2, 4], "max_features": [1, 2]}
        search = GridSearchCV(RandomForestClassifier(), grid, scoring="neg_log_loss", n_jobs=n_jobs)
        return search.fit(X, CODES).cv_results_["mean_test_score"]

    for n_jobs in (2, 7, None):
        assert_array_equal(scores(n_jobs), scores(1))


@pytest.mark.parametrize(("y", "kind"), [(CODES, StratifiedKFold), (VALUES, KFold)])
def test_a_target_encoder_shuffles_alike_on_any_number_of_threads(y, kind):
    pipeline = make_pipeline(TargetEncoder(), Ridge())

    def results(n_jobs):
        np.random.seed(0)  # noqa: NPY002
        return cross_validate(pipeline, X.round(), y, n_jobs=n_jobs, return_estimator=True)

    alone, together = results(1), results(5)
    assert_array_equal(together["test_score"], alone["test_score"])
    splitters = [fitted[0].cv for fitted in together["estimator"]]
    assert {type(splitter) for splitter in splitters} == {kind}
    assert len({splitter.random_state for splitter in splitters}) == 5


def test_what_lies_inside_a_seeded_model_is_seeded_too():
    lasso = seeded_clone(LassoCV(cv=KFold(shuffle=True), random_state=0), (0,), VALUES)
    booster = seeded_clone(GradientBoostingRegressor(init=LassoCV()), (0,), VALUES)
    assert lasso.random_state == 0
    assert None not in (lasso.cv.random_state, booster.init.random_state)


def test_threads_have_the_callers_settings(monkeypatch):
    both, seen = threading.Barrier(2, timeout=60), []

    def look(_):
        both.wait()
        with pytest.raises(UserWarning):
            warnings.warn("as an error", stacklevel=1)
        seen.append((sklearn.get_config()["working_memory"], np.geterr()["under"]))

    before_each_fit(monkeypatch, look)
    with (
        warnings.catch_warnings(action="error"),
        sklearn.config_context(working_memory=7),
        np.errstate(under="print"),
    ):
        filters = list(warnings.filters)
        cross_val_score(GaussianNB(), X, CODES, cv=2, n_jobs=2, error_score="raise")
        assert warnings.filters == filters
    assert seen == [(7, "print")] * 2


def test_a_users_metric_never_runs_twice_at_once():
    running, threads = threading.Lock(), set()

    def metric(y_true, y_pred):
        assert running.acquire(blocking=False)
        threads.add(threading.current_thread())
        time.sleep(0.002)
        running.release()
        return 1

    options = {"scoring": make_scorer(metric), "error_score": "raise", "cv": 8}
    cross_val_score(GaussianNB(), X, CODES, **options)
    assert threads == {threading.current_thread()}
    cross_val_score(GaussianNB(), X, CODES, n_jobs=4, **options)


def test_threads_take_turns_where_scikit_learn_resets_the_filters(monkeypatch):
    running, reset = threading.Lock(), warnings.resetwarnings

    def reset_slowly():
        assert running.acquire(blocking=False)
        time.sleep(0.01)
        reset()
        running.release()

    monkeypatch.setattr(warnings, "resetwarnings", reset_slowly)
    columns = ColumnTransformer([("first", "passthrough", [0])])
    pipeline = make_pipeline(columns, GaussianNB())
    cross_val_score(pipeline, X, CODES, cv=4, n_jobs=4, error_score="raise")


@pytest.mark.parametrize(("n_jobs", "room", "n_held"), [(2, 99, 2), (6, 3, 3), (6, 0, 1)])
def test_only_the_folds_in_flight_are_held(monkeypatch, n_jobs, room, n_held):
    monkeypatch.setattr(_engine, "TABLES_AT_ONCE", room * X.nbytes)
    tables, counts = weakref.WeakValueDictionary(), []

    def count(table):
        tables[id(table)] = table
        counts.append(len(tables))

    before_each_fit(monkeypatch, count)
    GridSearchCV(GaussianNB(), SMOOTHING, cv=KFold(12), n_jobs=n_jobs, refit=False).fit(X, CODES)
    assert max(counts) == n_held


def test_a_step_that_widens_its_table_is_not_fitted_on_every_fold_at_once(monkeypatch):
    monkeypatch.setattr(_engine, "TABLES_AT_ONCE", 40 * X.nbytes)
    outputs, counts = weakref.WeakValueDictionary(), []

    def widened(table):
        output = np.tile(table, 20)
        if len(table) > len(X) / 2:
            outputs[id(output)] = output
            counts.append(len(outputs))
        return output

    pipeline = make_pipeline(FunctionTransformer(widened), GaussianNB())
    cross_val_score(pipeline, X, CODES, cv=KFold(12), n_jobs=32)
    assert max(counts) == 2


def test_a_paths_query_ends_with_it(monkeypatch):
    queries, counts = weakref.WeakValueDictionary(), []
    nearest = KNeighborsClassifier._nearest

    def watched(self, *arguments):
        counts.append(len(queries))
        found = nearest(self, *arguments)
        queries[id(found.rows)] = found.rows
        return found

    monkeypatch.setattr(KNeighborsClassifier, "_nearest", watched)
    grid = {"n_neighbors": [1, 2], "leaf_size": [5, 6, 7]}
    GridSearchCV(KNeighborsClassifier(), grid, cv=2, n_jobs=1).fit(X, CODES)
    assert counts == [0] * 6


def test_a_paths_models_are_dropped_once_scored(monkeypatch):
    n_fitted = []

    def path(cls, candidates, X, y):
        for candidate in candidates:
            candidate.fit(X, y)
            n_fitted.append(sum(hasattr(each, "classes_") for each in candidates))
            yield candidate

    monkeypatch.setattr(KNeighborsClassifier, "_fit_path", classmethod(path))
    GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 2, 3]}, cv=2).fit(X, CODES)
    assert n_fitted == [1] * 6


@pytest.mark.parametrize(
    ("n_cores", "n_busy", "n_fits", "n_alone"),
    [(2, 2, 5, 1), (2, 2, 6, 0), (8, 8, 5, 5), (32, 30, 5, 5), (32, 2, 5, 1), (32, 30, 30, 0)],
)
def test_fits_that_would_leave_cores_idle_run_alone(monkeypatch, n_cores, n_busy, n_fits, n_alone):
    class Clock:
        seconds = 0

        def perf_counter(self):
            return self.seconds

        def process_time(self):
            return n_busy * self.seconds

    def fit(_):
        clock.seconds += 1
        return thread_count(2) > 1

    monkeypatch.setattr(_balance, "time", clock := Clock())
    monkeypatch.setattr(_balance, "default_threads", lambda: n_cores)
    assert sum(_balance.balanced_map(fit, range(n_fits), n_cores)) == n_alone


def test_ctrl_c_stops_every_thread(monkeypatch):
    both, stopped = threading.Barrier(2, timeout=60), []

    def endless(_):
        try:
            both.wait()
            if threading.current_thread() is threading.main_thread():
                raise KeyboardInterrupt
            while True:
                check_interrupt()
        finally:
            stopped.append(True)

    before_each_fit(monkeypatch, endless)
    search = GridSearchCV(GaussianNB(), SMOOTHING, cv=2, n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, CODES)
    assert len(stopped) == 2
    assert not hasattr(search, "n_splits_")


def test_a_network_does_not_swallow_ctrl_c(monkeypatch):
    def interrupted(_):
        with keep_model_on_interrupt(has_model=lambda: True):
            raise KeyboardInterrupt

    before_each_fit(monkeypatch, interrupted)
    with pytest.raises(KeyboardInterrupt):
        cross_val_score(GaussianNB(), X, CODES, n_jobs=1)
