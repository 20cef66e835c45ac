"""Support vector classification, one pair of classes at a time, and regression."""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import Product
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, thread_count
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.gram import Gram, product
from fastml_kernels.svm.platt import N_FOLDS, fit_sigmoid, folds
from fastml_kernels.svm.solver import BAR, Settings, Solution, solve

# A pair is small if one row of its Gram matrix costs less than this: too little to share out.
SMALL_ROW = 2**18
# Small pairs run side by side, each in this share of the cache.
CACHE_SHARE = 1 / 8
# With this many small pairs, compiling the rounds saves more time in Python than it takes.
MANY_PAIRS = 20


class Machine(NamedTuple):
    """A solved problem. Its β is of its support vectors alone."""

    support: Ints
    solution: Solution
    sigmoid: tuple[float, float] | None = None


def _machine(rows: Ints, solution: Solution, base: float = 0.0) -> Machine:
    used = np.flatnonzero(solution.beta)
    support, beta = rows[used], solution.beta[used]
    intercept = solution.intercept + base
    return Machine(support, solution._replace(beta=beta, intercept=intercept))


def _limits(C: float, weights: Floats) -> Floats:
    """Return each row's C, which is zero only for a row of no weight."""
    with np.errstate(over="ignore"):
        return np.where(
            weights > 0, np.maximum(float(C) * np.where(weights, weights, 1), 5e-324), 0
        )


def regress(
    gram: Gram,
    y: Floats,
    costs: tuple[float, Floats],
    epsilon: float,
    settings: Settings,
    verbose: int = 0,
) -> Machine:
    """Fit y within ε. `costs` is C and the rows' weights. A row of no weight takes no part."""
    rows, limits = np.flatnonzero(costs[1]), _limits(*costs)
    base, bounds = float(np.median(y[rows])), (-limits[rows], limits[rows])
    with progress("SVR", BAR, verbose, "%") as advance:
        solution = solve(gram, rows, y[rows] - base, bounds, epsilon, settings, advance)
    return _machine(rows, solution, base)


def _separate(
    gram: Gram, rows: Ints, signs: Floats, limits: Floats, settings: Settings, advance: Advance
) -> Solution:
    ends = signs * limits[rows]
    return solve(
        gram, rows, signs, (np.minimum(0, ends), np.maximum(0, ends)), 0, settings, advance
    )


def classify(
    gram: Gram,
    labels: Ints,
    costs: tuple[float, Floats],
    settings: Settings,
    seed: int | None = None,
    verbose: int = 0,
) -> list[Machine]:
    """Separate each class from each later one, which gets the negative side.

    `costs` is as in `regress`. With a seed, each pair also
    gets a sigmoid that is fitted to cross-validated outputs.
    """
    C, weights = costs
    limits, counted = _limits(C, weights), np.flatnonzero(weights)
    by_class = counted[np.argsort(labels[counted], kind="stable")]
    members = np.split(by_class, np.cumsum(np.bincount(labels[counted]))[:-1])
    pairs = list(itertools.combinations(members, 2))

    largest, n_threads = sum(sorted(map(len, members))[-2:]), 1
    row_cost = largest * max(gram.costs.value, gram.costs.sweep / 64)
    if len(pairs) > 1 and row_cost < SMALL_ROW and gram.is_thread_safe:
        # The share must not depend on the threads, or the bits would.
        share = min(CACHE_SHARE * settings.cache_bytes, 8 * largest**2)
        n_threads = thread_count(settings.n_threads, len(pairs) * largest * row_cost)
        n_threads = int(min(n_threads, settings.cache_bytes / share))
        has_tiles = isinstance(gram, DenseGram) and isinstance(gram.metric, Product)
        compiled = has_tiles and len(pairs) >= MANY_PAIRS
        settings = settings._replace(cache_bytes=share, n_threads=1, compiled=compiled)

    def fit_pair(number: int) -> Machine:
        rows = np.concatenate(pairs[number])
        signs = np.repeat([1.0, -1.0], [len(side) for side in pairs[number]])
        solution = _separate(gram, rows, signs, limits, settings, advance)
        if seed is None:
            return _machine(rows, solution)
        outputs = np.empty(len(rows))
        for train, test in folds(signs, stream(seed, number)):
            part = _separate(gram, rows[train], signs[train], limits, settings, advance)
            outputs[test] = product(gram, rows[train], part.beta, rows[test], settings.n_threads)
            outputs[test] += part.intercept
        sigmoid = fit_sigmoid(outputs, signs, weights[rows])
        return _machine(rows, solution)._replace(sigmoid=sigmoid)

    n_problems = len(pairs) * (1 if seed is None else 1 + N_FOLDS)
    with progress("SVC", BAR * n_problems, verbose, "%") as advance:
        return parallel_map(fit_pair, range(len(pairs)), n_threads)


def _by_first_class(outputs: Floats, n_classes: int) -> list[Floats]:
    return np.split(outputs, np.cumsum(np.arange(n_classes - 1, 1, -1)))


def votes(outputs: Floats, n_classes: int) -> Ints:
    """Return how many pairs each class wins, from their (n_pairs, n_rows) outputs."""
    counts = np.zeros((n_classes, outputs.shape[1]), np.int32)
    for first, wins in enumerate(_by_first_class(outputs > 0, n_classes)):
        counts[first] += wins.sum(axis=0, dtype=np.int32)
        counts[first + 1 :] += ~wins
    return counts


def confidences(outputs: Floats, n_classes: int) -> Floats:
    """Return the sum of the outputs in each class's favour."""
    sums = np.zeros((n_classes, outputs.shape[1]))
    for first, contests in enumerate(_by_first_class(outputs, n_classes)):
        sums[first + 1 :] -= contests
        for contest in contests:
            sums[first] += contest
    return sums
