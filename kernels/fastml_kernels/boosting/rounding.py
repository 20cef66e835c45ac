"""Whether a tree that was grown on packed bins may have lost a light group of rows.

Packing rounds gradients and Hessians to whole *levels*, of which the largest has some thousands.
"""

from typing import Any

from fastml_kernels.runtime.compilation import kernel

# A split gains about the variance of its rows' gradients, over their mean Hessian, even by luck.
# So if the gain times that mean is below this many squared levels, rounding may have chosen it.
MIN_SQUARED_LEVELS = 100.0
# Hessians are rounded up, which understates the gains of rows that have fewer levels than this.
MIN_HESSIAN_LEVELS = 4.0


@kernel
def is_too_coarse(
    nodes: Any, count_bits: int, max_leaves: int, max_depth: int, min_rows: int, saturates: bool
) -> bool:
    """Return whether a split is as weak as rounding, a node is too light, or no split was found.

    Under a loss that `saturates`, light nodes are the ordinary ones that are already right.
    """
    is_full = len(nodes) == 2 * max_leaves - 1
    for node in nodes:
        n_rows = node.h & (1 << count_bits) - 1
        mean_hessian = (node.h >> count_bits) / n_rows
        if mean_hessian < MIN_HESSIAN_LEVELS and not saturates:
            return True
        if node.left:
            if node.gain * mean_hessian < MIN_SQUARED_LEVELS:
                return True
        elif not is_full and n_rows >= 2 * min_rows and node.depth < max_depth:
            return True
    return False
