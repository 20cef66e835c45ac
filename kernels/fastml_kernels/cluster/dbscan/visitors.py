"""DBSCAN's three questions to a walk: who is a core, which cores join, and whom borders follow."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.kd_tree import FAN, LEAF
from fastml_kernels.distance.union_find import root, unite
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import count_bits, highest_bit, lowest_bit

# What `Join.members` holds for a node without cores, and for one whose cores are not all joined.
EMPTY, MIXED = -2, -1


@strategy
class Count(NamedTuple):
    """Add up each row's neighbours, until they weigh `enough` to make it a core."""

    present: Ints  # for each leaf, the mask of lanes that hold a row
    weights: Floats  # for each place, or empty if all are 1
    enough: float
    counts: Floats
    cores: Ints  # masks
    accompanied: Ints  # masks of the rows that have a neighbour besides themselves
    mates: Ints  # for each place, the mask of its neighbours in its own leaf

    def asking_in(self, leaf: int) -> int:
        return self.present[leaf]

    def siblings(self, child: int) -> int:
        return -1

    def skips(self, leaf: int, node: int, child: int) -> bool:
        return False

    def meet(self, asking: int, leaf: int, lane: int, other: int, near: int) -> int:
        place, near = np.uint64(LEAF * leaf + lane), near & self.present[other]
        if other == leaf:
            self.mates[place] = near
        self.accompanied[leaf] |= (other != leaf or near != 1 << lane) << lane
        if len(self.weights):
            while near:
                self.counts[place] += self.weights[LEAF * other + lowest_bit(near)]
                near &= near - 1
        self.counts[place] += count_bits(near)
        core = (self.counts[place] >= self.enough) << lane
        self.cores[leaf] |= core
        return asking & ~core


@strategy
class Join(NamedTuple):
    """Unite the cores that are neighbours. Each pair of leaves meets once."""

    cores: Ints
    mates: Ints  # for each core, the mask of those that it reaches within its own leaf
    parents: Ints
    members: Ints  # for each child of each node, the place of a core if all its cores are joined
    first_leaf: int  # where the leaves begin among the members

    def asking_in(self, leaf: int) -> int:
        return self.cores[leaf]

    def siblings(self, child: int) -> int:
        return (1 << child) - 1

    def skips(self, leaf: int, node: int, child: int) -> bool:
        own, theirs = self.members[self.first_leaf + leaf], self.members[FAN * node + child]
        if min(own, theirs) < 0:
            return theirs == EMPTY
        return root(self.parents, own) == root(self.parents, theirs)

    def meet(self, asking: int, leaf: int, lane: int, other: int, near: int) -> int:
        near &= self.cores[other]
        while near:
            place = LEAF * other + lowest_bit(near)
            unite(self.parents, LEAF * leaf + lane, place)
            near &= ~np.int64(self.mates[place])
        return asking


@strategy
class Follow(NamedTuple):
    """Give each row that is no core the lowest label among the cores near it."""

    askers: Ints
    cores: Ints
    members: Ints
    labels: Ints

    def asking_in(self, leaf: int) -> int:
        return self.askers[leaf]

    def siblings(self, child: int) -> int:
        return -1

    def skips(self, leaf: int, node: int, child: int) -> bool:
        return self.members[FAN * node + child] == EMPTY

    def meet(self, asking: int, leaf: int, lane: int, other: int, near: int) -> int:
        place, near = LEAF * leaf + lane, near & self.cores[other]
        while near:
            label = self.labels[LEAF * other + lowest_bit(near)]
            self.labels[place], near = min(self.labels[place], label), near & (near - 1)
        return asking


@kernel
def join_within_leaves(join: Join) -> None:
    """Unite the cores that reach each other inside one leaf, and make `mates` say so."""
    for leaf in range(len(join.cores)):
        left, first = join.cores[leaf], LEAF * leaf
        while left:
            group = waiting = left & -left
            while waiting and group != left:
                found = join.mates[first + lowest_bit(waiting)] & left & ~group
                group, waiting = group | found, (waiting & (waiting - 1)) | found
            left, waiting, head = left & ~group, group, first + highest_bit(group)
            while waiting:
                place, waiting = first + lowest_bit(waiting), waiting & (waiting - 1)
                join.mates[place], join.parents[place] = group, head


@inline
def _common(parents: Ints, member: int, other: int) -> int:
    """Return what stands for the cores of two nodes together."""
    if min(member, other) == EMPTY:
        return max(member, other)
    is_joined = min(member, other) >= 0 and root(parents, member) == root(parents, other)
    return member if is_joined else MIXED


@kernel
def find_members(join: Join, level_starts: Ints) -> None:
    """Bring `members` up to date, from the leaves upwards."""
    members = join.members
    for leaf in range(len(join.cores)):
        if members[join.first_leaf + leaf] < 0:
            left, member = join.cores[leaf], EMPTY
            while left and member != MIXED:
                place = LEAF * leaf + lowest_bit(left)
                member = _common(join.parents, member, place)
                left &= ~np.int64(join.mates[place])
            members[join.first_leaf + leaf] = member
    stop = len(members) // FAN
    for level in range(len(level_starts) - 1, 0, -1):
        for node in range(level_starts[level], stop):
            member = EMPTY
            for child in range(FAN):
                member = _common(join.parents, member, members[FAN * node + child])
            members[FAN * level_starts[level - 1] + node - level_starts[level]] = member
        stop = level_starts[level]
