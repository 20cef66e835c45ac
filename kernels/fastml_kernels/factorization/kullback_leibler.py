"""Multiplicative updates for the Kullback-Leibler divergence of sparse rows (Lee and Seung, 2001).

They need W·H only where X stores a value. With F the factor to update and B the other:

    f ← f∘Σⱼ (xⱼ / f·Bⱼ)·Bⱼ / (Σⱼ Bⱼ + l1 + l2·f)

The first sum is over the row's stored values, and the second over all of B's rows.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.factorization.problem import FactorPenalty, Objective, error_of
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.sparse_product import PADDING, SparseTasks, combine_rows, padded
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import fma, lane_sum, load, store, where, zeros


class Given(NamedTuple):
    """What the update of a factor holds fixed."""

    B: Floats  # the other factor, padded
    totals: Floats  # Σⱼ Bⱼ
    penalty: FactorPenalty
    floor: float
    negligible: float


@inline
def _dot(f: Floats, B: Floats, j: int) -> float:
    total = zeros(f, PADDING)
    for t in range(0, len(f), PADDING):
        total = fma(load(f, t, PADDING), load(B, (j, t), PADDING), total)
    return lane_sum(total)


@inline
def _update_or_measure_rows(
    index: int,
    thread: int,
    bounds: Ints,
    rows: SparseRows,
    given: Given,
    F: Floats,
    sums: Floats,
    divergences: Floats,
    workspace: Floats,
) -> None:
    width = F.shape[1]
    numerators, quotients = workspace[thread, :width], workspace[thread, width:]
    for i in range(bounds[index], bounds[index + 1]):
        start, stop, f = rows.starts[i], rows.starts[i + 1], F[i]
        columns, values = rows.columns[start:stop], rows.values[start:stop]
        for p in range(len(columns)):
            quotients[p] = values[p] / max(_dot(f, given.B, columns[p]), given.floor)
        if len(divergences):
            divergence = 0.0
            for t in range(width):
                divergence += f[t] * given.totals[t]
            for p in range(len(columns)):
                if quotients[p] > 0:
                    divergence += values[p] * (np.log(quotients[p]) - 1)
            divergences[i] = divergence
            continue
        combine_rows(columns, quotients, given.B, numerators)
        for t in range(0, width, PADDING):
            old = load(f, t, PADDING)
            denominators = fma(old, given.penalty.l2, load(given.totals, t, PADDING))
            new = old * (load(numerators, t, PADDING) / (denominators + given.penalty.l1))
            new = where(new > given.negligible, new, 0)  # and so is 0/0
            store(f, t, new)
            store(sums, (index, t), load(sums, (index, t), PADDING) + new)


@kernel
def _update_or_measure(
    team: Team,
    bounds: Ints,
    rows: SparseRows,
    given: Given,
    F: Floats,
    sums: Floats,
    divergences: Floats,
    workspace: Floats,
) -> None:
    """Update F, and add task t's rows to `sums[t]`. Given `divergences`, only write each row's.

    A thread's row of `workspace` holds a row of F, and a number for each value of a row of X.
    """
    arguments = bounds, rows, given, F, sums, divergences, workspace
    parallel_for(team, len(bounds) - 1, _update_or_measure_rows, arguments)


class SparseFactor:
    """W with X's rows, or Hᵀ with its columns."""

    def __init__(self, tasks: SparseTasks, start: Floats) -> None:
        self.rows, self._tasks = padded(start), tasks
        self.unpadded = self.rows[:, : start.shape[1]]
        longest = int(np.diff(tasks.rows.starts).max())
        shape = tasks.team.n_threads, self.rows.shape[1] + longest + PADDING
        self._workspace = aligned_empty(shape, np.float64)

    def _pass(self, given: Given, divergences: Floats) -> Floats:
        tasks, totals = self._tasks, np.zeros(self.rows.shape[1])
        for bounds in tasks.calls():
            sums = np.zeros((len(bounds) - 1, len(totals)))
            arguments = tasks.rows, given, self.rows, sums, divergences, self._workspace
            _update_or_measure(tasks.team, bounds, *arguments)
            totals += sums.sum(axis=0)
        return totals

    def update(self, given: Given) -> Floats:
        """Update the rows, and return their sum."""
        return self._pass(given, np.empty(0))

    def divergences(self, given: Given) -> Floats:
        """Return each row's divergence."""
        out = np.empty(len(self.rows))
        self._pass(given, out)
        return out


def given_components(Ht: Floats, objective: Objective) -> Given:
    """Return what an update of W holds fixed, from a padded Hᵀ."""
    return Given(frozen(Ht), Ht.sum(axis=0), objective.on_W, objective.floor, 0.0)


class SparseKullbackLeibler:
    """An `Alternation` for sparse rows and β = 1."""

    def __init__(self, data: Products, W: Floats, H: Floats, objective: Objective) -> None:
        self._factor_W = SparseFactor(data.by_rows, W)
        self._factor_H = SparseFactor(data.by_columns, H.T)
        self.W, self.H = self._factor_W.unpadded, self._factor_H.unpadded.T
        self._for_W = given_components(self._factor_H.rows, objective)
        totals = np.zeros(self._factor_W.rows.shape[1])
        self._for_H = Given(
            frozen(self._factor_W.rows),
            totals,
            objective.on_H,
            objective.floor,
            objective.negligible,
        )

    def iterate(self) -> None:
        self._for_H.totals[:] = self._factor_W.update(self._for_W)
        self._for_W.totals[:] = self._factor_H.update(self._for_H)

    def error(self) -> float:
        return float(error_of(self._factor_W.divergences(self._for_W).sum()))
