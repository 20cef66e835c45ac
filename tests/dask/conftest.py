import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def no_cluster_unless_asked():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture(params=["distributed", "threads"])
def scheduler(request, no_cluster_unless_asked):
    if request.param == "distributed":
        request.getfixturevalue("cluster")
    with dask.config.set(scheduler=request.param):
        yield
