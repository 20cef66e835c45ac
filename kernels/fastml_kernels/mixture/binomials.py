"""Binomial components: in each column, the heads among so many tosses of that column's coin.

Both passes are matrix products. Call them inside `single_threaded_blas`.
"""

from typing import Any

import numpy as np
from scipy import sparse, special

from fastml_kernels.data.rows import row_range
from fastml_kernels.mixture.loglinear import LogLinear
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch
from fastml_kernels.runtime.threads import spans

# Values whose binomial coefficients are worked out at once.
ORDERS_AT_ONCE = 2**16


def log_orders(X: Matrix, n_trials: Floats) -> Floats:
    """Return each row's Σⱼ ln C(nⱼ, xⱼ), which no component changes."""
    found = np.zeros(X.shape[0])
    if n_trials.max() > 1:
        for cut in spans(len(found), ORDERS_AT_ONCE * len(found) / max(1, X.size)):
            rows = sparse.csr_array(row_range(X, cut), dtype=float)
            n = n_trials[rows.indices]
            logs = -np.log1p(n) - special.betaln(rows.data + 1, n - rows.data + 1)
            found[cut] = sparse.csr_array((logs, rows.indices, rows.indptr), rows.shape).sum(axis=1)
    return found


class Coins(LogLinear):
    """`chances` is (components, columns). Weights leave out `log_orders`."""

    def __init__(self, chances: Floats, n_trials: Floats) -> None:
        with np.errstate(divide="ignore"):
            super().__init__(np.log(chances), np.log1p(-chances), n_trials)
        self.chances, self.n_trials = chances, n_trials
        self.row_cost = len(chances) * (32 + 2 * chances.shape[1])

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
