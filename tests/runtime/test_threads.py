import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import sklearn
from threadpoolctl import threadpool_info, threadpool_limits

from fastml_kernels.runtime import blas, threads
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt, parallel_map
from tests.processes import CAN_FORK, in_fork


def meet(n_threads):
    """Return the threads' names, which is possible only if that many really run at once."""
    barrier = threading.Barrier(n_threads, timeout=60)
    return parallel_map(
        lambda _: (barrier.wait(), threading.get_ident())[1], range(n_threads), n_threads
    )


def test_the_caller_works_beside_the_pool():
    assert threading.get_ident() in meet(3)


def test_a_forked_child_gets_its_own_pool():
    meet(3)
    assert len(set(in_fork(lambda: meet(3)))) == 3


def test_nested_calls_run_inline():
    def outer(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(9), 4)) == {
            threading.get_ident()
        }

    assert all(parallel_map(outer, range(4), 2))


def test_the_first_error_is_raised():
    def fail(i):
        time.sleep(0.02 * (i == 0))
        raise KeyError(i)

    with pytest.raises(KeyError, match="0"):
        parallel_map(fail, range(9), 3)


def test_an_interrupt_stops_the_helpers_before_it_is_raised():
    started, stopped = threading.Event(), []

    def work(_):
        if threading.current_thread().name != "fastml":
            started.wait(60)
            raise KeyboardInterrupt
        try:
            while True:
                started.set()
                check_interrupt()
        finally:
            stopped.append(True)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(work, range(2), 2)
    assert stopped == [True]


def test_an_interrupt_while_calling_the_helpers_stops_them_too(monkeypatch):
    offer, has_begun, has_ended = threads._pool.offer, threading.Event(), threading.Event()

    def interrupted_offer(*given):
        offer(*given)
        has_begun.wait(60)
        raise KeyboardInterrupt

    def work(_):
        has_begun.set()
        try:
            for _ in range(10_000):
                check_interrupt()
                time.sleep(0.001)
        finally:
            has_ended.set()

    monkeypatch.setattr(threads._pool, "offer", interrupted_offer)
    with pytest.raises(KeyboardInterrupt):
        parallel_map(work, range(2), 2)
    assert has_ended.is_set()


def test_the_pool_keeps_no_data_alive():
    items = [np.zeros(1) for _ in range(4)]
    watched = weakref.ref(items[0])
    parallel_map(lambda item: item, items, 2)
    del items
    gc.collect()
    assert watched() is None


def on_two_threads(function):
    barrier = threading.Barrier(2, timeout=60)
    return parallel_map(lambda _: (barrier.wait(), function())[1], range(2), 2)


def test_the_callers_settings_reach_the_helpers():
    def settings():
        return sklearn.get_config()["transform_output"], np.geterr()["over"]

    import_module("fastml._base")
    with sklearn.config_context(transform_output="pandas"), np.errstate(over="raise"):
        assert on_two_threads(settings) == [("pandas", "raise")] * 2
    assert on_two_threads(settings) == [settings()] * 2


class MockMKL(threading.local):
    internal_api, num_threads = "mkl", 8

    def set_num_threads(self, count):
        self.num_threads = count


def test_the_blas_guard_sets_a_per_thread_limit_on_each_thread(monkeypatch):
    mkl = MockMKL()
    monkeypatch.setattr(
        blas,
        "_libraries",
        lambda per_thread: [mkl] if blas._is_per_thread(mkl) == per_thread else [],
    )

    def visit():
        with single_threaded_blas:
            inside = mkl.num_threads
        return inside, mkl.num_threads

    with single_threaded_blas, ThreadPoolExecutor(1) as other:
        assert other.submit(visit).result() == (1, 8)
        assert visit() == (1, 1)
        assert on_two_threads(lambda: mkl.num_threads) == [1, 1]
    assert mkl.num_threads == 8


def blas_threads():
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}


def test_the_last_to_leave_the_blas_guard_restores_the_threads():
    if not blas_threads():
        pytest.skip("threadpoolctl does not know this BLAS.")
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with single_threaded_blas:
            entered.set()
            leave.wait(60)

    with threadpool_limits(2, "blas"):
        before, other = blas_threads(), threading.Thread(target=hold)
        with single_threaded_blas:
            other.start()
            entered.wait(60)
        assert blas_threads() == {1}
        if CAN_FORK:
            assert in_fork(blas_threads) == before
        leave.set()
        other.join()
        assert blas_threads() == before


def test_streams_depend_on_their_path_alone():
    draws = [stream(*path).random() for path in [(1,), (1, 0), (1, 1), (1, 0, 0), (2, 0), (1, 0)]]
    assert len(set(draws)) == 5
    assert draws[1] == draws[-1]


def test_a_lazy_attribute_is_made_once_among_threads():
    class Owner:
        @lazy
        def value(self):
            made.append(time.sleep(0.05))
            return len(made)

    owner, made = Owner(), []
    assert parallel_map(lambda _: owner.value, range(4), 4) == [1] * 4
