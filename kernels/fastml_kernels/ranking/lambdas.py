"""LambdaMART's gradients and hessians (Burges, 2010).

Take a pair of a query's rows with scores s, in which i has a higher gain than j. It adds λ to j's
gradient, and subtracts it from i's:

    λ = |ΔNDCG| · ρ,    ρ = 1 / (1 + exp(sᵢ − sⱼ)),    with the hessian |ΔNDCG| · ρ · (1 − ρ)

where ΔNDCG is the change that swapping the two would make. Only pairs with a row among the first
`truncation_level` ranks count, so a query of n rows costs n · (truncation_level + log n).

*Normalised* lambdas are LightGBM's. Each ΔNDCG is divided by 0.01 + |sᵢ − sⱼ|, unless all the
query's scores are equal. The query's lambdas, whose sizes add up to S over its rows, and their
hessians are then multiplied by log₂(1 + S) / S, so that long queries do not drown short ones.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.ranking.ndcg import NDCG, discounts_of
from fastml_kernels.ranking.queries import SORT_WORK, Queries, Schedule, SortSpace, rank_query
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp,
    fma,
    lane_sum,
    lanes,
    load,
    maximum,
    minimum,
    store,
    where,
    zeros,
)

# What is added to the distance between two scores before ΔNDCG is divided by it.
MIN_SCORE_DISTANCE = 0.01
# A pair's exp(sⱼ − sᵢ) is a ratio of exponentials, which are taken once for each row, relative to
# an *anchor* score. They are taken again when sᵢ is this far below the anchor.
MAX_BELOW_ANCHOR = 100.0
# Lower exponents are raised to this. Their pairs weigh nothing, and subnormal numbers are slow.
MIN_EXPONENT = -300.0
# About the multiply-adds that take as long as one pair.
PAIR_WORK = 10


class LambdaProblem(NamedTuple):
    """All that the lambdas depend on, besides the scores."""

    queries: Queries
    gains: Floats  # (n_samples,): over their query's ideal DCG@truncation_level
    sample_weight: Floats
    discounts: Floats  # for each rank of the longest query
    truncation_level: int
    normalise: bool


class _ByRank(NamedTuple):
    """A query's values from its highest score down. As a workspace, a row for each thread."""

    scores: Floats
    exponentials: Floats
    gains: Floats
    discounts: Floats
    gradients: Floats
    hessians: Floats


class QueryTotals(NamedTuple):
    """For each query, the sizes of its weighted (gradients, hessians). Each is (2, n_queries)."""

    abs_sums: Floats
    abs_maxima: Floats


@inline
def _write_exponentials(query: _ByRank, n: int, anchor: float) -> None:
    """Write exp(score − anchor), or 1 for a score above the anchor."""
    width = lanes(query.scores)
    for j in range(0, n, width):
        exponents = minimum(load(query.scores, j, width) - anchor, 0)
        store(query.exponentials, j, exp(maximum(exponents, MIN_EXPONENT)))


