"""Loops that threads claim inside a kernel, and passes over rows that are built on them."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from fastml_kernels.data import rows
from fastml_kernels.data.chunks import sum_over_chunks
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.runtime import parallel
from fastml_kernels.runtime.arrays import dense, frozen
from fastml_kernels.runtime.atomics import atomic_add, atomic_load, yield_core
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import parallel_for, team_of
from tests.processes import needs_fork, run_python


@inline
def _count(index, thread, counts, threads):
    counts[index] += 1
    threads[index] = thread


@inline
def _count_row(index, thread, team, counts, threads):
    parallel_for(team, counts.shape[1], _count, (counts[index], threads[index]))


@kernel
def count_nested(team, counts, threads, n_rounds):
    for _ in range(n_rounds):
        parallel_for(team, len(counts), _count_row, (team, counts, threads))


@inline
def _meet(index, thread, arrived, threads):
    threads[index] = thread
    atomic_add(arrived, 1)
    for _ in range(20_000_000):
        if atomic_load(arrived) == len(threads):
            break
        yield_core()


@kernel
def meet(team, arrived, threads):
    parallel_for(team, len(threads), _meet, (arrived, threads))


def counted(n_threads, shape, n_rounds=300):
    counts, threads = np.zeros((2, *shape), np.int64)
    count_nested(team_of(n_threads), counts, threads, n_rounds)
    return (counts == n_rounds).all() and threads.max(initial=0) < n_threads


def all_meet(n_threads):
    threads = np.zeros(n_threads, np.int64)
    meet(team_of(n_threads), np.zeros(1, np.int64), threads)
    return sorted(threads) == list(range(n_threads))


@pytest.mark.parametrize("shape", [(0, 3), (1, 50), (2, 1), (50, 3)])
def test_each_task_runs_once_on_a_thread_of_the_team(shape):
    assert all(counted(n_threads, shape) for n_threads in (5, 1, 2))


def test_workers_sleep_when_idle_and_wake_for_a_loop():
    assert all_meet(4)
    are_asleep = parallel._pool.state[parallel.WORKERS + 1 : parallel.WORKERS + 4, 0]
    deadline = time.monotonic() + 60
    while not are_asleep.all() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert are_asleep.all()
    assert all_meet(4)


def test_python_threads_may_run_loops_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda i: counted(2 + i % 3, (20, 5)), range(24)))


@needs_fork
def test_a_forked_child_has_workers_of_its_own_and_the_parent_exits_cleanly():
    code = """
        import os
        from tests.runtime.test_parallel import all_meet
        assert all_meet(3)
        if not os.fork():
            os._exit(0 if all_meet(3) else 1)
        print(os.wait()[1], all_meet(3))
    """
    assert run_python(code).split() == ["0", "True"]


@inline
def _add_rows(start, stop, thread, sums, X, sample_weight, visits):
    for i in range(start, stop):
        visits[i] += 1
        for j in range(len(sums)):
            sums[j] += sample_weight[i] * X[i, j]


@kernel
def add_rows(chunks, X, sample_weight, visits):
    sum_over_chunks(chunks, _add_rows, (X, sample_weight, visits))


def add_block(block, chunks):
    add_rows(chunks, frozen(dense(block.X)), block.sample_weight, block.per_row("visits", np.int64))


@pytest.mark.parametrize("n_features", [3, 300])
def test_sums_have_the_same_bits_for_any_threads_blocks_and_container(
    random, monkeypatch, n_features
):
    X, weights = random.normal(size=(5003, n_features)), random.random(5003)
    work = 200 * X.size
    block, chunks = ArrayRows(X, weights, 1).in_one_block(n_features, work)
    add_block(block, chunks)
    assert chunks.chunk_rows < len(X) / 8
    np.testing.assert_allclose(chunks.total, weights @ X, atol=1e-10)

    monkeypatch.setattr(rows, "MAX_CALL_ROWS", 2000)
    for container, n_jobs in [(np.asarray, 3), (np.asfortranarray, 2), (sparse.csr_array, 1)]:
        source = ArrayRows(container(X), weights, n_jobs)
        for _ in range(4):  # the later passes read a converted copy
            found = source.sum_chunks(add_block, n_features, work)
            np.testing.assert_array_equal(found, chunks.total)
        assert source.total(lambda block: block.per_row("visits").sum(), 0) == 4 * len(X)
        assert source.pop_per_row("visits").tolist() == [4] * len(X)
