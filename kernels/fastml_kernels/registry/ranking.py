"""Entries for NDCG and LambdaMART's gradients."""

from typing import Any

import numpy as np

from fastml_kernels.ranking.lambdas import MAX_BELOW_ANCHOR, Lambdas
from fastml_kernels.ranking.ndcg import NDCG
from fastml_kernels.ranking.queries import group_rows
from fastml_kernels.reference import ranking as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints

CUTOFFS = (3, None)
TRUNCATION_LEVEL = 6


def _queries(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats, Ints]:
    """Return scores with ties, gains, and queries from one row to a third of all the rows.

    Query 1 has equal scores, query 2 has scores that are far apart, and query 3 has no gain.
    """
    qid = (1 + size // 8) * rng.random(size) ** 6 // 1
    scores = rng.normal(size=size).round(1) * (qid != 1)
    scores[qid == 2] *= 10 * MAX_BELOW_ANCHOR
    gains = (2.0 ** rng.integers(4, size=size) - 1) * (qid != 3)
    return scores.astype(dtype), gains, qid.astype(int)


def _ndcg(scores: Floats, gains: Floats, qid: Ints) -> tuple[Floats, ...]:
    return tuple(NDCG(group_rows(qid), gains, k).by_query(scores) for k in CUTOFFS)


def _lambdas(scores: Floats, gains: Floats, qid: Ints) -> tuple[Floats, ...]:
    results: list[Floats] = []
    for normalise in (False, True):
        pairs = np.empty((len(scores), 2))
        lambdas = Lambdas(group_rows(qid), gains, np.ones(len(qid)), TRUNCATION_LEVEL, normalise)
        lambdas.write(scores, pairs)
        results += list(pairs.T)
    return tuple(results)


def _reference_lambdas(scores: Floats, gains: Floats, qid: Ints) -> tuple[Floats, ...]:
    arguments = scores.astype(float), gains, qid, TRUNCATION_LEVEL
    return *reference.lambdas(*arguments, False), *reference.lambdas(*arguments, True)


ENTRIES = [
    Entry(
        "ranking.ndcg",
        _queries,
        _ndcg,
        lambda scores, gains, qid: tuple(reference.ndcg(scores, gains, qid, k) for k in CUTOFFS),
    ),
    Entry("ranking.lambdas", _queries, _lambdas, _reference_lambdas),
]
