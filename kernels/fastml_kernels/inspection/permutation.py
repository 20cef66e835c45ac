"""The predictions of trees for rows in which one feature has the value of another row.

A *variant* is a row with a *substitute* in place of one feature. It follows the row's own path
until a split on that feature sends the substitute the other way, and most variants never leave it.
So a row walks each tree once, and at each split it tests a vector of that feature's substitutes.
Only the variants that left are walked on, from where they left, as `tree/predictor_traversal.py`
walks its paths. Leaves are added in the trees' order, so the bits are those of a plain prediction.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.inspection.tree_sum import TreeSum
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    full_like,
    highest_bit,
    load,
    lowest_bit,
    maximum,
    store,
    take,
    where,
)
from fastml_kernels.runtime.threads import (
    check_interrupt,
    even_spans,
    parallel_map,
    spans,
    thread_count,
)
from fastml_kernels.tree.packing import split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    category_bit,
    child_as_leaf,
    child_of,
)

# The substitutes of one feature in one row fill a vector, and so do the paths that step together.
LANES = 8
# The nodes of this many variants or paths are tested at once, as the bits of one integer.
MASK_BITS = 64
# Stands for the node of a variant that is still on its row's path. No child has this number.
ON_ROW_PATH = -(2**31)
# The variants that take a tree together. More fill the vectors of paths, and fewer stay in cache.
VARIANTS_PER_BATCH = 2**11
# The substitutes and sums of one task, which pass through the cache once for each tree.
VALUES_PER_TASK = 2**17
# The variants times the trees in one call of the kernel, so that Ctrl-C is answered.
PATHS_PER_CALL = 2**22
# The work of one variant in one tree, for `thread_count`.
VARIANT_COST = 100


class Variants(NamedTuple):
    """The rows of a task and their substitutes. A *slot* is a feature that has substitutes."""

    X: Floats  # (n_rows, n_features)
    substitutes: Floats  # (n_rows, n_slots, LANES): a spare lane holds the row's own value
    slots: Ints  # (n_features,): each feature's slot, or −1
    # For each row of a batch and each slot, flattened:
    features: Ints  # the slot's feature
    row_starts: Ints  # where the row starts in the batch's flattened X


class VariantPaths(NamedTuple):
    """The variants of a batch that have left their rows' paths, and have not reached a leaf."""

    nodes: Ints
    variants: Ints  # the index in the batch's flattened substitutes
    features: Ints
    row_starts: Ints
    substitutes: Floats


@inline
def _missing_or_category_goes_left(x: Any, packed_split: Any, category_bits: Any) -> Any:
    """Return the mask of `child_of`'s left turns, for missing values and codes that have a bit."""
    code = convert(where((x >= 0) & (x < N_CATEGORY_BITS), x, -1), packed_split)
    is_listed = category_bit(where(code < 0, 0, category_bits), maximum(code, 0))
    return split_missing_go_to_left(packed_split) != is_listed


@inline
def _walk_row(
    trees: LinkedTrees, root: int, x: Floats, substitutes: Floats, slots: Ints, nodes: Ints
) -> None:
    """Write the node at which each variant of the row x leaves its path, or else the row's leaf.

    `substitutes` and `nodes` start at the row's variants, and are flat.
    """
    fields = trees.fields
    n_variants = len(nodes)
    for first in range(0, n_variants, LANES):
        store(nodes, first, full_like(load(nodes, first, LANES), ON_ROW_PATH))

    split = root
    while split >= 0:
        start = N_FIELDS * np.int64(split)
        packed_split = fields[np.uint64(start + PACKED_SPLIT)]
        feature = np.uint64(split_feature(packed_split))
        child = child_of(trees, split, x[feature])
        first = LANES * slots[feature]
        if first >= 0:
            threshold = trees.thresholds[np.uint64(FLOATS_PER_SPLIT * split)]
            values = load(substitutes, first, LANES)
            held = load(nodes, first, LANES)
            left = full_like(held, fields[np.uint64(start + LEFT_CHILD)])
            right = fields[np.uint64(start + RIGHT_CHILD)]
            if threshold == threshold:
                if split_missing_go_to_left(packed_split):  # both comparisons are false for NaN
                    children = where(values > threshold, right, left)
                else:
                    children = where(values <= threshold, left, right)
            else:
                goes_left = _missing_or_category_goes_left(
                    values,
                    full_like(held, packed_split),
                    full_like(held, fields[np.uint64(start + CATEGORY_BITS)]),
                )
                children = where(goes_left, left, right)
            leaves_here = (held == ON_ROW_PATH) & (children != child)
            store(nodes, first, where(leaves_here, children, held))

            if threshold != threshold:
                high_codes = bits((values >= N_CATEGORY_BITS) & (held == ON_ROW_PATH))
                while high_codes:  # these need a search
                    variant = first + lowest_bit(high_codes)
                    high_codes &= high_codes - 1
                    own_child = child_of(trees, split, substitutes[variant])
                    nodes[variant] = ON_ROW_PATH if own_child == child else own_child
        split = child

    for first in range(0, n_variants, LANES):
        held = load(nodes, first, LANES)
        store(nodes, first, where(held == ON_ROW_PATH, split, held))


