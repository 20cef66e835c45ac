"""CART's split search: the feature and threshold that most decrease a node's impurity.

    gain = W·impurity(node) − W_left·impurity(left) − W_right·impurity(right)

where W is a total of sample weights (Breiman et al., 1984; Li, 5.5.1). `find_best_split` in
`reference/tree.py` is the plain version: for each feature, sort the samples, move them to the left
child one by one, and compute the gain from running sums. The search here is exact too, but

- it works on integer keys (`ranks.py`, `splitter_keys.py`), which also stand for missing values,
  categories and random thresholds;
- it takes `LANES` features at a time, one in each lane of a SIMD vector;
- it sorts a small node with a sorting network (`splitter_sorted.py`), and in a large one sorts only
  the bins of a histogram that could hold the best threshold (`splitter_histogram.py`).

`criteria.py` has the gains, and `node.py` the rule for ties.
"""

from typing import Any, NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.tree.criteria import NodeStatistics, Targets
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node, first_scan, search_position_of
from fastml_kernels.tree.random_draws import draw_for_feature
from fastml_kernels.tree.ranks import CONSTANT, NOT_CONSTANT, SEARCHED, TreeFeatures
from fastml_kernels.tree.sorting import LANES, MAX_NETWORK_KEY, MAX_NETWORK_SIZE
from fastml_kernels.tree.splitter_histogram import search_by_histogram
from fastml_kernels.tree.splitter_keys import apply_random_thresholds
from fastml_kernels.tree.splitter_sorted import search_by_sorting
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    MAX_KEY,
    MIN_KEY,
    SCAN,
    SIGN,
    SplitWorkspace,
    has_lane,
    key_range,
    with_lane,
)

# With more samples than this for each possible key, a histogram beats sorting even in a small node.
MAX_SORTED_SAMPLES_PER_KEY = 4


class SplitContext(NamedTuple):
    """What one thread needs to search the nodes of one tree."""

    features: TreeFeatures
    targets: Targets
    sample_weight: Floats
    limits: Limits
    stats: NodeStatistics
    workspace: SplitWorkspace
    splitter: Any  # `SumSplitter`, or `MedianSplitter` for absolute error
    key_encoder: Any  # `NumericKeyEncoder` or `MixedKeyEncoder`


@inline
def find_best_split(ranks: Any, context: SplitContext, node: Node, samples: Ints) -> None:
    """Write the best split of a node to its `gain`, `feature`, `scan` and `threshold_key`.

    `ranks` is a `DenseRanks` or `SparseRanks`, and `samples` holds the indices of the node's
    samples, which `summarise_node` has summed. The gain stays −∞ if no split is valid.

    `max_features` features are searched. If all of them are constant in the node, the search goes
    on until it finds one that is not.
    """
    features = context.features
    lanes = context.workspace.lanes
    n_features = len(features.chosen)
    order = context.workspace.feature_order[:n_features]
    max_features = min(n_features, context.limits.max_features)
    ranks.begin_node(samples, max_features)

    n_visited = n_shuffled = n_searched = 0  # constant features are visited, but not searched
    while n_visited < max_features or (n_visited < n_features and n_searched == 0):
        is_past_max = n_visited >= max_features
        end = n_features if is_past_max else max_features

        # Give the next features a lane each.
        n_lanes = 0
        while n_lanes < LANES and n_visited < end:
            if context.limits.shuffle_features and n_visited == n_shuffled:
                n_shuffled = min(n_visited + LANES, end)
                _shuffle(order, node.seed, n_visited, n_shuffled, context.workspace.sort_buffer)
            feature = features.chosen[order[n_visited]]
            sign = features.signs[order[n_visited]]
            scan = first_scan(n_visited)
            n_visited += 1
            status = ranks.search_without_lane(context, node, feature, scan, sign)
            if status == SEARCHED:
                n_searched += 1
            elif status != CONSTANT:
                lanes[FEATURE, n_lanes] = feature
                lanes[SCAN, n_lanes] = scan
                lanes[SIGN, n_lanes] = sign
                n_lanes += 1
            if is_past_max and status in (SEARCHED, NOT_CONSTANT):
                break

        if n_lanes > 0:
            max_searched = 1 if is_past_max else LANES
            n_searched += _search_features(ranks, context, node, samples, n_lanes, max_searched)

    node.feature = order[max(0, search_position_of(node.scan))]
    _unshuffle(order, n_shuffled)


