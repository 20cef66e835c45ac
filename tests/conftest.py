import gc
import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests import ordering, sweeps

# An example's first call compiles, so there is no deadline.
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("full", settings.get_profile("quick"), max_examples=300)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The idle threads of OpenBLAS, and of scikit-learn's OpenMP, would spin on the core that the other
# test process needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    sweeps.mark_unsampled(items)  # before pytest selects by marks
    yield
    items.sort(key=ordering.position)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _no_garbage_callbacks():
    """Hypothesis leaves one for its deadlines, and Python drops a Ctrl-C that lands in it."""
    gc.callbacks.clear()


@pytest.fixture(autouse=True)
def _collect_only_new_garbage():
    """The compiler keeps millions of objects, which each full collection would scan for seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed_the_global_generator():
    """`random_state=None` draws from it, and no test may depend on those that ran before."""
    np.random.seed(0)  # noqa: NPY002
