"""The fixed point of a tree's gradients, and when quantised gradients are precise enough.

Histograms add integers, so gradients and hessians are scaled and rounded. At *full precision* the
scales are the largest at which a sum over all the rows fits in 64 bits. *Quantised gradients* are
rounded to 12 bits, which lets a bin be one integer in place of two. They only choose the splits:
leaf values come from the float64 gradients.
"""

from typing import Any, NamedTuple

from fastml_kernels.boosting.nodes import count_of, sum_hessians_of
from fastml_kernels.runtime.compilation import kernel

# At full precision, the sum of all the rows' absolute values has this many bits.
FULL_PRECISION_BITS = 61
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


class FixedPoint(NamedTuple):
    """What one tree's gradients and hessians are multiplied by before they are rounded."""

    gradient_scale: float
    hessian_scale: float
    is_quantised: bool


def choose_fixed_point(
    abs_sums: list[float],
    abs_maxima: list[float],
    n_samples: int,
    count_bits: int,
    may_quantise: bool,
) -> FixedPoint:
    """Return the scales for one tree, from the sums and maxima of (|gradient|, |hessian|)."""
    sum_gradients, sum_hessians = (max(TINY, value) for value in abs_sums)
    max_gradient, max_hessian = (max(TINY, value) for value in abs_maxima)
    full_hessian_scale = 2.0 ** (FULL_PRECISION_BITS - count_bits) / sum_hessians
    ratio_to_mean = max(max_gradient / sum_gradients, max_hessian / sum_hessians) * n_samples
    if (
        may_quantise
        and n_samples >= MIN_QUANTISED_SAMPLES
        and ratio_to_mean <= MAX_RATIO_TO_MEAN
        and N_LEVELS / max_hessian <= full_hessian_scale
    ):
        return FixedPoint(N_LEVELS / max_gradient, N_LEVELS / max_hessian, is_quantised=True)
    full_gradient_scale = 2.0**FULL_PRECISION_BITS / sum_gradients
    return FixedPoint(full_gradient_scale, full_hessian_scale, is_quantised=False)


@kernel
def is_too_coarse(
    nodes: Any,
    count_bits: int,
    max_leaf_nodes: int,
    max_depth: int,
    min_samples_leaf: int,
    loss_saturates: bool,
) -> bool:
    """Return whether a tree grown on quantised gradients may have lost a group of light rows.

    That is so if any of its `nodes`
    - has a mean hessian below `MIN_HESSIAN_LEVELS`. Under a loss that saturates this does not
      count, since such nodes are the ordinary ones whose rows are already predicted well;
    - has a split with gain · mean hessian < `MIN_SQUARED_LEVELS`; or
    - is a leaf that the limits allow to be split, so that no split of it gained anything.
    """
    is_full = len(nodes) == 2 * max_leaf_nodes - 1
    for node in nodes:
        count = count_of(node, count_bits)
        mean_hessian = sum_hessians_of(node, count_bits) / count
        if mean_hessian < MIN_HESSIAN_LEVELS and not loss_saturates:
            return True
        if node.left_child:
            if node.gain * mean_hessian < MIN_SQUARED_LEVELS:
                return True
        elif not is_full and count >= 2 * min_samples_leaf and node.depth < max_depth:
            return True
    return False
