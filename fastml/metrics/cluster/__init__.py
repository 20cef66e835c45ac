"""The validity indices of `fastml.metrics`, which scikit-learn also keeps under this name."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.metrics.cluster import *  # noqa: F403

    from fastml.metrics._agreement import (
        adjusted_rand_score,
        fowlkes_mallows_score,
        pair_jaccard_score,
        rand_score,
    )
    from fastml.metrics._validity import (
        davies_bouldin_score,
        dunn_score,
        silhouette_samples,
        silhouette_score,
    )

__all__ = [
    "adjusted_rand_score",
    "davies_bouldin_score",
    "dunn_score",
    "fowlkes_mallows_score",
    "pair_jaccard_score",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
]
__getattr__, __dir__ = _lazy.exports(__name__)
