"""LambdaRank as a loss of gradient boosting, which makes the two LambdaMART."""

import numpy as np

from fastml_kernels.boosting.gradients import Gradients, Samples
from fastml_kernels.boosting.losses import (
    MAX_NEWTON_STEP,
    BoostingLoss,
    limit_log_odds_steps,
    require_bounded,
)
from fastml_kernels.ranking.lambdas import Lambdas
from fastml_kernels.runtime.arrays import Floats


class LambdaRank(BoostingLoss):
    """The lambdas of some training rows. They are the gradients of no loss that has a value.

    The difference of two rows' raw predictions is the log-odds that the first is more relevant.
    """

    saturates = True
    max_unlimited_step = MAX_NEWTON_STEP

    def __init__(self, lambdas: Lambdas, mean_query_length: float) -> None:
        self._row_hessian = 1 / mean_query_length
        self._lambdas = lambdas

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return np.zeros(1)

    def _row_hessians(self, y: Floats, sample_weight: Floats) -> tuple[float, float]:
        """A query's hessians add up to the order of 1, whatever its length."""
        return self._row_hessian, self._row_hessian

    def limit_steps(self, steps: Floats) -> Floats:
        return limit_log_odds_steps(steps)

    def gradients(
        self,
        samples: Samples,
        out: Floats | None = None,
        with_loss: bool = False,
        n_jobs: int | None = None,
    ) -> Gradients:
        pairs = np.empty((*samples.raw.shape, 2)) if out is None else out
        totals = self._lambdas.write(samples.raw[0], pairs[0])
        abs_sums = totals.abs_sums.sum(axis=1)
        require_bounded(abs_sums.sum())
        return Gradients(
            pairs=pairs,
            abs_sums=abs_sums[None],
            abs_maxima=totals.abs_maxima.max(axis=1)[None],
            mean_loss=np.nan,
        )
