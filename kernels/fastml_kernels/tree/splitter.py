"""CART's split search: the feature and threshold that most decrease a node's impurity.

    gain = W·impurity(node) − W_left·impurity(left) − W_right·impurity(right)

where W is a total of sample weights (Breiman et al., 1984; Li, 5.5.1). `find_best_split` in
`reference/tree.py` is the plain version: for each feature, sort the samples, move them to the left
child one by one, and compute the gain from running sums. The search here is exact too, but

- it works on integer keys (`ranks.py`, `splitter_keys.py`), which also stand for missing values
  and categories;
- it takes `LANES` features at a time, one in each lane of a SIMD vector (`splitter_lanes.py`);
- it sorts a small node with a sorting network (`splitter_sorted.py`), and in a large one sorts only
  the bins of a histogram that could hold the best threshold (`splitter_histogram.py`);
- it sums the left children of binary features straight from their bits (`splitter_binary.py`);
- under Gini and squared error, it scores a split in all the lanes at once (`splitter_vectors.py`).

`criteria.py` has the gains, `node.py` the rule for ties, and `splitter_random.py` the search at
random thresholds.
"""

from typing import Any, NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.tree.criteria import NodeStatistics, Targets, statistics_for_thread
from fastml_kernels.tree.features import CONSTANT, NOT_CONSTANT, SEARCHED, TreeFeatures
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import Node, first_scan, search_position_of
from fastml_kernels.tree.random_draws import draw_for_feature
from fastml_kernels.tree.sorting import LANES, MAX_NETWORK_KEY, MAX_NETWORK_SIZE
from fastml_kernels.tree.splitter_categories import NodeCategories, categories_for_thread
from fastml_kernels.tree.splitter_histogram import search_by_histogram
from fastml_kernels.tree.splitter_random import search_thresholds_by_sums
from fastml_kernels.tree.splitter_sorted import search_by_sorting
from fastml_kernels.tree.splitter_workspace import (
    FEATURE,
    SCAN,
    SIGN,
    SplitWorkspace,
    key_range,
    workspace_for_thread,
)

# With more samples than this for each possible key, a histogram beats sorting even in a small node.
MAX_SORTED_SAMPLES_PER_KEY = 4


class SplitContext(NamedTuple):
    """What the search of one tree's nodes needs. The last four have buffers for each thread."""

    features: TreeFeatures
    targets: Targets
    sample_weight: Floats
    limits: Limits
    stats: NodeStatistics
    workspace: SplitWorkspace
    splitter: Any  # `SumSplitter`, or `MedianSplitter` for absolute error
    categories: NodeCategories


@inline
def context_for_thread(context: SplitContext, thread: int) -> SplitContext:
    """Return the context with one thread's buffers, which is the form that the search takes."""
    return SplitContext(
        features=context.features,
        targets=context.targets,
        sample_weight=context.sample_weight,
        limits=context.limits,
        stats=statistics_for_thread(context.stats, thread),
        workspace=workspace_for_thread(context.workspace, thread),
        splitter=context.splitter.for_thread(thread),
        categories=categories_for_thread(context.categories, thread),
    )


@inline
def find_best_split(
    source: Any, context: SplitContext, node: Node, samples: Ints, first: int, last: int
) -> None:
    """Write the best split of a node to its `gain`, `feature`, `scan` and `threshold_key`.

    `source` is that of an `Encoded` matrix, and `samples` holds the indices of the node's samples,
    which `summarise_node` has summed. The gain stays −∞ if no split is valid.

    The features from `first` up to `last` in the order of the search are searched: `max_features`
    of them, or one thread's block. If `max_features` leaves some out and all the rest are constant
    in the node, the search goes on until it finds one that is not.
    """
    features = context.features
    lane_table = context.workspace.lane_table
    order = context.workspace.feature_order[: len(features.chosen)]
    n_available = len(order) if context.limits.max_features < len(order) else last
    source.begin_node(samples, last - first)

    n_visited = first
    n_shuffled = n_searched = 0  # constant features are visited, but not searched
    while n_visited < last or (n_visited < n_available and n_searched == 0):
        is_past_max = n_visited >= last
        end = n_available if is_past_max else last

        # Give the next features a lane each.
        n_lanes = 0
        while n_lanes < LANES and n_visited < end:
            while context.limits.shuffle_features and n_shuffled <= n_visited:
                start = n_shuffled
                n_shuffled = min(start + LANES, end)
                _shuffle(order, node.seed, start, n_shuffled, context.workspace.sort_buffer)
            feature = features.chosen[order[n_visited]]
            sign = features.signs[order[n_visited]]
            scan = first_scan(n_visited)
            n_visited += 1
            status = source.search_without_lane(context, node, feature, scan, sign)
            if status == SEARCHED:
                n_searched += 1
            elif status != CONSTANT:
                lane_table[FEATURE, n_lanes] = feature
                lane_table[SCAN, n_lanes] = scan
                lane_table[SIGN, n_lanes] = sign
                n_lanes += 1
            if is_past_max and status in (SEARCHED, NOT_CONSTANT):
                break

        if n_lanes > 0:
            max_searched = 1 if is_past_max else LANES
            n_searched += source.search_features(context, node, samples, n_lanes, max_searched)

    node.feature = order[max(0, search_position_of(node.scan))]
    _unshuffle(order, n_shuffled)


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

    def for_thread(self, thread: int) -> "SumSplitter":
        """Return the splitter with one thread's buffers."""
        return self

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
            widest_range = max(widest_range, key_range(workspace.lane_table, lane))
        n_keys = widest_range + 2  # with one to spare
        fits_network = n_samples <= MAX_NETWORK_SIZE and n_keys < MAX_NETWORK_KEY
        if fits_network and n_samples // MAX_SORTED_SAMPLES_PER_KEY <= n_keys:
            search_by_sorting(context.stats, context.limits, node, workspace, n_samples)
        else:
            search_by_histogram(context.stats, context.limits, node, workspace, n_samples)

    def search_thresholds(
        self, context: Any, node: Node, values: Floats, thresholds: Floats, n_samples: int
    ) -> None:
        """Evaluate one threshold on the values in each lane, and keep the best in the node."""
        search_thresholds_by_sums(context, node, values, thresholds, n_samples)
