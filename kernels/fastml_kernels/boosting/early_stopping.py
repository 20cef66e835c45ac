"""Early stopping: the rule that ends boosting when a score no longer improves."""

from collections.abc import Sequence

import numpy as np

# If the first loss is below this, as for a target in small units, `tol` may shrink in proportion.
SMALL_LOSS = 1e-2


class EarlyStopping:
    """Watches the metric of this name, for which higher is better.

    It looks at the last `n_iter_no_change` + 1 scores, by either of scikit-learn's two rules.

    - By default, it stops if none of the later ones beats the first of them by `tol`. That is the
      rule of histogram boosting.
    - With `latest_must_improve`, it stops unless the latest beats the worst of the others by `tol`.
      That is the rule of exact boosting.

    With `scales_tol`, the scores are negated losses, and `tol` shrinks if the first is small.
    """

    def __init__(
        self,
        metric: str,
        n_iter_no_change: int,
        tol: float,
        *,
        latest_must_improve: bool = False,
        scales_tol: bool = False,
    ) -> None:
        self.metric = metric
        self._n_iter_no_change = n_iter_no_change
        self._tol = tol
        self._latest_must_improve = latest_must_improve
        self._scales_tol = scales_tol
        self._scores: list[float] = []

    def start(self, score: float, earlier_scores: Sequence[float] = ()) -> bool:
        """Take the score before the first round, and the record of a warm start's earlier fits.

        That record counts only if it ends at this score. Otherwise it is of other rows. Return
        whether it counts.
        """
        if len(earlier_scores) and np.isclose(earlier_scores[-1], score, rtol=1e-9, atol=0):
            self._scores = list(earlier_scores)
            return True
        self._scores = [score]
        return False

    def should_stop(self, score: float) -> bool:
        """Take the score after a round, and return whether to stop."""
        self._scores.append(score)
        if len(self._scores) <= self._n_iter_no_change:
            return False
        tol = self._tol
        if self._scales_tol:
            tol *= min(1.0, abs(self._scores[0]) / SMALL_LOSS)
        window = self._scores[-self._n_iter_no_change - 1 :]
        if self._latest_must_improve:
            return not score - tol > min(window[:-1])
        return not any(later > window[0] + tol for later in window[1:])
