"""Discounted cumulative gain (Järvelin and Kekäläinen, 2002), for queries of any lengths.

    DCG@k = Σ over the ranks r = 1 … k of gain(the row at rank r) / log₂(1 + r)

NDCG is that over the *ideal* DCG, which the gains have in their own order.
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.ranking.queries import (
    SORT_WORK,
    Queries,
    Schedule,
    SortSpace,
    group_rows,
    rank_query,
)
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for


def discounts_of(n_ranks: int) -> Floats:
    """Return 1 / log₂(1 + r) for the ranks r = 1 … `n_ranks`."""
    return frozen(1 / np.log2(np.arange(2, n_ranks + 2)))


@inline
def _dcg(scores: Floats, rows: Ints, gains: Floats, discounts: Floats, ignore_ties: bool) -> float:
    """Return the DCG of a query's sorted scores and their rows, down to the last discount."""
    dcg = 0.0
    start = 0
    n_ranks = min(len(rows), len(discounts))
    while start < n_ranks:
        stop = start + 1
        tied_gain = gains[rows[start]]
        while stop < len(rows) and scores[stop] == scores[start]:
            tied_gain += gains[rows[stop]]
            stop += 1
        mean_gain = tied_gain / (stop - start)
        for rank in range(start, min(stop, n_ranks)):
            gain = gains[rows[stop - 1 - (rank - start)]] if ignore_ties else mean_gain
            dcg += gain * discounts[rank]
        start = stop
    return dcg


@inline
def _dcg_task(
    task: int,
    thread: int,
    task_starts: Ints,
    queries: Queries,
    scores: Floats,
    gains: Floats,
    discounts: Floats,
    ignore_ties: bool,
    space: SortSpace,
    out: Floats,
) -> None:
    for query in range(task_starts[task], task_starts[task + 1]):
        rows = queries.rows[queries.starts[query] : queries.starts[query + 1]]
        rank_query(scores, rows, space, thread)
        ranked_rows = space.ranked.rows[thread, : len(rows)]
        out[query] = _dcg(space.ranked.scores[thread], ranked_rows, gains, discounts, ignore_ties)


@kernel
def _write_dcg(
    team: Team,
    task_starts: Ints,
    queries: Queries,
    scores: Floats,
    gains: Floats,
    discounts: Floats,
    ignore_ties: bool,
    space: SortSpace,
    out: Floats,
) -> None:
    """Write out[q] = Σᵣ discounts[r] · gains[the row of query q with the r-th highest score].

    Rows of equal score each count their mean gain, which is the mean over all their orders
    (McSherry and Najork, 2008). With `ignore_ties` the later row comes first. `scores` and `gains`
    are (n_samples,), and `out` is (n_queries,).
    """
    arguments = (task_starts, queries, scores, gains, discounts, ignore_ties, space, out)
    parallel_for(team, len(task_starts) - 1, _dcg_task, arguments)


class NDCG:
    """NDCG@k of these queries and non-negative gains, for any scores. None for k is all ranks."""

    def __init__(
        self, queries: Queries, gains: Floats, k: int | None, n_jobs: int | None = None
    ) -> None:
        self._queries = queries
        self._gains = frozen(gains, np.float64)
        self._schedule = Schedule(queries, SORT_WORK, n_jobs)
        longest = self._schedule.longest
        self._discounts = discounts_of(longest if k is None else min(int(k), longest))
        self.ideal_dcg = self._dcg(self._gains, ignore_ties=True)

    def _dcg(self, scores: Floats, ignore_ties: bool) -> Floats:
        out = np.empty(len(self._queries.starts) - 1)
        scores = frozen(scores, np.float64)
        for team, task_starts in self._schedule.calls():
            _write_dcg(
                team,
                task_starts,
                self._queries,
                scores,
                self._gains,
                self._discounts,
                ignore_ties,
                self._schedule.sort_space,
                out,
            )
        return out

    def by_query(self, scores: Floats, ignore_ties: bool = False) -> Floats:
        """Return each query's NDCG. It is 0 if all the query's gains are."""
        ideal_dcg = np.where(self.ideal_dcg > 0, self.ideal_dcg, 1)
        # A mean of equal gains can round up.
        return np.minimum(self._dcg(scores, bool(ignore_ties)) / ideal_dcg, 1)


def mean_ndcg_of(
    codes: Ints,
    gains: Floats,
    sample_weight: Floats | None,
    k: int | None,
    *,
    ignore_ties: bool = False,
    n_jobs: int | None = None,
) -> Callable[[Floats], float]:
    """Return the function from the rows' scores to the mean NDCG@k of the queries of these codes.

    Rows of zero weight are left out, and a query has the mean weight of the rest.
    """
    queries = group_rows(codes, None if sample_weight is None else sample_weight > 0)
    weights = None if sample_weight is None else queries.means(sample_weight)
    ndcg = NDCG(queries, gains, k, n_jobs)
    return lambda scores: float(np.average(ndcg.by_query(scores, ignore_ties), weights=weights))
