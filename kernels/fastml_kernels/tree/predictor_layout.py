"""Binary trees as the predictors read them: each split with its children, in 24 adjacent bytes."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.branch_free import add_if, last_at_most
from fastml_kernels.tree.packing import pack_category, split_missing_go_to_left
from fastml_kernels.tree.structure import LEAF

# A split is six int32 fields. The first two hold its float64 threshold.
PACKED_SPLIT = 2
LEFT_CHILD = 3  # a child is the number of a split, or `leaf_as_child(leaf)`, which is negative
RIGHT_CHILD = 4
CATEGORY_BITS = 5  # a bit for each listed category whose code is below N_CATEGORY_BITS
N_FIELDS = 6
FLOATS_PER_SPLIT = N_FIELDS // 2
N_CATEGORY_BITS = 32


class LinkedTrees(NamedTuple):
    """Any number of trees, whose splits and leaves are numbered through them all in preorder."""

    roots: Ints  # (n_trees,): each is a split or a leaf, like a child
    fields: Ints  # (n_splits · N_FIELDS,)
    thresholds: Floats  # the same memory: split s has `thresholds[FLOATS_PER_SPLIT * s]`
    high_categories: Ints  # the packed categories that have no bit, sorted


@inline
def leaf_as_child(leaf: Any) -> Any:
    """Return the negative number that stands for a leaf where a child is stored."""
    return ~leaf


@inline
def child_as_leaf(child: Any) -> Any:
    """Return the number of the leaf that a negative child stands for."""
    return ~child


@kernel
def link_tree(
    packed_splits: Ints, first_split: int, first_leaf: int, fields: Ints, stack: Ints
) -> int:
    """Write the children and the packed split of each split of one tree, and return its root.

    The preorder `packed_splits` is read backwards, so a split's children are on top of `stack`.
    `fields` is (n_splits, N_FIELDS) for all the trees, and `stack` is (n_leaves,).
    """
    n_splits = len(packed_splits) // 2
    split = first_split + n_splits
    leaf = first_leaf + n_splits + 1
    n_stacked = 0
    for node in range(len(packed_splits) - 1, -1, -1):
        if packed_splits[node] == LEAF:
            leaf -= 1
            stack[n_stacked] = leaf_as_child(leaf)
            n_stacked += 1
        else:
            split -= 1
            fields[split, PACKED_SPLIT] = packed_splits[node]
            fields[split, CATEGORY_BITS] = 0
            fields[split, LEFT_CHILD] = stack[n_stacked - 1]
            fields[split, RIGHT_CHILD] = stack[n_stacked - 2]
            n_stacked -= 1
            stack[n_stacked - 1] = split
    return stack[0]


@inline
def category_bit(category_bits: Any, code: Any) -> Any:
    """Return 1 if a split's `CATEGORY_BITS` list the category of this code, and otherwise 0."""
    return (category_bits >> code) & 1


@inline
def _lists_category(trees: LinkedTrees, split: int, code: int) -> bool:
    """Return whether a split lists a category. An unseen one has a negative code."""
    if code < N_CATEGORY_BITS:
        return code >= 0 and category_bit(trees.fields[N_FIELDS * split + CATEGORY_BITS], code) == 1
    listed = trees.high_categories
    wanted = pack_category(split, code)
    return len(listed) > 0 and listed[last_at_most(listed, 0, len(listed), wanted)] == wanted


@inline
def child_of(trees: LinkedTrees, split: int, x: float) -> int:
    """Return the child to which a split sends the value x of its feature."""
    threshold = trees.thresholds[np.uint64(FLOATS_PER_SPLIT * split)]
    goes_right = x > threshold
    is_missing = x != x
    is_categorical = threshold != threshold
    if is_missing | is_categorical:
        packed_split = trees.fields[N_FIELDS * split + PACKED_SPLIT]
        missing_go_to_right = split_missing_go_to_left(packed_split) == 0
        is_listed = not is_missing and _lists_category(trees, split, int(x))
        goes_right = missing_go_to_right != is_listed
    field = add_if(LEFT_CHILD, RIGHT_CHILD - LEFT_CHILD, goes_right)
    return trees.fields[np.uint64(N_FIELDS * split + field)]
