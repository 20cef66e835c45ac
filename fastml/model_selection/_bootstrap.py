"""The bootstrap, as a splitter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from fastml._base import params
from fastml._warnings import warn
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.streams import stream


class Bootstrap(BaseCrossValidator):
    """Train on samples drawn with replacement, and test on the 36.8% or so that are out of bag.

    A draw that leaves no sample out is repeated.

    Parameters
    ----------
    n_splits : int, default=100
        The number of bootstrap samples.
    random_state : int or RandomState, default=None
        Seeds the draws.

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
        """Return the number of splits.

        Parameters
        ----------
        X : object, default=None
            Ignored.
        y : object, default=None
            Ignored.
        groups : object, default=None
            Ignored.

        Returns
        -------
        n_splits : int
            The number of bootstrap samples.
        """
        return int(self.n_splits)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the indices of the training samples, and of the test samples.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, of which only the number matters.
        y : array-like of shape (n_samples,), default=None
            Only its length is checked: the draws are not stratified.
        groups : array-like of shape (n_samples,), default=None
            Ignored, with a warning.

        Yields
        ------
        train : ndarray of shape (n_samples,)
            The rows that were drawn, with their repeats.
        test : ndarray
            The rows that were not.
        """
        check_consistent_length(X, y, groups)
        if groups is not None:
            warn("The groups parameter is ignored by Bootstrap")
        n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
        rng = stream(params.draw_seed(self.random_state))
        if n_samples < 2:
            raise ValueError(
                f"The bootstrap needs at least 2 rows to leave one out, but has {n_samples}."
            )
        for _ in range(self.n_splits):
            out_of_bag = np.empty(0, int)
            while not len(out_of_bag):  # a draw succeeds at least half of the time
                in_bag = rng.integers(n_samples, size=n_samples)
                out_of_bag = np.flatnonzero(np.bincount(in_bag, minlength=n_samples) == 0)
            yield in_bag, out_of_bag
