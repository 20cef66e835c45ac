import gc

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def workers():
    """Two processes, which take ten seconds to start and to import what tasks need."""
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local_cluster:
        callbacks = list(gc.callbacks)
        yield local_cluster
        gc.callbacks[:] = callbacks  # each test clears them, and the scheduler must find its own


@pytest.fixture(scope="module")
def cluster(workers):
    with Client(workers) as client:
        yield client


@pytest.fixture(autouse=True)
def no_cluster_unless_asked():
    # Dask would choose a cluster's shuffle as long as another test's client is open.
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


# In `make test`, only the tests that ask for `cluster` itself run on one.
@pytest.fixture(params=["threads", pytest.param("distributed", marks=pytest.mark.unsampled)])
def scheduler(request, no_cluster_unless_asked):
    if request.param == "distributed":
        request.getfixturevalue("cluster")
    shuffle = "p2p" if request.param == "distributed" else "disk"
    with dask.config.set({"scheduler": request.param, "dataframe.shuffle.method": shuffle}):
        yield
