"""Support vector regression and one-vs-one classification, posed as the problem of `dual.py`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import Product
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.gram import Gram, weighted_row_sum
from fastml_kernels.svm.platt import N_FOLDS, fit_sigmoid, folds
from fastml_kernels.svm.small_pairs import PairSolutions, new_pair_solutions, solve_small_pairs
from fastml_kernels.svm.solver import PROGRESS_STEPS, DualSolution, SolverSettings, solve_dual

# A kernel row that costs fewer multiply-adds is not worth dividing among threads. The threads then
# take different pairs of classes instead, each with this fraction of the cache.
MIN_PARALLEL_ROW_COST = 2**18
CACHE_FRACTION_PER_PAIR = 1 / 8
# The kernel rows over which the fixed cost of one call is typically spread.
TYPICAL_ROWS_PER_CALL = 64
# From this many such pairs, compiling the outer loop saves more time in Python than it takes.
MIN_PAIRS_TO_COMPILE = 20


class FittedSvr(NamedTuple):
    """A fitted regressor. `solution.beta` has only the support vectors' β."""

    support: Ints
    solution: DualSolution


def _weighted_C(C: float, sample_weight: Floats) -> Floats:
    """Return each sample's box constraint C·weight, which is zero only if its weight is."""
    has_weight = sample_weight > 0
    with np.errstate(over="ignore"):
        products = float(C) * np.where(has_weight, sample_weight, 1)  # avoids ∞·0
    return np.where(has_weight, np.maximum(products, np.finfo(float).smallest_subnormal), 0)


def fit_svr(
    gram: Gram,
    y: Floats,
    C: float,
    sample_weight: Floats,
    epsilon: float,
    settings: SolverSettings,
    verbose: int = 0,
) -> FittedSvr:
    """Fit y under the ε-insensitive loss. Samples of zero weight are left out."""
    rows = np.flatnonzero(sample_weight)
    upper = _weighted_C(C, sample_weight)[rows]
    median = float(np.median(y[rows]))  # centring keeps the digits of targets far from zero
    with progress("SVR", PROGRESS_STEPS, verbose, "%") as advance:
        solution = solve_dual(
            gram, rows, y[rows] - median, (-upper, upper), epsilon, settings, advance
        )
    nonzero = np.flatnonzero(solution.beta)
    solution = solution._replace(beta=solution.beta[nonzero], intercept=solution.intercept + median)
    return FittedSvr(rows[nonzero], solution)


def _solve_binary(
    gram: Gram, rows: Ints, y: Floats, sample_C: Floats, settings: SolverSettings, advance: Advance
) -> DualSolution:
    """Solve for the labels y = ±1 of these rows. As 0 ≤ α ≤ C, β = y·α is between 0 and y·C."""
    signed_C = y * sample_C[rows]
    box = (np.minimum(0, signed_C), np.maximum(0, signed_C))
    return solve_dual(gram, rows, y, box, 0, settings, advance)


def _plan_threads(
    gram: Gram, n_pairs: int, max_pair_size: int, settings: SolverSettings
) -> tuple[int, SolverSettings]:
    """Return how many pairs of classes to solve at once, and the settings for each."""
    row_cost = max_pair_size * max(gram.costs.per_row, gram.costs.per_call / TYPICAL_ROWS_PER_CALL)
    if n_pairs <= 1 or row_cost >= MIN_PARALLEL_ROW_COST or not gram.is_thread_safe:
        return 1, settings
    # A pair's cache must not depend on the number of threads, or the result's bits would.
    cache_bytes = min(CACHE_FRACTION_PER_PAIR * settings.cache_bytes, 8 * max_pair_size**2)
    n_threads = thread_count(settings.n_threads, n_pairs * max_pair_size * row_cost)
    n_threads = int(min(n_threads, settings.cache_bytes / cache_bytes))
    uses_dot_products = isinstance(gram, DenseGram) and isinstance(gram.metric, Product)
    return n_threads, settings._replace(
        cache_bytes=cache_bytes,
        n_threads=1,
        compile_outer_loop=uses_dot_products and n_pairs >= MIN_PAIRS_TO_COMPILE,
    )


