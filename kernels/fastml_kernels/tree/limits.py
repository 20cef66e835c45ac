"""The hyperparameters that decide whether a node is split, and how its split is chosen."""

from typing import NamedTuple

UNLIMITED = 2**31


class Limits(NamedTuple):
    """The stopping rules of a tree and the options of its split search, as kernels take them."""

    max_depth: int = UNLIMITED
    min_samples_split: int = 2
    min_samples_leaf: float = 1.0
    min_weight_leaf: float = 0.0
    min_gain: float = 0.0
    max_features: int = UNLIMITED
    max_leaf_nodes: int = 0  # 0 grows depth first with no limit, and any other number best first
    shuffle_features: bool = False  # features are searched, and so win ties, in random order
    random_thresholds: bool = False  # each feature gets one threshold, drawn at random
    has_monotonic_cst: bool = False
