"""Every kernel agrees with its reference. CI also runs this file for other targets."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastml_kernels.registry import select
from fastml_kernels.registry.entry import DTYPES, SIZES, Entry

# All, unless `make test-arm` was given some names
ENTRIES = select(os.environ.get("TESTED_KERNELS", "").split())
each_entry = pytest.mark.parametrize(
    "entry",
    [pytest.param(e, id=e.name, marks=[pytest.mark.full] * e.is_variant) for e in ENTRIES],
)


def check(entry, arguments):
    error, agrees = entry.compare(entry.driver(*arguments), entry.reference(*arguments))
    assert agrees, error


@each_entry
@pytest.mark.parametrize(
    "dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.unsampled)]
)
def test_large_sample(entry, dtype):
    check(entry, entry.arguments(max(SIZES), dtype))


@pytest.mark.sweep
@each_entry
@settings(max_examples=settings().max_examples // 3)
@given(size=st.integers(1, 150), dtype=st.sampled_from(DTYPES), seed=st.integers(0, 1000))
def test_odd_sizes(entry, size, dtype, seed):
    check(entry, entry.arguments(size, dtype, seed))


@pytest.mark.parametrize(
    "wrong", [[1.0, 2.0 + 1e-9], [1.0, np.nan], [1.0], [[1.0, 2.0]], np.float32([1, 2.00001])]
)
def test_a_wrong_answer_is_noticed(wrong):
    entry, right = Entry("", None, None, None), np.array([1.0, 2.0])
    assert entry.compare((right, right), (right, right)) == (0, True)
    assert not entry.compare((right, np.array(wrong)), (right, right))[1]


@each_entry
@pytest.mark.parametrize("side", ["driver", "reference"])
def test_speed(benchmark, entry, side):
    """Run by `make bench`."""
    arguments = entry.arguments(max(SIZES), np.float64)
    expected, benchmark.group = entry.driver(*arguments), entry.name
    assert entry.compare(expected, benchmark(getattr(entry, side), *arguments))[1]
