"""The visitors of DBSCAN's three traversals: find core points, merge them, label border points.

`traversal.py` describes their methods. An array of masks has one for each leaf. The other arrays
are by position in the tree, which is LEAF_SIZE·leaf + lane.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.dbscan.traversal import ALL_CHILDREN
from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.kd_tree import FAN_OUT, LEAF_SIZE, LEAVES_PER_TASK
from fastml_kernels.distance.union_find import find, union
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import count_bits, highest_bit, lowest_bit

# A subtree's *representative* is the position of one of its core points, if they are all in one
# set. Otherwise it is one of these.
NO_CORE_POINT = -2
SEVERAL_SETS = -1


@inline
def _bit_if(condition: bool, lane: int) -> int:
    """Return the lane's bit if the condition holds, or else 0, with no branch to mispredict."""
    return condition << lane


@strategy
class FindCorePoints(NamedTuple):
    """Add up the weight of each point's neighbours, until it reaches `min_samples`."""

    occupied_masks: Ints  # the lanes that hold a point, and not padding
    sample_weight: Floats  # empty if all are 1
    min_samples: float
    counts: Floats  # the weight of each point's neighbours so far
    core_masks: Ints
    has_neighbour_masks: Ints  # the points that have a neighbour besides themselves
    leaf_neighbours: Ints  # for each point, the mask of its neighbours in its own leaf

    def query_mask(self, leaf: int) -> int:
        return self.occupied_masks[leaf]

    def sibling_mask(self, child: int) -> int:
        return ALL_CHILDREN

    def can_prune(self, leaf: int, node: int, child: int) -> bool:
        return False

    def visit_neighbours(
        self, queries: int, leaf: int, lane: int, reference_leaf: int, neighbours: int
    ) -> int:
        position = np.uint64(LEAF_SIZE * leaf + lane)
        neighbours &= self.occupied_masks[reference_leaf]
        if reference_leaf == leaf:
            self.leaf_neighbours[position] = neighbours
        has_other_point = reference_leaf != leaf or neighbours != 1 << lane
        self.has_neighbour_masks[leaf] |= _bit_if(has_other_point, lane)
        if len(self.sample_weight):
            while neighbours:
                neighbour = LEAF_SIZE * reference_leaf + lowest_bit(neighbours)
                self.counts[position] += self.sample_weight[neighbour]
                neighbours = without_lowest_bit(neighbours)
        else:
            self.counts[position] += count_bits(neighbours)
        core_bit = _bit_if(self.counts[position] >= self.min_samples, lane)
        self.core_masks[leaf] |= core_bit
        return queries & ~core_bit  # a core point needs no more neighbours


@strategy
class MergeCorePoints(NamedTuple):
    """Merge the union-find sets of core points that are neighbours."""

    core_masks: Ints
    leaf_neighbours: Ints  # for each core point, the mask of its connected component in its leaf
    parents: Ints  # the union-find forest
    representatives: Ints  # that of child c of a node is at FAN_OUT·node + c
    first_leaf: int  # where the leaves begin among the representatives

    def query_mask(self, leaf: int) -> int:
        return self.core_masks[leaf]

    def sibling_mask(self, child: int) -> int:
        return first_bits(child)  # only the earlier siblings, so each pair of leaves meets once

    def can_prune(self, leaf: int, node: int, child: int) -> bool:
        query = self.representatives[self.first_leaf + leaf]
        reference = self.representatives[FAN_OUT * node + child]
        if min(query, reference) < 0:
            return reference == NO_CORE_POINT
        return find(self.parents, query) == find(self.parents, reference)

    def visit_neighbours(
        self, queries: int, leaf: int, lane: int, reference_leaf: int, neighbours: int
    ) -> int:
        neighbours &= self.core_masks[reference_leaf]
        while neighbours:
            neighbour = LEAF_SIZE * reference_leaf + lowest_bit(neighbours)
            union(self.parents, LEAF_SIZE * leaf + lane, neighbour)
            neighbours &= ~np.int64(self.leaf_neighbours[neighbour])  # those are merged with it
        return queries


