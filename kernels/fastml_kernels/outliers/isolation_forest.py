"""An isolation forest: trees on small random samples, and the anomaly score of their paths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.outliers.isolation_tree import IsolationTree, grow_isolation_tree, kernel_rows
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# With fewer rows in a tree, most of its time is spent in Python, and threads only wait for the GIL.
MIN_PARALLEL_ROWS = 2**10
# A mean path length within this fraction of the expected one differs from it only by rounding.
LENGTH_TOLERANCE = 2.0**-40
# The scores that stay in cache between the steps of their formula, and the work of each.
SCORES_PER_BLOCK, SCORE_COST = 2**15, 100


class RowSampler(NamedTuple):
    """Draws `n_draws` of `n_samples` rows, in random order."""

    n_samples: int
    n_draws: int
    with_replacement: bool
    weights: Floats | None  # to which the probabilities are proportional, if they differ
    cumulative: Floats | None  # their running sums, as fractions of the total

    def draw(self, rng: np.random.Generator) -> Ints:
        """Return the indices of the drawn rows."""
        if self.weights is None or self.cumulative is None:
            return rng.choice(self.n_samples, self.n_draws, replace=self.with_replacement)
        if self.with_replacement:
            return self.cumulative.searchsorted(rng.random(self.n_draws), "right")
        # Passing over repeats is drawing without replacement, and needs no pass over the weights.
        rows = self.cumulative.searchsorted(rng.random(2 * self.n_draws), "right")
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])][: self.n_draws]
        if (n_more := self.n_draws - len(rows)) > 0:
            # Heavy rows came up again and again. The rest are those of the highest Gumbel keys.
            others = np.setdiff1d(np.flatnonzero(self.weights), rows, assume_unique=True)
            keys = np.log(self.weights[others]) + rng.gumbel(size=len(others))
            rows = np.append(rows, others[np.argpartition(keys, -n_more)[-n_more:]])
        return rng.permutation(rows)


def row_sampler(
    n_samples: int, n_draws: int, with_replacement: bool, weights: Floats | None
) -> RowSampler:
    """Return a sampler. Without replacement, at least `n_draws` weights must be positive."""
    cumulative = None
    if weights is not None:
        cumulative = weights.cumsum()
        cumulative /= cumulative[-1]
    return RowSampler(n_samples, n_draws, with_replacement, weights, cumulative)


def grow_isolation_forest(
    X: Matrix,
    sampler: RowSampler,
    max_features: int,
    seeds: Sequence[int],
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> list[tuple[IsolationTree, Ints]]:
    """Return a tree for each seed, and the `max_features` columns that are its features.

    Its rows are the sampler's first draw from the `stream` of the seed.
    """
    n_samples, n_features = X.shape
    all_features = np.arange(n_features)
    # Trees that draw few rows copy their own, so that X is neither converted nor read whole.
    shared = kernel_rows(X) if len(seeds) * sampler.n_draws >= n_samples else None

    def grow(seed: int) -> tuple[IsolationTree, Ints]:
        rng = stream(seed)
        rows, features = sampler.draw(rng), all_features
        if max_features < n_features:
            features = np.sort(rng.choice(n_features, max_features, replace=False))
        table = shared
        if table is None:
            table, rows = kernel_rows(X[rows]), np.arange(len(rows))
        tree = grow_isolation_tree(table, n_features, rows, features, seed)
        advance(1)
        return tree, features

    n_threads = thread_count(n_jobs) if sampler.n_draws >= MIN_PARALLEL_ROWS else 1
    return parallel_map(grow, seeds, n_threads)


def anomaly_scores(total_lengths: Floats, expected_total: float, n_jobs: int | None) -> Floats:
    """Turn each row's total path length into 2^(−total / expected_total), in place.

    Where no tree could split, every score is exactly ½.
    """

    def score(block: slice) -> None:
        totals = total_lengths[block]
        ratios = totals / expected_total if expected_total else np.ones(len(totals))
        ratios[abs(ratios - 1) < LENGTH_TOLERANCE] = 1
        np.power(2.0, -ratios, out=totals)

    n_samples = len(total_lengths)
    n_threads = thread_count(n_jobs, SCORE_COST * n_samples)
    parallel_map(score, spans(n_samples, SCORES_PER_BLOCK), n_threads)
    return total_lengths
