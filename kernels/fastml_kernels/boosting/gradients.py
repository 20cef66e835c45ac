"""The pass over the rows that gives a round its gradients and hessians.

The formulas are those of `fastml_kernels.losses`. The pass stores each row's weighted gradient and
hessian side by side, as histograms read them, and measures their sizes, which set a tree's fixed
point. Rows are cut into tasks by their shape alone, so the bits do not depend on the threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.losses.softmax import softmax_terms
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    fma,
    lane_max,
    lane_sum,
    load_masked,
    maximum,
    store,
    strip_lanes,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# Rows that go through a pointwise formula together. It is one long chain of dependent operations,
# so it needs several vectors at once to keep the CPU busy.
FORMULA_LANES = 16
# Rows whose derivatives are in the workspace at a time. Its rows are a little longer, so that those
# of many classes do not compete for a few cache sets.
BATCH_ROWS, WORKSPACE_ROWS = 256, 256 + 16
# The raw predictions in one task, and in one call of the kernel, after which Ctrl-C is answered.
VALUES_PER_TASK, VALUES_PER_CALL = 2**12, 2**24
# With fewer for each, threads lose more in fetching each other's rows than they gain.
MIN_VALUES_PER_THREAD = 2**14
GRADIENT, HESSIAN = 0, 1
_scratch = Scratch()


class Samples(NamedTuple):
    """Some rows' targets and weights, and the model's raw predictions for them so far."""

    y: Floats  # (n_samples,): values, or the codes of classes
    sample_weight: Floats
    raw: Floats  # (n_outputs, n_samples)

    def take(self, rows: Ints) -> "Samples":
        """Return a copy of some of the rows."""
        return Samples(self.y[rows], self.sample_weight[rows], self.raw.take(rows, axis=1))


class Gradients(NamedTuple):
    """What the trees of one round are fitted to."""

    pairs: Floats  # (n_outputs, n_samples, 2): the weighted gradient and hessian
    abs_sums: Floats  # (n_outputs, 2): the sums of their absolute values
    abs_maxima: Floats  # (n_outputs, 2): the largest of those
    mean_loss: float  # weighted; NaN unless it was asked for


class _TaskTotals(NamedTuple):
    """For each task, the fields of `Gradients` over its own rows. All start as zeros."""

    abs_sums: Floats  # (n_tasks, n_outputs, 2)
    abs_maxima: Floats
    losses: Floats  # (n_tasks,): Σ weight·loss


@strategy
class PointwiseObjective(NamedTuple):
    """A model of one output, under a loss of `losses.pointwise`."""

    loss: Any

    def write_derivatives(
        self, samples: Samples, start: int, stop: int, out: Floats, with_loss: bool
    ) -> float:
        """Write the weighted derivatives of a batch of rows, and return Σ weight·loss if asked.

        `out` is (2, n_outputs, `WORKSPACE_ROWS`): the gradients, and the hessians.
        """
        width = FORMULA_LANES
        total = zeros(out, width)
        for i in range(start, stop, width):
            y = load_masked(samples.y, i, width, stop - i)
            raw = load_masked(samples.raw, (0, i), width, stop - i)
            weight = load_masked(samples.sample_weight, i, width, stop - i)
            value, gradient, hessian = self.loss.terms(y, raw)
            store(out, (GRADIENT, 0, i - start), weight * gradient)
            store(out, (HESSIAN, 0, i - start), weight * hessian)
            if with_loss:
                total = fma(weight, value, total)
        return lane_sum(total)


@strategy
class SoftmaxObjective(NamedTuple):
    """A model with an output for each class, under the softmax cross-entropy."""

    n_classes: int

    def write_derivatives(
        self, samples: Samples, start: int, stop: int, out: Floats, with_loss: bool
    ) -> float:
        scores = out[GRADIENT]
        for k in range(self.n_classes):
            raw = samples.raw[k, start:stop]
            for i in range(len(raw)):
                scores[k, i] = raw[i]
        y = samples.y[start:stop]
        return softmax_terms(scores, y, samples.sample_weight[start:stop], scores, out[HESSIAN])


@inline
def _abs_sum_and_max(values: Floats) -> tuple[float, float]:
    width = strip_lanes(values)
    total = zeros(values, width)
    highest = zeros(values, width)
    for i in range(0, len(values), width):
        magnitude = abs(load_masked(values, i, width, len(values) - i))
        total += magnitude
        highest = maximum(highest, magnitude)
    return lane_sum(total), lane_max(highest)


@inline
def _gradient_task(
    index: int,
    thread: int,
    objective: Any,
    samples: Samples,
    first_task: int,
    task_rows: int,
    with_loss: bool,
    pairs: Floats,
    totals: _TaskTotals,
    workspaces: Floats,
) -> None:
    """Write the pairs and the totals of one task's rows."""
    task = first_task + index
    derivatives = workspaces[thread]
    abs_sums = totals.abs_sums[task]
    abs_maxima = totals.abs_maxima[task]
    end = min((task + 1) * task_rows, len(samples.y))
    for start in range(task * task_rows, end, BATCH_ROWS):
        stop = min(start + BATCH_ROWS, end)
        loss = objective.write_derivatives(samples, start, stop, derivatives, with_loss)
        totals.losses[task] += loss
        for k in range(len(pairs)):
            gradients = derivatives[GRADIENT, k]
            hessians = derivatives[HESSIAN, k]
            out = pairs[k, start:stop].reshape(-1)
            for i in range(stop - start):
                out[2 * i + GRADIENT] = gradients[i]
                out[2 * i + HESSIAN] = hessians[i]
            for order in range(2):
                total, highest = _abs_sum_and_max(derivatives[order, k, : stop - start])
                abs_sums[k, order] += total
                abs_maxima[k, order] = max(abs_maxima[k, order], highest)


