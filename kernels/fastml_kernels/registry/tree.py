"""Entries for growing, pruning and walking trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.reference import tree as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.tree import criteria, multiway, multiway_predictor, oblique, pruning, structure
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower, encode
from fastml_kernels.tree.grower_records import Limits
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import Tree

# Brute force is quadratic in the rows, and cubic for medians. Both limits are past the network's.
MOST_ROWS, MOST_FOR_MEDIANS = 700, 270
N_COLUMNS, N_CATEGORIES, DEPTH = 9, 5, 3
KINDS = {
    "gini": criteria.SQUARES,
    "entropy": criteria.ENTROPY,
    "squared_error": criteria.SQUARES,
    "absolute_error": criteria.MEDIANS,
}


def _sample(criterion: str, rows: Callable[..., Floats] = blobs, n_coded: int = 0) -> Any:
    """Return a maker of (X, y, weights). With category columns, X has gaps too."""

    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
        size = min(size, MOST_FOR_MEDIANS if criterion == "absolute_error" else MOST_ROWS)
        X = rows(random, size, 3 if criterion == "absolute_error" else N_COLUMNS, dtype)
        y = np.eye(3)[labels_of(random, X, 3)]
        if criterion.endswith("_error"):
            y = X[:, 1:2] + random.normal(size=(size, 1))
        X[:, :n_coded] = np.floor(X[:, :n_coded]) % N_CATEGORIES
        X[random.random(X.shape) < 0.1 * bool(n_coded)] = np.nan
        return X, y, random.uniform(0.5, 2, size)

    return sample


def _targets(criterion: str, y: Floats) -> Targets:
    if criterion.endswith("_error"):
        return Targets(y, np.empty(0, int), KINDS[criterion])
    return Targets(y.argmax(axis=1)[:, None].astype(float), np.array([3]), KINDS[criterion])


def _grown(
    criterion: str, X: Matrix, y: Floats, w: Floats, limits: Limits, n_coded: int = 0
) -> Tree:
    encoded = encode(X, dict.fromkeys(range(n_coded), N_CATEGORIES), limits)
    return Grower(encoded, _targets(criterion, y), limits).grow(w, 0).tree


def _cart(name: str, criterion: str, n_coded: int = 0, is_variant: bool = False) -> Entry:
    is_sparse = name.startswith("sparse")

    def driver(X: Floats, y: Floats, w: Floats) -> Floats:
        X = sparse.csr_array(X) if is_sparse else X
        return Predictor([_grown(criterion, X, y, w, Limits(DEPTH), n_coded)]).sums(X)

    return Entry(
        f"cart.{name}",
        _sample(criterion, mostly_zeros if is_sparse else blobs, n_coded),
        driver,
        lambda X, y, w: reference.cart(X, y, w, criterion, DEPTH, range(n_coded)),
        is_variant=is_variant,
    )


def _c45(X: Floats, y: Floats, w: Floats) -> Floats:
    encoded, choice = encode(X, {0: N_CATEGORIES}, Limits()), multiway.Choice(0.0, True, True)
    tree = multiway.grow_multiway(encoded, _targets("entropy", y), w, Limits(DEPTH), choice)
    return multiway_predictor.mixed_values(multiway_predictor.paths_of(tree), tree.nodes.values, X)


def _with_tree(random: np.random.Generator, size: int, dtype: Any) -> tuple[structure.Nodes, float]:
    X, y, w = _sample("gini")(random, size, dtype)
    tree = _grown("gini", X, y, w, Limits())
    return structure.unfold(tree, np.array([3])), random.uniform(0, 3) / len(tree.tests)


def _pruned_costs(whole: structure.Nodes, alpha: float) -> Floats:
    costs = whole.weights / whole.weights[0] * whole.impurities + alpha
    cuts = pruning.weakest_links(whole)[0] <= alpha, pruning.cheapest(whole, costs, 0 * costs)
    return np.array([costs[cut & structure.survivors(whole.parents, cut)].sum() for cut in cuts])


def _least_costs(whole: structure.Nodes, alpha: float) -> Floats:
    costs = whole.weights / whole.weights[0] * whole.impurities
    return np.full(2, reference.least_cost(whole.parents, costs, alpha))


def _with_planes(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X, y, w = _sample("gini")(random, size, dtype)
    encoded = encode(X, {}, Limits(), n_spare=oblique.MOST_DIRECTIONS)
    return X, *oblique.grow_oblique(encoded, _targets("gini", y), w, Limits(DEPTH), N_COLUMNS)


def _walk_by_hand(X: Floats, tree: Tree, planes: oblique.Planes) -> Floats:
    heights = ((X[:, planes.columns] - planes.centres) * planes.coefficients).sum(axis=2)
    return np.array(
        [reference.walk(tree.tests, tree.thresholds, x) for x in np.hstack([X, heights])]
    )


ENTRIES = [
    _cart("gini", "gini"),
    _cart("entropy", "entropy", is_variant=True),
    _cart("squared_error", "squared_error"),
    _cart("categories", "gini", 2),
    _cart("sparse", "squared_error"),
    _cart("absolute_error", "absolute_error", is_variant=True),
    _cart("sparse_absolute_error", "absolute_error", is_variant=True),
    Entry(
        "multiway",
        _sample("entropy", n_coded=1),
        _c45,
        lambda X, y, w: reference.c45(X, y, w, np.ones(len(X)), DEPTH, [0]),
    ),
    Entry("pruning", _with_tree, _pruned_costs, _least_costs),
    Entry(
        "oblique",
        _with_planes,
        lambda X, tree, planes: oblique.oblique_leaves(Predictor([tree]).links, planes, X),
        _walk_by_hand,
    ),
]
