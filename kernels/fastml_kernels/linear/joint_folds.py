"""Binary ridge logistic regression on all the folds at once, for many dense rows.

Such a fit waits for memory. So each fold's model takes a SIMD lane, and one pass gives all their
gradients. The models are close, so they share the work of the Hessian too: it is summed over each
fold's test rows at one set of *reference* outputs, and a model adds up the other folds' sums.

A row's curvature p·(1 − p) changes by at most the factor e^δ when its output changes by δ. The few
rows whose outputs have *drifted* further in some model are summed again for each. So every Hessian
is right to that factor in every direction. Call it inside `single_threaded_blas`.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.data.centring import origin_of
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.ordered_sums import add_results
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linalg.gram import GramTerms, gram_of
from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, TRANSPOSED, add_product
from fastml_kernels.linear.data_term import LossGradient, Moments
from fastml_kernels.linear.logistic import null_model
from fastml_kernels.linear.newton_step import NewtonStepSolver
from fastml_kernels.linear.objective import SUFFICIENT_DECREASE
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit, LogisticSettings
from fastml_kernels.linear.quadratic_model import quadratic_model
from fastml_kernels.losses.pointwise import LogisticLoss
from fastml_kernels.optimize.line_search import VALUE_ROUNDING
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    fma,
    lane_max,
    load,
    prefetch,
    store,
    strip_lanes,
    where,
    zeros,
)

# Rows that are multiplied together. More spend less on adding to the gradients; fewer stay in L1.
BATCH_ROWS = 32
# A row has drifted once an output is this far from its reference. More needs more steps.
MAX_DRIFT = 0.3
# The drifted rows of all the models together may be this fraction of the rows. Beyond that, summing
# all the rows at a new reference is quicker.
MAX_DRIFTED_FRACTION = 0.25
# A penalty that takes more passes than this is left to a solver that has a line search.
MAX_PASSES = 20


class FoldedBlock(NamedTuple):
    """Some rows, and what a pass reads and writes of each."""

    X: Floats
    origin: Floats
    targets: Floats
    sample_weight: Floats
    folds: Ints  # the fold that tests on each row
    outputs: Floats  # of the first model
    spreads: Floats  # the greatest distance from that of an output of a model that trains on it


@inline
def _add_rows(
    start: int,
    stop: int,
    thread: int,
    vector: Floats,
    loss: LogisticLoss,
    rows: FoldedBlock,
    trains: Floats,
    params: Floats,
    batches: Floats,
    workspace: Floats,
) -> None:
    n_features, n_lanes, width = len(rows.origin), params.shape[1], strip_lanes(params)
    sums = vector.reshape(n_features + 2, n_lanes)
    for first in range(start, stop, BATCH_ROWS):
        count = min(BATCH_ROWS, stop - first)
        batch, terms = batches[thread][:count], workspace[thread][:count]
        for k in range(count):
            row, shifted = rows.X[first + k], batch[k]
            for j in range(n_features):
                shifted[j] = row[j] - rows.origin[j]
            for lane in range(0, n_lanes, width):
                store(terms, (k, lane), zeros(terms, width))
        add_product(batch, NOT_TRANSPOSED, params, terms, n_lanes)
        for k in range(count):
            i = first + k
            for j in range(0, n_features, CACHE_LINE // rows.X.itemsize):
                prefetch(rows.X, (i + BATCH_ROWS, j))
            rows.outputs[i], spread = terms[k, 0], 0.0
            for lane in range(0, n_lanes, width):
                outputs = load(terms, (k, lane), width)
                weights = load(trains, (rows.folds[i], lane), width) * rows.sample_weight[i]
                value, gradient, _ = loss.terms(zeros(terms, width) + rows.targets[i], outputs)
                losses = load(sums, (n_features + 1, lane), width)
                store(sums, (n_features + 1, lane), fma(weights, value, losses))
                store(terms, (k, lane), weights * gradient)
                spread = max(
                    spread, lane_max(where(weights > 0, abs(outputs - rows.outputs[i]), 0))
                )
            rows.spreads[i] = spread
        add_product(batch, TRANSPOSED, terms, sums[: n_features + 1], n_lanes)


@kernel
def losses_and_gradients(
    chunks: Chunks,
    loss: LogisticLoss,
    rows: FoldedBlock,
    trains: Floats,
    params: Floats,
    batches: Floats,
    workspace: Floats,
) -> None:
    """Add up the data terms of several models and their gradients, for x = (X[i] − origin, 1).

    f = x·params,      g = trains[fold]·sample_weight·∂loss(y, f)/∂f

    The sums are (n_features + 2, n_lanes): Σ x·gᵀ, and then the losses. `trains` is (n_folds,
    n_lanes). For each thread, `batches` has (BATCH_ROWS, n_features + 1), of which the last column
    is ones, and `workspace` has (BATCH_ROWS, n_lanes).
    """
    sum_over_chunks(chunks, _add_rows, (loss, rows, trains, params, batches, workspace))


def _curvatures(outputs: Floats) -> Floats:
    less_likely = special.expit(-abs(outputs))
    return less_likely * (1 - less_likely)


class _JointTerm:
    """The data terms of the model of all the rows, which is the first, and of each fold's."""

    def __init__(self, X: Floats, labels: Labels, folds: Ints, n_jobs: int | None) -> None:
        n_samples, n_folds = len(X), int(folds.max()) + 1
        self._weights = frozen(labels.row_weights())
        self._source = ArrayRows(X, self._weights, n_jobs)
        self.origin = frozen(origin_of(self._source))
        self._targets, self._folds = frozen(labels.codes, float), frozen(folds, np.int64)
        self._trains = np.zeros((n_folds, round_up(n_folds + 1, STRIP_BYTES // 8)))
        self._trains[:, : n_folds + 1] = 1 - np.eye(n_folds, n_folds + 1, 1)
        by_fold = np.bincount(2 * folds + labels.codes, self._weights, 2 * n_folds).reshape(-1, 2)
        self.class_totals = self._trains.T[: n_folds + 1] @ by_fold
        self._outputs, self._spreads = np.empty(n_samples), np.empty(n_samples)
        self._references, self._drifts = np.full(n_samples, np.inf), np.empty(n_samples)
        self._fold_sums: list[Moments] = []

    def evaluate(self, params: Floats) -> list[LossGradient]:
        """Return each model's value and gradient, for (n_models, n_features + 1) params."""
        (n_models, width), n_lanes = params.shape, self._trains.shape[1]
        self._about_origin = by_lane = np.zeros((width, n_lanes))
        by_lane[:, :n_models] = params.T
        by_lane[-1] += self.origin @ by_lane[:-1]

        def add_block(block: Block, chunks: Chunks) -> None:
            span, n_threads = block.span, chunks.team.n_threads
            rows = FoldedBlock(
                X=block.X,
                origin=self.origin,
                targets=self._targets[span],
                sample_weight=block.sample_weight,
                folds=self._folds[span],
                outputs=self._outputs[span],
                spreads=self._spreads[span],
            )
            batches = np.ones((n_threads, BATCH_ROWS, width))
            workspace = aligned_empty((n_threads, BATCH_ROWS, n_lanes), np.float64)
            losses_and_gradients(
                chunks, LogisticLoss(), rows, self._trains, by_lane, batches, workspace
            )

        work = n_lanes * len(self._targets) * (width + 16)
        sums = self._source.sum_chunks(add_block, (width + 1) * n_lanes, work).reshape(-1, n_lanes)
        return [LossGradient(lane[-1], lane[:-2], lane[-2]) for lane in sums.T[:n_models]]

    def _moments(self, source: ArrayRows, weights: Floats) -> Moments:
        gram = gram_of(source, self.origin, lambda block: GramTerms(weights[block.span]))
        return Moments(second=gram.symmetric(), first=gram.sums, total=gram.total_weight)

    def _drifted_rows(self) -> Ints | None:
        """Return the rows that have drifted, unless they are too many."""
        drifts = np.subtract(self._outputs, self._references, out=self._drifts)
        has_drifted = np.add(np.abs(drifts, out=drifts), self._spreads, out=drifts) > MAX_DRIFT
        n_allowed = MAX_DRIFTED_FRACTION * len(drifts) / len(self.class_totals)
        return np.flatnonzero(has_drifted) if np.count_nonzero(has_drifted) <= n_allowed else None

    def _renew(self) -> None:
        """Take the first model's outputs as the references, and sum each fold's rows at them."""
        self._references[:] = self._outputs
        hessians = self._weights * _curvatures(self._outputs)
        self._fold_sums = [
            self._moments(self._source, np.multiply(hessians, self._folds == k, out=self._drifts))
            for k in range(len(self._trains))
        ]

    def hessians(self) -> list[Moments] | None:
        """Return each model's Hessian at the last params, unless the models are too far apart."""
        if (drifted := self._drifted_rows()) is None:
            self._renew()
        if drifted is None and (drifted := self._drifted_rows()) is None:
            return None
        sums = self._fold_sums
        others = [sums, *(sums[:k] + sums[k + 1 :] for k in range(len(sums)))]
        hessians = [functools.reduce(add_results, parts) for parts in others]
        if not len(drifted):
            return hessians
        X = self._source.take(drifted)
        outputs = (X - self.origin) @ self._about_origin[:-1] + self._about_origin[-1]
        changes = _curvatures(outputs) - _curvatures(self._references[drifted, None])
        changes *= self._weights[drifted, None] * self._trains[self._folds[drifted]]
        source = ArrayRows(X, n_jobs=1)
        return [
            add_results(hessian, self._moments(source, changes[:, lane]))
            for lane, hessian in enumerate(hessians)
        ]


class _JointNewton:
    """Newton's method on all the models, which goes on from one penalty to the next."""

    def __init__(self, data: _JointTerm) -> None:
        self._data = data
        n_features = len(data.origin)
        nulls = [null_model(totals, n_features, FREE_INTERCEPT) for totals in data.class_totals]
        self._null_losses = np.array([loss for _, loss in nulls])
        self._params = np.array([params for params, _ in nulls])
        self._gradients = data.evaluate(self._params)
        self._hessians = data.hessians()

    def _values(self, params: Floats, l2: float) -> Floats:
        losses = np.array([gradient.loss for gradient in self._gradients])
        return losses + l2 / 2 * np.square(params[:, :-1]).sum(axis=1)

    def solve(self, settings: LogisticSettings) -> list[LinearFit] | None:
        """Return each model's fit, or None if they cannot be found together."""
        data, l2, tol = self._data, settings.penalty.l2, settings.tol
        solver = NewtonStepSolver(l2, FREE_INTERCEPT)
        n_passes, max_passes = 0, min(MAX_PASSES, settings.max_iter)
        while self._hessians is not None and n_passes < max_passes:
            steps = [
                solver.step(quadratic_model(gradient, hessian, data.origin), x, forcing=0.0)
                for gradient, hessian, x in zip(
                    self._gradients, self._hessians, self._params, strict=True
                )
            ]
            directions = np.array([step.direction for step in steps])
            decrements = np.array([step.decrement for step in steps])
            values = self._values(self._params, l2)
            if (decrements <= tol * np.minimum(tol * self._null_losses, values)).all():
                return [LinearFit(x[None], n_passes + 1, True) for x in self._params + directions]
            lengths, is_short = np.ones(len(steps)), np.ones(len(steps), bool)
            while is_short.any() and n_passes < max_passes:
                n_passes += 1
                params = self._params + lengths[:, None] * directions
                self._gradients = data.evaluate(params)
                wanted = values - SUFFICIENT_DECREASE * lengths * decrements
                is_short = ~(self._values(params, l2) <= wanted + VALUE_ROUNDING * values)
                lengths[is_short] /= 2
            self._params, self._hessians = params, data.hessians()
        return None


def joint_path(
    X: Floats, labels: Labels, folds: Ints, path: Sequence[LogisticSettings], n_jobs: int | None
) -> Iterator[list[LinearFit]]:
    """Yield every fold's fit under each of some falling L2 penalties, with a free intercept.

    `folds` is the one fold that tests on each row. It ends early if the models grow too far apart.
    """
    data = _JointTerm(X, labels, folds, n_jobs)
    if not data.class_totals.all():
        return
    newton = _JointNewton(data)
    for settings in path:
        if (fits := newton.solve(settings)) is None:
            return
        yield fits[1:]
