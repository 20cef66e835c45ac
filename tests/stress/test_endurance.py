"""Many threads, forks among them, joblib's workers, and a thousand fits."""

import gc
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import pytest
from joblib.externals.loky import get_reusable_executor

from fastml_kernels.runtime import threads
from tests.estimators import assert_same
from tests.processes import in_fork
from tests.stress.capped import Probe, assert_no_faults, mapped_bytes
from tests.stress.subjects import SUBJECTS, for_each

N_THREADS = 16


def crowd(subject):
    """Threads put their own first questions to one model, while others fit their own models."""
    (X, y), model, alone = subject.data, subject.fitted(), subject.fitted()
    barrier = threading.Barrier(N_THREADS)
    jobs = [partial(subject.ask, X=X[i : 3 * i + 20]) for i in range(N_THREADS - 4)]
    jobs += [lambda _, i=i: subject.outcome(X[i:], y if y is None else y[i:]) for i in range(4)]
    expected = [job(alone) for job in jobs]

    def run(job):
        barrier.wait()
        return job(model)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(N_THREADS) as pool:
        patch.setattr(threads, "WORK_PER_THREAD", 100)  # so that they compete for the pool too
        sys.setswitchinterval(1e-5)
        for found, own in zip(pool.map(run, jobs), expected, strict=True):
            assert_same(found, own)


def fork_beside_a_fit(subject):
    """The child has a copy of every lock that the other thread held, but not that thread."""
    model, is_over = subject.fitted(), threading.Event()

    def keep_fitting():
        while not is_over.is_set():
            subject.outcome(*subject.data)
            subject.ask(model, subject.data[0])

    def in_child():
        return subject.outcome(*subject.data), subject.ask(model, subject.data[0])

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_fitting)
        try:
            for found in (found for _ in range(3) for found in in_fork(in_child)):
                assert_same(found, subject.expected)
        finally:
            is_over.set()
        busy.result()


@for_each(lambda subject: True)
def test_threads_and_forks(subject):
    assert_no_faults(Probe(f.__name__, partial(f, subject), 20) for f in (crowd, fork_beside_a_fit))


def in_worker(place, model, X, y):
    warnings.simplefilter("ignore")
    subject = SUBJECTS[place]
    return subject.ask(model, X), subject.fit(subject.new(), X, y)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_joblib_workers():
    """Every array, a fitted one too, arrives as a read-only memory map. Models travel both ways."""
    jobs = [joblib.delayed(in_worker)(i, s.fitted(), *s.data) for i, s in enumerate(SUBJECTS)]
    try:
        results = joblib.Parallel(2, max_nbytes=0)(jobs)
    finally:
        get_reusable_executor().shutdown()
    for subject, (found, model) in zip(SUBJECTS, results, strict=True):
        assert_same(found, subject.expected)
        assert_same(subject.ask(model, subject.data[0]), subject.expected)


def holdings():
    gc.collect()
    sys._clear_type_cache()  # it keeps up to 4,096 names of attributes alive
    files = len(os.listdir("/proc/self/fd"))
    return sys.getallocatedblocks(), mapped_bytes(), files + threading.active_count()


def repeated_fits(subject, n_fits=1000):
    (X, y), model = subject.data, subject.new()
    X, y = X[:24], y if y is None else y[:24]

    def after(count):
        for _ in range(count):
            subject.fit(model, X.copy(), y)
        return holdings()

    gc.freeze()  # collecting what the parent left would take longer than the fits
    before = after(n_fits // 10)  # Python's own caches fill up
    objects, size, handles = (b - a for a, b in zip(before, after(n_fits), strict=True))
    assert objects < n_fits / 2, f"{objects} more objects"
    assert size < 2**21, f"{size} more bytes"
    assert handles <= 0, f"{handles} more files and threads"


@for_each(sampled=())
def test_a_thousand_fits_leave_nothing_behind(subject):
    assert_no_faults([Probe("fits", partial(repeated_fits, subject), 300)])
