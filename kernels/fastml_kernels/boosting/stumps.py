"""AdaBoost's rounds on decision stumps, many in one kernel call.

The stumps are the trees of depth 1 that CART grows by Gini impurity. Only the weights change
between rounds, so each feature is sorted once (`stump_bins.py`), and each round searches the same
bins (`stump_splitter.py`).
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.boosting.adaboost import (
    CAN_CONTINUE,
    NO_BETTER_THAN_RANDOM,
    Samme,
    finish_round,
)
from fastml_kernels.boosting.stump_bins import SortedFeatures, bin_at, sort_features
from fastml_kernels.boosting.stump_splitter import (
    LEFT,
    MIN_BLOCK_ROWS,
    RIGHT,
    StumpSearch,
    find_best_stump,
    new_stump_search,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.packing import pack_split
from fastml_kernels.tree.structure import LEAF, PROBABILITY_TOLERANCE, Tree, equalise_ties
from fastml_kernels.tree.thresholds import cart_thresholds

# With more classes, too few bins are left. With more values, a round would not answer Ctrl-C.
MAX_CLASSES, MAX_VALUES = 2**8, 2**29
# With fewer values than this, a round is too short for threads.
MIN_PARALLEL_VALUES = 2**15
# So that Ctrl-C is answered, a call has at most so many rounds, and values × classes in them all.
ROUNDS_PER_CALL, WORK_PER_CALL = 2**10, 2**27


class Stumps(NamedTuple):
    """The stumps of some rounds. One that has no split has all the rows in both its children."""

    features: Ints  # (n_rounds,): `LEAF` if there is no split
    n_left: Ints  # (n_rounds,): the number of rows that go left
    class_weights: Floats  # (n_rounds, 2, n_classes): of each child
    probabilities: Floats  # the same shape


@inline
def _predict_class(class_weights: Floats, probabilities: Floats) -> int:
    """Write a leaf's probabilities, and return the first class that is most probable or tied."""
    weight = 0.0
    for k in range(len(class_weights)):
        weight += class_weights[k]
    highest = 0.0
    for k in range(len(class_weights)):
        probabilities[k] = class_weights[k] / weight
        highest = max(highest, probabilities[k])
    k = 0
    while probabilities[k] < highest - PROBABILITY_TOLERANCE:
        k += 1
    return k


@inline
def _mark_block(
    block: int,
    thread: int,
    cells: Ints,
    labels: Ints,
    first_right_cell: int,
    predictions: tuple[int, int],
    is_wrong: Ints,
) -> None:
    start = block * MIN_BLOCK_ROWS
    out = is_wrong[start : start + MIN_BLOCK_ROWS]
    cells = cells[start:]
    labels = labels[start:]
    left_class, right_class = np.uint16(predictions[LEFT]), np.uint16(predictions[RIGHT])
    for i in range(len(out)):
        out[i] = labels[i] != (left_class if cells[i] < first_right_cell else right_class)


