"""The thresholds of CART trees in the two libraries.

Ours send x left if x ≤ t. scikit-learn's send it left if float32(x) ≤ t, so all the numbers that
round to one float32 go the same way. We can express any such rule exactly. scikit-learn can express
ours for all numbers but those that round to the same float32 as t.

Most of our thresholds are the last number that rounds to their float32 (see `tree/thresholds.py`),
and so are exact. The checks here are for the others: those between values that are near for their
size, the random ones of extra trees, and those of a file of format 1.
"""

from typing import Any, NoReturn

import numpy as np

from fastml._convert.conversion import refuse
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.thresholds import N_ZERO_BITS, TIE_MARGIN

FLOAT32 = np.finfo(np.float32)
# From here on, float32 lacks some whole numbers.
MAX_WHOLE = 2.0**24
# The significant digits of the decimals that float32 tells apart.
DECIMAL_DIGITS = 7
# Thresholds this close, relative to their size, differ only by float64's rounding.
ROUNDING = 2.0**-44
# Roundings of one midpoint are this close, and its tie margins are not.
TWIN_DISTANCE = 2.0**-50
# Those this close are one midpoint with different tie margins.
SAME_MIDPOINT = 5 * TIE_MARGIN
# The midpoint of two float32 of one exponent has 25 significant bits, and of others some more.
# Above `MAX_SMALL`, more bits are likelier to come from halves and quarters of large numbers.
MIDPOINT_BITS, SMALL_MIDPOINT_BITS, MAX_SMALL = 25, 33, 2.0**16
# Large numbers that vary by less than this fraction of their size are time stamps or ids.
MIN_RELATIVE_SPREAD = 1 / 16
# A column's thresholds must spread over this many steps of float32 for each one of them. More than
# `MAX_COUNTED` say that the model is large, and not that its column is fine.
MIN_STEPS_PER_THRESHOLD, MAX_COUNTED = 64, 128
# A lone threshold this near a round number splits a constant plus tiny differences.
MIN_STEPS_FROM_ROUND = 8
# Evenly spaced values give one midpoint in several roundings. Chance gives fewer such twins.
MIN_TWIN_FRACTION = 0.01
# Beside decimals of so few digits, a tie margin is well above this relative distance.
FEW_DIGITS, NO_MARGIN = 3, 2.0**-45
# Two values are near by chance at fewer of a column's splits.
MIN_DOUBTFUL_FRACTION = 0.25
# Chance puts fewer of a column's thresholds just below 1, or right on such a decimal.
MIN_CROWDED_FRACTION = 0.01


def _as_float32(values: Any) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(values, np.float32)


def our_thresholds(thresholds: Floats) -> Floats:
    """Return for each t the greatest float64 x for which float32(x) ≤ t."""
    nearest = _as_float32(thresholds)
    with np.errstate(over="ignore", under="ignore"):
        below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        above = np.nextafter(below, np.float32(np.inf))
    middle = below.astype(float) / 2 + above.astype(float) / 2
    # The middle itself rounds to whichever of the two is even.
    return np.where(_as_float32(middle) == below, middle, np.nextafter(middle, -np.inf))


def _rounded(values: Floats, n_digits: int) -> Floats:
    """Return values other than zero, rounded to so many significant digits."""
    n_decimals = n_digits - 1 - np.floor(np.log10(np.abs(values)))
    scale = 10.0 ** np.abs(n_decimals)
    return np.where(
        n_decimals >= 0, np.round(values * scale) / scale, np.round(values / scale) * scale
    )


def _is_from_float32(thresholds: Floats) -> Ints:
    """Return whether each lies halfway between float32 values, or came from `our_thresholds`."""
    sizes = np.abs(thresholds)
    n_bits = np.where(sizes < MAX_SMALL, SMALL_MIDPOINT_BITS, MIDPOINT_BITS)
    significands = np.ldexp(np.frexp(thresholds)[0], n_bits)
    is_short = (significands == np.round(significands)) & (sizes >= FLOAT32.tiny)
    return is_short | (sizes == 0) | (our_thresholds(thresholds) == thresholds)


