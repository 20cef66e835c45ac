"""Hamerly's bounds (2010), which let the assignment step skip the samples that cannot move.

Each sample has an upper bound u of the distance to its own centre, and a lower bound l of the
distance to every other centre. By the triangle inequality, when each centre c moves by shift_c,

    u ← u + shift_own        l ← l − max_{c ≠ own} shift_c

While u < l, the sample keeps its label. That test needs only the *margin* l − u, so one number is
stored for each sample.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.statistics import Members
from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import bits, load_masked, lowest_bit, store_masked, take

# The label of a sample before the first assignment step.
UNASSIGNED = -1
# The margins in one vector, and the margins whose tests are gathered in one 64-bit mask.
VECTOR_WIDTH = 8
MASK_WIDTH = 56


class Assignment(NamedTuple):
    """The nearest centre of each sample, and how much further every other centre is, at least."""

    labels: Ints  # int32
    margins: Floats


@inline
def shifts_to_decrements(shifts: Floats) -> None:
    """Overwrite shift_c with shift_c + max_{c' ≠ c} shift_c': what cluster c's margins lose."""
    largest = second_largest = 0.0
    for shift in shifts:
        second_largest = max(second_largest, min(shift, largest))
        largest = max(largest, shift)
    for c in range(len(shifts)):
        shifts[c] += second_largest if shifts[c] == largest else largest


@kernel
def samples_to_assign(
    stored: Assignment, start: int, stop: int, decrements: Floats, failed: Ints
) -> int:
    """Apply Hamerly's update, margins[i] −= decrements[labels[i]], and his test to `start:stop`.

    It writes the samples whose margin is not positive to the front of `failed`, and returns their
    number. `decrements` is (n_clusters,), or empty in the first step, when every sample fails.
    """
    labels, margins = stored
    if len(decrements) == 0:
        for i in range(stop - start):
            labels[np.uint64(start + i)] = UNASSIGNED
            failed[i] = start + i
        return stop - start
    n_failed = 0
    for first in range(start, stop, MASK_WIDTH):
        count = min(MASK_WIDTH, stop - first)
        passed = 0
        for i in range(0, count, VECTOR_WIDTH):
            decrement = take(decrements, load_masked(labels, first + i, VECTOR_WIDTH, count - i))
            margin = load_masked(margins, first + i, VECTOR_WIDTH, count - i) - decrement
            store_masked(margins, first + i, margin, count - i)
            passed |= bits(margin > 0) << i
        to_list = ~passed & first_bits(count)
        while to_list:
            failed[np.uint64(n_failed)] = first + lowest_bit(to_list)
            n_failed += 1
            to_list = without_lowest_bit(to_list)
    return n_failed


@inline
def _write_change(changes: Members, position: int, index: int, label: int, weight: float) -> None:
    changes.indices[position] = index
    changes.labels[position] = label
    changes.weights[position] = weight


@kernel
def store_assignment(
    indices: Ints, new: Assignment, stored: Assignment, sample_weight: Floats, changes: Members
) -> int:
    """Copy the new labels and margins to `stored[indices]`, and list the changes of membership.

    A relabelled sample joins its new cluster with its weight, and leaves its old one with the
    negative. It returns the number of entries that it wrote to `changes`, (2·len(indices),).
    """
    n_changes = 0
    for i in range(len(indices)):
        index = np.uint64(indices[i])
        old_label, new_label = stored.labels[index], new.labels[i]
        stored.labels[index] = new_label
        stored.margins[index] = new.margins[i]
        if old_label != new_label:
            _write_change(changes, n_changes, indices[i], new_label, sample_weight[index])
            n_changes += 1
            if old_label != UNASSIGNED:
                _write_change(changes, n_changes, indices[i], old_label, -sample_weight[index])
                n_changes += 1
    return n_changes


def changes_of(
    indices: Ints, new: Assignment, stored: Assignment, sample_weight: Floats
) -> Members:
    """Store the new assignment of some samples, and return their changes of membership."""
    capacity = 2 * len(indices)
    changes = Members(
        np.empty(capacity, np.int64), np.empty(capacity, np.int32), np.empty(capacity)
    )
    count = store_assignment(indices, new, stored, sample_weight, changes)
    return Members(changes.indices[:count], changes.labels[:count], changes.weights[:count])