@inline
def _add_pairs(query: _ByRank, n: int, i: int, divides_by_distance: bool) -> float:
    """Add the lambdas and hessians of rank i's pairs with all the lower ranks, and return Σ λ."""
    width = lanes(query.scores)
    factor, offset = (1.0, MIN_SCORE_DISTANCE) if divides_by_distance else (0.0, 1.0)
    score = query.scores[i]
    gain = query.gains[i]
    discount = query.discounts[i]
    inverse_exponential = 1 / query.exponentials[i]
    sum_lambdas = zeros(query.scores, width)
    sum_hessians = zeros(query.scores, width)
    sum_sizes = zeros(query.scores, width)
    # Whole vectors are taken. Higher ranks and the padding drop out, having no lower discount.
    for j in range((i + 1) // width * width, n, width):
        delta_discount = maximum(discount - load(query.discounts, j, width), 0)
        delta_ndcg = (gain - load(query.gains, j, width)) * delta_discount  # signed
        distance = fma(abs(score - load(query.scores, j, width)), factor, offset)
        odds = load(query.exponentials, j, width) * inverse_exponential  # exp(sⱼ − sᵢ)
        # ρ is odds / (1 + odds) if rank i has the higher gain, and else 1 / (1 + odds).
        common = delta_ndcg / (distance * (1 + odds) * (1 + odds))
        lambdas = common * (1 + odds) * where(delta_ndcg > 0, odds, 1)
        hessians = abs(common) * odds
        store(query.gradients, j, load(query.gradients, j, width) + lambdas)
        store(query.hessians, j, load(query.hessians, j, width) + hessians)
        sum_lambdas += lambdas
        sum_hessians += hessians
        sum_sizes += abs(lambdas)
    query.gradients[i] -= lane_sum(sum_lambdas)
    query.hessians[i] += lane_sum(sum_hessians)
    return lane_sum(sum_sizes)


@inline
def _sum_lambdas(problem: LambdaProblem, rows: Ints, query: _ByRank) -> float:
    """Write the gradients and hessians of a query's ranked rows, and return their factor."""
    n = len(rows)
    width = lanes(query.scores)
    for rank in range(n):
        query.gains[rank] = problem.gains[rows[rank]]
        query.discounts[rank] = problem.discounts[rank]
    padded = (n + width - 1) // width * width
    for rank in range(n, padded):
        query.discounts[rank] = 1
    for rank in range(0, n, width):
        store(query.gradients, rank, zeros(query.scores, width))
        store(query.hessians, rank, zeros(query.scores, width))

    divides_by_distance = problem.normalise and query.scores[0] > query.scores[n - 1]
    anchor = np.inf
    total = 0.0
    for i in range(min(n - 1, problem.truncation_level)):
        if anchor - query.scores[i] > MAX_BELOW_ANCHOR:
            anchor = query.scores[i]
            _write_exponentials(query, n, anchor)
        total += 2 * _add_pairs(query, n, i, divides_by_distance)
    if problem.normalise and total > 0:
        return LOG2_E * math.log1p(total) / total
    return 1.0


@inline
def _lambda_task(
    task: int,
    thread: int,
    task_starts: Ints,
    problem: LambdaProblem,
    scores: Floats,
    space: SortSpace,
    workspaces: _ByRank,
    pairs: Floats,
    totals: QueryTotals,
) -> None:
    by_rank = _ByRank(
        workspaces.scores[thread],
        workspaces.exponentials[thread],
        workspaces.gains[thread],
        workspaces.discounts[thread],
        workspaces.gradients[thread],
        workspaces.hessians[thread],
    )
    starts = problem.queries.starts
    for query in range(task_starts[task], task_starts[task + 1]):
        rows = problem.queries.rows[starts[query] : starts[query + 1]]
        rank_query(scores, rows, space, thread)
        ranked_rows = space.ranked.rows[thread, : len(rows)]
        factor = _sum_lambdas(problem, ranked_rows, by_rank)
        sum_gradients = sum_hessians = max_gradient = max_hessian = 0.0
        for rank in range(len(rows)):
            row = ranked_rows[rank]
            weight = factor * problem.sample_weight[row]
            gradient = weight * by_rank.gradients[rank]
            hessian = weight * by_rank.hessians[rank]
            pairs[row, 0] = gradient
            pairs[row, 1] = hessian
            sum_gradients += abs(gradient)
            sum_hessians += hessian
            max_gradient = max(max_gradient, abs(gradient))
            max_hessian = max(max_hessian, hessian)
        totals.abs_sums[0, query] = sum_gradients
        totals.abs_sums[1, query] = sum_hessians
        totals.abs_maxima[0, query] = max_gradient
        totals.abs_maxima[1, query] = max_hessian


@kernel
def _write_lambdas(
    team: Team,
    task_starts: Ints,
    problem: LambdaProblem,
    scores: Floats,
    space: SortSpace,
    workspaces: _ByRank,
    pairs: Floats,
    totals: QueryTotals,
) -> None:
    """Write pairs[i] = sample_weight[i] · (Σ ∓λ, Σ hessians), over the pairs that row i is in.

    λ is subtracted from the row of higher gain. `scores` is (n_samples,), and `pairs` is
    (n_samples, 2). `workspaces.scores` is `space.ranked.scores`, which the sort fills.
    """
    arguments = (task_starts, problem, scores, space, workspaces, pairs, totals)
    parallel_for(team, len(task_starts) - 1, _lambda_task, arguments)


class Lambdas:
    """The gradients and hessians of these queries and non-negative gains, for any scores."""

    def __init__(
        self,
        queries: Queries,
        gains: Floats,
        sample_weight: Floats,
        truncation_level: int,
        normalise: bool,
        n_jobs: int | None = None,
    ) -> None:
        lengths = queries.lengths
        truncation_level = int(min(truncation_level, lengths.max()))
        schedule = Schedule(queries, SORT_WORK + PAIR_WORK * truncation_level, n_jobs)
        ideal_dcg = NDCG(queries, gains, truncation_level, n_jobs).ideal_dcg
        divisors = np.empty(len(gains))
        divisors[queries.rows] = np.where(ideal_dcg > 0, ideal_dcg, 1).repeat(lengths)
        self._schedule = schedule
        self._problem = LambdaProblem(
            queries=queries,
            gains=frozen(gains / divisors, np.float64),
            sample_weight=frozen(sample_weight, np.float64),
            discounts=discounts_of(schedule.longest),
            truncation_level=truncation_level,
            normalise=bool(normalise),
        )
        self._workspaces = _ByRank(
            scores=schedule.sort_space.ranked.scores,
            exponentials=schedule.workspace(np.float64),
            gains=schedule.workspace(np.float64),
            discounts=schedule.workspace(np.float64),
            gradients=schedule.workspace(np.float64),
            hessians=schedule.workspace(np.float64),
        )

    def write(self, scores: Floats, pairs: Floats) -> QueryTotals:
        """Write the rows' weighted gradients and hessians to `pairs`, which is (n_samples, 2)."""
        shape = 2, len(self._problem.queries.starts) - 1
        totals = QueryTotals(abs_sums=np.empty(shape), abs_maxima=np.empty(shape))
        scores = frozen(scores, np.float64)
        space = self._schedule.sort_space
        for team, task_starts in self._schedule.calls():
            _write_lambdas(
                team, task_starts, self._problem, scores, space, self._workspaces, pairs, totals
            )
        return totals
