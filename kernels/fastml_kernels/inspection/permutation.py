"""The predictions of trees for rows in which one feature has the value of another row.

A *variant* is a row with a *substitute* in place of one feature. It follows the row's own path
until a split on that feature sends the substitute the other way, and most variants never leave it.
So a row walks each tree once, and at each split it tests a vector of that feature's substitutes.
Only the variants that left are walked on, from where they left, as the paths of
`tree/predictor_lanes.py`. Leaves are added in the trees' order, so the bits are those of a plain
prediction.

With small trees and few features, a path tests most of them, and the plain predictor is quicker.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    fma,
    full_like,
    highest_bit,
    load,
    lowest_bit,
    prefetch,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import (
    check_interrupt,
    even_spans,
    parallel_map,
    spans,
    thread_count,
)
from fastml_kernels.tree.packing import split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_lanes import (
    LANES,
    MASK_BITS,
    finished_paths,
    missing_or_category_goes_left,
    packed_splits_at,
    step_lanes,
)
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    child_as_leaf,
    child_of,
)
from fastml_kernels.tree.tree_sum import TreeSum

# The substitutes of one feature in one row, one from each permutation, fill a vector.
MAX_ORDERS = LANES
ALL_LANES = 2**LANES - 1
# The variants that take a tree together. More hide the waits for splits, and fewer stay in cache.
VARIANTS_PER_BATCH = 2**12
# The substitutes and sums of one task, which pass through the cache once for each tree.
VALUES_PER_TASK = 2**19
# The variants times the trees in one call of the kernel, so that Ctrl-C is answered.
PATHS_PER_CALL = 2**22
# Up to both of these, predicting each variant anew beats walking only what has changed.
MAX_FEATURES_ANEW, MAX_MEAN_LEAVES_ANEW = 16, 40
# The work of one variant in one tree, for `thread_count`.
VARIANT_COST = 100

# For each set of lanes, given as the bits of a number: 1 in the other lanes, and its own in order
_IS_ABSENT = 1 - (np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1)
ABSENT_LANES = frozen(_IS_ABSENT, float)
LISTED_LANES = frozen(_IS_ABSENT.argsort(axis=1, kind="stable"), np.int32)


class Variants(NamedTuple):
    """The rows of a task and their substitutes. A *slot* is a feature that has substitutes.

    Row i's substitutes for slot s are vector i·n_slots + s, and variant v is `cells[v]`. A lane
    that has no substitute holds the row's own value.
    """

    cells: Floats  # the flattened (n_rows, n_slots, LANES) substitutes, and then the flattened rows
    slots: Ints  # (n_features,): each feature's slot, or −1
    n_rows: int
    n_slots: int
    absent_lanes: Floats
    listed_lanes: Ints


class RowPaths(NamedTuple):
    """The rows of a batch on their way down a tree."""

    nodes: Ints  # (batch_size,): where each row is
    walking: Ints  # (batch_size,): the rows that have not reached a leaf
    departed: Ints  # (batch_size · n_slots,): the lanes that have left the row's path, as bits


class VariantPaths(NamedTuple):
    """The variants of a batch that have left their rows' paths, and have not reached a leaf."""

    nodes: Ints
    variants: Ints
    features: Ints  # the one that is substituted
    row_starts: Ints  # where the row starts in `cells`
    spare: Ints  # for `step_lanes`


@inline
def _lanes_going_right(trees: LinkedTrees, split: int, cells: Floats, first: int) -> int:
    """Return a bit for each lane of the vector at `cells[first]`: 1 if it goes right."""
    start = N_FIELDS * split
    packed_split = trees.fields[np.uint64(start + PACKED_SPLIT)]
    threshold = trees.thresholds[np.uint64(FLOATS_PER_SPLIT * split)]
    x = load(cells, first, LANES)
    if threshold == threshold:
        missing_go_to_right = 1 - split_missing_go_to_left(packed_split)
        return bits(x > threshold) | (bits(x != x) * missing_go_to_right)

    integers = zeros(trees.fields, LANES)
    category_bits = full_like(integers, trees.fields[np.uint64(start + CATEGORY_BITS)])
    goes_left = missing_or_category_goes_left(x, full_like(integers, packed_split), category_bits)
    high_codes = bits(x >= N_CATEGORY_BITS)
    going_right = ALL_LANES & ~(bits(goes_left) | high_codes)
    while high_codes:  # these need a search
        lane = lowest_bit(high_codes)
        high_codes ^= 1 << lane
        if child_of(trees, split, cells[first + lane]) == trees.fields[start + RIGHT_CHILD]:
            going_right |= 1 << lane
    return going_right


