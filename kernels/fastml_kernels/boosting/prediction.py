"""The raw predictions of a boosted model: baseline + Σ learning_rate · tree(X), for each output."""

from collections.abc import Sequence

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import Tree


class BoostedTrees:
    """The trees of all the rounds. The predictor has them round by round, and output by output."""

    def __init__(self, predictor: Predictor, learning_rates: Floats, n_outputs: int) -> None:
        self._predictor = predictor
        self._n_outputs = n_outputs
        rate_of_tree = np.repeat(learning_rates, n_outputs)
        rate_of_leaf = np.repeat(rate_of_tree, np.diff(predictor.first_leaves))
        self.shrunk_values = frozen(predictor.values * rate_of_leaf[:, None])

    def sum_rounds(
        self, X: Matrix, rounds: range, n_jobs: int | None = None, verbose: int = 0
    ) -> Floats:
        """Return what these rounds add to the raw predictions, as (n_samples, n_outputs)."""
        n_outputs = self._n_outputs
        columns = []
        for output in range(n_outputs):
            trees = slice(rounds.start * n_outputs + output, rounds.stop * n_outputs, n_outputs)
            columns.append(self._predictor.sums(X, self.shrunk_values, trees, n_jobs, verbose))
        return np.hstack(columns)


def raw_predict(
    baseline: Floats, trees: Sequence[Tree], learning_rates: Floats, X: Matrix
) -> Floats:
    """Return the (n_samples, n_outputs) raw predictions, where no predictor has been built yet."""
    boosted = BoostedTrees(Predictor(trees), learning_rates, len(baseline))
    return baseline + boosted.sum_rounds(X, range(len(learning_rates)))
