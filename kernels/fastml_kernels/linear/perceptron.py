"""Rosenblatt's perceptron: for each row with y·(w·x + b) ≤ 0, add η·y·x to w and η·y to b.

That is stochastic gradient descent on the loss max(0, −y·(w·x + b)) at a constant learning rate,
so `sgd/steps.py` takes the steps. Here are the perceptron's own order and stopping rule, which its
dual form shares.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, access, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.optimize.epochs import EpochSchedule, OnlineResult, stack_results
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress, silent
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.sgd.epochs import (
    COST_PER_VALUE,
    DIVERGED,
    Epochs,
    initial_state,
    run_epochs,
    weighted_error,
)
from fastml_kernels.sgd.fit import NO_ROWS, training_rows, uneven_weights, validation_total
from fastml_kernels.sgd.readers import Reader, reader_of
from fastml_kernels.sgd.rule import HINGE, Loss, Rule
from fastml_kernels.sgd.steps import State, Targets

# Values that are searched at a time for a misclassified row.
CHECKED_VALUES = 2**20


class PerceptronRule(NamedTuple):
    """The learning rates of w and of b, and the penalty ½·l2·|w|² + l1·|w|₁."""

    learning_rate: float = 1.0
    intercept_rate: float = 1.0
    l2: float = 0.0
    l1: float = 0.0


@kernel
def _misclassified_weight(
    rows: Access, targets: Targets, indices: Ints, coef: Floats, intercept: float
) -> float:
    """Return Σ sample_weight over those of these rows for which sign(w·x + b) is not y."""
    return weighted_error(rows, targets, indices, coef, intercept, 1.0)


class _Trainer:
    """What the binary problems of one fit share. Each of them runs on `n_threads`."""

    def __init__(
        self,
        X: Matrix,
        rule: PerceptronRule,
        schedule: EpochSchedule,
        validation_rows: Ints | None,
        n_threads: int,
    ) -> None:
        self.rows = access(X)
        self.row_size = row_size(X)
        self.rule = Rule(
            loss=Loss(HINGE, corner=0.0),
            l2=float(rule.l2),
            l1=float(rule.l1),
            eta0=float(rule.learning_rate),
            intercept_rate=rule.intercept_rate / rule.learning_rate,
        )
        self.schedule = schedule
        self.validation_rows = validation_rows
        # The dual form counts updates by row number, which gathered rows do not keep.
        may_gather = schedule.seed is not None and not schedule.is_dual
        self.n_threads = n_threads if may_gather else 1

    def _epoch(
        self, reader: Reader, targets: Targets, order: Ints, state: State
    ) -> tuple[float, int]:
        """Visit the rows once. Return the mean loss plus the penalty, and the number of updates."""
        epoch = Epochs(
            order, successors=NO_ROWS, validation_rows=NO_ROWS, validation_total=1.0, max_iter=1
        )
        status = run_epochs(reader, self.row_size, targets, self.rule, epoch, state, silent)
        if status["verdict"] == DIVERGED:
            raise ValueError("The coefficients overflow float64. Scale the columns, or lower eta0.")
        return float(status["objective"]), int(state.scalars["n_updates"][0])

    def _error(self, targets: Targets, indices: Ints, state: State) -> float:
        """Return the weight of those of these rows that are misclassified."""
        intercept = float(state.scalars["intercept"][0])
        return _misclassified_weight(self.rows, targets, indices, state.coef, intercept)

    def _separates(self, targets: Targets, order: Ints, state: State) -> bool:
        """Return whether every one of these rows is classified correctly."""
        parts = spans(len(order), CHECKED_VALUES / self.row_size)
        return not any(self._error(targets, order[span], state) for span in parts)

    def train(self, targets: Targets, initial_params: Floats, advance: Advance) -> OnlineResult:
        """Learn one binary problem."""
        schedule, validation_rows = self.schedule, self.validation_rows
        state = initial_state(self.rule, initial_params[:-1], initial_params[-1])
        if schedule.is_dual:
            state = state._replace(update_counts=np.zeros(len(targets.y), np.int64))
        reader = reader_of(self.rows, targets, self.n_threads)
        order = training_rows(targets, NO_ROWS if validation_rows is None else validation_rows)
        rng = None if schedule.seed is None else stream(schedule.seed)

        n_iter = n_updates = n_without_improvement = 0
        best_loss = np.inf
        epoch_updates = 1
        has_stalled = False
        while n_iter < schedule.max_iter and not has_stalled:
            # After an epoch with no mistake and no penalty, every later one is the same.
            if epoch_updates or self.rule.l1 or self.rule.l2:
                if rng is not None:
                    shuffle(order, rng.integers(2**63))
                loss, epoch_updates = self._epoch(reader, targets, order, state)
                if validation_rows is not None:
                    total = validation_total(targets, validation_rows)
                    loss = self._error(targets, validation_rows, state) / total
            n_iter += 1
            n_updates += epoch_updates
            advance(1)
            if schedule.tol is not None:
                has_improved = not loss > best_loss - schedule.tol
                n_without_improvement = 0 if has_improved else n_without_improvement + 1
                best_loss = min(best_loss, loss)
                has_stalled = n_without_improvement >= schedule.patience
            if schedule.is_dual and not epoch_updates:
                break

        if validation_rows is not None:
            converged = schedule.tol is None or has_stalled
        else:
            converged = not epoch_updates or self._separates(targets, order, state)
        return OnlineResult(
            params=np.append(state.coef, state.scalars["intercept"]),
            n_iter=n_iter,
            n_updates=n_updates,
            converged=converged,
            update_counts=state.update_counts,
        )


def fit_perceptron(
    X: Matrix,
    labels: Labels,
    initial_params: Floats,
    rule: PerceptronRule,
    schedule: EpochSchedule,
    validation_rows: Ints | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> OnlineResult:
    """Learn each class against the rest, from `initial_params`, (n_problems, n_features + 1).

    Validation rows are not learned, and their error rate takes the training loss's place in the
    stopping rule.
    """
    classes = labels.positives
    n_threads = thread_count(n_jobs, COST_PER_VALUE * X.size)
    threads_per_problem = n_threads if len(classes) == 1 else 1
    trainer = _Trainer(X, rule, schedule, validation_rows, threads_per_problem)

    def train(k: int) -> OnlineResult:
        signs, weights = labels.against_rest(classes[k])
        targets = Targets(frozen(signs), uneven_weights(weights), positive=1)
        return trainer.train(targets, initial_params[k], advance)

    with progress("Perceptron", schedule.max_iter * len(classes), verbose) as advance:
        return stack_results(parallel_map(train, range(len(classes)), n_threads))
