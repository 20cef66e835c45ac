"""The same bits on any threads, after a fork, and a model that survives Ctrl-C."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastml_kernels.runtime import threads
from tests.estimators import answers, assert_same, for_each, has_twin, sample
from tests.processes import in_fork, interrupted

pytestmark = pytest.mark.sweep


@pytest.fixture
def job(case, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)  # so that small data is shared out
    X, y = sample(case, 13_000, 24)  # more than two blocks
    X = case.legal(X + np.random.default_rng(0).normal(0, 20, X.shape))  # so that order matters
    return lambda n_jobs: answers(case.new(n_jobs=n_jobs).fit(X, y), X[:700])


@for_each()
def test_any_number_of_threads(case, job):
    expected = job(1)
    for n_jobs in (2, 5, -1, None):
        assert_same(job(n_jobs), expected)


@for_each()
def test_under_python_threads(case, job):
    with ThreadPoolExecutor(3) as pool:
        results, expected = list(pool.map(job, [2, 2, 2])), job(1)
    for found in results:
        assert_same(found, expected)


@for_each()
def test_after_a_fork(case, job):
    expected = job(2)
    assert_same(in_fork(lambda: job(2)), expected)


@for_each(lambda case: case.slow_settings is not None, in_full=has_twin)
def test_ctrl_c_stops_long_work(case):
    X, y = sample(case._replace(most_rows=200_000), 200_000, 32)
    X = case.legal(np.random.default_rng(0).normal(size=X.shape))
    expected = answers(case.new().fit(X[:99], y[:99]), X[:99])
    # The timer starts with the work, whose kernels have been compiled by now or soon will be.
    timer = threading.Timer(0.5, _thread.interrupt_main)

    def work():
        timer.start()
        answers(case.new(n_jobs=2, **case.slow_settings).fit(X, y), X)

    with interrupted(case.estimator):
        work()
    assert_same(answers(case.new().fit(X[:99], y[:99]), X[:99]), expected)


@for_each(lambda case: case.name != "ValueDifferenceMetric")  # it only counts, once
@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_bar(case, verbose, capsys):
    X, y = sample(case)
    answers(case.new(verbose=verbose).fit(X, y), X)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "100%" in printed.err if verbose else printed.err == ""