def fit_one_vs_one(
    gram: Gram,
    labels: Ints,
    C: float,
    sample_weight: Floats,
    settings: SolverSettings,
    platt_seed: int | None = None,
    verbose: int = 0,
) -> tuple[PairSolutions, Floats | None]:
    """Fit a classifier for each pair of classes, in which the first class is the positive one.

    Samples of zero weight are left out. With `platt_seed`, also return A and B of each pair's
    Platt sigmoid, as (n_pairs, 2), fitted to cross-validated decision values.
    """
    sample_C = _weighted_C(C, sample_weight)
    weighted = np.flatnonzero(sample_weight)
    sorted_by_class = weighted[np.argsort(labels[weighted], kind="stable")]
    class_counts = np.bincount(labels[weighted])
    class_rows = np.split(sorted_by_class, np.cumsum(class_counts)[:-1])
    firsts, seconds = np.triu_indices(len(class_rows), 1)
    n_pairs = len(firsts)
    solutions = new_pair_solutions(len(class_rows), len(labels))

    def samples_of(pair: int) -> tuple[Ints, Floats]:
        positives, negatives = class_rows[firsts[pair]], class_rows[seconds[pair]]
        y = np.repeat([1.0, -1.0], [len(positives), len(negatives)])
        return np.concatenate([positives, negatives]), y

    def solve_pair(pair: int, settings: SolverSettings) -> None:
        rows, y = samples_of(pair)
        solution = _solve_binary(gram, rows, y, sample_C, settings, advance)
        support = np.flatnonzero(solution.beta)
        opponents = np.where(y[support] > 0, seconds[pair] - 1, firsts[pair])
        solutions.dual_coef[opponents, rows[support]] = solution.beta[support]
        for name in DualSolution._fields:
            if name != "beta":
                getattr(solutions, name)[pair] = getattr(solution, name)

    def calibrate_pair(pair: int, settings: SolverSettings) -> tuple[float, float]:
        assert platt_seed is not None
        rows, y = samples_of(pair)
        decisions = np.empty(len(rows))
        for train, test in folds(y, stream(platt_seed, pair)):
            fold = _solve_binary(gram, rows[train], y[train], sample_C, settings, advance)
            sums = weighted_row_sum(gram, rows[train], fold.beta, rows[test], settings.n_threads)
            decisions[test] = sums + fold.intercept
        return fit_sigmoid(decisions, y, sample_weight[rows])

    def map_pairs(function: Callable[[int, SolverSettings], Any], pairs: Ints) -> list[Any]:
        sizes = class_counts[firsts[pairs]] + class_counts[seconds[pairs]]
        n_threads, own = _plan_threads(gram, len(pairs), int(sizes.max(initial=0)), settings)
        return parallel_map(lambda pair: function(pair, own), pairs.tolist(), n_threads)

    n_problems = n_pairs if platt_seed is None else n_pairs * (1 + N_FOLDS)
    with progress("SVC", PROGRESS_STEPS * n_problems, verbose, "%") as advance:
        solve_small_pairs(gram, class_rows, sample_C, settings, solutions)
        advance(PROGRESS_STEPS * int(solutions.converged.sum()))
        map_pairs(solve_pair, np.flatnonzero(~solutions.converged))
        if platt_seed is None:
            return solutions, None
        return solutions, np.array(map_pairs(calibrate_pair, np.arange(n_pairs)))


def _split_by_first_class(per_pair: Floats, n_classes: int) -> list[Floats]:
    """Split rows in the order (0, 1), (0, 2), ..., (1, 2), ... by the pair's first class."""
    return np.split(per_pair, np.cumsum(np.arange(n_classes - 1, 1, -1)))


def count_votes(decisions: Floats, n_classes: int) -> Ints:
    """Return each class's votes, as (n_classes, n_samples). `decisions` is (n_pairs, n_samples)."""
    votes = np.zeros((n_classes, decisions.shape[1]), np.int32)
    for first, first_wins in enumerate(_split_by_first_class(decisions > 0, n_classes)):
        votes[first] += first_wins.sum(axis=0, dtype=np.int32)
        votes[first + 1 :] += ~first_wins
    return votes


def sum_confidences(decisions: Floats, n_classes: int) -> Floats:
    """Return the sum of the decision values in each class's favour, as (n_classes, n_samples)."""
    sums = np.zeros((n_classes, decisions.shape[1]))
    for first, against_later in enumerate(_split_by_first_class(decisions, n_classes)):
        sums[first + 1 :] -= against_later
        for decision in against_later:
            sums[first] += decision
    return sums
