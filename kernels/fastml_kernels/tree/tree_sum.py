"""A sum of trees: f(x) = Σₜ values[leaf of x in tree t]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.tree.packing import split_feature
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.predictor_layout import N_FIELDS, PACKED_SPLIT, LinkedTrees
from fastml_kernels.tree.structure import Tree


class TreeSum(NamedTuple):
    """The trees of a predictor, which take turns to add to `n_groups` separate sums.

    A forest has one group, and a booster has one for each class. A sample's sums are those of all
    the groups, one group after another.
    """

    predictor: Predictor
    values: Floats  # (n_leaves, n_values), `frozen`
    leaf_weights: Floats  # (n_leaves,): the training weight that reached each
    n_groups: int = 1

    @property
    def n_trees(self) -> int:
        """The number of trees in all the groups."""
        return len(self.predictor.linked.roots)

    @property
    def n_sums(self) -> int:
        """The number of a sample's sums."""
        return self.n_groups * self.values.shape[1]

    @property
    def n_splits(self) -> int:
        """The number of splits in all the trees."""
        return len(self.values) - self.n_trees

    def group(self, index: int) -> LinkedTrees:
        """Return the trees of one group."""
        linked = self.predictor.linked
        return linked._replace(roots=frozen(linked.roots[index :: self.n_groups]))

    def tested_features(self) -> Ints:
        """Return the features that some split tests, in order."""
        packed_splits = self.predictor.linked.fields[PACKED_SPLIT::N_FIELDS]
        return np.flatnonzero(np.bincount(split_feature(packed_splits)))


def sum_of(trees: Sequence[Tree], n_groups: int = 1) -> TreeSum:
    """Return the sum of some trees' own values."""
    predictor = Predictor(trees)
    leaf_weights = np.concatenate([tree.weights for tree in trees])
    return TreeSum(predictor, predictor.values, leaf_weights, n_groups)
