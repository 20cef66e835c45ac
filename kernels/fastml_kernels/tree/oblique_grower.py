"""Growing an oblique tree, depth first.

At each node, the samples' projections on the proposed directions become extra features. CART's
split search then chooses among them and the original features, by growing a tree of one split.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.oblique import Directions, ObliqueTree, project
from fastml_kernels.tree.oblique_directions import MAX_DIRECTIONS, propose_directions
from fastml_kernels.tree.packing import split_feature, with_feature, with_split_offset
from fastml_kernels.tree.ranks import compute_ranks
from fastml_kernels.tree.structure import LEAF, Tree

LEFT, RIGHT = 0, 1


class _AugmentedMatrix:
    """X with the projections as extra columns. It has only what a `Grower` reads of a matrix."""

    def __init__(self, X: Floats, extra_ranks: Ints) -> None:
        self.X = X
        self.extra_ranks = extra_ranks
        self.projections = np.zeros((len(X), MAX_DIRECTIONS))
        self.shape = len(X), X.shape[1] + MAX_DIRECTIONS

    def __getitem__(self, index: tuple[Ints, Ints]) -> Floats:
        samples, (feature,) = index
        n_features = self.X.shape[1]
        if feature < n_features:
            return self.X[samples, feature]
        return self.projections[samples, feature - n_features]

    def set_directions(self, directions: Directions, samples: Ints) -> None:
        """Write some samples' projections and their ranks. Unused columns become constant."""
        projections = project(directions, self.X, samples)
        n_directions = projections.shape[1]
        self.projections[samples, :n_directions] = projections
        self.extra_ranks[samples] = 1
        ranks = np.empty(len(samples), np.int32)
        for p in range(n_directions):
            compute_ranks(projections[:, p], ranks)
            self.extra_ranks[samples, p] = ranks


class _PendingNode(NamedTuple):
    """A node that waits on the stack."""

    samples: Ints
    depth: int
    as_leaf: Tree | None  # from its parent's stump; the root has none


def _split_of(stump: Tree, split_number: int) -> Tree:
    """Return the root's part of each array of a tree of one split."""
    return Tree(
        packed_splits=stump.packed_splits[:1],
        impurities=stump.impurities[:1],
        thresholds=stump.thresholds,
        categories=with_split_offset(stump.categories, split_number),
        sizes=stump.sizes[:0],
        weights=stump.weights[:0],
        values=stump.values[:0],
        inner_values=stump.inner_values,
    )


def _leaf_of(stump: Tree, side: int) -> Tree:
    """Return one leaf's part of each array of a tree of one split."""
    node = slice(side + 1, side + 2)
    leaf = slice(side, side + 1)
    return Tree(
        packed_splits=stump.packed_splits[node],
        impurities=stump.impurities[node],
        thresholds=stump.thresholds[:0],
        categories=stump.categories[:0],
        sizes=stump.sizes[leaf],
        weights=stump.weights[leaf],
        values=stump.values[leaf],
        inner_values=stump.inner_values[:0],
    )


def grow_oblique(
    encoded: Encoded,
    targets: Targets,
    sample_weight: Floats,
    limits: Limits,
    max_terms: int,
    report: Advance = silent,
) -> ObliqueTree:
    """Grow a classifier of one output. X is dense, and has `MAX_DIRECTIONS` extra ranks."""
    X = encoded.X
    n_features = X.shape[1]
    labels = targets.y[:, 0].astype(int)
    numeric = np.flatnonzero(encoded.features.n_categories[:n_features] == 0)
    n_terms = min(max_terms, len(numeric))
    total_weight = sample_weight.sum()
    augmented = _AugmentedMatrix(X, encoded.extra_ranks)
    stump_limits = limits._replace(max_depth=1, max_features=augmented.shape[1])
    stump_grower = Grower(encoded._replace(X=augmented), targets, stump_limits)

    nodes: list[Tree] = []  # each holds one node, and they come in preorder
    used_directions: list[Directions] = []
    n_splits = 0
    stack = [_PendingNode(np.flatnonzero(sample_weight), 0, None)]
    with single_threaded_blas:
        while stack:
            samples, depth, stump = stack.pop()
            may_split = depth < limits.max_depth and len(samples) >= limits.min_samples_split
            if stump is None or (may_split and stump.impurities[0] > 0):
                proposed = propose_directions(X, samples, numeric, labels, sample_weight, n_terms)
                augmented.set_directions(proposed, samples)
                stump, samples, _ = stump_grower.grow(
                    sample_weight, 0, sample_indices=samples, total_weight=total_weight, depth=depth
                )
            if stump.packed_splits[0] == LEAF:
                nodes.append(stump)
                report(len(samples))
                continue

            n_left = stump.sizes[LEFT]
            stack.append(_PendingNode(samples[n_left:], depth + 1, _leaf_of(stump, RIGHT)))
            stack.append(_PendingNode(samples[:n_left], depth + 1, _leaf_of(stump, LEFT)))
            feature = split_feature(stump.packed_splits[0])
            if feature >= n_features:
                stump.packed_splits[0] = with_feature(
                    stump.packed_splits[0], n_features + len(used_directions)
                )
                used_directions.append(proposed.select([feature - n_features]))
            nodes.append(_split_of(stump, n_splits))
            n_splits += 1

    all_directions = [Directions.empty(0, n_terms), *used_directions]
    return ObliqueTree(
        Tree._make(map(np.concatenate, zip(*nodes, strict=True))),
        Directions._make(map(np.concatenate, zip(*all_directions, strict=True))),
    )