@inline
def _walk_rows(
    trees: LinkedTrees,
    root: int,
    variants: Variants,
    first_row: int,
    n_rows: int,
    rows: RowPaths,
    paths: VariantPaths,
) -> int:
    """Take a batch of rows to their leaves. Start the paths that leave theirs, and count them.

    The rows take their steps in turn, so that none waits for the split that it needs.
    """
    fields, cells, n_slots = trees.fields, variants.cells, variants.n_slots
    n_features = len(variants.slots)
    batch_start = variants.n_rows * n_slots * LANES + first_row * n_features
    for i in range(n_rows):
        rows.nodes[i] = root
        rows.walking[i] = i
    for vector in range(n_rows * n_slots):
        rows.departed[vector] = 0

    n_paths = 0
    n_walking = n_rows if root >= 0 else 0
    while n_walking > 0:
        walking = rows.walking[:n_walking]
        n_walking = 0
        for i in walking:
            split: Any = np.int64(rows.nodes[np.uint32(i)])
            feature = split_feature(fields[np.uint64(N_FIELDS * split + PACKED_SPLIT)])
            row_start = batch_start + i * n_features
            child = child_of(trees, split, cells[np.uint64(row_start + feature)])
            rows.nodes[np.uint32(i)] = child
            prefetch(fields, N_FIELDS * child + PACKED_SPLIT)
            rows.walking[np.uint64(n_walking)] = i
            n_walking += child >= 0

            slot = variants.slots[np.uint64(feature)]
            if slot >= 0:
                vector = i * n_slots + slot
                first = (first_row * n_slots + vector) * LANES
                left = fields[np.uint64(N_FIELDS * split + LEFT_CHILD)]
                right = fields[np.uint64(N_FIELDS * split + RIGHT_CHILD)]
                going_right = _lanes_going_right(trees, split, cells, first)
                departed = np.int64(rows.departed[np.uint64(vector)])
                leaving = (going_right ^ (ALL_LANES * (child == right))) & ~departed
                rows.departed[np.uint64(vector)] = departed | leaving
                # Whole vectors are written, and the next step overwrites what does not leave.
                lanes = load(variants.listed_lanes, (leaving, 0), LANES)
                store(paths.nodes, n_paths, full_like(lanes, left + right - child))
                store(paths.variants, n_paths, first + lanes)
                store(paths.features, n_paths, full_like(lanes, feature))
                store(paths.row_starts, n_paths, full_like(lanes, row_start))
                n_paths += count_bits(leaving)
    return n_paths


@inline
def _add_row_leaves(
    values: Floats, variants: Variants, n_rows: int, rows: RowPaths, sums: Floats
) -> None:
    """Add each row's leaf to the variants that stayed on its path. `sums` starts at the batch."""
    for i in range(n_rows):
        leaf = np.uint32(child_as_leaf(rows.nodes[i]))
        for k in range(values.shape[1]):
            value = values[leaf, k]
            if value != 0:  # most classes are absent from most leaves
                for vector in range(i * variants.n_slots, (i + 1) * variants.n_slots):
                    departed = rows.departed[np.uint64(vector)]
                    has_stayed = load(variants.absent_lanes, (departed, 0), LANES)
                    place = (vector, k, 0)
                    store(sums, place, fma(has_stayed, value, load(sums, place, LANES)))


@inline
def _move_path(paths: VariantPaths, source: Any, target: Any) -> None:
    paths.nodes[target] = paths.nodes[source]
    paths.variants[target] = paths.variants[source]
    paths.features[target] = paths.features[source]
    paths.row_starts[target] = paths.row_starts[source]


