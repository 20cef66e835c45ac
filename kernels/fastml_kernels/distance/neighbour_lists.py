"""Lists of neighbours in CSR form, and their order: by distance, and equal distances by index."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline, kernel

# Lists up to this long are ordered by insertion, which mispredicts fewer branches than a heap.
MAX_INSERTION_LENGTH = 32


class NeighbourLists(NamedTuple):
    """The neighbours of query q are the entries `starts[q]:starts[q + 1]` of the other arrays."""

    starts: Ints
    indices: Ints
    distances: Floats  # or reduced distances, while a search is under way

    def where(self, keep: Any) -> "NeighbourLists":
        """Return the lists without the entries where `keep` is false."""
        dropped = np.flatnonzero(~keep)
        if len(dropped) == 0:
            return self
        starts = self.starts - np.searchsorted(dropped, self.starts)
        return NeighbourLists(starts, self.indices[keep], self.distances[keep])

    def within_radii(self, radii: Floats) -> "NeighbourLists":
        """Return the entries whose distance is at most their query's radius."""
        return self.where(self.distances <= np.repeat(radii, np.diff(self.starts)))

    def sorted_by_index(self) -> "NeighbourLists":
        """Return the lists with each one's entries in the order of their indices."""
        shape = len(self.starts) - 1, self.indices.max(initial=0) + 1
        matrix = sparse.csr_array((self.distances, self.indices, self.starts), shape)
        matrix.sort_indices()
        return NeighbourLists(self.starts, matrix.indices.astype(np.int64, copy=False), matrix.data)


def lists_of_graph(graph: Matrix) -> NeighbourLists:
    """Return a copy of the rows of a CSR matrix of distances."""
    return NeighbourLists(
        starts=graph.indptr.astype(np.int64),
        indices=graph.indices.astype(np.int64),
        distances=graph.data.astype(np.float64),
    )


@inline
def ranks_after(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    """Return whether (distance, index) > (other_distance, other_index).

    The outcome cannot be predicted, so this uses `|` and `&`, which do not branch.
    """
    return (distance > other_distance) | ((distance == other_distance) & (index > other_index))


@inline
def _larger_child(distances: Floats, indices: Ints, left: int) -> int:
    """Return `left` or `left + 1`. Adding the comparison avoids an unpredictable branch."""
    right = left + 1
    return left + ranks_after(distances[right], indices[right], distances[left], indices[left])


@inline
def sift_down(
    distances: Floats, indices: Ints, position: int, size: int, distance: float, index: int
) -> None:
    """Replace the entry at `position` of a max-heap of `size` entries, and restore the heap."""
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child = _larger_child(distances, indices, child)
        if not ranks_after(distances[child], indices[child], distance, index):
            break
        distances[position], indices[position] = distances[child], indices[child]
        position = child
    distances[position], indices[position] = distance, index


@inline
def _heapsort(distances: Floats, indices: Ints) -> None:
    size = len(indices)
    for position in range(size // 2 - 1, -1, -1):
        sift_down(distances, indices, position, size, distances[position], indices[position])
    for last in range(size - 1, 0, -1):
        distance, index = distances[last], indices[last]
        distances[last], indices[last] = distances[0], indices[0]
        sift_down(distances, indices, 0, last, distance, index)


@inline
def _insertion_sort(distances: Floats, indices: Ints) -> None:
    size = len(indices)
    # A short heap of `NeighbourHeaps` is in descending order, so reversing it nearly sorts it.
    for i in range(size // 2):
        j = size - 1 - i
        distances[i], distances[j] = distances[j], distances[i]
        indices[i], indices[j] = indices[j], indices[i]
    for i in range(1, size):
        distance, index = distances[i], indices[i]
        j = i
        while j > 0 and ranks_after(distances[j - 1], indices[j - 1], distance, index):
            distances[j], indices[j] = distances[j - 1], indices[j - 1]
            j -= 1
        distances[j], indices[j] = distance, index


@kernel
def sort_by_distance(lists: NeighbourLists) -> None:
    """Sort each list in place by (distance, index): by heapsort, or by insertion if it is short."""
    for q in range(len(lists.starts) - 1):
        distances = lists.distances[lists.starts[q] : lists.starts[q + 1]]
        indices = lists.indices[lists.starts[q] : lists.starts[q + 1]]
        if len(indices) > MAX_INSERTION_LENGTH:
            _heapsort(distances, indices)
        else:
            _insertion_sort(distances, indices)


@kernel
def _counting_sort(keys: Ints, indices: Ints, distances: Floats, lists: NeighbourLists) -> None:
    """Write the entries to `lists`, grouped by key, by a stable counting sort.

    `keys`, `indices` and `distances` are (n_entries,). `lists.starts` comes as n_keys + 2 zeros.
    """
    # `cursors[key]` moves from the start of its list to the end, where the next list starts.
    cursors = lists.starts[1:]
    for key in keys:
        cursors[np.uint64(key + 1)] += 1
    for key in range(1, len(cursors)):
        cursors[key] += cursors[key - 1]
    for i in range(len(keys)):
        key = np.uint64(keys[i])
        position = np.uint64(cursors[key])
        lists.indices[position], lists.distances[position] = indices[i], distances[i]
        cursors[key] += 1


def group_by_key(keys: Ints, indices: Ints, distances: Floats, n_keys: int) -> NeighbourLists:
    """Return one list for each key in `range(n_keys)`, with its entries in their given order."""
    starts = np.zeros(n_keys + 2, np.int64)
    lists = NeighbourLists(starts, np.empty_like(indices), np.empty_like(distances))
    _counting_sort(keys, indices, distances, lists)
    return lists._replace(starts=starts[:-1])
