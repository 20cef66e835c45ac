"""The vector operations. CI also runs this file for other targets, and with bounds checks."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml_kernels.registry.runtime import vector_exp, vector_exp2, vector_log
from fastml_kernels.runtime import simd
from fastml_kernels.runtime.compilation import kernel

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_within_two_ulps(function, exact, x):
    if np.dtype(np.longdouble).itemsize == x.itemsize:
        pytest.skip("This system has no wider float for the exact values.")
    with np.errstate(all="ignore"):
        expected, found = exact(x.astype(np.longdouble)), function(x)
        rounded = expected.astype(x.dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found[finite] - expected[finite]) <= 2 * np.spacing(abs(rounded[finite]))).all()


@each_float
def test_exp_over_the_whole_range(dtype):
    limit = 1.2 * np.log(np.finfo(dtype).max)
    x = [*np.linspace(-limit, limit, 100_001), 0, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
    assert_within_two_ulps(vector_exp, np.exp, np.array(x, dtype))


@each_float
def test_decay_over_its_whole_range(dtype):
    end = np.finfo(dtype).minexp + 29
    x = np.array([*np.linspace(end + 0.01, 0, 100_001), -1e-30], dtype)
    assert_within_two_ulps(vector_exp2, np.exp2, x)
    assert vector_exp2(np.array([0, -3, end, -1e30, -np.inf], dtype)).tolist() == [
        1,
        1 / 8,
        0,
        0,
        0,
    ]


@each_float
def test_log_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    wide = 2 ** np.linspace(info.minexp - info.nmant, info.maxexp - 0.01, 50_001)
    x = [*wide, *np.linspace(0.5, 2, 50_001), 1, 1 + info.eps, 0, -0.0, -1, np.inf, -np.inf, np.nan]
    assert_within_two_ulps(vector_log, np.log, np.array(x, dtype))


@kernel
def keep_positive(values, kept):
    count, width = 0, simd.strip_lanes(values)
    for i in range(0, len(values), width):
        x = simd.load_masked(values, i, width, len(values) - i)
        count = simd.append(kept, count, x, x > 0)
    return count


@each_float
def test_append_and_partial_loads(dtype, random):
    for size in range(70):
        values, kept = random.normal(size=size + 32).astype(dtype), np.empty(size + 32, dtype)
        count = keep_positive(values[:size], kept)
        assert_array_equal(kept[:count], values[:size][values[:size] > 0])


@kernel
def to_floats(values, out):
    width = simd.lanes(out)
    for i in range(0, len(values), width):
        simd.store(out, i, simd.convert(simd.load(values, i, width), out))


def test_int64_rounds_to_the_nearest_float(random):
    values = random.integers(-(2**63), 2**63, 4096) >> random.integers(64, size=4096)
    values[:8] = 0, -1, 2**63 - 1, -(2**63), 2**53 + 1, 2**53 + 3, -(2**32), 2**32 - 1
    to_floats(values, out := np.empty(len(values)))
    assert_array_equal(out, values.astype(float))


@kernel
def copy_vector(source, i, target, j):
    simd.store(target, j, simd.load(source, i, 4))


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="bounds are not checked")
@pytest.mark.parametrize(("i", "j"), [(5, 0), (0, 5), (-1, 0), (0, -1)])
def test_raw_loads_and_stores_are_checked(i, j):
    source, target = np.zeros((2, 24))[:, 8:16]
    copy_vector(source, 4, target, 4)
    with pytest.raises(IndexError):
        copy_vector(source, i, target, j)