@strategy
class LabelBorderPoints(NamedTuple):
    """Give each point that is not a core point the lowest label of its neighbouring core points."""

    candidate_masks: Ints  # the points that may be border points
    core_masks: Ints
    representatives: Ints
    labels: Ints

    def query_mask(self, leaf: int) -> int:
        return self.candidate_masks[leaf]

    def sibling_mask(self, child: int) -> int:
        return ALL_CHILDREN

    def can_prune(self, leaf: int, node: int, child: int) -> bool:
        return self.representatives[FAN_OUT * node + child] == NO_CORE_POINT

    def visit_neighbours(
        self, queries: int, leaf: int, lane: int, reference_leaf: int, neighbours: int
    ) -> int:
        position = LEAF_SIZE * leaf + lane
        neighbours &= self.core_masks[reference_leaf]
        while neighbours:
            label = self.labels[LEAF_SIZE * reference_leaf + lowest_bit(neighbours)]
            self.labels[position] = min(self.labels[position], label)
            neighbours = without_lowest_bit(neighbours)
        return queries


@inline
def leaves_of_task(task: int, n_leaves: int) -> range:
    """Return the leaves of one task of a quick pass."""
    return range(LEAVES_PER_TASK * task, min(LEAVES_PER_TASK * (task + 1), n_leaves))


@inline
def count_tasks(n_leaves: int) -> int:
    """Return the number of tasks of a quick pass over the leaves."""
    return -(-n_leaves // LEAVES_PER_TASK)


@inline
def _flood_fill_leaves(task: int, thread: int, merge: MergeCorePoints) -> None:
    for leaf in leaves_of_task(task, len(merge.core_masks)):
        first = LEAF_SIZE * leaf
        remaining = merge.core_masks[leaf]
        while remaining:
            component = frontier = 1 << lowest_bit(remaining)
            while frontier and component != remaining:
                neighbours = merge.leaf_neighbours[first + lowest_bit(frontier)]
                reached = neighbours & remaining & ~component
                component |= reached
                frontier = without_lowest_bit(frontier) | reached
            remaining &= ~component
            root = first + highest_bit(component)
            members = component
            while members:
                position = first + lowest_bit(members)
                members = without_lowest_bit(members)
                merge.leaf_neighbours[position] = component
                merge.parents[position] = root


@kernel
def merge_within_leaves(team: Team, merge: MergeCorePoints) -> None:
    """Find the connected components of each leaf's core points, by a flood fill on bit masks.

    It makes each component one set in `merge.parents`, which only core points use, and writes the
    component's mask to `merge.leaf_neighbours` for each of its points.
    """
    parallel_for(team, count_tasks(len(merge.core_masks)), _flood_fill_leaves, (merge,))


@inline
def _joint_representative(parents: Ints, a: int, b: int) -> int:
    """Return the representative of two subtrees together, given that of each."""
    if min(a, b) == NO_CORE_POINT:
        return max(a, b)
    is_one_set = min(a, b) >= 0 and find(parents, a) == find(parents, b)
    return a if is_one_set else SEVERAL_SETS


@inline
def _update_node(merge: MergeCorePoints, node: int, slot: int) -> None:
    """Write the joint representative of a node's children to the node's own slot."""
    joint = NO_CORE_POINT
    for child in range(FAN_OUT):
        representative = merge.representatives[FAN_OUT * node + child]
        joint = _joint_representative(merge.parents, joint, representative)
    merge.representatives[slot] = joint


@inline
def _update_leaves(task: int, thread: int, merge: MergeCorePoints) -> None:
    for leaf in leaves_of_task(task, len(merge.core_masks)):
        if merge.representatives[merge.first_leaf + leaf] < 0:
            remaining = merge.core_masks[leaf]
            joint = NO_CORE_POINT
            while remaining and joint != SEVERAL_SETS:
                position = LEAF_SIZE * leaf + lowest_bit(remaining)
                joint = _joint_representative(merge.parents, joint, position)
                remaining &= ~np.int64(merge.leaf_neighbours[position])
            merge.representatives[merge.first_leaf + leaf] = joint


@kernel
def update_representatives(team: Team, merge: MergeCorePoints, level_starts: Ints) -> None:
    """Bring `merge.representatives`, (n_nodes·FAN_OUT,), up to date, from the leaves upwards."""
    parallel_for(team, count_tasks(len(merge.core_masks)), _update_leaves, (merge,))
    level_end = len(merge.representatives) // FAN_OUT
    for level in range(len(level_starts) - 1, 0, -1):
        first_slot = FAN_OUT * level_starts[level - 1]
        for node in range(level_starts[level], level_end):
            _update_node(merge, node, first_slot + node - level_starts[level])
        level_end = level_starts[level]
