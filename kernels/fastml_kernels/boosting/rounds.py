"""Gradient boosting's loop of rounds (Friedman, 2001), for every kind of tree and of data.

    raw = baseline
    for each round:
        compute the gradients of the loss at raw
        for each output k:
            fit a tree to gradients[k], and choose its leaf values
            raw[k] += learning_rate · tree(X)

A *grower* holds the training rows and their raw predictions, and does the work inside the loop.
The loop records the trees, evaluates metrics, runs callbacks and decides when to stop.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fastml_kernels.boosting.early_stopping import EarlyStopping
from fastml_kernels.boosting.validation import ValidationSet
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.tree.structure import Tree

# The distance between the seeds of consecutive trees. It is prime, and large, so that fits with
# nearby seeds do not share the seeds of their trees.
SEED_STRIDE = 1_000_003


class BoostingGrower(Protocol):
    """The training rows, their raw predictions so far, and a way to fit trees to them."""

    n_outputs: int

    def begin_round(self, iteration: int) -> None:
        """Choose the round's rows, and compute their gradients."""

    def grow_trees(self, learning_rate: float, seeds: list[int]) -> list[Tree]:
        """Fit a tree to each output's gradients, and add it to that output's raw predictions.

        The trees that are returned have their leaf values before the learning rate shrinks them.
        """

    def training_loss(self) -> float:
        """Return the weighted mean loss of the training rows, with the trees so far."""


class BoostingRound(NamedTuple):
    """The result of one round. It has a tree, and that tree's seed, for each output."""

    iteration: int
    learning_rate: float
    trees: list[Tree]
    seeds: list[int]


@dataclass
class BoostingHistory:
    """What `boost` has done so far. A warm start begins with the scores of the earlier fits."""

    scores: dict[str, list[float]] = field(default_factory=dict)  # by the name of the metric
    rounds: list[BoostingRound] = field(default_factory=list)
    # The first rounds of a warm start, if their scores cannot be compared with the later ones.
    n_rounds_on_other_rows: int = 0


class Evaluation(NamedTuple):
    """What is measured after each round, and what may end the fit.

    A metric takes no argument: it reads the running raw predictions of the grower or of a
    validation set. Metrics are evaluated in order, so one may use the latest score of another.
    """

    metrics: Mapping[str, Callable[[], float]] = {}
    validation_sets: Sequence[ValidationSet] = ()
    early_stopping: EarlyStopping | None = None
    includes_start: bool = False  # whether the metrics are also evaluated before the first round


def _evaluate_start(evaluation: Evaluation, history: BoostingHistory, n_rounds: int) -> None:
    """Score the model before the first new round. A warm start, of `n_rounds`, has a record."""
    scores = {name: metric() for name, metric in evaluation.metrics.items()}
    if evaluation.early_stopping is not None:
        name = evaluation.early_stopping.metric
        if not evaluation.early_stopping.start(scores[name], history.scores.get(name, [])):
            history.n_rounds_on_other_rows = n_rounds
    if not any(history.scores.values()):
        for name, score in scores.items():
            history.scores[name] = [score]


def boost(
    grower: BoostingGrower,
    history: BoostingHistory,
    iterations: range,
    learning_rate: Callable[[int], float],
    seed: int,
    evaluation: Evaluation,
    callbacks: Sequence[Callable[[BoostingHistory], bool]] = (),
    before_round: Callable[[], None] | None = None,
    advance: Advance = silent,
) -> None:
    """Run these rounds of boosting, and append them and their scores to the history.

    `learning_rate` is a function of the iteration. A tree's seed depends only on `seed`, its
    iteration and its output, so a warm start grows the trees that one longer fit would. The
    callbacks run after each round's metrics, and any of them may return True to stop.
    """
    early_stopping = evaluation.early_stopping
    if evaluation.includes_start:
        _evaluate_start(evaluation, history, iterations.start)
    for iteration in iterations:
        if before_round is not None:
            before_round()
        rate = learning_rate(iteration)
        first_tree = iteration * grower.n_outputs + 1
        seeds = [(seed + SEED_STRIDE * (first_tree + k)) % 2**31 for k in range(grower.n_outputs)]
        grower.begin_round(iteration)
        trees = grower.grow_trees(rate, seeds)
        history.rounds.append(
            BoostingRound(iteration=iteration, learning_rate=rate, trees=trees, seeds=seeds)
        )

        for validation_set in evaluation.validation_sets:
            for output, tree in enumerate(trees):
                validation_set.add_tree(output, tree, rate)
        for name, metric in evaluation.metrics.items():
            score = metric()
            history.scores.setdefault(name, []).append(score)
        advance(1)

        stop_requests = [callback(history) for callback in callbacks]
        if any(stop_requests):
            return
        if early_stopping and early_stopping.should_stop(history.scores[early_stopping.metric][-1]):
            return
