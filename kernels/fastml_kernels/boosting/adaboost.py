"""AdaBoost's loop of rounds, in the form of SAMME (Zhu et al., 2009) for any K ≥ 2 classes.

    for each round:
        fit a member to the rows under the current weights, and find its weighted error e
        α = learning_rate · (ln((1 − e)/e) + ln(K − 1))
        multiply the weights of the misclassified rows by exp(α), and normalise

The ensemble predicts the class with the greatest sum of α. For two classes, the textbook's α is
half of this one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, silent

# No positive weight falls below this fraction of the total, so that no row is lost for good.
MIN_WEIGHT = np.finfo(float).eps
# An error that is this near to that of random guessing is the same but for rounding.
ERROR_TOLERANCE = 1e-12

# From a seed and the rows' weights, a fitted member and whether it misclassifies each row.
FitMember = Callable[[int, Floats], tuple[Any, Ints]]


class AdaBoostResult(NamedTuple):
    """The members, and what is known of each."""

    members: list[Any]
    alphas: Floats  # (n_members,)
    errors: Floats  # (n_members,)
    sample_weights: list[Floats]  # at the start and after each round, if they were asked for
    has_underflowed: bool  # whether it stopped because the other rows' weights all became zero


def adaboost(
    fit_member: FitMember,
    sample_weight: Floats,
    seeds: Sequence[int],
    n_classes: int,
    learning_rate: float,
    *,
    store_sample_weights: bool = False,
    advance: Advance = silent,
) -> AdaBoostResult:
    """Fit up to one member for each seed, starting from weights that sum to 1.

    Boosting stops after a member with no error, whose α is 1, or before one that is no better than
    random guessing.
    """
    weight_floor = np.where(sample_weight > 0, MIN_WEIGHT, 0.0)
    members: list[Any] = []
    alphas: list[float] = []
    errors: list[float] = []
    sample_weights = [sample_weight] if store_sample_weights else []
    has_underflowed = False
    for seed in seeds:
        sample_weight = np.maximum(sample_weight, weight_floor)
        member, is_wrong = fit_member(seed, sample_weight)
        error = (sample_weight * is_wrong).sum() / sample_weight.sum()
        if error > 0 and error >= 1 - 1 / n_classes - ERROR_TOLERANCE:
            break
        alpha = 1.0
        if error > 0:
            alpha = learning_rate * np.log((1 - error) / error * (n_classes - 1))
            # Shrinking the other rows is the same as growing the wrong ones, but cannot overflow.
            shrinkage = np.exp(-alpha)
            has_underflowed = bool(shrinkage == 0)
            # The maximum is 1 for a wrong row and the shrinkage for the others, with no branch.
            sample_weight = sample_weight * np.maximum(is_wrong, shrinkage)
        sample_weight /= sample_weight.sum()
        members.append(member)
        alphas.append(alpha)
        errors.append(error)
        if store_sample_weights:
            sample_weights.append(sample_weight)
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
