"""AdaBoost's loop of rounds, in the form of SAMME (Zhu et al., 2009) for any K ≥ 2 classes.

    for each round:
        fit a member to the rows under the current weights, and find its weighted error e
        α = learning_rate · (ln((1 − e)/e) + ln(K − 1))
        multiply the weights of the misclassified rows by exp(α), and normalise

The ensemble predicts the class with the greatest sum of α. For two classes, the textbook's α is
half of this one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, thread_count

# No positive weight falls below this fraction of the total, so that no row is lost for good.
MIN_WEIGHT = np.finfo(float).eps
# An error that is this near to that of random guessing is the same but for rounding.
ERROR_TOLERANCE = 1e-12
# The work of a pass over one weight, in the multiply-adds by which `chunks_of` sizes a job.
WEIGHT_COST = 16
WRONG, RIGHT = 0, 1
# The status after a round. The member is kept unless it is no better than random guessing.
CAN_CONTINUE, NO_ERROR, UNDERFLOWED, NO_BETTER_THAN_RANDOM = range(4)

# From a seed and the rows' weights, a fitted member and whether it misclassifies each row. The
# weights are overwritten after the call.
FitMember = Callable[[int, Floats], tuple[Any, Ints]]


class Samme(NamedTuple):
    """The settings of the rounds, and what they write."""

    n_classes: int
    learning_rate: float
    chunks: Chunks
    sample_weight: Floats  # (n_samples,): the current weights
    is_positive: Ints  # (n_samples,): whether the first weight was
    is_wrong: Ints  # (n_samples,): 1 if the latest member misclassifies the row, and else 0
    alphas: Floats  # (n_rounds,)
    errors: Floats  # (n_rounds,)


class WeakLearner(Protocol):
    """What fits the members."""

    def run_rounds(self, samme: Samme, rounds: range) -> tuple[list[Any], int]:
        """Run one or more of these rounds. Return the members that are kept, and the last status.

        A round fits a member, writes `samme.is_wrong`, and calls `finish_round`.
        """


class AdaBoostResult(NamedTuple):
    """The members, and what is known of each."""

    members: list[Any]
    alphas: Floats  # (n_members,)
    errors: Floats  # (n_members,)
    sample_weights: list[Floats]  # at the start and after each round, if they were asked for
    has_underflowed: bool  # whether it stopped because the other rows' weights all became zero


@inline
def _sum_chunk(
    start: int, stop: int, thread: int, sums: Floats, sample_weight: Floats, is_wrong: Ints
) -> None:
    weights = sample_weight[start:stop]
    flags = is_wrong[start:stop]
    wrong = 0.0
    right = 0.0
    for i in range(len(weights)):
        weight_if_wrong = weights[i] * flags[i]  # a branch on the flag would be unpredictable
        wrong += weight_if_wrong
        right += weights[i] - weight_if_wrong
    sums[WRONG] = wrong
    sums[RIGHT] = right


@inline
def _reweight_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    sample_weight: Floats,
    is_wrong: Ints,
    is_positive: Ints,
    factors: tuple[float, float],
) -> None:
    weights = sample_weight[start:stop]
    wrong_flags = is_wrong[start:stop]
    positive_flags = is_positive[start:stop]
    wrong_factor, right_factor = factors
    for i in range(len(weights)):
        factor = wrong_factor if wrong_flags[i] else right_factor
        floor = MIN_WEIGHT if positive_flags[i] else 0.0
        weights[i] = max(weights[i] * factor, floor)


@kernel
def finish_round(samme: Samme, t: int) -> int:
    """Write member t's error and α, reweight the rows, and return the status.

    The weights that began as positive stay at least `MIN_WEIGHT`.
    """
    chunks = samme.chunks
    chunks.total[WRONG] = 0
    chunks.total[RIGHT] = 0
    sum_over_chunks(chunks, _sum_chunk, (samme.sample_weight, samme.is_wrong))
    wrong_weight, right_weight = chunks.total[WRONG], chunks.total[RIGHT]
    error = wrong_weight / (wrong_weight + right_weight)
    if error > 0 and error >= 1 - 1 / samme.n_classes - ERROR_TOLERANCE:
        return NO_BETTER_THAN_RANDOM
    alpha = 1.0
    shrinkage = 1.0
    if error > 0:
        alpha = samme.learning_rate * math.log((1 - error) / error * (samme.n_classes - 1))
        # Shrinking the other rows is the same as growing the wrong ones, but cannot overflow.
        shrinkage = math.exp(-alpha)
    samme.alphas[t] = alpha
    samme.errors[t] = error

    total = wrong_weight + shrinkage * right_weight
    factors = 1 / total, shrinkage / total
    arguments = samme.sample_weight, samme.is_wrong, samme.is_positive, factors
    sum_over_chunks(chunks, _reweight_chunk, arguments)
    if error == 0:
        return NO_ERROR
    return UNDERFLOWED if shrinkage == 0 else CAN_CONTINUE


class CallableLearner(NamedTuple):
    """The `WeakLearner` of any members. It calls `fit_member` with each round's seed."""

    fit_member: FitMember
    seeds: Sequence[int]

    def run_rounds(self, samme: Samme, rounds: range) -> tuple[list[Any], int]:
        member, samme.is_wrong[:] = self.fit_member(self.seeds[rounds.start], samme.sample_weight)
        status = finish_round(samme, rounds.start)
        return [] if status == NO_BETTER_THAN_RANDOM else [member], status


