"""The trees of forests that differ only in their size, `max_depth` and `min_samples_split`.

A node's random numbers depend only on its place in the tree. So a tree under stricter values of
those two limits is the top of the tree under looser ones, and is cut from it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastml._shared.tree_limits import limits_of
from fastml.ensemble._tree_factory import TreeFactory
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.tree.structure import Nodes, Tree, collapse, depths

CUT_PARAMS = ("max_depth", "min_samples_split")


class DeepTrees:
    """Grows each tree when it is first asked for, as deep as any forest that has it needs."""

    def __init__(self, forests: Sequence[Any]) -> None:
        self._templates = [(forest.n_estimators, forest._template()) for forest in forests]
        self._grown: dict[int, tuple[Tree, Nodes]] = {}

    def tree(
        self, t: int, seed: int, factory: TreeFactory, draw_weight: Callable[[], Floats]
    ) -> Tree:
        """Return what `factory.grow` gives for tree t. Threads may ask for different trees."""
        limits = factory.grower.limits
        if t not in self._grown:
            shape = factory.grower.encoded.X.shape
            needed = [limits_of(tree, *shape) for size, tree in self._templates if t < size]
            loosest = limits._replace(
                max_depth=max(own.max_depth for own in needed),
                min_samples_split=min(own.min_samples_split for own in needed),
            )
            self._grown[t] = factory.grow_with_nodes(seed, draw_weight(), loosest)
        tree, nodes = self._grown[t]
        is_cut = depths(nodes.parents) >= limits.max_depth
        is_cut |= nodes.n_samples < limits.min_samples_split
        if np.any(is_cut & ~nodes.is_leaf):
            tree = collapse(tree, nodes, is_cut)
        return factory.prune(tree)