@inline
def _search_features(
    ranks: Any, context: SplitContext, node: Node, samples: Ints, n_lanes: int, max_searched: int
) -> int:
    """Search the features of the first `n_lanes` lanes, and return how many were searched.

    Constant features are skipped, and so are any after the first `max_searched` others.
    """
    workspace = context.workspace
    lanes = workspace.lanes
    n_samples = len(samples)
    for lane in range(n_lanes, LANES):  # idle lanes must still read a valid feature
        lanes[FEATURE, lane] = lanes[FEATURE, n_lanes - 1]
    ranks.gather_lanes(samples, workspace)

    # The ranks are now the keys, except for categories and random thresholds.
    n_searched = lanes_with_missing = lanes_without_missing = 0
    for lane in range(LANES):
        if lane >= n_lanes or key_range(lanes, lane) == 0 or n_searched >= max_searched:
            lanes[MAX_KEY, lane] = lanes[MIN_KEY, lane]
            continue
        n_searched += 1
        feature = lanes[FEATURE, lane]
        if context.features.n_categories[feature] > 0:
            needs_keys = True
        elif lanes[MAX_KEY, lane] == context.features.missing_ranks[feature]:
            lanes_with_missing = with_lane(lanes_with_missing, lane)
            needs_keys = context.limits.random_thresholds
        else:
            lanes_without_missing = with_lane(lanes_without_missing, lane)
            needs_keys = False
        if needs_keys:
            for i in range(n_samples):
                workspace.feature_ranks[i] = workspace.keys[i, lane]
            _write_lane_keys(context, node, lane, n_samples)
    if n_searched == 0:
        return 0
    if context.limits.random_thresholds and lanes_without_missing:
        apply_random_thresholds(context.features, node, workspace, n_samples, lanes_without_missing)

    # The first scan has missing values on the right, and the second on the left. They share a loop
    # because `search_lanes` is long, and each call of it is compiled inline.
    while True:
        context.splitter.search_lanes(context, node, n_samples)
        if not lanes_with_missing:
            return n_searched
        for lane in range(LANES):
            if has_lane(lanes_with_missing, lane):
                lanes[SCAN, lane] += 1
                # The first scan may have overwritten the keys, so the ranks are read again.
                ranks.gather_feature(lanes[FEATURE, lane], samples, workspace.feature_ranks)
                _write_lane_keys(context, node, lane, n_samples)
            else:
                lanes[MAX_KEY, lane] = lanes[MIN_KEY, lane]
        lanes_with_missing = 0


@inline
def _write_lane_keys(context: SplitContext, node: Node, lane: int, n_samples: int) -> None:
    """Compute a lane's keys from `workspace.feature_ranks`, and write them to the lane."""
    workspace = context.workspace
    lanes = workspace.lanes
    min_key, max_key, _ = context.key_encoder.compute_keys(
        context, node, lanes[FEATURE, lane], lanes[SCAN, lane], n_samples
    )
    lanes[MIN_KEY, lane] = min_key
    lanes[MAX_KEY, lane] = max_key
    for i in range(n_samples):
        workspace.keys[i, lane] = workspace.feature_keys[i]


@inline
def _shuffle(order: Ints, seed: int, start: int, end: int, partners: Ints) -> None:
    """Draw `order[start:end]` from the features that are left, by steps of Fisher and Yates.

    All the random numbers are drawn first, so that no swap waits for one.
    """
    for i in range(start, end):
        partners[i - start] = i + int(draw_for_feature(seed, i) * (len(order) - i))
    for i in range(start, end):
        j = partners[i - start]
        order[i], order[j] = order[j], order[i]


@inline
def _unshuffle(order: Ints, n_shuffled: int) -> None:
    """Restore the order 0, 1, 2, ... after `n_shuffled` steps of `_shuffle`, in as many steps."""
    for i in range(n_shuffled):
        if order[i] >= n_shuffled:
            order[order[i]] = order[i]
        order[i] = i


@strategy
class SumSplitter(NamedTuple):
    """Searches thresholds under the criteria of `criteria.py`, which are functions of sums."""

    unused: int = 0  # a strategy needs a field

    def uses_sums(self) -> bool:
        """Return whether a split can be scored from the sums of its left child."""
        return True

    def finish_summary(self, context: Any, samples: Ints, node: Node, value: Floats) -> None:
        """Correct the value and the impurity that `summarise_node` wrote, if they need it."""

    def search_lanes(self, context: Any, node: Node, n_samples: int) -> None:
        """Evaluate every threshold of the keys in each lane, and keep the best in the node."""
        workspace = context.workspace
        widest_range = 0
        for lane in range(LANES):
            widest_range = max(widest_range, key_range(workspace.lanes, lane))
        n_keys = widest_range + 2  # with one to spare
        fits_network = n_samples <= MAX_NETWORK_SIZE and n_keys < MAX_NETWORK_KEY
        if fits_network and n_samples // MAX_SORTED_SAMPLES_PER_KEY <= n_keys:
            search_by_sorting(context.stats, context.limits, node, workspace, n_samples)
        else:
            search_by_histogram(context.stats, context.limits, node, workspace, n_samples)
