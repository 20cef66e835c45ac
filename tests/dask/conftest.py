import gc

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
        callbacks = list(gc.callbacks)
        yield client
        gc.callbacks[:] = callbacks  # each test clears them, and the scheduler must find its own


@pytest.fixture(autouse=True)
def no_cluster_unless_asked():
    # Dask would choose a cluster's shuffle as long as another test's client is open.
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


@pytest.fixture(params=["distributed", "threads"])
def scheduler(request, no_cluster_unless_asked):
    if request.param == "distributed":
        request.getfixturevalue("cluster")
    shuffle = "p2p" if request.param == "distributed" else "disk"
    with dask.config.set({"scheduler": request.param, "dataframe.shuffle.method": shuffle}):
        yield
