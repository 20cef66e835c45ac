"""Gradient boosting on histogram trees, for rows in parts on other machines.

It takes the steps of `histogram_grower`, and each step that reads rows is one pass over the parts.
The functions of those passes are sent to the workers, so they never refer to the grower itself.
"""

from typing import Any

import numpy as np

from fastml_kernels.boosting.distributed_samples import (
    DistributedSamples,
    TrainingPart,
    merge_sketches,
    sketch,
)
from fastml_kernels.boosting.distributed_tree import grow_by_requests
from fastml_kernels.boosting.gradients import Gradients, Samples
from fastml_kernels.boosting.leaf_values import (
    log_loss_changes,
    safeguard_steps,
    write_newton_steps,
)
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.quantisation import is_worth_quantising
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.structure import Tree


def _sketch_errors(part: TrainingPart) -> list[Floats]:
    return sketch(abs(part.samples.y - part.samples.raw[0]), part.samples.sample_weight)


class DistributedGrower:
    """The `BoostingGrower` of histogram trees whose rows are `DistributedSamples`."""

    def __init__(
        self,
        bins: Bins,
        samples: DistributedSamples,
        loss: BoostingLoss,
        rules: SplitRules,
        scales: HessianScales,
    ) -> None:
        self.n_outputs = loss.n_outputs
        self._samples = samples
        self._loss = loss
        self._builder = LeafwiseBuilder(bins, rules, scales, samples.n_samples)
        self._may_quantise = [is_worth_quantising(samples.n_samples)] * loss.n_outputs
        self._gradients: Gradients  # without the pairs, which stay in the parts
        self._are_gradients_current = False
        self._validation_loss = np.nan
        # The trees that the parts' validation rows have not seen: (output, tree, learning_rate).
        self._unsent_trees: list[tuple[int, Tree, float]] = []

    def _update_gradients(self, with_loss: bool) -> None:
        """Have the parts compute their gradients, and bring their validation rows up to date."""
        loss = self._loss
        if loss.is_adaptive:
            errors, weights = merge_sketches(self._samples.total(_sketch_errors))
            loss.adapt(Samples(errors, weights, np.zeros((1, len(errors)))))
        new_trees = self._unsent_trees
        self._unsent_trees = []

        def on_part(part: TrainingPart) -> tuple[Any, ...]:
            gradients = loss.gradients(part.samples, part.gradient_pairs, with_loss)
            part.gradient_pairs = gradients.pairs
            training_loss = gradients.mean_loss * part.samples.sample_weight.sum()
            validation_weight = part.validation.samples.sample_weight.sum()
            validation_loss = 0.0
            if validation_weight:
                for output, tree, learning_rate in new_trees:
                    part.validation.add_tree(output, tree, learning_rate)
                validation_loss = loss.mean_loss(part.validation.samples) * validation_weight
            maxima = [gradients.abs_maxima]
            return gradients.abs_sums, maxima, training_loss, validation_loss, validation_weight

        totals = self._samples.total(on_part)
        abs_sums, maxima, training_loss, validation_loss, validation_weight = totals
        self._gradients = Gradients(
            pairs=np.empty((self.n_outputs, 0, 2)),
            abs_sums=abs_sums,
            abs_maxima=np.max(maxima, axis=0),
            mean_loss=training_loss / self._samples.total_weight,
        )
        if validation_weight:
            self._validation_loss = validation_loss / validation_weight
        self._are_gradients_current = True

    def training_loss(self) -> float:
        """Return the mean loss. The same pass gives the next gradients and `validation_loss`."""
        self._update_gradients(with_loss=True)
        return self._gradients.mean_loss

    def validation_loss(self) -> float:
        """Return the mean loss of the rows that the parts hold out."""
        if not self._are_gradients_current:
            self._update_gradients(with_loss=True)
        return self._validation_loss

    def begin_round(self, iteration: int) -> None:
        if not self._are_gradients_current:
            self._update_gradients(with_loss=False)

    def grow_trees(self, learning_rate: float, seeds: list[int]) -> list[Tree]:
        return [self._grow_tree(output, learning_rate, seed) for output, seed in enumerate(seeds)]

    def _grow_tree(self, output: int, learning_rate: float, seed: int) -> Tree:
        builder = self._builder
        server_nodes, n_server_nodes = self._grow_nodes(output, seed)
        if builder.must_regrow(self._loss):
            self._may_quantise[output] = False
            server_nodes, n_server_nodes = self._grow_nodes(output, seed)
        leaves = server_nodes[builder.nodes["left_child"] == 0]
        if self._loss.needs_line_search:
            values = self._line_search_values(leaves, n_server_nodes)
        else:
            values = self._newton_values(leaves, n_server_nodes, output, learning_rate)
        builder.values[:] = values[server_nodes]
        tree = builder.finish()
        values[server_nodes] = builder.values  # they may have been clipped
        self._samples.add_to_raw(output, learning_rate * values)
        if self._samples.has_validation_rows:
            self._unsent_trees.append((output, tree, learning_rate))
        self._are_gradients_current = False
        return tree

    def _grow_nodes(self, output: int, seed: int) -> tuple[Ints, int]:
        """Grow the builder's tree, and return the result of `grow_by_requests`."""
        builder = self._builder
        builder.start(self._gradients, output, self._may_quantise[output], seed)
        tree_input = builder.tree_input()

        def start_tree(part: TrainingPart) -> Ints:
            return part.server.start_tree(tree_input, part.gradient_pairs[output], part.first_row)

        def split_nodes(requests: list[Ints]) -> Ints:
            return self._samples.total(lambda part: part.server.split_nodes(requests))

        return grow_by_requests(builder, self._samples.total(start_tree), split_nodes)

    def _newton_values(
        self, leaves: Ints, n_nodes: int, output: int, learning_rate: float
    ) -> Floats:
        """Return Newton's step for each of the servers' nodes. Only those of `leaves` are used."""

        def sum_leaves(part: TrainingPart) -> Floats:
            part.leaf_of_row, sums = part.server.finish_leaves(leaves, n_nodes)
            return sums

        def loss_changes(shifts: Floats) -> Floats:
            def on_part(part: TrainingPart) -> Floats:
                gradients = part.gradient_pairs[output, :, 0]
                sample_weight = part.samples.sample_weight * part.server.is_drawn()
                return log_loss_changes(gradients, sample_weight, part.leaf_of_row, shifts)

            return self._samples.total(on_part)

        steps = np.empty(n_nodes)
        sums = self._samples.total(sum_leaves).reshape(1, -1)
        write_newton_steps(self._builder.rules, sums, steps)
        return safeguard_steps(self._loss, steps, learning_rate, loss_changes)

    def _line_search_values(self, leaves: Ints, n_nodes: int) -> Floats:
        """Return the best value of each of the `leaves`, from sketches of their residuals."""

        def sketch_leaves(part: TrainingPart) -> tuple[list[Floats], ...]:
            part.leaf_of_row, _ = part.server.finish_leaves(leaves, n_nodes)
            residuals = part.samples.y - part.samples.raw[0]
            is_drawn = part.server.is_drawn()
            masks = ((part.leaf_of_row == leaf) & is_drawn for leaf in leaves)
            return tuple(
                sketch(residuals[mask], part.samples.sample_weight[mask]) for mask in masks
            )

        values = np.zeros(n_nodes)
        for leaf, sketches in zip(leaves, self._samples.total(sketch_leaves), strict=True):
            values[leaf] = self._loss.line_search(*merge_sketches(sketches))
        return values