@inline
def _finish_paths(values: Floats, paths: VariantPaths, n_paths: int, sums: Floats) -> int:
    """Add the leaves that paths have reached to their sums, and return how many paths remain."""
    n_remaining = n_paths
    for first in range((n_paths - 1) // MASK_BITS * MASK_BITS, -1, -MASK_BITS):
        finished = finished_paths(paths.nodes, first, n_paths)
        while finished:
            bit = highest_bit(finished)
            finished ^= 1 << bit
            hole = np.uint64(first + bit)
            leaf = np.uint32(child_as_leaf(paths.nodes[hole]))
            vector = np.uint64(paths.variants[hole] // LANES)
            lane = np.uint64(paths.variants[hole] % LANES)
            for k in range(values.shape[1]):
                sums[vector, k, lane] += values[leaf, k]
            n_remaining -= 1
            _move_path(paths, np.uint64(n_remaining), hole)
    return n_remaining


@inline
def _step_paths(trees: LinkedTrees, cells: Floats, paths: VariantPaths, n_paths: int) -> None:
    """Move each path to a child."""
    for k in range(n_paths, n_paths + -n_paths % LANES):  # copies fill the last vector
        _move_path(paths, np.uint64(0), np.uint64(k))
    for k in range(0, n_paths, LANES):
        split = load(paths.nodes, k, LANES)
        packed_split = packed_splits_at(trees, split)
        feature = split_feature(packed_split)
        cell = where(
            feature == load(paths.features, k, LANES),
            load(paths.variants, k, LANES),
            load(paths.row_starts, k, LANES) + feature,
        )
        step_lanes(trees, split, packed_split, cells, cell, paths.nodes, k, paths.spare)


@kernel
def _add_variant_leaves(
    trees: LinkedTrees,
    values: Floats,
    variants: Variants,
    sums: Floats,
    rows: RowPaths,
    paths: VariantPaths,
) -> None:
    """Add Σₜ values[leaf of variant v in tree t] to `sums[v // LANES, :, v % LANES]`.

    `values` is (n_leaves, n_values), and `sums` is (n_rows · n_slots, n_values, LANES). `paths` has
    an item for each variant of a batch, and `MASK_BITS` more.
    """
    batch_size = len(rows.nodes)
    for root in trees.roots:
        for first_row in range(0, variants.n_rows, batch_size):
            n_rows = min(batch_size, variants.n_rows - first_row)
            n_paths = _walk_rows(trees, root, variants, first_row, n_rows, rows, paths)
            _add_row_leaves(values, variants, n_rows, rows, sums[first_row * variants.n_slots :])
            while n_paths > 0:
                n_paths = _finish_paths(values, paths, n_paths, sums)
                _step_paths(trees, variants.cells, paths, n_paths)


def _variants(X: Floats, features: Ints, substitutes: Floats) -> Variants:
    """Return the variants of some rows, given substitutes of (n_substitutes, n_rows, n_slots)."""
    n_substitutes, n_rows, n_slots = substitutes.shape
    n_variants = n_rows * n_slots * LANES
    cells = aligned_empty((n_variants + X.size,), float)
    vectors = cells[:n_variants].reshape(n_rows, n_slots, LANES)
    vectors[:, :, :n_substitutes] = substitutes.transpose(1, 2, 0)
    vectors[:, :, n_substitutes:] = X[:, features, None]
    cells[n_variants:].reshape(X.shape)[:] = X
    slots = np.full(X.shape[1], -1)
    slots[features] = np.arange(n_slots)
    return Variants(frozen(cells), frozen(slots), n_rows, n_slots, ABSENT_LANES, LISTED_LANES)


def _variant_sums(trees: LinkedTrees, values: Floats, variants: Variants) -> Floats:
    """Return the sum of each variant's leaves, as (n_rows, n_slots, n_values, LANES)."""
    n_rows, n_slots = variants.n_rows, variants.n_slots
    batch_size = max(1, VARIANTS_PER_BATCH // (n_slots * LANES))
    rows = RowPaths(
        nodes=np.empty(batch_size, np.int32),
        walking=np.empty(batch_size, np.int32),
        departed=np.empty(batch_size * n_slots, np.uint8),
    )
    n_paths = round_up(batch_size * n_slots * LANES, MASK_BITS) + MASK_BITS
    paths = VariantPaths(*np.zeros((len(VariantPaths._fields), n_paths), np.int32))
    sums = aligned_empty((n_rows * n_slots, values.shape[1], LANES), float)
    sums[:] = 0
    for some in spans(len(trees.roots), PATHS_PER_CALL / (len(sums) * LANES)):
        check_interrupt()
        some_trees = trees._replace(roots=trees.roots[some])
        _add_variant_leaves(some_trees, values, variants, sums, rows, paths)
    return sums.reshape(n_rows, n_slots, -1, LANES)


def _predicts_anew(model: TreeSum, n_features: int) -> bool:
    """Return whether the plain predictor is quicker. Groups and category splits slow it down."""
    has_small_trees = len(model.values) <= MAX_MEAN_LEAVES_ANEW * model.n_trees
    if not has_small_trees or model.n_groups > 1 or n_features > MAX_FEATURES_ANEW:
        return False
    return not np.isnan(model.predictor.linked.thresholds[::FLOATS_PER_SPLIT]).any()


def permuted_sums(
    model: TreeSum, X: Floats, features: Ints, orders: Ints, n_jobs: int | None = None
) -> Floats:
    """Return the sums of X with each of these features in turn permuted by each of the `orders`.

    `orders` is (n_orders, n_samples), with at most `MAX_ORDERS` rows. Row i takes the feature from
    row `orders[r, i]`. The result is (len(features), n_orders, n_samples, n_sums).
    """
    n_orders, n_samples = orders.shape
    n_values = model.values.shape[1]
    columns = np.ascontiguousarray(X[:, features])
    sums = np.empty((len(features), n_orders, n_samples, model.n_groups, n_values))

    def predict_anew(rows: slice) -> None:
        block = np.array(X[rows], order="C")
        for slot, feature in enumerate(features):
            for r, order in enumerate(orders):
                check_interrupt()
                block[:, feature] = columns[order[rows], slot]
                sums[slot, r, rows, 0] = model.predictor.sums(block, model.values, n_jobs=1)
            block[:, feature] = columns[rows, slot]

    def walk_changes(rows: slice) -> None:
        variants = _variants(X[rows], features, columns[orders[:, rows]])
        for group in range(model.n_groups):
            found = _variant_sums(model.group(group), model.values, variants)
            sums[:, :, rows, group] = found[..., :n_orders].transpose(1, 3, 0, 2)

    n_threads = thread_count(n_jobs, VARIANT_COST * len(features) * orders.size * model.n_trees)
    values_per_row = X.shape[1] + len(features) * LANES * (1 + n_values)
    tasks = even_spans(n_samples, VALUES_PER_TASK / values_per_row, n_threads)
    run = predict_anew if _predicts_anew(model, X.shape[1]) else walk_changes
    parallel_map(run, tasks, n_threads)
    return sums.reshape(len(features), n_orders, n_samples, -1)