@inline
def _leaf_mask(nodes: Ints, first: int) -> int:
    """Return a bit for each of `MASK_BITS` nodes from `first` on: 1 for a leaf."""
    mask = 0
    for k in range(0, MASK_BITS, LANES):
        mask |= bits(load(nodes, first + k, LANES) < 0) << k
    return mask


@inline
def _first_bits(count: int) -> int:
    """Return the mask of the first `count` bits, or of all."""
    return (1 << count) - 1 if count < MASK_BITS else -1


@inline
def _start_paths(variants: Variants, substitutes: Floats, nodes: Ints, paths: VariantPaths) -> int:
    """Make a path of each variant whose node is a split, and return their number."""
    n_paths = 0
    for first in range(0, len(substitutes), MASK_BITS):
        at_splits = ~_leaf_mask(nodes, first) & _first_bits(len(substitutes) - first)
        while at_splits:
            bit = lowest_bit(at_splits)
            at_splits ^= 1 << bit
            variant = np.uint64(first + bit)
            path = np.uint64(n_paths)
            vector = variant // np.uint64(LANES)
            paths.nodes[path] = nodes[variant]
            paths.variants[path] = variant
            paths.features[path] = variants.features[vector]
            paths.row_starts[path] = variants.row_starts[vector]
            paths.substitutes[path] = substitutes[variant]
            n_paths += 1
    return n_paths


@inline
def _move_path(paths: VariantPaths, source: Any, target: Any) -> None:
    paths.nodes[target] = paths.nodes[source]
    paths.variants[target] = paths.variants[source]
    paths.features[target] = paths.features[source]
    paths.row_starts[target] = paths.row_starts[source]
    paths.substitutes[target] = paths.substitutes[source]


