"""Entries for growing and pruning trees, and for predicting by them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.reference import tree as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree import criteria, predictor_blocks, pruning, structure
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import MIN_PARALLEL_NODE_WORK, Grower, encode
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.multiway_grower import grow_multiway
from fastml_kernels.tree.multiway_predictor import link_multiway, predict_multiway
from fastml_kernels.tree.multiway_splitter import SelectionRule
from fastml_kernels.tree.oblique import ObliqueTree, oblique_leaves
from fastml_kernels.tree.oblique_directions import MAX_DIRECTIONS
from fastml_kernels.tree.oblique_grower import grow_oblique
from fastml_kernels.tree.packing import category_code, category_split
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.predictor_traversal import MAX_SHORT_LEAF
from fastml_kernels.tree.rounding import inexact_splits
from fastml_kernels.tree.sampling import draw_counts
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter_binary import WORD_BITS
from fastml_kernels.tree.splitter_categories import MAX_ENUMERATED_CATEGORIES
from fastml_kernels.tree.structure import Nodes, Tree

# Brute force is quadratic in the samples, and cubic for medians. Both limits are above the size of
# the sorting network, so a root is searched by histogram and its descendants by sorting.
MAX_SAMPLES = 700
MAX_MEDIAN_SAMPLES = 270
N_FEATURES = 9
N_CATEGORIES = 5
N_CLASSES = 3
DEPTH = 3
CRITERIA = {
    "gini": criteria.SQUARES,
    "entropy": criteria.ENTROPY,
    "squared_error": criteria.SQUARES,
    "absolute_error": criteria.ABSOLUTE_ERROR,
}
REGRESSION_CRITERIA = ("squared_error", "absolute_error")

Problem = tuple[Floats, Floats, Floats]  # X, y and the sample weights
Sampler = Callable[[np.random.Generator, int, Any], Problem]


def _sampler(
    criterion: str, make_X: Callable[..., Floats] = blobs, n_categorical: int = 0
) -> Sampler:
    """Return a maker of problems. If some features are categorical, X has missing values too."""
    is_median = criterion == "absolute_error"

    def sample(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
        size = min(size, MAX_MEDIAN_SAMPLES if is_median else MAX_SAMPLES)
        X = make_X(rng, size, 3 if is_median else N_FEATURES, dtype)
        y = np.eye(N_CLASSES)[labels_of(rng, X, N_CLASSES)]
        if criterion in REGRESSION_CRITERIA:
            y = X[:, 1:2] + rng.normal(size=(size, 1))
        X[:, :n_categorical] = np.floor(X[:, :n_categorical]) % N_CATEGORIES
        missing_fraction = 0.1 if n_categorical else 0
        X[rng.random(X.shape) < missing_fraction] = np.nan
        return X, y, rng.uniform(0.5, 2, size)

    return sample


def _with_unit_weights(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
    """Return a problem of whole counts, whose entropy comes from the table of x·ln x."""
    X, y, w = _sampler("entropy")(rng, size, dtype)
    return X, y, np.ones(len(w))


def _with_binary_features(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
    """Return features of two keys. At full size, they are enough for a parallel search."""
    size = min(size, MAX_SAMPLES)
    n_features = MIN_PARALLEL_NODE_WORK // MAX_SAMPLES + 1 if size == MAX_SAMPLES else N_FEATURES
    X = (rng.random((size, n_features)) < 0.5).astype(dtype)
    return X, rng.normal(size=(size, 1)), rng.uniform(0.5, 2, size)


def _with_mixed_binary_features(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
    """Return binary features, some rare, among others. At full size they take many words."""
    size = min(size, MAX_SAMPLES)
    n_features = (LANES + 1) * WORD_BITS if size == MAX_SAMPLES else WORD_BITS + N_FEATURES
    X = (rng.random((size, n_features)) < rng.uniform(0, 0.6, n_features)).astype(dtype)
    X[:, 1::12] = rng.integers(5, size=X[:, 1::12].shape)
    return X, X[:, 1:2] + 3 * X[:, -1:] + rng.normal(size=(size, 1)), rng.uniform(0.5, 2, size)


def _with_binary_features_and_classes(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
    X, y, w = _with_mixed_binary_features(rng, min(size, MAX_SAMPLES - 1), dtype)
    return X, np.eye(N_CLASSES)[y[:, 0].astype(int) % N_CLASSES], w


def _with_many_categories(rng: np.random.Generator, size: int, dtype: Any) -> Problem:
    """Return too many categories to enumerate, and collinear outputs, whose axis is exact."""
    size = min(size, MAX_SAMPLES)
    X = rng.integers(MAX_ENUMERATED_CATEGORIES + 1, size=(size, 1)).astype(dtype)
    return X, rng.normal(size=(size, 1)) * [1, -2], rng.uniform(0.5, 2, size)


def _with_close_values(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return features with ties and NaN, and with few or many values that nearly tie."""
    X = blobs(rng, size, 4, dtype)
    X[:, 0] = np.where(rng.random(size) < 0.1, np.nan, X[:, 0].round())
    X[::2, 1] = np.nextafter(np.resize(X[1::2, 1], (size + 1) // 2), np.inf)
    X[:, 2] = 1 + np.finfo(dtype).eps * rng.permutation(size)
    return (X,)


def _targets(criterion: str, y: Floats) -> Targets:
    if criterion in REGRESSION_CRITERIA:
        return Targets(y, np.empty(0, int), CRITERIA[criterion])
    labels = y.argmax(axis=1)[:, None].astype(float)
    return Targets(labels, np.array([y.shape[1]]), CRITERIA[criterion])


def _grow(
    criterion: str, X: Matrix, y: Floats, w: Floats, limits: Limits, n_categories: dict[int, int]
) -> Tree:
    grower = Grower(encode(X, n_categories, limits), _targets(criterion, y), limits)
    return grower.grow(w, 0, n_threads=2).tree


def _cart_entry(
    name: str,
    criterion: str,
    sample: Sampler | None = None,
    n_categories: dict[int, int] | None = None,
    is_variant: bool = False,
) -> Entry:
    is_sparse = name.startswith("sparse")
    categorical = n_categories or {}

    def driver(X: Floats, y: Floats, w: Floats) -> Floats:
        X = sparse.csr_array(X) if is_sparse else X
        return Predictor([_grow(criterion, X, y, w, Limits(DEPTH), categorical)]).sums(X)

    return Entry(
        f"cart.{name}",
        sample or _sampler(criterion, mostly_zeros if is_sparse else blobs),
        driver,
        lambda X, y, w: reference.cart(X, y, w, criterion, DEPTH, categorical),
        is_variant=is_variant,
    )


def _reference_leaves(tree: Tree, X: Floats) -> Ints:
    splits = category_split(tree.categories).tolist()
    listed = set(zip(splits, category_code(tree.categories).tolist(), strict=True))
    return np.array(
        [reference.find_leaf(tree.packed_splits, tree.thresholds, listed, x) for x in X]
    )


def _grow_randomised(X: Floats, y: Floats, w: Floats) -> Tree:
    limits = Limits(max_depth=2 * DEPTH, shuffle_features=True, random_thresholds=True)
    return _grow("squared_error", X, y, w, limits, {0: N_CATEGORIES})


def _with_randomised_tree(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X, y, w = _sampler("squared_error", n_categorical=1)(rng, size, dtype)
    X[:, -3:] = np.nan_to_num(X[:, -3:])  # features with no missing value take another path
    y = np.hstack([y, -y]) if size % 2 else y  # several slots are summed in another way
    return X, y, w, _grow_randomised(X, y, w)


def _leaf_means(X: Floats, y: Floats, w: Floats, tree: Tree) -> Floats:
    """Return the means of the samples that the tree's own thresholds send to each leaf."""
    leaves = _reference_leaves(tree, X)
    return np.bincount(leaves, w * y[:, 0]) / np.bincount(leaves, w)


def _grow_random_medians(X: Floats, y: Floats, w: Floats) -> Tree:
    return _grow("absolute_error", X, y, w, Limits(DEPTH, random_thresholds=True), {})


def _with_random_medians(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X, y, w = _sampler("absolute_error")(rng, size, dtype)
    return X, y, w, _grow_random_medians(X, y, w)


def _leaf_medians(X: Floats, y: Floats, w: Floats, tree: Tree) -> Floats:
    leaves = _reference_leaves(tree, X)
    members = (leaves == leaf for leaf in range(len(tree.values)))
    return np.array(
        [np.quantile(y[i, 0], 0.5, weights=w[i], method="inverted_cdf") for i in members]
    )


def _with_ensemble(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, list[Tree]]:
    """Return enough trees for prediction by blocks, with long leaves and many categories."""
    n_classes = MAX_SHORT_LEAF + 1
    n_categories = predictor_blocks.N_CODE_BITS + 8
    X = blobs(rng, size, 3, dtype)
    X[:, 0] = rng.integers(n_categories, size=size)
    y = np.eye(n_classes)[labels_of(rng, np.sin(X), n_classes)]
    ramp = np.tile(X[:, [1]].astype(float), n_classes)
    X[rng.random(X.shape) < 0.1] = np.nan
    weights = rng.exponential(size=(predictor_blocks.MIN_TREES, size))
    trees = [_grow("gini", X, y, w, Limits(DEPTH), {0: n_categories}) for w in weights]
    # These give one feature more thresholds than fit in one group.
    limits = Limits(max_leaf_nodes=predictor_blocks.MAX_TREE_LEAVES)
    return X, trees + [_grow("squared_error", X, ramp, w, limits, {}) for w in weights]


def _with_sparse_ensemble(
    rng: np.random.Generator, size: int, dtype: Any
) -> tuple[Floats, list[Tree]]:
    """Return mostly zeros, and trees that test neither the first feature nor the last two."""
    X = mostly_zeros(rng, size, N_FEATURES, dtype)
    y = rng.normal(size=(size, 1))
    seen = X.copy()
    seen[:, [0, -2, -1]] = 0
    weights = rng.exponential(size=(2, size))
    return X, [_grow("squared_error", seen, y, w, Limits(2 * DEPTH), {}) for w in weights]


def _predict_ensemble(X: Matrix, trees: list[Tree]) -> tuple[Ints, Floats, Floats]:
    predictor = Predictor(trees)
    leaves = predictor.leaves(X) - predictor.first_leaves[:-1]
    return leaves, predictor.sums(X), predictor.sums(X, trees=slice(0, 1))


def _reference_ensemble(X: Floats, trees: list[Tree]) -> tuple[Ints, Floats, Floats]:
    leaves = np.column_stack([_reference_leaves(tree, X) for tree in trees])
    values = [tree.values[leaves[:, t]] for t, tree in enumerate(trees)]
    return leaves, np.sum(values, axis=0), values[0]


def _c45(X: Floats, y: Floats, w: Floats) -> Floats:
    encoded = encode(X, {0: N_CATEGORIES}, Limits())
    rule = SelectionRule(use_gain_ratio=True, average_gain_filter=True)
    tree = grow_multiway(encoded, _targets("entropy", y), w, Limits(DEPTH), rule)
    return predict_multiway(link_multiway(tree), tree.nodes.values, X)


def _with_full_tree(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Nodes, float]:
    X, y, w = _sampler("gini")(rng, size, dtype)
    tree = _grow("gini", X, y, w, Limits(), {})
    alpha = rng.uniform(0, 3) / len(tree.packed_splits)
    return structure.unfold(tree, np.array([N_CLASSES])), alpha


def _pruned_costs(nodes: Nodes, alpha: float) -> Floats:
    """Return the cost-complexity after pruning by weakest links, and by dynamic programming."""
    costs = nodes.weights / nodes.weights[0] * nodes.impurities + alpha
    by_weakest_links = pruning.weakest_links(nodes).node_alphas <= alpha
    by_min_cost = pruning.prune_to_min_cost(nodes, costs, np.zeros(len(costs)))
    return np.array(
        [
            costs[is_pruned & structure.remaining_nodes(nodes.parents, is_pruned)].sum()
            for is_pruned in (by_weakest_links, by_min_cost)
        ]
    )


def _min_costs(nodes: Nodes, alpha: float) -> Floats:
    costs = nodes.weights / nodes.weights[0] * nodes.impurities
    return np.full(2, reference.min_pruned_cost(nodes.parents, costs, alpha))


def _with_moved_thresholds(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Tree, Ints]:
    """Return a tree with about half its thresholds moved, and the features to leave out."""
    tree = _grow("gini", *_sampler("gini")(rng, size, dtype), Limits(), {})
    shifts = rng.normal(size=len(tree.thresholds)).clip(0)
    return tree._replace(thresholds=tree.thresholds + shifts), rng.random(N_FEATURES) < 0.3


def _with_oblique_tree(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X, y, w = _sampler("gini")(rng, size, dtype)
    encoded = encode(X, {}, Limits(), n_extra=MAX_DIRECTIONS)
    return X, grow_oblique(encoded, _targets("gini", y), w, Limits(DEPTH), N_FEATURES)


def _reference_oblique_leaves(X: Floats, tree: ObliqueTree) -> Ints:
    directions = tree.directions
    projections = ((X[:, directions.features] - directions.centres) * directions.coef).sum(axis=2)
    return _reference_leaves(tree.binary, np.hstack([X, projections]))


ENTRIES = [
    _cart_entry("gini", "gini"),
    _cart_entry("entropy", "entropy", is_variant=True),
    _cart_entry("entropy_of_counts", "entropy", _with_unit_weights, is_variant=True),
    _cart_entry("squared_error", "squared_error"),
    _cart_entry("binary_features", "squared_error", _with_binary_features),
    _cart_entry("mixed_binary_features", "squared_error", _with_mixed_binary_features),
    _cart_entry("binary_features_and_classes", "gini", _with_binary_features_and_classes),
    _cart_entry(
        "categories", "gini", _sampler("gini", n_categorical=2), {0: N_CATEGORIES, 1: N_CATEGORIES}
    ),
    _cart_entry(
        "many_categories",
        "squared_error",
        _with_many_categories,
        {0: MAX_ENUMERATED_CATEGORIES + 1},
    ),
    _cart_entry("sparse", "squared_error"),
    _cart_entry("absolute_error", "absolute_error", is_variant=True),
    _cart_entry("sparse_absolute_error", "absolute_error", is_variant=True),
    Entry(
        "cart.random_thresholds",
        _with_randomised_tree,
        lambda X, y, w, _: _grow_randomised(X, y, w).values[:, 0],
        _leaf_means,
    ),
    Entry(
        "cart.random_thresholds.absolute_error",
        _with_random_medians,
        lambda X, y, w, _: _grow_random_medians(X, y, w).values[:, 0],
        _leaf_medians,
        is_variant=True,
    ),
    Entry(
        "cart.ranks",
        _with_close_values,
        lambda X: encode(X, {}, Limits(), n_jobs=2).source.unpacked(),
        reference.ranks,
    ),
    Entry("cart.predictor", _with_ensemble, _predict_ensemble, _reference_ensemble),
    Entry(
        "cart.sparse_predictor",
        _with_sparse_ensemble,
        lambda X, trees: _predict_ensemble(sparse.csr_array(X), trees),
        _reference_ensemble,
    ),
    Entry(
        "multiway",
        _sampler("entropy", n_categorical=1),
        _c45,
        lambda X, y, w: reference.c45(X, y, w, np.ones(len(X)), DEPTH, [0]),
    ),
    Entry("pruning", _with_full_tree, _pruned_costs, _min_costs),
    Entry(
        "cart.inexact_splits",
        _with_moved_thresholds,
        inexact_splits,
        lambda tree, left_out: reference.inexact_splits(
            tree.packed_splits, tree.thresholds, left_out
        ),
    ),
    Entry(
        "bootstrap",
        lambda rng, size, dtype: (rng.integers(size, size=size), size),
        draw_counts,
        lambda rows, n_samples: np.bincount(rows, minlength=n_samples),
    ),
    Entry(
        "oblique",
        _with_oblique_tree,
        lambda X, tree: oblique_leaves(Predictor([tree.binary]).linked, tree.directions, X),
        _reference_oblique_leaves,
    ),
]
