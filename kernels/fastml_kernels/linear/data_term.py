"""The data term of a linear model's objective, Σ sample_weightᵢ·loss(yᵢ, w·xᵢ + b).

Its value, gradient and Hessian each take one pass over the rows, for any loss of
`losses/pointwise.py`. Below, hᵢ is a row's weight times its loss's second derivative. Rows are
taken about an origin amid them, so that features far from zero lose no digits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml_kernels.data.access import Access, access
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import ArrayRows, Block, RowSource
from fastml_kernels.linalg.gram import Gram, GramTerms, gram_of
from fastml_kernels.linalg.gram_product import gram_product
from fastml_kernels.linear import plan
from fastml_kernels.linear.data_passes import (
    WORKSPACE_WIDTH,
    PerRowTerms,
    derivatives_along_step,
    diagonal_moments,
    loss_and_gradient,
    write_large_changes,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, csr_of, frozen, shifted
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

# Multiply-adds that take as long as fetching one value from memory, and as one row's loss.
FETCH_COST, LOSS_COST = 8, 32
# The passes that gathering every feature, and working on the copy, would cost.
GATHER_COST = 50
# For more of the dense features than this, the whole Hessian takes less memory than gathering them.
MAX_GATHERED_FRACTION = 2 / 3


class LossGradient(NamedTuple):
    """The data term's value and gradient, for rows about the origin."""

    loss: float
    coef_gradient: Floats
    intercept_gradient: float


class Moments(NamedTuple):
    """Sums over the rows about the origin, with some weights h."""

    second: Floats  # Σ h·x·xᵀ, or only its diagonal
    first: Floats  # Σ h·x
    total: float  # Σ h


def _own_weights(block: Block) -> GramTerms:
    return GramTerms(block.sample_weight)


