"""Lower bounds of the distances from a leaf of a KD-tree to other parts of the same tree."""

from typing import Any

from fastml_kernels.distance.kd_tree import FAN_OUT, LEAF_SIZE, LOWER, UPPER, KDTree
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import load, maximum, minimum, zeros


@inline
def leaf_to_boxes_rdists(metric: Any, tree: KDTree, leaf: int, node: int) -> Any:
    """Return the reduced distance from the leaf's bounding box to that of each child of a node.

    That of a child which is only padding is infinity or NaN.
    """
    boxes = tree.boxes
    parent, slot = tree.level_starts[-1] + leaf // FAN_OUT, leaf % FAN_OUT
    rdists = zeros(boxes, FAN_OUT)
    for j in range(boxes.shape[1]):
        lower = load(boxes, (node, j, LOWER, 0), FAN_OUT)
        upper = load(boxes, (node, j, UPPER, 0), FAN_OUT)
        # The closest pair of points of the two intervals.
        x = minimum(maximum(lower, boxes[parent, j, LOWER, slot]), boxes[parent, j, UPPER, slot])
        rdists = metric.step(rdists, x, minimum(maximum(x, lower), upper), j)
    return rdists


@inline
def points_to_box_rdists(metric: Any, tree: KDTree, leaf: int, node: int, child: int) -> Any:
    """Return the reduced distance from each of the leaf's points to one child's bounding box."""
    rdists = zeros(tree.leaves, LEAF_SIZE)
    for j in range(tree.leaves.shape[1]):
        x = load(tree.leaves, (leaf, j, 0), LEAF_SIZE)
        lower, upper = tree.boxes[node, j, LOWER, child], tree.boxes[node, j, UPPER, child]
        rdists = metric.step(rdists, x, minimum(maximum(x, lower), upper), j)
    return rdists
