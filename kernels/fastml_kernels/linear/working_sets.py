"""The loss ½·‖t − Z·w‖² in three forms, each with a growing working set for `sweeps.py`.

Coefficients here are (n_features, N_LANES), and zero outside the working set. Use these classes
inside `single_threaded_blas`.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import Block, all_weights
from fastml_kernels.linalg.scatter import Scatter
from fastml_kernels.linear.first_order import squared_loss_term
from fastml_kernels.linear.sweeps import (
    GROUP_ROWS,
    N_LANES,
    ColumnSweep,
    GramSweep,
    subtract_products,
)
from fastml_kernels.losses.pointwise import SquaredLoss
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    aligned_empty,
    frozen,
    round_up,
    shifted,
    sparse_rows,
)

# A working set's Gram matrix gets room for so many times its features, so it is seldom copied.
SPARE_CAPACITY = 4


def target_squares(rows: CentredRows, target: int) -> float:
    """Return ‖t‖²."""
    y = rows.Y[:, target] - rows.y_mean[target]
    return float(rows.source.total(lambda b: (b.sample_weight * y[b.span]) @ y[b.span], 0))


class WorkingSet(ABC):
    """One target's loss, and the features that coordinate descent may move."""

    squares: Floats  # ‖zⱼ‖² of every feature
    cross: Floats  # Zᵀ·t

    def __init__(self, rows: CentredRows, target: int) -> None:
        self.features: Ints = np.empty(0, np.int64)
        self.total_squares = target_squares(rows, target)

    def add(self, features: Ints) -> None:
        """Let these features move too."""
        self.features = np.append(self.features, features)

    @abstractmethod
    def sweep_work(self) -> float:
        """Return the vector multiply-adds of one sweep."""

    @abstractmethod
    def start(self, coef: Floats) -> tuple[GramSweep | ColumnSweep, Floats]:
        """Return the way to sweep the working set, and its state at these coefficients."""

    @abstractmethod
    def evaluate(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return each lane's loss, and Zᵀ·(t − Z·coef)."""


class _WithGram(WorkingSet):
    """A working set that has its own Gram matrix, which gains a row for each new feature."""

    _lower: Floats = np.zeros((0, 0))

    @abstractmethod
    def _products(self, new: Ints) -> Floats:
        """Return zᵢ·zⱼ, for each of the newest features i and each j of the working set."""

    def add(self, features: Ints) -> None:
        n_old = len(self.features)
        super().add(features)
        n_working = len(self.features)
        if n_working > len(self._lower):
            capacity = round_up(min(SPARE_CAPACITY * n_working, len(self.squares)), GROUP_ROWS)
            old, self._lower = self._lower, np.zeros((capacity, capacity))
            self._lower[:n_old, :n_old] = old[:n_old, :n_old]
        self._lower[n_old:n_working, :n_working] = self._products(features)

    def sweep_work(self) -> float:
        return (len(self.features) + GROUP_ROWS) ** 2

    def start(self, coef: Floats) -> tuple[GramSweep, Floats]:
        n_working = len(self.features)
        n_padded = round_up(n_working, GROUP_ROWS)
        squares, cross = np.ones(n_padded), np.zeros(n_padded)
        squares[:n_working], cross[:n_working] = (
            self.squares[self.features],
            self.cross[self.features],
        )
        state = aligned_empty((2 * n_padded, N_LANES), np.float64)
        state[:n_working], state[n_working:] = coef[self.features], 0
        return GramSweep(self._lower, squares, cross, np.empty((GROUP_ROWS, N_LANES))), state


class ScatterWorkingSet(_WithGram):
    """The loss from the products of all the features, which needs no pass over the rows."""

    def __init__(self, rows: CentredRows, target: int, scatter: Scatter) -> None:
        super().__init__(rows, target)
        self._gram = scatter.gram
        self.squares, self.cross = scatter.gram.diagonal().copy(), scatter.cross[:, target]

    def _products(self, new: Ints) -> Floats:
        return self._gram[new].take(self.features, axis=1)

    def evaluate(self, coef: Floats) -> tuple[Floats, Floats]:
        n_working = len(self.features)
        padded = np.resize(self.features, round_up(n_working, GROUP_ROWS))
        working_coef, correlations = coef[padded], aligned_empty(coef.shape, np.float64)
        working_coef[n_working:], correlations[:] = 0, self.cross[:, None]
        subtract_products(self._gram, padded, working_coef, correlations)
        explained = (coef * (self.cross[:, None] + correlations)).sum(axis=0)
        return (self.total_squares - explained) / 2, correlations


def _squares_and_cross(rows: CentredRows, target: int) -> tuple[Floats, Floats]:
    """Return each feature's ‖zⱼ‖² and zⱼ·t. The same passes find the rows' mean."""
    rows.check_finite()
    with squared_loss_term(rows, target) as data:
        moments = data.weighted_moments
        gradient = data.evaluate(SquaredLoss(), np.zeros(len(rows.origin)), 0.0)
    rows.set_offset(moments.first)
    cross = rows.offset * gradient.intercept_gradient - gradient.coef_gradient
    return moments.second - rows.offset * moments.first, cross


class DenseWorkingSet(_WithGram):
    """The loss from dense rows of too many features for all their products."""

    def __init__(self, rows: CentredRows, target: int) -> None:
        super().__init__(rows, target)
        self._rows, self._target = rows, target
        self.squares, self.cross = _squares_and_cross(rows, target)

    def _working_columns(self, block: Block) -> Floats:
        rows, features = self._rows, self.features
        return block.X.take(features, axis=1) - rows.origin[features] - rows.offset[features]

    def _products(self, new: Ints) -> Floats:
        def of_block(block: Block) -> Floats:
            columns = self._working_columns(block)
            return (columns[:, -len(new) :].T * block.sample_weight) @ columns

        source = self._rows.source
        return source.total(of_block, source.shape[0] * len(new) * len(self.features))

    def evaluate(self, coef: Floats) -> tuple[Floats, Floats]:
        rows, working_coef = self._rows, coef[self.features]

        def of_block(block: Block) -> tuple[Floats, Floats]:
            targets = rows.targets(block)[:, [self._target]]
            residuals = targets - self._working_columns(block) @ working_coef
            weighted = residuals * block.sample_weight[:, None]
            return (weighted * residuals).sum(axis=0) / 2, weighted.T @ (block.X - rows.origin)

        # The weighted residuals add up to zero, so the offset has no part in the correlations.
        losses, correlations = rows.source.total(of_block, N_LANES * rows.source.size)
        return losses, correlations.T


class SparseWorkingSet(WorkingSet):
    """The loss from a copy of sparse rows, by column."""

    def __init__(self, rows: CentredRows, target: int) -> None:
        super().__init__(rows, target)
        self.squares, self.cross = _squares_and_cross(rows, target)
        weights = all_weights(rows.source)
        weighted = np.flatnonzero(weights)
        root_weights = np.sqrt(weights[weighted])
        X = shifted(rows.source.take(weighted), rows.origin)
        X.data *= np.repeat(root_weights, np.diff(X.indptr))
        self._columns = sparse.csr_array(X.T)
        self._column_arrays = sparse_rows(self._columns)
        self._targets = (root_weights * (rows.Y[weighted, target] - rows.y_mean[target]))[:, None]
        self._means, self._total_weight = rows.offset, rows.total_weight

    def _residuals(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return the uncentred residuals r, and √sample_weight·r."""
        return self._targets - self._columns.T @ coef, -self._total_weight * (self._means @ coef)

    def sweep_work(self) -> float:
        n_stored = np.diff(self._columns.indptr)[self.features].sum()
        return float(4 * (n_stored + len(self._targets)) + 16 * len(self.features))

    def start(self, coef: Floats) -> tuple[ColumnSweep, Floats]:
        features = self.features
        state = aligned_empty((len(features) + len(self._targets) + 1, N_LANES), np.float64)
        state[: len(features)] = coef[features]
        state[len(features) : -1], state[-1] = self._residuals(coef)
        sweep = ColumnSweep(
            columns=self._column_arrays,
            features=frozen(features),
            squares=self.squares[features],
            means=self._means[features],
            total_weight=self._total_weight,
        )
        return sweep, state

    def evaluate(self, coef: Floats) -> tuple[Floats, Floats]:
        residuals, totals = self._residuals(coef)
        squares = np.einsum("ij,ij->j", residuals, residuals) - totals**2 / self._total_weight
        return squares / 2, self._columns @ residuals - np.outer(self._means, totals)


def working_set_of(rows: CentredRows, target: int, scatter: Scatter | None) -> WorkingSet:
    """Return a target's loss, from the rows' scatter if there is one, with no feature to move."""
    if scatter is not None:
        return ScatterWorkingSet(rows, target, scatter)
    if rows.source.is_sparse:
        return SparseWorkingSet(rows, target)
    return DenseWorkingSet(rows, target)