def _decimals(thresholds: Floats, tolerance: float, n_digits: int = DECIMAL_DIGITS) -> Floats:
    """Return the decimal that each threshold is, to a relative tolerance. Others get NaN."""
    sizes = np.abs(thresholds)
    is_in_range = (sizes >= FLOAT32.tiny) & (sizes < MAX_WHOLE)
    decimals = _rounded(np.where(is_in_range, thresholds, np.nan), n_digits)
    return np.where(np.abs(decimals - thresholds) <= tolerance * sizes, decimals, np.nan)


def _is_decimal(thresholds: Floats, tolerance: float, n_digits: int = DECIMAL_DIGITS) -> Ints:
    return ~np.isnan(_decimals(thresholds, tolerance, n_digits))


def their_thresholds(thresholds: Floats) -> Floats:
    """Return midpoints for scikit-learn. Between float32 values they stay, and are exact.

    The threshold between 0.1 and 0.3 is itself a value of other rows, also after a scaler. It goes
    left, while the float32 nearest to 0.2 is greater. Such a threshold moves just enough for that
    float32 to go the same way. In a file of format 1, which has no tie margins, that may be right.
    """
    decimals = _decimals(thresholds, ROUNDING)
    values = np.where(np.isnan(decimals), thresholds, decimals)
    # Halfway between decimals of seven digits there is no other, and no room to move.
    is_between = np.isnan(decimals) & _is_decimal(thresholds, ROUNDING, DECIMAL_DIGITS + 1)
    values[is_between | _is_from_float32(thresholds)] = np.nan
    narrowed = _as_float32(values).astype(float)
    sends_left = np.fmax(thresholds, narrowed)  # these two ignore NaN
    sends_right = np.fmin(thresholds, np.nextafter(narrowed, -np.inf))
    return np.where(values <= thresholds, sends_left, sends_right)


