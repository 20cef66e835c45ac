import pytest


@pytest.fixture(params=["memory", "dask"])
def container(request):
    """Return a function that leaves X in memory, or makes it a Dask array of two chunks."""
    if request.param == "memory":
        return lambda X: X
    arrays = pytest.importorskip("dask.array")
    return lambda X: arrays.from_array(X, (len(X) // 2 + 1, -1))
