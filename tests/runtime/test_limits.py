"""The limits on threads and memory that come from outside: variables, cgroups, other libraries."""

import math

import pytest
from threadpoolctl import threadpool_limits

from fastml import thread_limit
from fastml_kernels.runtime import capacity, cgroups, thread_limits, threads
from fastml_kernels.runtime.threads import thread_count
from tests.processes import run_python


@pytest.fixture
def sixteen_cores(monkeypatch):
    for module in (threads, thread_limits):
        monkeypatch.setattr(module, "granted_cores", lambda: 16)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "")


def test_the_least_limit_wins(sixteen_cores, monkeypatch):
    assert [thread_count(n) for n in (None, 3, 20, -1, -2, -99)] == [16, 3, 20, 16, 15, 1]
    assert thread_count(None, work=1000) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", " 8,2")
    assert thread_count(None) == 8
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    with thread_limit(4), thread_limit(5):
        assert (thread_count(None), thread_count(7)) == (4, 7)
    assert thread_count(None) == 6
    with pytest.raises(ValueError, match="at least 1"), thread_limit(0):
        pass


def test_threadpoolctl_limits_the_pool(sixteen_cores):
    with threadpool_limits(3):
        with threadpool_limits(1, "openmp"):
            assert (thread_count(None), thread_count(2)) == (1, 2)
        with threadpool_limits(1, "blas"):
            assert thread_count(None) == 3
    assert thread_count(None) == 16


def test_threadpoolctl_limits_a_first_use():
    code = """
        import numpy, fastml, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            from fastml_kernels.runtime.threads import thread_count
            print(thread_count(None))
    """
    assert run_python(code) == "1"


@pytest.mark.parametrize(("users_own", "expected"), [(None, "16 16 1"), (1, "1 1 1")])
def test_a_local_dask_cluster_limits_only_its_workers(users_own, expected):
    code = """
        from distributed import Client

        def count():
            from fastml_kernels.runtime import thread_limits
            thread_limits.granted_cores = lambda: 16
            return thread_limits.default_threads()

        with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
            while_open, on_worker = count(), client.submit(count).result()
        print(while_open, count(), on_worker)
    """
    assert run_python(code, OMP_NUM_THREADS=users_own, NUMBA_NUM_THREADS=None) == expected


SLURM_V2 = (
    "0::/slurm/job_7/step_0",
    ["/ {}/all rw - cgroup2 cgroup2 rw"],
    {
        "all/slurm/memory.max": "max",
        "all/slurm/job_7/memory.max": "5000",
        "all/slurm/job_7/step_0/memory.max": "9000",
        "all/slurm/job_7/cpu.max": "max 100000",
        "all/slurm/job_7/step_0/cpu.max": "50000 100000",
        "all/slurm/job_8/memory.max": "1",
    },
)
SYSTEMD_V1 = (
    "4:memory:/a:b.service\n2:cpuset:/other\n1:cpu,cpuacct:/a:b.service\n0::/",
    ["/ {}/memory rw - cgroup cgroup rw,memory", "/ {}/cpu rw shared:9 - cgroup x rw,cpu,cpuacct"],
    {
        "memory/memory.limit_in_bytes": "9223372036854771712",
        "memory/a:b.service/memory.limit_in_bytes": "5000",
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "100000",
        "cpu/a:b.service/cpu.cfs_quota_us": "50000",
        "cpu/a:b.service/cpu.cfs_period_us": "100000",
    },
)
CONTAINER = (
    "0::/docker/abc",
    ["/docker/abc {}/all ro - cgroup2 cgroup rw"],
    {"all/memory.max": "5000", "all/cpu.max": "50000 100000"},
)


@pytest.mark.parametrize(("own", "mounts", "files"), [SLURM_V2, SYSTEMD_V1, CONTAINER])
def test_limits_come_from_the_own_cgroup(own, mounts, files, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert cgroups.memory_max() == cgroups.cpu_quota() == math.inf
    mountinfo = "\n".join(f"30 20 0:26 {mount.format(tmp_path)}" for mount in mounts)
    for name, text in {"cgroup": own, "mountinfo": mountinfo, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert capacity.memory_limit.__wrapped__() == 5000
    assert (cgroups.cpu_quota(), thread_limits.granted_cores.__wrapped__()) == (0.5, 1)
