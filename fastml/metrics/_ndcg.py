"""Normalised discounted cumulative gain."""

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_products, check_sample_weight, finite_matrix
from fastml._base.dask_input import compute_together
from fastml._shared.query_input import check_qid
from fastml._shared.score_input import as_numbers, check_same_length
from fastml.metrics._ranking_input import order_preserving_scores
from fastml_kernels.ranking.ndcg import NDCG, mean_ndcg_of
from fastml_kernels.ranking.queries import equal_queries

_RULES = {"k": params.integer(1) | params.NONE, "ignore_ties": params.BOOLEAN}


def _check_values(gains: np.ndarray, scores: np.ndarray) -> None:
    check_same_length(gains, scores)
    if gains.shape != scores.shape:
        raise ValueError(f"y_true has the shape {gains.shape}, but y_score {scores.shape}.")
    finite_matrix(gains.reshape(len(gains), -1), "y_true")
    finite_matrix(scores.reshape(len(scores), -1), "y_score")
    if gains.min() < 0:
        raise ValueError(
            "ndcg_score should not be used on negative y_true values. The first is in row "
            f"{(gains < 0).nonzero()[0][0]}."
        )
    check_products(float(gains.max()), "y_true")


def ndcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
    qid: ArrayLike | None = None,
) -> float:
    """Return the mean over the queries of the normalised discounted cumulative gain.

    A query's DCG is Σ gain / log₂(1 + rank), with its documents ranked from the highest score down.
    Its NDCG is that over the DCG of the best order, or 0 if it has no gain.

    Parameters
    ----------
    y_true : array-like of shape (n_queries, n_documents), or (n_samples,) with `qid`
        The gains, which must not be negative. For LightGBM's and XGBoost's, pass 2 ** y - 1.
    y_score : array-like of shape (n_queries, n_documents), or (n_samples,) with `qid`
        The scores that rank the documents.
    k : int, default=None
        Only the first k ranks count. None is all.
    sample_weight : array-like of shape (n_queries,), or (n_samples,) with `qid`, default=None
        The queries' weights. With `qid`, rows of zero weight are left out, and a query has the mean
        weight of the rest.
    ignore_ties : bool, default=False
        Of documents with equal scores, rank the later first. By default all their orders are
        averaged, which takes no longer.
    qid : array-like of shape (n_samples,), default=None
        Each row's query, as a number or text. Queries may differ in length, and their rows need
        not be adjacent.

    Examples
    --------
    >>> from fastml.metrics import ndcg_score
    >>> round(ndcg_score([[0, 1, 0]], [[3, 2, 1]]), 3)
    0.631
    >>> ndcg_score([1, 0, 0, 2, 1], [5, 1, 4, 2, 3], k=1, qid=["a", "b", "a", "b", "b"])
    0.75
    """
    params.check_params("ndcg_score", _RULES, locals())
    y_true, y_score, sample_weight, qid = compute_together(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight, qid=qid
    )
    gains, scores = as_numbers(y_true, "y_true"), as_numbers(y_score, "y_score")
    _check_values(gains, scores)
    weights = check_sample_weight(sample_weight, len(gains))
    scores = order_preserving_scores(scores.ravel())
    if qid is not None:
        if gains.ndim == 2:
            raise ValueError(f"With qid, y_true must be a vector, but its shape is {gains.shape}.")
        codes = check_qid(qid, len(gains))
        return mean_ndcg_of(codes, gains, weights, k, ignore_ties=ignore_ties)(scores)
    if gains.ndim == 1:
        raise ValueError(
            "Computing NDCG is only meaningful when there is more than 1 document. Got 1 instead. "
            "Pass a row for each query, or vectors with each item's query as qid."
        )
    by_query = NDCG(equal_queries(*gains.shape), gains.ravel(), k).by_query(scores, ignore_ties)
    return float(np.average(by_query, weights=weights))