@inline
def _mark_errors(
    team: Team,
    features: SortedFeatures,
    j: int,
    n_left: int,
    n_classes: int,
    predictions: tuple[int, int],
    is_wrong: Ints,
) -> None:
    """Write whether each row's label differs from the class that its side of a stump predicts.

    The rows of the bin that holds the threshold are first all taken to go right.
    """
    b = bin_at(features, j, n_left)
    arguments = (features.cells[j], features.labels, b * n_classes, predictions, is_wrong)
    parallel_for(team, -(-len(is_wrong) // MIN_BLOCK_ROWS), _mark_block, arguments)
    for row in features.rows[j, features.bin_starts[j, b] : n_left]:
        is_wrong[row] = features.labels[row] != predictions[LEFT]


@kernel
def _boost_stumps(
    team: Team,
    features: SortedFeatures,
    search: StumpSearch,
    samme: Samme,
    first_round: int,
    stumps: Stumps,
) -> tuple[int, int]:
    """Run up to one round for each of the `stumps`. Return how many are kept, and the status."""
    n_classes = samme.n_classes
    for t in range(len(stumps.features)):
        children = stumps.class_weights[t]
        j, n_left = find_best_stump(team, features, samme.sample_weight, search, children)
        stumps.features[t] = j
        stumps.n_left[t] = n_left
        if j == LEAF:
            for k in range(n_classes):
                children[LEFT, k] = children[RIGHT, k] = search.class_weights[k]
        predictions = (
            _predict_class(children[LEFT], stumps.probabilities[t, LEFT]),
            _predict_class(children[RIGHT], stumps.probabilities[t, RIGHT]),
        )
        _mark_errors(team, features, max(0, j), n_left, n_classes, predictions, samme.is_wrong)
        status = finish_round(samme, first_round + t)
        if status == NO_BETTER_THAN_RANDOM:
            return t, status
        if status != CAN_CONTINUE:
            return t + 1, status
    return len(stumps.features), CAN_CONTINUE


def _gini_impurities(class_weights: Floats) -> Floats:
    """Return 1 − Σ p² along the last axis, as Σ p·(1 − p) with no cancellation for the majority."""
    p = np.sort(class_weights, axis=-1) / class_weights.sum(axis=-1, keepdims=True)
    others, majority = p[..., :-1], p[..., -1:]
    return (others * (majority + 1 - others)).sum(axis=-1)


class StumpLearner:
    """The `WeakLearner` of stumps, on a dense X whose values are all known and numeric."""

    def __init__(self, X: Floats, labels: Ints, n_classes: int, n_jobs: int | None = None) -> None:
        self._X = X
        self._features = sort_features(X, labels, n_classes, n_jobs)
        self._team = team_of(thread_count(n_jobs) if X.size >= MIN_PARALLEL_VALUES else 1)
        self._search = new_stump_search(self._features, n_classes, self._team.n_threads)
        self._max_rounds = max(1, min(ROUNDS_PER_CALL, WORK_PER_CALL // (X.size * n_classes)))

    def run_rounds(self, samme: Samme, rounds: range) -> tuple[list[Tree], int]:
        n_rounds = min(len(rounds), self._max_rounds)
        stumps = Stumps(
            features=np.empty(n_rounds, int),
            n_left=np.empty(n_rounds, int),
            class_weights=np.empty((n_rounds, 2, samme.n_classes)),
            probabilities=np.empty((n_rounds, 2, samme.n_classes)),
        )
        n_kept, status = _boost_stumps(
            self._team, self._features, self._search, samme, rounds.start, stumps
        )
        return self._as_trees(Stumps._make(field[:n_kept] for field in stumps)), status

    def _as_trees(self, stumps: Stumps) -> list[Tree]:
        """Return the stumps in their stored form. Each array has a row for each stump."""
        n_stumps, _, n_classes = stumps.class_weights.shape
        n_samples = len(self._X)
        j, n_left = stumps.features[:, None], stumps.n_left[:, None]
        packed_splits = np.full((n_stumps, 3), LEAF, np.int32)
        packed_splits[:, :1] = pack_split(j, 2 * n_left > n_samples)
        below, above = (self._X[self._features.rows[j, n_left + k], j] for k in (-1, 0))
        thresholds = cart_thresholds(below, above)
        roots = stumps.class_weights.sum(axis=1, keepdims=True)
        impurities = _gini_impurities(np.hstack([roots, stumps.class_weights]))
        sizes = np.hstack([n_left, n_samples - n_left]).astype(np.int32)
        weights = stumps.class_weights.sum(axis=2)
        values = stumps.probabilities
        equalise_ties(values.reshape(-1, n_classes), np.array([n_classes]))

        no_categories, no_inner_values = np.empty(0, int), np.empty((0, n_classes))
        trees = []
        for t, feature in enumerate(stumps.features.tolist()):
            n_splits = 0 if feature == LEAF else 1  # with no split, the right leaf is the tree
            nodes, leaves = slice(2 - 2 * n_splits, 3), slice(1 - n_splits, 2)
            tree = Tree(
                packed_splits=packed_splits[t, nodes],
                impurities=impurities[t, nodes],
                thresholds=thresholds[t, :n_splits],
                categories=no_categories,
                sizes=sizes[t, leaves],
                weights=weights[t, leaves],
                values=values[t, leaves],
                inner_values=no_inner_values,
            )
            trees.append(tree)
        return trees
