"""Our own LLVM code for ranges, indexing and large named tuples means what Python's does."""

import itertools
import os
from typing import NamedTuple

import numpy as np
import pytest

from fastml_kernels.runtime.compilation import inline, kernel, subroutine


@kernel
def _digest_of_range(start, stop, step):
    total, last = 0, -99
    for last in range(start, stop, step):
        total = 31 * total + last + 100
    return total, last


def test_ranges():
    for bounds in itertools.product(range(-4, 5), range(-4, 5), (-5, -2, -1, 1, 2, 3)):
        assert _digest_of_range(*bounds) == _digest_of_range.py_func(*bounds)
    with pytest.raises(ValueError, match="must not be zero"):
        _digest_of_range(0, 3, 0)


@kernel
def _views(cube, i, start, stop):
    rows, part = cube[i, start:stop], cube[i][-1, start:]
    first = rows[0, -1] if len(rows) else -1
    return first, rows.size, rows.strides[0], part.shape[0], len(cube[:stop]), cube[i, -1, i]


def test_views_and_negative_indices():
    cube = np.arange(60).reshape(3, 4, 5)
    for indices in itertools.product(range(-3, 3), range(-7, 8), range(-7, 8)):
        assert _views(cube, *indices) == _views.py_func(cube, *indices)


@kernel
def _set_square(matrix, i, j, number):
    matrix[i, j] = number**2


def test_a_stored_number_takes_the_arrays_dtype():
    matrix = np.zeros((2, 3), np.int16)
    _set_square(matrix, -1, np.uint8(1), -2.5)
    assert matrix.tolist() == [[0, 0, 0], [0, 6, 0]]


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="bounds are not checked")
@pytest.mark.parametrize(("i", "j"), [(2, 0), (-3, 0), (0, 3)])
def test_bounds_are_checked(i, j):
    with pytest.raises(IndexError):
        _set_square(np.zeros((2, 3), np.int16), i, np.uint8(j), -2.5)


class Large(NamedTuple):
    number: int
    arrays: tuple[np.ndarray, ...]


@inline
def _next(large):
    return Large(large.number + 1, large.arrays)


@subroutine
def _note(large):
    large.arrays[-1][large.number] += 1
    return large.number


@kernel
def _follow(large):
    total, current = 0, large
    for _ in range(3):
        following = _next(current)
        total = 100 * total + 10 * _note(following) + _note(current)
        current = following
    return total


def test_a_tuple_in_memory_keeps_its_value_when_the_next_turn_makes_another():
    large = Large(0, tuple(np.zeros(4) for _ in range(8)))
    assert _follow(large) == 102132
    assert large.arrays[-1].tolist() == [1, 2, 2, 1]


@kernel
def _note_length(array, is_wanted):
    chosen = array if is_wanted else None
    if chosen is not None:
        chosen[0] = len(chosen)


def test_an_array_that_may_be_none():
    array = np.zeros(3)
    _note_length(array, False)
    assert array[0] == 0
    _note_length(array, True)
    assert array[0] == 3
