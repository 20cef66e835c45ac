"""Binomial components: in each column, the heads among so many tosses of that column's coin.

Both passes are matrix products. Call them inside `single_threaded_blas`.
"""

from typing import Any

import numpy as np
from scipy import sparse, special

from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, padded


def log_orders(X: Matrix, n_trials: Floats) -> Floats:
    """Return each row's Σⱼ ln C(nⱼ, xⱼ), which no component changes."""
    if n_trials.max() <= 1:
        return np.zeros(X.shape[0])
    X = sparse.csr_array(X, dtype=float)
    n = n_trials[X.indices]
    logs = -np.log1p(n) - special.betaln(X.data + 1, n - X.data + 1)
    return sparse.csr_array((logs, X.indices, X.indptr), X.shape).sum(axis=1)


class Coins:
    """`chances` is (components, columns). Weights leave out `log_orders`."""

    def __init__(self, chances: Floats, n_trials: Floats) -> None:
        self.chances, self.n_trials, self.n_components = chances, n_trials, len(chances)
        self.row_cost = len(chances) * (32 + 2 * chances.shape[1])
        never, always = chances == 0, chances == 1
        heads, tails = np.log(np.where(never, 1, chances)), np.log1p(-np.where(always, 0, chances))
        self._slopes, self._bases = heads - tails, (tails @ n_trials)[:, None]
        # The same form counts the tosses that cannot happen.
        self._bans, self._ban_bases = 1.0 * never - always, (always @ n_trials)[:, None]

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return Σⱼ xⱼ·ln θⱼ + (nⱼ − xⱼ)·ln(1 − θⱼ) as (components, rows padded to strips)."""
        X, n_rows = X.astype(float, copy=False), X.shape[0]
        table = scratch("table", self.n_components, padded(n_rows, STRIP))
        table[:, :n_rows], table[:, n_rows:] = self._slopes @ X.T + self._bases, 0
        if self._bans.any():
            table[:, :n_rows][self._bans @ X.T + self._ban_bases > 0] = -np.inf
        return table

    def new_sums(self) -> tuple[Floats, Floats]:
        """Return the shares and the heads of no rows."""
        return np.zeros(self.n_components), np.zeros(self.chances.shape)

    def absorb(self, X: Matrix, shares: Floats, sums: tuple[Floats, Floats], _: Scratch) -> None:
        """Add rows to the sums."""
        sums[0][:] += shares[:, : X.shape[0]].sum(axis=1)
        sums[1][:] += shares[:, : X.shape[0]] @ X.astype(float, copy=False)

    def most_probable(self, sums: tuple[Floats, Floats], prior: Floats) -> "Coins":
        """Return the mode under a Beta prior. A coin that was never tossed stays as it is."""
        tosses = np.outer(sums[0], self.n_trials) + prior.sum() - 2
        chances = (sums[1] + prior[0] - 1) / np.where(tosses > 0, tosses, 1)
        return Coins(np.where(tosses > 0, chances.clip(0, 1), self.chances), self.n_trials)

    def log_prior(self, prior: Floats) -> float:
        """Return the logarithm of the Beta prior's density."""
        heads, tails = prior - 1
        logs = special.xlogy(heads, self.chances) + special.xlog1py(tails, -self.chances)
        return float((logs - special.betaln(*prior)).sum())

    def draw(self, labels: Ints, random: Any) -> Ints:
        """Return a random row from each of these components."""
        return random.binomial(self.n_trials.astype(int), self.chances[labels])