def _is_too_fine(thresholds: Floats) -> bool:
    """Return whether a column's sorted thresholds show values that float32 would merge."""
    is_distinct = np.diff(thresholds, prepend=-np.inf) > SAME_MIDPOINT * np.abs(thresholds)
    thresholds = thresholds[is_distinct]
    middle = len(thresholds) // 2
    centre = thresholds[middle]
    if max(-thresholds[0], thresholds[-1]) > FLOAT32.max:
        return True
    step = float(np.spacing(_as_float32(abs(centre))))
    distances = np.sort(np.abs(thresholds - centre))
    if abs(centre) >= MAX_WHOLE and distances[middle] < MIN_RELATIVE_SPREAD * abs(centre):
        return True
    if len(thresholds) == 1:
        is_near_round = abs(centre - _rounded(centre, 1)) < MIN_STEPS_FROM_ROUND * step
        return bool(is_near_round or abs(centre) < FLOAT32.tiny)
    spread = distances[len(distances) * 9 // 10]  # a few wild values do not count
    return bool(spread < step * MIN_STEPS_PER_THRESHOLD * min(len(thresholds), MAX_COUNTED))


def _is_evenly_spaced(thresholds: Floats) -> bool:
    """Return whether a column's sorted thresholds show evenly spaced values, which fall on them."""
    differences = np.diff(thresholds)
    is_twin = (differences > 0) & (differences <= TWIN_DISTANCE * abs(thresholds[1:]))
    n_twins = np.count_nonzero(is_twin)
    return bool(n_twins > MIN_TWIN_FRACTION * np.count_nonzero(differences))


def _has_few_digits(thresholds: Floats) -> bool:
    """Return whether a column's thresholds show tie margins, and no values of many digits."""
    is_short = _is_decimal(thresholds, SAME_MIDPOINT, FEW_DIGITS + 1)
    is_long = _is_decimal(thresholds, SAME_MIDPOINT, DECIMAL_DIGITS + 1) & ~is_short
    has_margin = ~is_long & ~_is_decimal(thresholds, ROUNDING)
    return bool(has_margin.sum() > is_long.sum())


def _refuse_column(ours: Any, column: int, evidence: str) -> NoReturn:
    refuse(
        ours,
        f"in {ours._schema.column(column)}, {evidence}, "
        "and scikit-learn's trees round X to float32",
        "Fit it again with X as float32, which converts exactly, or use fastml.to_onnx.",
    )


def _check_spread(ours: Any, features: Ints, thresholds: Floats, n_splits: Ints) -> None:
    """Refuse a column with many thresholds that are no short decimals, unless they are far apart.

    Values lie on the thresholds but for rounding, on a side that no threshold shows, in sines of
    evenly spaced angles. So they do after a scaler in a file of format 1, which has no tie margins.
    """
    is_doubtful = ~_is_decimal(thresholds, SAME_MIDPOINT)
    features, thresholds = features[is_doubtful], thresholds[is_doubtful]
    n_doubtful = np.bincount(features, minlength=len(n_splits))
    ends = n_doubtful.cumsum()
    by_column = thresholds[np.argsort(features, kind="stable")]
    for j in np.flatnonzero(n_doubtful > MIN_DOUBTFUL_FRACTION * n_splits).tolist():
        own = np.sort(by_column[ends[j] - n_doubtful[j] : ends[j]])
        if _is_too_fine(own):
            refuse(
                ours,
                f"{ours._schema.column(j)} is split at {float(own[len(own) // 2])!r}, among values "
                "that float32 may not tell apart, and scikit-learn's trees round X to float32",
                "Subtract the column's offset or change its unit before fitting. Or use histogram "
                "boosting, which compares in float64 in both libraries.",
            )
        if _is_evenly_spaced(own):
            _refuse_column(ours, j, "values lie on the thresholds but for rounding")


def _check_crowding(ours: Any, features: Ints, thresholds: Floats, n_splits: Ints) -> None:
    """Refuse splits between values that crowd around one number, in a column that is wide.

    Probabilities crowd below 1. Sums of decimals give 0.3 and 0.30000000000000004, and the
    threshold between those two is a decimal that lacks the tie margin of the others.
    """

    def columns_with_many(is_counted: Ints) -> list[int]:
        counts = np.bincount(features[is_counted], minlength=len(n_splits))
        return np.flatnonzero(counts > MIN_CROWDED_FRACTION * n_splits).tolist()

    is_below_one = (thresholds > 1 - FLOAT32.eps) & (thresholds < 1 - ROUNDING)
    for j in columns_with_many(is_below_one):
        _refuse_column(ours, j, "it splits values that agree with 1 to seven digits")
    is_beyond_zero = np.abs(thresholds) > FLOAT32.eps  # between −0.1 and 0.1, it is all margin
    for j in columns_with_many(is_beyond_zero & _is_decimal(thresholds, NO_MARGIN, FEW_DIGITS)):
        if _has_few_digits(thresholds[features == j]):
            _refuse_column(ours, j, "it splits values that differ only by rounding")


def _check_rounding(ours: Any, features: Ints, thresholds: Floats) -> None:
    """Refuse a split between values that differ only by rounding, which its last bits show."""
    has_last_bits = thresholds.view(np.int64) % 2**N_ZERO_BITS != 0
    is_exact = our_thresholds(thresholds) == thresholds
    # Random thresholds and those of format 1 have any last bits, and only by chance are exact too.
    if (has_last_bits & is_exact).any():
        for j in np.unique(features[has_last_bits & ~is_exact]).tolist():
            _refuse_column(ours, j, "it splits values that differ only by rounding")


def check_resolution(ours: Any, features: Ints, thresholds: Floats) -> None:
    """Refuse a model with these splits if float32 is too coarse for one of its columns.

    A model holds none of its training values, so a column is judged by its thresholds. Those
    between float32 values are exact, and the checks see only the others.
    """
    is_finite = np.isfinite(thresholds)
    features, thresholds = features[is_finite], thresholds[is_finite]
    n_splits = np.bincount(features, minlength=ours.n_features_in_)
    is_exact = _is_from_float32(thresholds) & (np.abs(thresholds) <= FLOAT32.max)
    _check_crowding(ours, features[~is_exact], thresholds[~is_exact], n_splits)
    _check_spread(ours, features[~is_exact], thresholds[~is_exact], n_splits)
    _check_rounding(ours, features, thresholds)
