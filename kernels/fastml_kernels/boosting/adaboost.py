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
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import thread_count

# No positive weight falls below this fraction of the total, so that no row is lost for good.
MIN_WEIGHT = np.finfo(float).eps
# An error that is this near to that of random guessing is the same but for rounding.
ERROR_TOLERANCE = 1e-12
# The work of a pass over one weight, in the multiply-adds by which `chunks_of` sizes a job.
WEIGHT_COST = 16
WRONG, RIGHT = 0, 1

# From a seed and the rows' weights, a fitted member and whether it misclassifies each row. The
# weights are overwritten after the call.
FitMember = Callable[[int, Floats], tuple[Any, Ints]]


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


@kernel
def _sum_weights(chunks: Chunks, sample_weight: Floats, is_wrong: Ints) -> tuple[float, float]:
    """Return the total weight of the misclassified rows, and that of the others."""
    chunks.total[WRONG] = 0
    chunks.total[RIGHT] = 0
    sum_over_chunks(chunks, _sum_chunk, (sample_weight, is_wrong))
    return chunks.total[WRONG], chunks.total[RIGHT]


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
def _reweight(
    chunks: Chunks,
    sample_weight: Floats,
    is_wrong: Ints,
    is_positive: Ints,
    factors: tuple[float, float],
) -> None:
    """Multiply the weights of the misclassified rows by `factors[0]`, and the others by the next.

    Those that began as positive stay at least `MIN_WEIGHT`. All arrays are (n_samples,).
    """
    sum_over_chunks(chunks, _reweight_chunk, (sample_weight, is_wrong, is_positive, factors))


def adaboost(
    fit_member: FitMember,
    sample_weight: Floats,
    seeds: Sequence[int],
    n_classes: int,
    learning_rate: float,
    *,
    store_sample_weights: bool = False,
    n_jobs: int | None = None,
    advance: Advance = silent,
) -> AdaBoostResult:
    """Fit up to one member for each seed, starting from weights that sum to 1.

    Boosting stops after a member with no error, whose α is 1, or before one that is no better than
    random guessing.
    """
    n_samples = len(sample_weight)
    chunks = chunks_of(n_samples, 2, WEIGHT_COST * n_samples, thread_count(n_jobs))
    is_positive = frozen(sample_weight > 0)
    members: list[Any] = []
    alphas: list[float] = []
    errors: list[float] = []
    sample_weights = [sample_weight] if store_sample_weights else []
    has_underflowed = False
    sample_weight = np.maximum(sample_weight, MIN_WEIGHT * is_positive)
    for seed in seeds:
        member, is_wrong = fit_member(seed, sample_weight)
        is_wrong = frozen(is_wrong, bool).view(np.uint8)  # a product with a bool becomes a branch
        wrong_weight, right_weight = _sum_weights(chunks, sample_weight, is_wrong)
        error = wrong_weight / (wrong_weight + right_weight)
        if error > 0 and error >= 1 - 1 / n_classes - ERROR_TOLERANCE:
            break
        alpha = 1.0
        shrinkage = 1.0
        if error > 0:
            alpha = learning_rate * math.log((1 - error) / error * (n_classes - 1))
            # Shrinking the other rows is the same as growing the wrong ones, but cannot overflow.
            shrinkage = math.exp(-alpha)
            has_underflowed = shrinkage == 0
        total = wrong_weight + shrinkage * right_weight
        _reweight(chunks, sample_weight, is_wrong, is_positive, (1 / total, shrinkage / total))
        members.append(member)
        alphas.append(alpha)
        errors.append(error)
        if store_sample_weights:
            sample_weights.append(sample_weight.copy())
        advance(1)
        if error == 0 or has_underflowed:
            break
    return AdaBoostResult(
        members=members,
        alphas=np.array(alphas),
        errors=np.array(errors),
        sample_weights=sample_weights,
        has_underflowed=has_underflowed,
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
