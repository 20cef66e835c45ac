"""A sum of trees: f(x) = Σₜ values[leaf of x in tree t]."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.tree.packing import split_feature
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.predictor_layout import N_FIELDS, PACKED_SPLIT, LinkedTrees


class TreeSum(NamedTuple):
    """The trees of a predictor, which take turns to add to `n_groups` separate sums.

    A forest has one group, and a booster has one for each class. A sample's sums are those of all
    the groups, one group after another.
    """

    predictor: Predictor
    values: Floats  # (n_leaves, n_values), `frozen`
    n_groups: int = 1

    @property
    def n_trees(self) -> int:
        """The number of trees in all the groups."""
        return len(self.predictor.linked.roots)

    @property
    def n_sums(self) -> int:
        """The number of a sample's sums."""
        return self.n_groups * self.values.shape[1]

    def group(self, index: int) -> LinkedTrees:
        """Return the trees of one group."""
        linked = self.predictor.linked
        return linked._replace(roots=frozen(linked.roots[index :: self.n_groups]))

    def tested_features(self) -> Ints:
        """Return the features that some split tests, in order."""
        packed_splits = self.predictor.linked.fields[PACKED_SPLIT::N_FIELDS]
        return np.flatnonzero(np.bincount(split_feature(packed_splits)))
