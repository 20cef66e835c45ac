"""Components whose log-likelihood is linear in a row: counts of words, and tosses of coins.

Weighing is a matrix product. Call it inside `single_threaded_blas`.
"""

from typing import Any

import numpy as np

from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch, round_up


def _form(logs: list[Floats], n_trials: Any) -> tuple[Floats, Floats | float]:
    if len(logs) == 1:
        return np.ascontiguousarray(logs[0].T), 0.0
    return np.ascontiguousarray((logs[0] - logs[1]).T), (logs[1] * n_trials).sum(axis=1)


class LogLinear:
    """ln p(x | component) = Σⱼ xⱼ·presentⱼ + (nⱼ − xⱼ)·absentⱼ, where nⱼ is `n_trials`.

    Both are (components, columns) logarithms. Counts of words have no term for what is absent.
    """

    def __init__(self, present: Floats, absent: Floats | None, n_trials: Any = 1) -> None:
        self.n_components, self._bans = len(present), None
        logs = [present] if absent is None else [present, absent]
        if min(part.min() for part in logs) == -np.inf:  # the same form counts what cannot happen
            self._bans = _form([1.0 * np.isinf(part) for part in logs], n_trials)
            logs = [np.where(np.isinf(part), 0, part) for part in logs]
        self._slopes, self._bases = _form(logs, n_trials)

    def weigh(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return the logarithms as (components, rows padded to strips)."""
        X, n_rows = X.astype(float, copy=False), X.shape[0]
        table = scratch("table", self.n_components, round_up(n_rows, STRIP))
        table[:, :n_rows], table[:, n_rows:] = (X @ self._slopes + self._bases).T, 0
        if self._bans:
            table[:, :n_rows][(X @ self._bans[0] + self._bans[1] > 0).T] = -np.inf
        return table
