"""Friedman's gradient boosting on exact trees.

Each tree is a CART regression tree, fitted by least squares to the negative gradient. Its leaves
are then refitted to the loss itself. With `subsample`, a round uses only a random *bag* of the
training rows (stochastic gradient boosting: Friedman, 2002).
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.leaf_values import exact_newton_values, line_search_values
from fastml_kernels.boosting.losses import BoostingLoss, require_bounded
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tree.criteria import SQUARES, Targets
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import Tree


def least_squares_targets(values: Floats) -> Targets:
    """Return the targets of a regression tree with one output."""
    return Targets(values[:, None], np.empty(0, int), SQUARES)


def weights_within(sample_weight: Floats, rows: Ints) -> Floats:
    """Return the weights of these rows, and zero for all the others."""
    return sample_weight * np.bincount(rows, minlength=len(sample_weight))


class ExactGrower:
    """The `BoostingGrower` of exact trees.

    It keeps raw predictions for all the rows of X, so a subset of them, such as the bag or the
    validation rows, is just a vector of weights. `cart_grower` grows trees on that same X, and
    `prune` is applied to each before its leaves are refitted.
    """

    def __init__(
        self,
        X: Matrix,
        samples: Samples,
        training_rows: Ints,
        loss: BoostingLoss,
        cart_grower: Grower,
        prune: Callable[[Tree], Tree],
        *,
        subsample: float = 1.0,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_outputs = loss.n_outputs
        self.out_of_bag_loss_before_round = np.nan
        self._X = X
        self._samples = samples
        self._training_rows = training_rows
        self._loss = loss
        self._cart_grower = cart_grower
        self._prune = prune
        self._subsample = subsample
        self._seed = seed
        self._n_jobs = n_jobs
        self._training_weight = weights_within(samples.sample_weight, training_rows)
        self._bag = samples._replace(sample_weight=self._training_weight)
        self._unweighted = samples._replace(sample_weight=np.ones(len(samples.y)))
        self._pairs = np.empty((*samples.raw.shape, 2))

    def begin_round(self, iteration: int) -> None:
        if self._subsample < 1:
            bag_size = max(1, int(self._subsample * len(self._training_rows)))
            rng = stream(self._seed, iteration)
            bag_rows = rng.choice(self._training_rows, bag_size, replace=False)
            bag_weight = weights_within(self._samples.sample_weight, bag_rows)
            self._bag = self._samples._replace(sample_weight=bag_weight)
        self._loss.adapt(self._bag)
        self.out_of_bag_loss_before_round = self.out_of_bag_loss()
        # The tree applies the weights itself.
        self._pairs = self._loss.gradients(self._unweighted, self._pairs, n_jobs=self._n_jobs).pairs

    def grow_trees(self, learning_rate: float, seeds: list[int]) -> list[Tree]:
        return [self._grow_tree(output, learning_rate, seed) for output, seed in enumerate(seeds)]

    def _grow_tree(self, output: int, learning_rate: float, seed: int) -> Tree:
        pairs = self._pairs[output]
        bag_weight = self._bag.sample_weight
        self._cart_grower.set_targets(least_squares_targets(-pairs[:, 0]))
        n_threads = thread_count(self._n_jobs)
        tree, rows_by_leaf, _ = self._cart_grower.grow(bag_weight, seed, None, n_threads)
        tree = self._prune(tree)
        leaf_of_row = self._find_leaves(tree, rows_by_leaf)
        if self._loss.needs_line_search:
            values = line_search_values(self._loss, self._bag, leaf_of_row, len(tree.sizes))
        else:
            values = exact_newton_values(
                self._loss,
                pairs,
                bag_weight,
                leaf_of_row,
                mean_negative_gradients=tree.values[:, 0],
                leaf_weights=tree.weights,
                learning_rate=learning_rate,
            )
        self._samples.raw[output] += learning_rate * values[leaf_of_row]
        return tree._replace(values=values[:, None])

    def _find_leaves(self, tree: Tree, rows_by_leaf: Ints) -> Ints:
        """Return every row's leaf. If the tree was grown on all the rows, that is known already."""
        if len(rows_by_leaf) < len(self._samples.y):
            return Predictor([tree]).leaves(self._X, self._n_jobs)[:, 0]
        leaf_of_row = np.empty(len(rows_by_leaf), int)
        leaf_of_row[rows_by_leaf] = np.repeat(np.arange(len(tree.sizes)), tree.sizes)
        return leaf_of_row

    def mean_loss(self, sample_weight: Floats) -> float:
        """Return the mean loss of the rows under these weights, or NaN if all are zero."""
        if not sample_weight.any():
            return np.nan
        samples = self._samples._replace(sample_weight=sample_weight)
        return self._loss.mean_loss(samples, self._n_jobs)

    def training_loss(self) -> float:
        """Return the mean loss of the latest round's bag."""
        loss = self.mean_loss(self._bag.sample_weight)
        require_bounded(loss)
        return loss

    def out_of_bag_loss(self) -> float:
        """Return the mean loss of the training rows outside the latest round's bag, or NaN."""
        if self._subsample >= 1:
            return np.nan
        return self.mean_loss(self._training_weight - self._bag.sample_weight)
