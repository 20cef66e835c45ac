"""The schedule and the result of online learners, which update after each row, epoch by epoch."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints


class EpochSchedule(NamedTuple):
    """The order in which rows are visited, and when to stop."""

    max_iter: int  # epochs
    tol: float | None = None  # an epoch must improve the loss by this much; None never stops early
    patience: int = 5  # epochs in a row that may fail to
    seed: int | None = None  # shuffles each epoch; None keeps the rows' order
    is_dual: bool = False  # count each row's updates, and stop after an epoch with none


class OnlineResult(NamedTuple):
    """What was learned for one binary problem, or for several, stacked along the first axis."""

    params: Floats  # the coefficients, followed by the intercept
    n_iter: int  # the most epochs that any problem took
    n_updates: int  # of all the problems
    converged: bool  # no training row is misclassified, or the validation score stopped improving
    update_counts: Ints  # of each row, in the dual form


def stack_results(results: list[OnlineResult]) -> OnlineResult:
    """Return the results of several binary problems as one."""
    return OnlineResult(
        params=np.array([result.params for result in results]),
        n_iter=max(result.n_iter for result in results),
        n_updates=sum(result.n_updates for result in results),
        converged=all(result.converged for result in results),
        update_counts=np.array([result.update_counts for result in results]),
    )
