"""The random numbers of a node.

Each is a fixed item of the sequence of the node's seed. So it can be drawn again when the best
split is applied, and no tree depends on the order in which threads reach its nodes.
"""

from typing import Any

from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.streams import draw, uniform
from fastml_kernels.tree.node import first_scan, search_position_of
from fastml_kernels.tree.thresholds import exact_if_room

# Where each kind of draw starts in the sequence. Every scan has a block for its categories.
DRAW_BLOCK = 2**32
CHILD_SEED_DRAWS = 1
FEATURE_DRAWS = 3
THRESHOLD_DRAWS = DRAW_BLOCK
CATEGORY_DRAWS = 2 * DRAW_BLOCK


@inline
def child_seed(seed: Any, side: int) -> Any:
    """Return the seed of the left (0) or right (1) child."""
    return draw(seed, CHILD_SEED_DRAWS + side)


@inline
def draw_for_feature(seed: Any, search_position: int) -> float:
    """Return the number in [0, 1) that picks the feature at this position of the search."""
    return uniform(seed, FEATURE_DRAWS + search_position)


@inline
def draw_for_threshold(seed: Any, scan: int) -> float:
    """Return the number in [0, 1) that places a feature's threshold, the same in both its scans."""
    return uniform(seed, THRESHOLD_DRAWS + first_scan(search_position_of(scan)))


@inline
def draw_for_category(seed: Any, scan: int, rank: int) -> float:
    """Return the number in [0, 1) that places a category in a random order."""
    return uniform(seed, CATEGORY_DRAWS + scan * DRAW_BLOCK + rank)


@inline
def random_threshold(seed: Any, scan: int, min_value: float, max_value: float) -> float:
    """Return a threshold that is uniform in [min_value, max_value), to a step of float32."""
    u = draw_for_threshold(seed, scan)
    threshold = max(min_value, min_value * (1 - u) + max_value * u)
    return exact_if_room(threshold, min_value, max_value) if threshold < max_value else min_value
