"""Classification with a machine for each pair of classes, in which the first is the positive one.

Small and medium pairs are solved many at a time in compiled code, and the rest by `solve_dual`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from fastml_kernels.data.labels import Labels
from fastml_kernels.distance.metrics import Product
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.gram import Gram, weighted_row_sum
from fastml_kernels.svm.machines import BinaryProblem, solve_svc
from fastml_kernels.svm.medium_pairs import max_medium_pair, solve_medium_pairs
from fastml_kernels.svm.nu import MIN_MARGIN_OVER_ERROR, gradient_resolution, solve_nu_svc
from fastml_kernels.svm.pairs import Classes, PairPath, PairSolutions, new_pair_solutions
from fastml_kernels.svm.platt import N_FOLDS, fit_sigmoid, folds
from fastml_kernels.svm.small_pairs import MAX_SMALL_CLASS, solve_small_pairs
from fastml_kernels.svm.solver import (
    MAX_SMALL_PROBLEM,
    MIN_TOL_FLOAT64,
    PROGRESS_STEPS,
    DualPoint,
    SolverSettings,
    max_resolvable_beta,
)

# A kernel row that costs fewer multiply-adds is not worth dividing among threads. The threads then
# take different pairs of classes instead, each with this fraction of the cache.
MIN_PARALLEL_ROW_COST = 2**18
CACHE_FRACTION_PER_PAIR = 1 / 8
# The kernel rows over which the fixed cost of one call is typically spread.
TYPICAL_ROWS_PER_CALL = 64
# From this many such pairs, compiling a loop for them saves more time in Python than it takes.
MIN_PAIRS_TO_COMPILE = 20
# If a pair's kernel rows cost more multiply-adds, `solve_dual` gains on them by float32 and tiles.
MAX_MEDIUM_ROW_WORK = 2**24
# The values of a path that are solved together. More share more, and answer Ctrl-C later. Their
# coefficients must also fit in `CACHE_FRACTION_PER_PAIR` of the cache.
MAX_VALUES_AT_ONCE = 12


class FittedPairs(NamedTuple):
    """The machines of all pairs, for one C or ν."""

    solutions: PairSolutions
    support: Ints  # the samples that are support vectors of any pair, class by class
    n_support: Ints  # their number in each class
    sigmoids: Floats | None  # (n_pairs, 2): A and B of each pair's Platt sigmoid


def _uses_dot_products(gram: Gram) -> TypeGuard[DenseGram]:
    return isinstance(gram, DenseGram) and isinstance(gram.metric, Product)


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
    return n_threads, settings._replace(
        cache_bytes=cache_bytes,
        n_threads=1,
        compile_outer_loop=_uses_dot_products(gram) and n_pairs >= MIN_PAIRS_TO_COMPILE,
    )


def _classes_of(labels: Labels, is_nu: bool) -> Classes:
    """Sort the samples that have any weight by class.

    ν-SVC's result does not depend on the weights' unit, so their mean is made 1. Its classes'
    weights only widen the boxes, so that they never make a ν infeasible.
    """
    if is_nu:
        unit = labels.weights.sum() / np.count_nonzero(labels.weights)
        class_weights = labels.class_weights / labels.class_weights.min()
        labels = Labels(labels.codes, labels.weights / unit, class_weights)
    weights = labels.row_weights()
    weighted = np.flatnonzero(weights)
    codes = labels.codes[weighted]
    rows = weighted[np.argsort(codes, kind="stable")]
    n_classes = len(labels.class_weights)
    return Classes(
        labels=np.arange(n_classes),
        totals=np.bincount(codes, labels.weights[weighted], n_classes),
        starts=np.append(0, np.bincount(codes, minlength=n_classes).cumsum()),
        rows=rows,
        weights=weights[rows],
    )


def max_feasible_nu(labels: Labels) -> tuple[float, int, int]:
    """Return the largest ν for which every class can hold its half of Σα, and the tightest pair."""
    classes = _classes_of(labels, is_nu=True)
    room = np.add.reduceat(classes.weights, classes.starts[:-1])
    firsts, seconds = np.triu_indices(len(room), 1)
    totals = classes.totals[firsts] + classes.totals[seconds]
    limits = 2 * np.minimum(room[firsts], room[seconds]) / totals
    tightest = limits.argmin()
    return float(limits[tightest]), int(firsts[tightest]), int(seconds[tightest])


class OneVsOne:
    """The pairs (0, 1), (0, 2), ..., (1, 2), ... of SVC or ν-SVC. Rows of no weight are in none."""

    def __init__(
        self, gram: Gram, labels: Labels, settings: SolverSettings, *, is_nu: bool = False
    ) -> None:
        self._gram = gram
        self._labels = labels
        self._is_nu = is_nu
        self._settings = settings
        self._solve_binary = solve_nu_svc if is_nu else solve_svc
        self._classes = _classes_of(labels, is_nu)
        self._class_sizes = np.diff(self._classes.starts)
        self._firsts, self._seconds = np.triu_indices(len(self._class_sizes), 1)
        self._pair_sizes = self._class_sizes[self._firsts] + self._class_sizes[self._seconds]

    def fit(
        self, path: Sequence[float], platt_seed: int | None = None, verbose: int = 0
    ) -> Iterator[FittedPairs]:
        """Yield the machines for each value of a rising path of C, or of feasible ν.

        With `platt_seed`, each pair also gets a sigmoid, fitted to cross-validated decision values.
        """
        n_classes, n_samples = len(self._class_sizes), len(self._labels.codes)
        n_fitting = (
            CACHE_FRACTION_PER_PAIR * self._settings.cache_bytes / (8 * n_classes * n_samples)
        )
        n_problems = len(self._firsts) * (1 if platt_seed is None else 1 + N_FOLDS)
        for span in spans(len(path), min(MAX_VALUES_AT_ONCE, n_fitting)):
            values = path[span]
            n_steps = PROGRESS_STEPS * n_problems * len(values)
            with progress("NuSVC" if self._is_nu else "SVC", n_steps, verbose, "%") as advance:
                out = new_pair_solutions(len(values), n_classes, n_samples)
                self._solve_compiled(values, out)
                advance(PROGRESS_STEPS * int(out.converged.sum()))
                unsolved = np.flatnonzero(~out.converged[-1])
                self._map_pairs(self._finish_pair, unsolved, advance, values, out)
                fitted = [
                    self._fitted(
                        PairSolutions._make(field[k] for field in out), value, platt_seed, advance
                    )
                    for k, value in enumerate(values)
                ]
            yield from fitted

    def _solve_compiled(self, values: Sequence[float], out: PairSolutions) -> None:
        """Solve the small pairs and the medium ones."""
        gram, classes, settings = self._gram, self._classes, self._settings
        max_size = int(self._pair_sizes.max())
        resolution = gradient_resolution(gram, 2 * classes.totals.max())
        path = PairPath(
            values=np.array(values, float),
            is_nu=self._is_nu,
            tol=max(settings.tol, MIN_TOL_FLOAT64),
            max_steps=settings.max_iter if settings.max_iter >= 0 else 2**62,
            cap=max_resolvable_beta(gram, max_size, 1.0),
            min_margin=resolution * max(MIN_MARGIN_OVER_ERROR, 2 / settings.tol),
        )
        solve_small_pairs(gram, classes, path, settings.n_threads, out)
        if len(self._firsts) >= MIN_PAIRS_TO_COMPILE and _uses_dot_products(gram):
            self._solve_medium_pairs(gram, path, out)

    def _solve_medium_pairs(self, gram: DenseGram, path: PairPath, out: PairSolutions) -> None:
        """Solve the largest first: its support vectors tell if this way suits the larger ones."""
        settings, sizes, firsts, seconds = (
            self._settings,
            self._pair_sizes,
            self._firsts,
            self._seconds,
        )
        is_small = self._class_sizes <= MAX_SMALL_CLASS
        limit = max_medium_pair(gram, CACHE_FRACTION_PER_PAIR * settings.cache_bytes)
        pairs = np.flatnonzero((sizes <= limit) & ~(is_small[firsts] & is_small[seconds]))
        if not len(pairs):
            return
        largest = pairs[sizes[pairs].argmax()]
        n_threads = int(min(settings.n_threads, settings.cache_bytes / (8 * sizes[largest] ** 2)))

        def solve(chosen: Ints) -> None:
            if len(chosen):
                both = firsts[chosen], seconds[chosen]
                solve_medium_pairs(gram, self._classes, *both, path, n_threads, out)

        if sizes[largest] > MAX_SMALL_PROBLEM:
            solve(np.array([largest]))
            pairs = pairs[pairs != largest]
            n_support = np.count_nonzero(out.dual_coef[0][self._places_of(largest)])
            if n_support * sizes[largest] * gram.costs.per_row > MAX_MEDIUM_ROW_WORK:
                pairs = pairs[sizes[pairs] <= MAX_SMALL_PROBLEM]
        solve(pairs)

    def _map_pairs(self, function: Callable[..., Any], pairs: Ints, *arguments: Any) -> list[Any]:
        """Return `function(pair, settings, *arguments)` for each pair."""
        max_size = int(self._pair_sizes[pairs].max(initial=0))
        n_threads, own = _plan_threads(self._gram, len(pairs), max_size, self._settings)
        return parallel_map(lambda pair: function(pair, own, *arguments), pairs.tolist(), n_threads)

    def _problem_of(self, pair: int) -> BinaryProblem:
        classes, both = self._classes, [self._firsts[pair], self._seconds[pair]]
        samples = np.concatenate([np.arange(*classes.starts[c : c + 2]) for c in both])
        return BinaryProblem(
            rows=classes.rows[samples],
            y=np.repeat([1.0, -1.0], self._class_sizes[both]),
            weights=classes.weights[samples],
            total_weight=float(classes.totals[both].sum()),
        )

    def _places_of(self, pair: int) -> tuple[Ints, Ints]:
        """Return the row and the column of each of a pair's coefficients in `dual_coef`."""
        problem = self._problem_of(pair)
        return np.where(problem.y > 0, self._seconds[pair] - 1, self._firsts[pair]), problem.rows

    def _finish_pair(
        self,
        pair: int,
        settings: SolverSettings,
        advance: Advance,
        values: Sequence[float],
        out: PairSolutions,
    ) -> None:
        """Solve one pair from where compiled code has left it, to the end of the path."""
        problem = self._problem_of(pair)
        places = self._places_of(pair)
        n_solved = int(out.converged[:, pair].sum())
        reached = out.dual_coef[n_solved][places]
        start = DualPoint(reached) if reached.any() else None
        settings = settings.after(int(out.n_steps[n_solved, pair]))
        solutions = self._solve_binary(
            self._gram, problem, values[n_solved:], start, settings, advance
        )
        for k, solution in enumerate(solutions, n_solved):
            out.dual_coef[k][places] = solution.beta
            out.n_steps[k, pair] += solution.n_steps
            for name in set(PairSolutions._fields) - {"dual_coef", "n_steps"}:
                getattr(out, name)[k, pair] = getattr(solution, name)

    def _at_unit_margins(self, solutions: PairSolutions) -> PairSolutions:
        """Divide ν-SVC's solutions by their margins ρ, which makes them SVC's for C = 1 / ρ."""
        margins = -solutions.epsilon
        n_classes = len(self._class_sizes)
        by_opponent = np.empty((n_classes - 1, n_classes))
        by_opponent[self._seconds - 1, self._firsts] = margins
        by_opponent[self._firsts, self._seconds] = margins
        sums = np.empty_like(by_opponent)  # of α, in the same layout
        for opponent, coef in enumerate(solutions.dual_coef):
            coef /= by_opponent[opponent, self._labels.codes]
            sums[opponent] = np.bincount(self._labels.codes, np.abs(coef), n_classes)
        sum_alpha = sums[self._seconds - 1, self._firsts] + sums[self._firsts, self._seconds]
        squared_norm = solutions.squared_norm / margins / margins
        return solutions._replace(
            intercept=solutions.intercept / margins,
            objective=squared_norm / 2 - sum_alpha,
            squared_norm=squared_norm,
            kkt_violation=solutions.kkt_violation / margins,
        )

    def _fitted(
        self, solutions: PairSolutions, value: float, platt_seed: int | None, advance: Advance
    ) -> FittedPairs:
        """Complete the solutions for one value of the path."""
        if self._is_nu:
            solutions = self._at_unit_margins(solutions)
        rows = self._classes.rows
        support = rows[np.any(solutions.dual_coef, axis=0).take(rows)]
        n_support = np.bincount(self._labels.codes[support], minlength=len(self._class_sizes))
        sigmoids = None
        if platt_seed is not None:
            pairs = np.arange(len(self._firsts))
            sigmoids = np.array(
                self._map_pairs(self._calibrate_pair, pairs, advance, value, platt_seed)
            )
        return FittedPairs(solutions, support, n_support, sigmoids)

    def _calibrate_pair(
        self, pair: int, settings: SolverSettings, advance: Advance, value: float, seed: int
    ) -> tuple[float, float]:
        """Return A and B of the sigmoid of one pair's cross-validated decision values."""
        problem = self._problem_of(pair)
        rows, y, sample_weight = problem.rows, problem.y, self._labels.weights[problem.rows]
        decisions = np.empty(len(rows))
        for train, test in folds(y, stream(seed, pair)):
            total_weight = problem.total_weight * sample_weight[train].sum() / sample_weight.sum()
            part = BinaryProblem(rows[train], y[train], problem.weights[train], total_weight)
            (fold,) = self._solve_binary(self._gram, part, [value], None, settings, advance)
            sums = weighted_row_sum(
                self._gram, part.rows, fold.beta, rows[test], settings.n_threads
            )
            decisions[test] = (sums + fold.intercept) / (-fold.epsilon if self._is_nu else 1)
        return fit_sigmoid(decisions, y, problem.weights)
