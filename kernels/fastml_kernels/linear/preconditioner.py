"""Estimates of the inverse of the softmax loss's Hessian, Σ weight·(diag p − p·pᵀ) ⊗ x·xᵀ.

The diagonal is exact. The rest comes from an importance sample of the rows, drawn in proportion to
their *leverage*: the sum of their fractions of the diagonal's entries. So the sample has the few
rows that dominate a feature or a rare class, which a sample by curvature alone would miss.
`plan.softmax_blocks` says how much of the matrix is kept.

A block for each class overrates the curvature where classes that are confused with each other move
together. So a slow fit also gets a block for each cluster of such classes, and the blocks' steps
are added: a multilevel additive Schwarz preconditioner.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linalg.block_diagonal import block_diagonal_inverse
from fastml_kernels.linalg.cholesky import inverse_operator
from fastml_kernels.linalg.conjugate_gradients import Operator, diagonal_operator
from fastml_kernels.linear import plan
from fastml_kernels.linear.softmax_term import SoftmaxLoss, variance_of
from fastml_kernels.runtime.arrays import Floats, Ints, dense, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# Larger samples give better steps and cost more. That of the whole Hessian has so many rows for
# each unknown, but at most a sixth of X's values, kept within these bounds.
ROWS_PER_UNKNOWN, SAMPLED_VALUES = 8, (2**18, 2**23)
# Those of the classes' blocks cost so many gradients, within these bounds on rows for each feature.
BLOCKS_COST, ROWS_PER_FEATURE = 10, (3, 16)
# Each part of the rows offers so many times its fraction of a sample, since rows may be sorted.
OVERSAMPLING = 8
# What rows of probability 1 leave of a sample goes to the others, up to so many times.
MAX_CAPPING_ROUNDS = 16
# Leverages by a diagonal that is out of date are capped here, so that their sums stay finite.
MAX_LEVERAGE = 1e100
# The rows and values in one product, unless its result is larger. More are quicker, until they
# leave the cache.
MAX_PRODUCT_ROWS, MAX_PRODUCT_VALUES = 1024, 2**17
# The whole Hessian is added up in so many parts. More use more threads, and more memory.
N_PARTIAL_SUMS = 4
# Multiply-adds that take as long as the Python around one gradient.
GRADIENT_OVERHEAD = 4e6
# A class's curvature is raised to this fraction of the largest class's, and a block's diagonal by
# the second fraction, so that rounding leaves neither singular.
MIN_CURVATURE_RATIO, BLOCK_JITTER = 1e-12, 1e-10


@kernel
def systematic_sample(leverages: Floats, size: float, drawn: Ints, probabilities: Floats) -> int:
    """Draw about `size` rows, each with the probability min(1, c·leverage), and return their count.

    c is raised until the probabilities add up to `size`. A row is drawn where their running sum
    passes a half-integer. Its position and probability go to `drawn` and `probabilities`, which are
    as long as `leverages`.
    """
    threshold, n_certain = np.inf, 0  # 1 / c, and the rows that reach it
    for _ in range(MAX_CAPPING_ROUNDS):
        count, others = 0, 0.0
        for leverage in leverages:
            if leverage >= threshold:
                count += 1
            else:
                others += leverage
        if count >= size or (count == n_certain and threshold < np.inf):
            break
        threshold, n_certain = others / (size - count), count
        if not threshold:
            break
    if size >= len(leverages):
        threshold = 0.0
    n_drawn, running_sum = 0, 0.5
    for i, leverage in enumerate(leverages):
        if leverage > 0:
            probability = 1.0 if leverage >= threshold else leverage / threshold
            running_sum += probability
            if running_sum >= 1:
                running_sum -= 1
                drawn[n_drawn], probabilities[n_drawn] = i, probability
                n_drawn += 1
    return n_drawn


class _RowSample(NamedTuple):
    """Rows, the weights that they stand for, and their residuals for one class or for all."""

    rows: Ints
    weights: Floats
    residuals: Floats  # (n_classes, n_rows)
    leverages: Floats  # with those weights

    def thinned(self, size: float) -> "_RowSample":
        """Return at most about `size` of the rows, by systematic sampling on their leverage."""
        drawn, probabilities = np.empty(len(self.rows), np.int64), np.empty(len(self.rows))
        count = systematic_sample(frozen(self.leverages), float(size), drawn, probabilities)
        drawn, probabilities = drawn[:count], probabilities[:count]
        return _RowSample(
            rows=self.rows[drawn],
            weights=self.weights[drawn] / probabilities,
            residuals=self.residuals[:, drawn],
            leverages=self.leverages[drawn] / probabilities,
        )


def _concatenated(samples: Iterable[_RowSample]) -> _RowSample:
    return _RowSample(*map(np.hstack, zip(*samples, strict=True)))


def _probabilities(residuals: Floats) -> Floats:
    return np.where(residuals < 0, residuals + 1, residuals)


def class_clusters(confusion: Floats) -> Floats:
    """Return the members, (n_clusters, n_classes), of the clusters that agglomeration forms.

    `confusion` is Σ weight·p·pᵀ. Each step joins the two groups whose confusion is the largest
    fraction of all that one of them has. It stops at three groups, since the union of two would
    have the same block as the third.
    """
    members, clusters = np.eye(len(confusion)), []
    between = confusion.copy()
    np.fill_diagonal(between, 0)
    while len(members) > 3 and between.any():
        totals = between.sum(axis=1, keepdims=True)
        fractions = between / np.where(totals > 0, totals, 1)
        kept, removed = np.unravel_index(fractions.argmax(), fractions.shape)
        members[kept] += members[removed]
        clusters.append(members[kept].copy())
        between[kept] += between[removed]
        between[:, kept] += between[:, removed]
        between[kept, kept] = 0
        members = np.delete(members, removed, axis=0)
        between = np.delete(np.delete(between, removed, axis=0), removed, axis=1)
    return np.reshape(clusters, (-1, len(confusion)))


class SoftmaxPreconditioner:
    """Estimates the inverse Hessian of a softmax loss. `cost` is that of one, in gradients."""

    def __init__(self, loss: SoftmaxLoss, n_jobs: int | None) -> None:
        source = loss.rows.source
        n_classes, width = loss.shape
        self._loss = loss
        self._is_local = isinstance(source, ArrayRows)
        self.blocks = plan.softmax_blocks(plan.shape_of(source), n_classes)

        side = n_classes * width if self.blocks is plan.Blocks.ALL else width
        work_per_row = side * n_classes * width / 2
        if self.blocks is plan.Blocks.ALL:
            affordable = np.clip(source.size / 6, *SAMPLED_VALUES) / width
            wanted = max(min(ROWS_PER_UNKNOWN * side, affordable), ROWS_PER_FEATURE[0] * width)
        else:
            affordable = BLOCKS_COST * loss.work / work_per_row
            wanted = width * np.clip(affordable / width, *ROWS_PER_FEATURE)
        self._sample_size = min(source.shape[0], float(wanted))
        work = 0.0
        if self.blocks is not plan.Blocks.DIAGONAL:
            work = (self._sample_size + side) * work_per_row
        self.cost = 3 + work / (loss.work + GRADIENT_OVERHEAD)  # the diagonal's pass costs 3
        self._n_threads = thread_count(n_jobs, work)
        # Leverages are by the last diagonal, which saves a pass. At first they are the curvatures.
        self._leverage_scales = np.zeros(loss.shape)
        self._leverage_scales[:, -1] = 1
        self._no_clusters = np.empty((0, n_classes))
        self._next_clusters = self._no_clusters
        self._n_estimates = 0  # of more than the diagonal

    def _group_l2(self, clusters: Floats) -> Floats:
        """Return the penalty's curvature along each unknown of each group."""
        sizes = np.append(np.ones(self._loss.shape[0]), clusters.sum(axis=1))
        return np.outer(sizes, self._loss.l2)

    def _diagonal_and_samples(
        self, x: Floats, blocks: plan.Blocks, clusters: Floats
    ) -> tuple[Floats, list[_RowSample]]:
        """Return each group's diagonal, which is never zero, and a sample for each block.

        The same pass finds the leverage scales and the clusters of the next estimate.
        """
        loss = self._loss
        n_classes, width = loss.shape
        offset = np.append(loss.rows.offset, 0)
        fraction = OVERSAMPLING * self._sample_size / loss.rows.source.shape[0]
        scales = self._leverage_scales
        scales = np.vstack([scales, 1 / (clusters @ (1 / scales))]) if len(clusters) else scales
        block_groups: list[slice] = []
        if blocks is plan.Blocks.ALL:
            block_groups = [slice(None)]
        elif blocks is plan.Blocks.EACH_CLASS:
            block_groups = spans(len(scales), 1)
        wants_confusion = plan.clusters_classes(blocks, n_classes, self._n_estimates + 1)
        stride = 1 + n_classes // width  # so that the confusion costs no more than the moments

        def of_block(block: Block) -> tuple[Floats, Floats, list[list[_RowSample]]]:
            diagonal, offers, n_seen = np.zeros(scales.shape), [], 0
            confusion = np.zeros((n_classes, n_classes) if wants_confusion else 0)
            for first, second, residuals, leverages in loss.curvature(block, x, clusters, scales):
                diagonal += second - offset * (2 * first - offset * first[:, -1:])
                positions = np.arange(n_seen, n_seen + residuals.shape[1])
                n_seen += len(positions)
                rows, weights = block.start + positions, block.sample_weight[positions]
                np.fmin(leverages, MAX_LEVERAGE, out=leverages)
                samples = (
                    _RowSample(rows, weights, residuals[groups], leverages[groups].sum(axis=0))
                    for groups in block_groups
                )
                offers.append([sample.thinned(fraction * len(rows)) for sample in samples])
                if wants_confusion:
                    probabilities = _probabilities(residuals[:n_classes, ::stride])
                    confusion += (probabilities * weights[::stride]) @ probabilities.T
            return diagonal, confusion, offers

        diagonal, confusion, offers = loss.rows.source.total(of_block, 3 * loss.work)
        diagonal = np.maximum(diagonal, MIN_CURVATURE_RATIO * diagonal.max(axis=0))
        diagonal += self._group_l2(clusters)
        diagonal = np.where(diagonal > 1e-300, diagonal, 1)
        self._leverage_scales = 1 / diagonal[:n_classes]
        if wants_confusion:
            self._next_clusters = class_clusters(confusion)
        samples = [
            _concatenated(parts).thinned(self._sample_size) for parts in zip(*offers, strict=True)
        ]
        return diagonal, samples

    def _weighted_rows(self, indices: Ints, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield √weight·(x − mean, 1) for these rows, a few at a time, with their span."""
        centred, source = self._loss.rows, self._loss.rows.source
        width, mean = self._loss.shape[1], np.append(centred.mean, 0)
        if len(indices) and not self._is_local:  # they travel in one request
            source, indices = source.part(indices, weights), np.arange(len(indices))
        max_rows = max(width, min(MAX_PRODUCT_ROWS, MAX_PRODUCT_VALUES / width))
        for span in spans(len(indices), max_rows):
            check_interrupt()
            rows = np.empty((span.stop - span.start, width))
            rows[:, :-1], rows[:, -1] = dense(source.take(indices[span])), centred.with_mean
            rows -= mean
            rows *= np.sqrt(weights[span, None])
            yield span, rows

    def _group_block(self, parts: Iterable[Floats], diagonal: Floats, l2: Floats) -> Floats:
        """Return the Gram matrix of a group's rows, with the exact diagonal where they miss it."""
        matrix = np.zeros((len(diagonal), len(diagonal)))
        for rows in parts:
            matrix += rows.T @ rows
        is_missed = matrix.diagonal() < diagonal / 4
        mended = np.where(is_missed, diagonal, matrix.diagonal() + l2)
        np.fill_diagonal(matrix, mended * (1 + BLOCK_JITTER))
        return matrix

    def _whole_inverse(self, diagonal: Floats, sample: _RowSample) -> Operator:
        n_classes, width = diagonal.shape
        side = n_classes * width
        parts = list(self._weighted_rows(sample.rows, sample.weights))
        probabilities = _probabilities(sample.residuals)
        sqrt_variances = np.sqrt(variance_of(sample.residuals))

        def coupling(own_parts: list[tuple[slice, Floats]]) -> Floats:
            """Return −Σ (p ⊗ x)·(p ⊗ x)ᵀ."""
            matrix = np.zeros((side, side))
            for span, rows in own_parts:
                kronecker = np.multiply(probabilities.T[span, :, None], rows[:, None], order="C")
                kronecker = kronecker.reshape(-1, side)
                matrix -= kronecker.T @ kronecker
            return matrix

        def class_block(k: int) -> Floats:
            scaled = (rows * sqrt_variances[k, span, None] for span, rows in parts)
            return self._group_block(scaled, diagonal[k], self._loss.l2)

        groups = [parts[i::N_PARTIAL_SUMS] for i in range(min(N_PARTIAL_SUMS, 1 + len(parts)))]
        hessian = ordered_total(coupling, groups, self._n_threads)
        hessian = hessian.reshape(n_classes, width, n_classes, width)
        classes, unknowns = range(n_classes), range(width)
        hessian[classes, :, classes] = parallel_map(class_block, classes, self._n_threads)
        # The loss is flat along a change to all classes alike, which is given some curvature.
        hessian[:, unknowns, :, unknowns] += diagonal.mean(axis=0)[:, None, None] / n_classes
        inverse = inverse_operator(hessian.reshape(side, side))
        return lambda by_class: inverse(by_class.reshape(-1)).reshape(by_class.shape)

    def _group_inverses(
        self, diagonal: Floats, samples: list[_RowSample], clusters: Floats
    ) -> Operator:
        l2 = self._group_l2(clusters)

        def group_block(k: int) -> Floats:
            sample = samples[k]
            hessians = sample.weights * variance_of(sample.residuals[0])
            parts = (rows for _, rows in self._weighted_rows(sample.rows, hessians))
            return self._group_block(parts, diagonal[k], l2[k])

        n_threads = self._n_threads if self._is_local else 1
        n_groups, width = diagonal.shape
        inverse = block_diagonal_inverse(group_block, n_groups, width, n_threads)

        def solve(by_class: Floats) -> Floats:
            by_group = inverse(np.vstack([by_class, clusters @ by_class]))
            return by_group[: len(by_class)] + clusters.T @ by_group[len(by_class) :]

        return solve

    def squared_size(self, step: Floats) -> float:
        """Return stepᵀ·D·step, for the diagonal D of the last estimate."""
        return float(step @ (step / self._leverage_scales.reshape(-1)))

    def inverse_diagonal(self, x: Floats) -> Floats:
        """Return the inverse of the Hessian's diagonal at x."""
        diagonal, _ = self._diagonal_and_samples(x, plan.Blocks.DIAGONAL, self._no_clusters)
        return 1 / diagonal.reshape(-1)

    def inverse(self, x: Floats, diagonal_only: bool = False) -> Operator:
        """Return the product with an estimate of the inverse Hessian at x.

        Adding one vector to every class's params changes no probability, so its steps never do.
        """
        blocks = plan.Blocks.DIAGONAL if diagonal_only else self.blocks
        clusters = self._no_clusters if diagonal_only else self._next_clusters
        diagonal, samples = self._diagonal_and_samples(x, blocks, clusters)
        if blocks is plan.Blocks.DIAGONAL:
            inverse = diagonal_operator(1 / diagonal)
        else:
            self._n_estimates += 1
            if blocks is plan.Blocks.ALL:
                inverse = self._whole_inverse(diagonal, samples[0])
            else:
                inverse = self._group_inverses(diagonal, samples, clusters)

        def solve(vector: Floats) -> Floats:
            by_class = vector.reshape(self._loss.shape)
            steps = inverse(by_class - by_class.mean(axis=0))
            return (steps - steps.mean(axis=0)).reshape(-1)

        return solve