@kernel
def _write_gradients(
    team: Team,
    objective: Any,
    samples: Samples,
    first_task: int,
    n_tasks: int,
    task_rows: int,
    with_loss: bool,
    pairs: Floats,
    totals: _TaskTotals,
    workspaces: Floats,
) -> None:
    """Write pairs[k, i] = sample_weight[i] · (∂L/∂raw[k, i], ∂²L/∂raw[k, i]²) for some tasks' rows.

    `pairs` is (n_outputs, n_samples, 2), and `workspaces` has an item for each thread. The tasks'
    totals are then merged, in order, into those of task 0.
    """
    arguments = (objective, samples, first_task, task_rows, with_loss, pairs, totals, workspaces)
    parallel_for(team, n_tasks, _gradient_task, arguments)
    for task in range(max(1, first_task), first_task + n_tasks):
        totals.losses[0] += totals.losses[task]
        for k in range(len(pairs)):
            for order in range(2):
                totals.abs_sums[0, k, order] += totals.abs_sums[task, k, order]
                highest = max(totals.abs_maxima[0, k, order], totals.abs_maxima[task, k, order])
                totals.abs_maxima[0, k, order] = highest


def compute_gradients(
    objective: Any, samples: Samples, pairs: Floats, with_loss: bool, n_jobs: int | None
) -> Gradients:
    """Write the rows' weighted gradients and hessians to `pairs`, and return them with totals."""
    n_outputs, n_samples = samples.raw.shape
    task_rows = round_up(max(1, VALUES_PER_TASK // n_outputs), BATCH_ROWS)
    n_tasks = max(1, -(-n_samples // task_rows))
    n_useful = min(n_tasks, n_outputs * n_samples // MIN_VALUES_PER_THREAD)
    team = team_of(min(n_useful, thread_count(n_jobs)) if n_useful > 1 else 1)
    totals = _TaskTotals(
        abs_sums=np.zeros((n_tasks, n_outputs, 2)),
        abs_maxima=np.zeros((n_tasks, n_outputs, 2)),
        losses=np.zeros(n_tasks),
    )
    workspaces = _scratch("derivatives", team.n_threads, 2, n_outputs, WORKSPACE_ROWS)
    rows = Samples(frozen(samples.y), frozen(samples.sample_weight), frozen(samples.raw))
    for tasks in spans(n_tasks, VALUES_PER_CALL / (task_rows * n_outputs)):
        check_interrupt()
        count = tasks.stop - tasks.start
        _write_gradients(
            team,
            objective,
            rows,
            tasks.start,
            count,
            task_rows,
            with_loss,
            pairs,
            totals,
            workspaces,
        )
    abs_sums = totals.abs_sums[0]
    if not all(map(math.isfinite, abs_sums.flat)):
        raise ValueError(
            "The gradients overflow. Lower learning_rate, or rescale y or the weights."
        )
    return Gradients(
        pairs=pairs,
        abs_sums=abs_sums,
        abs_maxima=totals.abs_maxima[0],
        mean_loss=totals.losses[0] / samples.sample_weight.sum() if with_loss else np.nan,
    )
