"""The perceptron's dual form (Li, section 2.3.3): f(x) = Σ αᵢ·yᵢ·K(xᵢ, x) + b.

Each mistake on a sample adds the learning rate η to its alpha, and η·y to b. The decision value of
every training sample is kept up to date. Samples are visited in blocks: a block needs only its own
kernel matrix, and then its mistakes update all the other samples together.
"""

import numpy as np

from fastml_kernels.data.labels import Labels
from fastml_kernels.optimize.epochs import EpochSchedule, OnlineResult, stack_results
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.row_cache import (
    CoefChanges,
    add_changed_rows,
    new_cache,
    new_cache_memory,
    new_coef_changes,
)
from fastml_kernels.svm.submatrix import Submatrix

# Larger blocks batch the updates better; smaller ones make the block's own kernel matrix cheaper.
BLOCK_SIZE = 128


@kernel
def _visit_block(
    K: Floats, rows: Ints, steps: Floats, decisions: Floats, mistakes: CoefChanges
) -> int:
    """Apply the perceptron's rule to a block of samples in order, and return the mistakes' number.

    A sample is a mistake if y·f(x) ≤ 0. It is listed in `mistakes`, and adds step·(K + 1) to the
    `decisions` of the block's later samples, where the 1 is the intercept's part. K and `decisions`
    are indexed by position in the block, and `steps` by row.
    """
    n_mistakes = 0
    for t, row in enumerate(rows):
        if not np.sign(steps[row]) * decisions[t] > 0:
            mistakes.rows[n_mistakes] = row
            mistakes.amounts[n_mistakes] = steps[row]
            n_mistakes += 1
            for later in range(t + 1, len(rows)):
                decisions[later] += steps[row] * (K[t, later] + 1)
    return n_mistakes


def _fit_binary(
    matrix: Submatrix,
    cache_memory: Floats,
    steps: Floats,
    schedule: EpochSchedule,
    advance: Advance,
) -> OnlineResult:
    """Fit one binary problem. `steps` is η·y·sample_weight, the change of α·y at a mistake."""
    n_samples = len(steps)
    y = np.sign(steps)
    order = np.flatnonzero(steps)
    rng = None if schedule.seed is None else stream(schedule.seed)
    cache = new_cache(cache_memory, n_samples, float)
    mistakes = new_coef_changes(BLOCK_SIZE)
    mistakes.should_cache[:] = True  # a sample that was a mistake once tends to be one again
    K = np.empty((BLOCK_SIZE, BLOCK_SIZE))

    kernel_sums = np.zeros(n_samples)  # f(x) − b
    intercept = 0.0
    update_counts = np.zeros(n_samples, np.int64)
    n_epochs = 0
    has_mistakes = True
    while has_mistakes and n_epochs < schedule.max_iter:
        has_mistakes = False
        if rng is not None:
            shuffle(order, rng.integers(2**63))
        for block in spans(len(order), BLOCK_SIZE):
            rows = order[block]
            decisions = kernel_sums[rows] + intercept
            if (y[rows] * decisions > 0).all():
                continue
            has_mistakes = True
            matrix.write_block(rows, K[: len(rows)])
            n_mistakes = _visit_block(K, rows, steps, decisions, mistakes)
            add_changed_rows(matrix, cache, mistakes, n_mistakes, kernel_sums)
            update_counts[mistakes.rows[:n_mistakes]] += 1
            intercept += mistakes.amounts[:n_mistakes].sum()
        n_epochs += 1
        advance(1)
    is_correct = (kernel_sums + intercept > 0) == (y > 0)
    return OnlineResult(
        params=np.array([intercept]),
        n_iter=n_epochs,
        n_updates=int(update_counts.sum()),
        converged=bool(is_correct[order].all()),
        update_counts=update_counts,
    )


def fit_dual_perceptron(
    gram: Gram,
    labels: Labels,
    learning_rate: float,
    schedule: EpochSchedule,
    cache_bytes: float,
    n_threads: int,
    verbose: int = 0,
) -> OnlineResult:
    """Fit each class against the rest. The result's `params` hold only the intercepts."""
    n_samples = len(labels.codes)
    matrix = Submatrix(gram, np.arange(n_samples), n_threads)
    cache_memory = new_cache_memory(gram, n_samples, cache_bytes)
    max_epochs = schedule.max_iter * len(labels.positives)
    results = []
    with progress("KernelPerceptron", max_epochs, verbose) as advance:
        for positive_class in labels.positives:
            steps = learning_rate * np.multiply(*labels.against_rest(positive_class))
            results.append(_fit_binary(matrix, cache_memory, steps, schedule, advance))
    return stack_results(results)
