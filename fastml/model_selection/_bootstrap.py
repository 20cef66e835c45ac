"""The bootstrap, as a splitter."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from fastml._base import params
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.streams import stream


class Bootstrap(BaseCrossValidator):
    """Train on n rows drawn with replacement, and test on the others: about 36.8% of them.

    A draw that leaves no row out is made again.

    Parameters
    ----------
    n_splits : int, default=100
    random_state : int or RandomState, default=None

    Examples
    --------
    >>> from fastml.model_selection import Bootstrap
    >>> train, test = next(Bootstrap(random_state=0).split(range(10_000)))
    >>> len(train), round(len(test), -2)
    (10000, 3700)
    """

    def __init__(self, n_splits: int = 100, *, random_state: Any = None) -> None:
        params.check_params(
            "Bootstrap",
            {"n_splits": params.integer(1), "random_state": params.RANDOM_STATE},
            locals(),
        )
        self.n_splits, self.random_state = n_splits, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_splits`."""
        return int(self.n_splits)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the numbers of the training rows, and of the test rows."""
        check_consistent_length(X, y, groups)
        if groups is not None:
            warnings.warn("The groups parameter is ignored by Bootstrap", stacklevel=2)
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        random = stream(params.draw_seed(self.random_state))
        if n < 2:
            raise ValueError(f"The bootstrap needs at least 2 rows to leave one out, but has {n}.")
        for _ in range(self.n_splits):
            left_out = np.empty(0, int)
            while not len(left_out):  # a draw succeeds at least half of the time
                left_out = np.flatnonzero(
                    np.bincount(drawn := random.integers(n, size=n), minlength=n) == 0
                )
            yield drawn, left_out
