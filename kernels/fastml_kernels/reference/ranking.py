"""NDCG and LambdaMART's gradients, a query and a pair at a time."""

import numpy as np


def dcg(gains: np.ndarray, k: int | None) -> float:
    """Return Σ gain / log₂(1 + rank) over the first k of some gains in their order."""
    top = gains[:k]
    return float((top / np.log2(2 + np.arange(len(top)))).sum())


def ndcg(scores: np.ndarray, gains: np.ndarray, qid: np.ndarray, k: int | None) -> np.ndarray:
    """Return each query's NDCG@k. Rows of equal score each count their mean gain."""
    results = []
    for query in np.unique(qid):
        own_scores, own_gains = scores[qid == query], gains[qid == query]
        ranked = [own_gains[own_scores == score].mean() for score in np.sort(own_scores)[::-1]]
        ideal = dcg(np.sort(own_gains)[::-1], k)
        results.append(dcg(np.array(ranked), k) / ideal if ideal else 0.0)
    return np.array(results)


def lambdas(
    scores: np.ndarray, gains: np.ndarray, qid: np.ndarray, truncation_level: int, normalise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's gradient and hessian, as in Burges (2010). Tied rows keep their order."""
    gradients, hessians = np.zeros((2, len(scores)))
    for query in np.unique(qid):
        rows = np.flatnonzero(qid == query)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        ideal = dcg(np.sort(gains[rows])[::-1], truncation_level)
        are_all_tied = scores[rows[0]] == scores[rows[-1]]
        total = 0.0
        for upper in range(min(truncation_level, len(rows))):
            for lower in range(upper + 1, len(rows)):
                i, j = rows[upper], rows[lower]
                if gains[i] == gains[j]:
                    continue
                if gains[i] < gains[j]:
                    i, j = j, i
                delta_discount = 1 / np.log2(2 + upper) - 1 / np.log2(2 + lower)
                delta_ndcg = (gains[i] - gains[j]) * delta_discount / ideal
                if normalise and not are_all_tied:
                    delta_ndcg /= 0.01 + abs(scores[i] - scores[j])
                rho = np.exp(-np.logaddexp(0, scores[i] - scores[j]))
                gradients[i] -= delta_ndcg * rho
                gradients[j] += delta_ndcg * rho
                hessians[i] += delta_ndcg * rho * (1 - rho)
                hessians[j] += delta_ndcg * rho * (1 - rho)
                total += 2 * delta_ndcg * rho
        if normalise and total:
            gradients[rows] *= np.log1p(total) / np.log(2) / total
            hessians[rows] *= np.log1p(total) / np.log(2) / total
    return gradients, hessians