@inline
def _finish_paths(paths: VariantPaths, n_paths: int, nodes: Ints) -> int:
    """Write the leaves that paths have reached to `nodes`, and return how many paths remain."""
    n_remaining = n_paths
    for first in range((n_paths - 1) // MASK_BITS * MASK_BITS, -1, -MASK_BITS):
        finished = _leaf_mask(paths.nodes, first) & _first_bits(n_paths - first)
        while finished:
            bit = highest_bit(finished)
            finished ^= 1 << bit
            hole = np.uint64(first + bit)
            nodes[np.uint32(paths.variants[hole])] = paths.nodes[hole]
            n_remaining -= 1
            _move_path(paths, np.uint64(n_remaining), hole)
    return n_remaining


@inline
def _step_paths(trees: LinkedTrees, flat_X: Floats, paths: VariantPaths, n_paths: int) -> None:
    """Move each path to a child."""
    fields = trees.fields
    for spare in range(n_paths, n_paths + -n_paths % LANES):  # copies fill the last vector
        _move_path(paths, np.uint64(0), np.uint64(spare))
    for k in range(0, n_paths, LANES):
        split = load(paths.nodes, k, LANES)
        start = split * N_FIELDS
        threshold = take(trees.thresholds, split * FLOATS_PER_SPLIT)
        packed_split = take(fields[PACKED_SPLIT:], start)
        feature = split_feature(packed_split)
        x = where(
            feature == load(paths.features, k, LANES),
            load(paths.substitutes, k, LANES),
            take(flat_X, load(paths.row_starts, k, LANES) + feature),
        )
        is_special = (x != x) | (threshold != threshold)
        side = where(x > threshold, RIGHT_CHILD, full_like(split, LEFT_CHILD))
        if bits(is_special):
            category_bits = take(fields[CATEGORY_BITS:], start)
            goes_left = _missing_or_category_goes_left(x, packed_split, category_bits)
            special_side = where(goes_left, LEFT_CHILD, full_like(split, RIGHT_CHILD))
            children = take(fields, start + where(is_special, special_side, side))
            high_codes = bits((x >= N_CATEGORY_BITS) & (threshold != threshold))
            store(paths.nodes, k, children)
            if high_codes:  # these need a search, for which the spare vectors hold the operands
                spare = len(paths.nodes) - LANES
                store(paths.nodes, spare, split)
                store(paths.substitutes, spare, x)
                while high_codes:
                    lane = lowest_bit(high_codes)
                    high_codes &= high_codes - 1
                    paths.nodes[k + lane] = child_of(
                        trees, paths.nodes[spare + lane], paths.substitutes[spare + lane]
                    )
        else:
            store(paths.nodes, k, take(fields, start + side))


@inline
def _add_leaves(values: Floats, nodes: Ints, sums: Floats) -> None:
    """Add each variant's leaf to `sums`, which is (n_rows · n_slots, n_substitutes, n_values)."""
    n_vectors, n_substitutes, n_values = sums.shape
    flat_values = values.reshape(-1)
    flat_sums = sums.reshape(-1)
    for vector in range(n_vectors):
        for lane in range(n_substitutes):
            leaf = np.int64(child_as_leaf(nodes[np.uint64(LANES * vector + lane)]))
            place = vector * n_substitutes + lane
            if n_values == 1:
                flat_sums[np.uint64(place)] += flat_values[np.uint64(leaf)]
            else:
                for k in range(n_values):
                    flat_sums[np.uint64(place * n_values + k)] += flat_values[
                        np.uint64(leaf * n_values + k)
                    ]


@kernel
def _add_variant_leaves(
    trees: LinkedTrees,
    values: Floats,
    variants: Variants,
    sums: Floats,
    nodes: Ints,
    paths: VariantPaths,
) -> None:
    """Add Σₜ values[leaf in tree t of row i with substitute r of slot s] to sums[(i, s), r].

    `sums` is (n_rows · n_slots, n_substitutes, n_values). The workspaces `nodes` and `paths` have
    an item for each variant of a batch, and `MASK_BITS` more.
    """
    n_rows, n_slots, _ = variants.substitutes.shape
    batch_size = len(variants.features) // n_slots
    width = n_slots * LANES
    for root in trees.roots:
        for start in range(0, n_rows, batch_size):
            stop = min(start + batch_size, n_rows)
            X = variants.X[start:stop]
            substitutes = variants.substitutes[start:stop].reshape(-1)
            for i in range(len(X)):
                row_nodes = nodes[i * width : (i + 1) * width]
                _walk_row(trees, root, X[i], substitutes[i * width :], variants.slots, row_nodes)
            n_paths = _start_paths(variants, substitutes, nodes, paths)
            while n_paths > 0:
                _step_paths(trees, X.reshape(-1), paths, n_paths)
                n_paths = _finish_paths(paths, n_paths, nodes)
            _add_leaves(values, nodes, sums[start * n_slots : stop * n_slots])


def _variants(X: Floats, features: Ints, substitutes: Floats) -> Variants:
    """Return the variants of some rows, given substitutes of (n_substitutes, n_rows, n_slots)."""
    n_rows, n_features = X.shape
    vectors = aligned_empty((n_rows, len(features), LANES), float)
    vectors[:, :, : len(substitutes)] = substitutes.transpose(1, 2, 0)
    vectors[:, :, len(substitutes) :] = X[:, features, None]
    slots = np.full(n_features, -1)
    slots[features] = np.arange(len(features))
    batch_size = min(n_rows, max(1, VARIANTS_PER_BATCH // (len(features) * LANES)))
    return Variants(
        X=frozen(X, float),
        substitutes=frozen(vectors),
        slots=frozen(slots),
        features=frozen(np.tile(features, batch_size), np.int32),
        row_starts=frozen(np.repeat(np.arange(batch_size) * n_features, len(features)), np.int32),
    )


def _variant_sums(trees: LinkedTrees, values: Floats, variants: Variants, n_lanes: int) -> Floats:
    """Return the sums of the first `n_lanes` lanes, as (n_rows, n_slots, n_lanes, n_values)."""
    n_rows, n_slots, _ = variants.substitutes.shape
    size = round_up(len(variants.features) * LANES, MASK_BITS) + MASK_BITS
    nodes, *fields = np.zeros((5, size), np.int32)
    paths = VariantPaths(*fields, substitutes=np.zeros(size))
    sums = np.zeros((n_rows * n_slots, n_lanes, values.shape[1]))
    for some in spans(len(trees.roots), PATHS_PER_CALL / sums[..., 0].size):
        check_interrupt()
        some_trees = trees._replace(roots=trees.roots[some])
        _add_variant_leaves(some_trees, values, variants, sums, nodes, paths)
    return sums.reshape(n_rows, n_slots, n_lanes, -1)


def permuted_sums(
    model: TreeSum, X: Floats, features: Ints, orders: Ints, n_jobs: int | None = None
) -> Floats:
    """Return the sums of X with each of these features in turn permuted by each of the `orders`.

    `orders` is (n_orders, n_samples), with at most `LANES` rows. Row i takes the feature from row
    `orders[r, i]`. The result is (len(features), n_orders, n_samples, n_sums).
    """
    n_orders, n_samples = orders.shape
    n_values = model.values.shape[1]
    columns = np.ascontiguousarray(X[:, features])
    sums = np.empty((len(features), n_orders, n_samples, model.n_groups, n_values))

    def run(rows: slice) -> None:
        variants = _variants(X[rows], features, columns[orders[:, rows]])
        for group in range(model.n_groups):
            found = _variant_sums(model.group(group), model.values, variants, n_orders)
            sums[:, :, rows, group] = found.transpose(1, 2, 0, 3)

    n_threads = thread_count(n_jobs, VARIANT_COST * len(features) * orders.size * model.n_trees)
    values_per_row = X.shape[1] + len(features) * (LANES + n_orders * n_values)
    tasks = even_spans(n_samples, VALUES_PER_TASK / values_per_row, n_threads)
    parallel_map(run, tasks, n_threads)
    return sums.reshape(len(features), n_orders, n_samples, -1)
