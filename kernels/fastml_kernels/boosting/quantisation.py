"""The fixed point of a tree's gradients, and when quantised gradients are precise enough.

Histograms add integers, which add up exactly in any order. So the bits do not depend on the threads
or machines that take part, and histogram subtraction is exact. At *full precision*, gradients and
hessians are scaled as far as a sum over all the rows fits in 64 bits. *Quantised gradients* are
rounded to 12 bits, which lets a bin be one integer in place of two. Either only choose the splits:
leaf values come from the float64 gradients.
"""

from typing import Any

import numpy as np

from fastml_kernels.boosting.nodes import SplitRules, count_of, max_nodes, sum_hessians_of
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel

# At full precision, the sum of all the rows' absolute values has this many bits.
FULL_PRECISION_BITS = 61
# That of hessians shares them with the count, and has at most this many, which convert quickly.
MAX_HESSIAN_BITS = 50
# The largest gradient or hessian is scaled to this. Rounded up by 1, it still fits in 12 bits.
N_LEVELS = 2**12 - 2
# On fewer rows, quantisation saves little time, and its errors have less room to cancel.
MIN_QUANTISED_SAMPLES = 2**13
# If a row's gradient or hessian is more times the mean than this, the others get too few levels.
MAX_RATIO_TO_MEAN = 32
# Sums and maxima are raised to this, so that gradients of zero have a finite scale.
TINY = 1e-280
# Even a random split gains about the variance of its rows' gradients over their mean hessian. So
# if the gain times that mean is below this many squared levels, rounding may have chosen it.
MIN_SQUARED_LEVELS = 100.0
# Hessians are rounded up, which understates the gains of rows that have fewer levels than this.
MIN_HESSIAN_LEVELS = 4.0
# A rule is capped at this in fixed point, so that its products in a score stay finite.
MAX_SCALED_RULE = 1e100

FIXED_POINT_DTYPE = np.dtype(
    [
        ("gradient_scale", "f8"),  # what gradients are multiplied by before they are rounded
        ("hessian_scale", "f8"),
        ("is_quantised", "i8"),
        # The rest are the `SplitRules` of these names, in those scales.
        ("l1_regularization", "f8"),
        ("l2_regularization", "f8"),
        ("min_split_gain", "f8"),
        ("min_child_weight", "f8"),  # at least the rules' `min_leaf_hessian`
        ("min_row_hessian", "f8"),
        ("typical_row_hessian", "f8"),
    ],
    align=True,
)


@inline
def _scaled(rule: float, scale: float) -> float:
    return min(rule * scale, MAX_SCALED_RULE) if rule else 0.0


def is_worth_quantising(n_samples: int) -> bool:
    """Return whether a fit on so many rows starts with quantised gradients."""
    return n_samples >= MIN_QUANTISED_SAMPLES


@inline
def choose_fixed_point(
    rules: SplitRules,
    abs_sums: Floats,
    abs_maxima: Floats,
    n_samples: int,
    count_bits: int,
    may_quantise: bool,
    out: Any,
) -> None:
    """Write a tree's record to `out`, from the sums and the maxima of (|gradient|, |hessian|)."""
    sum_gradients = max(TINY, abs_sums[0])
    sum_hessians = max(TINY, abs_sums[1])
    max_gradient = max(TINY, abs_maxima[0])
    max_hessian = max(TINY, abs_maxima[1])
    gradient_scale = (1 << FULL_PRECISION_BITS) / sum_gradients
    hessian_scale = (1 << min(FULL_PRECISION_BITS - count_bits, MAX_HESSIAN_BITS)) / sum_hessians
    ratio_to_mean = max(max_gradient / sum_gradients, max_hessian / sum_hessians) * n_samples
    out.is_quantised = (
        may_quantise
        and ratio_to_mean <= MAX_RATIO_TO_MEAN
        and N_LEVELS / max_hessian <= hessian_scale
    )
    if out.is_quantised:
        gradient_scale = N_LEVELS / max_gradient
        hessian_scale = N_LEVELS / max_hessian
    gain_scale = gradient_scale / hessian_scale * gradient_scale
    min_child_weight = max(rules.min_child_weight, rules.min_leaf_hessian)
    out.gradient_scale = gradient_scale
    out.hessian_scale = hessian_scale
    out.l1_regularization = _scaled(rules.l1_regularization, gradient_scale)
    out.l2_regularization = _scaled(rules.l2_regularization, hessian_scale)
    out.min_split_gain = _scaled(rules.min_split_gain, gain_scale)
    out.min_child_weight = _scaled(min_child_weight, hessian_scale)
    out.min_row_hessian = _scaled(rules.min_row_hessian, hessian_scale)
    out.typical_row_hessian = _scaled(rules.typical_row_hessian, hessian_scale)


@kernel
def is_too_coarse(
    rules: SplitRules, nodes: Any, count_bits: int, fixed_points: Any, loss_saturates: bool
) -> bool:
    """Return whether a tree's gradients were quantised, and that may have harmed it.

    It may have lost a group of light rows if any of its `nodes`
    - has a mean hessian below `MIN_HESSIAN_LEVELS`. Under a loss that saturates this does not
      count, since such nodes are the ordinary ones whose rows are already predicted well;
    - has a split with gain · mean hessian < `MIN_SQUARED_LEVELS`; or
    - is a leaf that the limits allow to be split, unless `min_split_gain` is above that level.

    A node may also owe its `min_child_weight` to the rounding up of its hessians. `fixed_points`
    has the tree's one record.
    """
    fixed_point = fixed_points[0]
    if not fixed_point.is_quantised:
        return False
    is_full = len(nodes) == max_nodes(rules)
    min_child_weight = rules.min_child_weight * fixed_point.hessian_scale
    for node in nodes:
        count = count_of(node, count_bits)
        sum_hessians = sum_hessians_of(node, count_bits)
        mean_hessian = sum_hessians / count
        if mean_hessian < MIN_HESSIAN_LEVELS and not loss_saturates:
            return True
        if node.depth and sum_hessians - count < min_child_weight:
            return True
        is_free = count >= 2 * rules.min_samples_leaf and node.depth < rules.max_depth
        if node.left_child or (is_free and not is_full):
            gain = node.gain if node.left_child else fixed_point.min_split_gain
            if gain * mean_hessian < MIN_SQUARED_LEVELS:
                return True
    return False
