"""The functions of `fastml.metrics` that scikit-learn also keeps under this name."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.metrics.pairwise import *  # noqa: F403

    from fastml.metrics._kernels import pairwise_kernels
    from fastml.metrics._pairwise import pairwise_distances

__all__ = ["pairwise_distances", "pairwise_kernels"]
__getattr__, __dir__ = _lazy.exports(__name__)
