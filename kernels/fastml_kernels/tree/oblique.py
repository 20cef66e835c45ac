"""The fitted oblique tree, whose splits may test a linear combination of features (Zhou, 4.5).

It is a binary `Tree` in which the projection on direction p is feature number `n_features + p`.
`oblique_directions.py` proposes the directions, and `oblique_grower.py` grows the tree.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.tree.packing import split_feature, with_feature
from fastml_kernels.tree.predictor_layout import (
    N_FIELDS,
    PACKED_SPLIT,
    LinkedTrees,
    child_as_leaf,
    child_of,
)
from fastml_kernels.tree.structure import Nodes, Tree, collapse

# The values of X that one call of a kernel reads, which may have to be copied first.
VALUES_PER_CALL = 2**17
# The work of prediction for each value of X, for `thread_count`.
VALUE_COST = 100


class Directions(NamedTuple):
    """Linear combinations Σₖ coef[p, k]·(x[features[p, k]] − centres[p, k]).

    A term whose x is missing is left out. Each array is (n_directions, n_terms).
    """

    features: Ints
    centres: Floats
    coef: Floats
    standardised_coef: Floats  # on standardised features, as unit vectors

    @classmethod
    def empty(cls, n_directions: int, n_terms: int) -> "Directions":
        """Return directions whose arrays are yet to be written."""
        shape = n_directions, n_terms
        return cls(
            features=np.empty(shape, int),
            centres=np.empty(shape),
            coef=np.empty(shape),
            standardised_coef=np.empty(shape),
        )

    def select(self, indices: Ints | list[int] | int) -> "Directions":
        """Return some of the directions."""
        return Directions._make(array[indices] for array in self)

    def for_kernels(self) -> "Directions":
        """Return the directions in the one form that the kernels are compiled for."""
        return Directions(
            features=frozen(self.features, int),
            centres=frozen(self.centres, float),
            coef=frozen(self.coef, float),
            standardised_coef=frozen(self.standardised_coef, float),
        )


class ObliqueTree(NamedTuple):
    """A binary tree, and the directions of its oblique splits in preorder."""

    binary: Tree
    directions: Directions


@inline
def _projection(directions: Directions, p: int, x: Floats) -> float:
    """Return the projection of the sample x on direction p."""
    total = 0.0
    for k in range(directions.features.shape[1]):
        term = directions.coef[p, k] * (x[directions.features[p, k]] - directions.centres[p, k])
        total += term if term == term else 0.0  # it is NaN if the value is missing
    return total


@kernel
def _project(directions: Directions, X: Floats, projections: Floats) -> None:
    """Write the projection of sample i on direction p to `projections[i, p]`."""
    for i in range(len(X)):
        for p in range(len(directions.features)):
            projections[i, p] = _projection(directions, p, X[i])


def project(directions: Directions, X: Floats, samples: Ints) -> Floats:
    """Return the projections of some samples, as (len(samples), n_directions)."""
    projections = np.empty((len(samples), len(directions.features)))
    directions = directions.for_kernels()
    for block in spans(len(samples), VALUES_PER_CALL / X.shape[1]):
        _project(directions, working(X[samples[block]]), projections[block])
    return projections


@kernel
def _traverse(tree: LinkedTrees, directions: Directions, X: Floats, leaves: Ints) -> None:
    """Route each sample from the root of an oblique tree, and write its leaf to `leaves[i]`."""
    n_features = X.shape[1]
    for i in range(len(X)):
        node = tree.roots[0]
        while node >= 0:
            feature = split_feature(tree.fields[N_FIELDS * node + PACKED_SPLIT])
            if feature < n_features:
                x = X[i, feature]
            else:
                x = _projection(directions, feature - n_features, X[i])
            node = child_of(tree, node, x)
        leaves[i] = child_as_leaf(node)


def oblique_leaves(
    tree: LinkedTrees, directions: Directions, X: Floats, n_jobs: int | None = None
) -> Ints:
    """Return each sample's leaf."""
    leaves = np.empty(len(X), int)
    directions = directions.for_kernels()
    parallel_map(
        lambda rows: _traverse(tree, directions, working(X[rows]), leaves[rows]),
        spans(len(X), VALUES_PER_CALL / X.shape[1]),
        thread_count(n_jobs, VALUE_COST * X.size),
    )
    return leaves


def collapse_oblique(
    tree: ObliqueTree, nodes: Nodes, is_pruned: Ints, n_features: int
) -> ObliqueTree:
    """Return the tree in which the pruned nodes are leaves, less the directions that it drops."""
    binary = collapse(tree.binary, nodes, is_pruned)
    is_oblique = split_feature(binary.packed_splits) >= n_features
    splits = binary.packed_splits[is_oblique]
    binary.packed_splits[is_oblique] = with_feature(splits, n_features + np.arange(len(splits)))
    return ObliqueTree(binary, tree.directions.select(split_feature(splits) - n_features))
