"""Testing out of bag, and bias-variance analysis. All else is scikit-learn's own."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.model_selection import *  # noqa: F403

    from fastml.model_selection._bias_variance import bias_variance
    from fastml.model_selection._bootstrap import Bootstrap

__all__ = ["Bootstrap", "bias_variance"]
__getattr__, __dir__ = _lazy.exports(__name__)