def adaboost(
    learner: WeakLearner,
    sample_weight: Floats,
    n_rounds: int,
    n_classes: int,
    learning_rate: float,
    *,
    store_sample_weights: bool = False,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> AdaBoostResult:
    """Fit up to `n_rounds` members, starting from weights that sum to 1.

    Boosting stops after a member with no error, whose α is 1, or before one that is no better than
    random guessing.
    """
    n_samples = len(sample_weight)
    is_positive = frozen(sample_weight > 0)
    samme = Samme(
        n_classes=int(n_classes),
        learning_rate=float(learning_rate),
        chunks=chunks_of(n_samples, 2, WEIGHT_COST * n_samples, thread_count(n_jobs)),
        sample_weight=np.maximum(sample_weight, MIN_WEIGHT * is_positive),
        is_positive=is_positive,
        is_wrong=np.empty(n_samples, np.uint8),  # a product with a bool becomes a branch
        alphas=np.empty(n_rounds),
        errors=np.empty(n_rounds),
    )
    members: list[Any] = []
    sample_weights = [sample_weight] if store_sample_weights else []
    status = CAN_CONTINUE
    while status == CAN_CONTINUE and len(members) < n_rounds:
        check_interrupt()
        stop = len(members) + 1 if store_sample_weights else n_rounds
        new_members, status = learner.run_rounds(samme, range(len(members), stop))
        members += new_members
        if store_sample_weights and new_members:
            sample_weights.append(samme.sample_weight.copy())
        advance(len(new_members))
    return AdaBoostResult(
        members=members,
        alphas=samme.alphas[: len(members)],
        errors=samme.errors[: len(members)],
        sample_weights=sample_weights,
        has_underflowed=status == UNDERFLOWED,
    )


def training_error_bounds(alphas: Floats, errors: Floats) -> Floats:
    """Return the bound on the weighted training error after each round, as in Li's theorem 8.1.

    It is the product of the normalisers Z = (1 − e)·exp(−α/2) + e·exp(α/2).
    """
    with np.errstate(divide="ignore"):
        log_normalisers = np.logaddexp(np.log1p(-errors) - alphas / 2, np.log(errors) + alphas / 2)
    bounds = np.exp(np.minimum(0, log_normalisers.cumsum()))
    if errors[-1] == 0 and alphas[-1] > alphas[:-1].sum():
        bounds[-1] = 0  # a member with no error outvotes all the others
    return bounds