class DataTerm:
    """The data term of one problem on a row source. Use it inside `single_threaded_blas`.

    `labelled` returns a block's targets, and its weights or None for the source's own. A data term
    is a context manager, which frees what the source keeps of each row.
    """

    def __init__(
        self,
        source: RowSource,
        origin: Floats,
        labelled: Callable[[Block], tuple[Floats, Floats | None]],
    ) -> None:
        self.source = source
        self.origin = origin
        self.n_passes = 0.0  # the cost so far of Hessian products and of gathering features
        self._key = id(self)
        # The arguments of each short pass, by the number of its sums.
        self._short_passes: dict[int, tuple[Chunks, Access, PerRowTerms]] = {}
        self._pass_work = FETCH_COST * source.size + LOSS_COST * source.shape[0]

        def initialise(block: Block) -> bool:
            targets, sample_weight = labelled(block)
            self._per_row(block, "targets")[:] = targets
            if sample_weight is not None:
                self._per_row(block, "sample_weight")[:] = sample_weight
            return sample_weight is not None

        self._has_own_weights = any(source.map(initialise, FETCH_COST * source.shape[0]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        if error_type is None:  # after an error, the source may be unable to make a pass
            names = (*PerRowTerms._fields, "summed_hessians", "changes")
            self.source.forget_per_row(*((self._key, name) for name in names))

    def _per_row(self, block: Block, name: str) -> Floats:
        return block.per_row((self._key, name))

    def _sample_weight(self, block: Block) -> Floats:
        if self._has_own_weights:
            return frozen(self._per_row(block, "sample_weight"))
        return block.sample_weight

    def _terms(self, block: Block) -> PerRowTerms:
        return PerRowTerms(
            targets=self._per_row(block, "targets"),
            sample_weight=self._sample_weight(block),
            outputs=self._per_row(block, "outputs"),
            step_start_outputs=self._per_row(block, "step_start_outputs"),
            hessians=self._per_row(block, "hessians"),
        )

    def _rows(self, block: Block) -> Access:
        if not self.source.is_sparse:
            return access(block.X, self.origin)
        if "access" not in block.state:  # it may hold a converted copy
            block.state["access"] = access(block.X, self.origin if self.origin.any() else None)
        return block.state["access"]

    def _sum_chunks(
        self, add: Callable[[Chunks, Access, PerRowTerms], None], n_sums: int
    ) -> Floats:
        """Return the sums of a pass. A short one keeps its arguments, which take long to make."""
        is_new = n_sums not in self._short_passes and self._pass_work <= WORK_PER_CALL
        if is_new and (whole := self.source.in_one_block(n_sums, self._pass_work)):
            block, chunks = whole
            self._short_passes[n_sums] = chunks, self._rows(block), self._terms(block)
        if n_sums not in self._short_passes:
            return self.source.sum_chunks(
                lambda block, chunks: add(chunks, self._rows(block), self._terms(block)),
                n_sums,
                self._pass_work,
            )
        chunks, rows, terms = self._short_passes[n_sums]
        check_interrupt()
        chunks.total[:] = 0
        add(chunks, rows, terms)
        return chunks.total.copy()

    def map_terms(self, function: Callable[[PerRowTerms], Any]) -> list[Any]:
        """Return the function's result for the terms of each block of rows."""
        work = LOSS_COST * self.source.shape[0]
        return self.source.map(lambda block: function(self._terms(block)), work)

    def evaluate(
        self, loss: Any, coef: Floats, intercept: float, starts_step: bool = False
    ) -> LossGradient:
        """Return the value and the gradient.

        With `starts_step`, the line from the last params to these is the step to search along.
        """
        n_features = len(coef)
        output_at_origin = float(intercept + coef @ self.origin)

        def add_block(chunks: Chunks, rows: Access, terms: PerRowTerms) -> None:
            workspace = np.empty((chunks.team.n_threads, WORKSPACE_WIDTH))
            loss_and_gradient(
                chunks, loss, rows, terms, frozen(coef), output_at_origin, starts_step, workspace
            )

        sums = self._sum_chunks(add_block, n_features + 2)
        intercept_gradient, value = sums[n_features:].tolist()
        return LossGradient(
            loss=value, coef_gradient=sums[:n_features], intercept_gradient=intercept_gradient
        )

    def derivatives_along_step(self, loss: Any, length: float) -> Floats:
        """Return the first two derivatives in the step length, at this fraction of the step."""
        parts = self.map_terms(lambda terms: derivatives_along_step(loss, terms, length))
        return np.sum(parts, axis=0)

    def hessian(self, as_change: bool = False, slack: float = 0.0) -> tuple[Moments, int]:
        """Return the moments under h, and the number of rows that were read.

        With `as_change`, the moments are less those of the last call. Only the rows whose h has
        changed are then read, which for a hinge are few. A row is left as it was last summed if
        that is within the fraction `slack` of its h.
        """

        def weights_of(block: Block) -> Floats:
            hessians = self._per_row(block, "hessians")
            if not as_change:
                return hessians
            summed = self._per_row(block, "summed_hessians")
            if not slack:
                return hessians - summed
            changes = self._per_row(block, "changes")
            write_large_changes(hessians, summed, slack, changes)
            return changes

        def terms_of(block: Block) -> GramTerms:
            weights = weights_of(block)
            summed = self._per_row(block, "summed_hessians")
            if as_change and slack:
                summed += weights
            else:
                summed[:] = self._per_row(block, "hessians")
            return GramTerms(weights)

        def nonzero_terms(block: Block) -> tuple[list[Ints], list[Floats]]:
            weights = terms_of(block).weights
            rows = np.flatnonzero(weights)
            return [block.start + rows], [weights[rows]]

        source = self.source
        max_rows = plan.max_gathered_rows(plan.shape_of(source))
        if max_rows and 0 < source.total(lambda b: np.count_nonzero(weights_of(b)), 0) <= max_rows:
            rows, weights = map(np.concatenate, source.total(nonzero_terms, 0))
            gram = gram_of(source.part(rows, weights), self.origin, _own_weights)
        else:
            gram = gram_of(source, self.origin, terms_of)
        return Moments(
            second=gram.symmetric(), first=gram.sums, total=gram.total_weight
        ), gram.n_rows

    def _diagonal_moments(self, weights: Callable[[PerRowTerms], Floats]) -> Moments:
        n_features = len(self.origin)
        sums = self._sum_chunks(
            lambda chunks, rows, terms: diagonal_moments(chunks, rows, frozen(weights(terms))),
            2 * n_features + 1,
        )
        return Moments(second=sums[:n_features], first=sums[n_features:-1], total=sums[-1])

    def hessian_diagonal(self) -> Moments:
        """Return the moments under h, with only the diagonal of the second."""
        return self._diagonal_moments(lambda terms: terms.hessians)

    @lazy
    def weighted_moments(self) -> Moments:
        """The moments under the rows' weights, with only the diagonal of the second."""
        return self._diagonal_moments(lambda terms: terms.sample_weight)

    def hessian_product(self, v: Floats, constant: float) -> Floats:
        """Return Σ h·x·(x·v + constant)."""

        def add_block(chunks: Chunks, rows: Access, terms: PerRowTerms) -> None:
            gram_product(chunks, rows, frozen(terms.hessians), frozen(v), constant)

        self.n_passes += 1
        return self._sum_chunks(add_block, len(v))

    def _total_over_features(
        self, function: Callable[[Matrix, Floats], Any], features: Ints
    ) -> Any:
        """Add up `function(X, h)` over the blocks, for these raw features of the rows with an h."""

        def of_block(block: Block) -> Any:
            hessians = self._per_row(block, "hessians")
            X = block.X[:, features] if self.source.is_sparse else block.X.take(features, axis=1)
            curved = np.flatnonzero(hessians) if hessians.any() else np.arange(1)  # never no rows
            return function(X if len(curved) == len(hessians) else X[curved], hessians[curved])

        self.n_passes += GATHER_COST * len(features) / len(self.origin)
        return self.source.total(of_block, FETCH_COST * self.source.size)

    def scaled_features(self, features: Ints, about_origin: bool) -> tuple[Matrix, Floats]:
        """Return √h times these features of the rows that have an h, as CSR, and that √h."""
        origin = self.origin[features]

        def scaled(X: Matrix, hessians: Floats) -> tuple[list[Matrix], list[Floats]]:
            X = csr_of(shifted(X, origin) if about_origin and origin.any() else X)
            sqrt_hessians = np.sqrt(hessians)
            X.data = X.data * np.repeat(sqrt_hessians, np.diff(X.indptr))
            return [X], [sqrt_hessians]

        parts, sqrt_hessians = self._total_over_features(scaled, features)
        return sparse.vstack(parts, "csr"), np.concatenate(sqrt_hessians)

    def centred_hessian(self, features: Ints) -> Floats:
        """Return the Hessian of these features alone, about their means under h."""
        if not self.source.is_sparse and len(features) > MAX_GATHERED_FRACTION * len(self.origin):
            whole = gram_of(
                self.source, self.origin, lambda block: GramTerms(self._per_row(block, "hessians"))
            )
            self.n_passes += plan.passes_per_hessian(plan.shape_of(self.source))
            hessian = whole.symmetric(offset=whole.sums / (whole.total_weight or 1))
            return hessian[np.ix_(features, features)]
        origin = self.origin[features]

        def sums(X: Matrix, hessians: Floats) -> Gram:
            return gram_of(ArrayRows(X, hessians, 1), origin, _own_weights)

        gram = self._total_over_features(sums, features)
        return gram.symmetric(offset=gram.sums / (gram.total_weight or 1))
