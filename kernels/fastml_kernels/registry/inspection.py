"""Entries for the trees' predictions on permuted columns and on grids."""

import functools
from typing import Any

import numpy as np

from fastml_kernels.inspection import dependence, permutation
from fastml_kernels.reference import inspection as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.criteria import SQUARES, Targets
from fastml_kernels.tree.grower import Grower, encode
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.packing import category_code, category_split, split_missing_go_to_left
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.predictor_layout import N_CATEGORY_BITS
from fastml_kernels.tree.structure import LEAF, Tree
from fastml_kernels.tree.tree_sum import sum_of

N_CATEGORIES = N_CATEGORY_BITS + 8
N_GROUPS = 2
DEPTHS = (7, 3, 5, 1)
# Feature 0 is categorical. The last is never permuted or fixed.
PERMUTED = np.array([0, 1, 2])
# One numeric axis, whose points reach a leaf as an interval, and two axes, whose points don't.
AXES = (np.array([1]), np.array([2, 0]))


def _with_trees(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows with categories and missing values, orders of them, and trees of two outputs."""
    X = blobs(rng, size, 4, dtype)
    X[:, 0] = rng.integers(N_CATEGORIES, size=size)
    y = np.column_stack([np.sin(X).sum(axis=1), X[:, 1] > 0]).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    trees = []
    for depth in DEPTHS:
        encoded = encode(X, {0: N_CATEGORIES}, Limits(depth))
        grower = Grower(encoded, Targets(y, np.empty(0, int), SQUARES), Limits(depth))
        trees.append(grower.grow(rng.exponential(size=size), 0, n_threads=2).tree)
    orders = np.array([rng.permutation(size) for _ in range(1 + size % permutation.MAX_ORDERS)])
    return X, orders, trees


def _predict(trees: list[Tree], X: Floats) -> Floats:
    """Return the groups' sums by the plain predictor, which `cart.predictor` checks."""
    return np.hstack([Predictor(trees[group::N_GROUPS]).sums(X) for group in range(N_GROUPS)])


def _with_numeric_splits(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return the same with a small tree that has no category split, which is predicted anew."""
    X, orders, _ = _with_trees(rng, size, dtype)
    targets = Targets(rng.normal(size=(size, 1)), np.empty(0, int), SQUARES)
    grower = Grower(encode(X, {}, Limits(3)), targets, Limits(3))
    return X, orders, sum_of([grower.grow(np.ones(size), 0, n_threads=2).tree])


def _permuted(X: Floats, orders: Ints, trees: list[Tree]) -> Floats:
    return permutation.permuted_sums(sum_of(trees, N_GROUPS), X, PERMUTED, orders, n_jobs=2)


def _reference_permuted(X: Floats, orders: Ints, trees: list[Tree]) -> Floats:
    return reference.permuted_predictions(functools.partial(_predict, trees), X, PERMUTED, orders)


def _points(X: Floats, features: Ints) -> Floats:
    points = X[:20, features].astype(float)
    return points[points[:, 0].argsort()]


def _row_fractions(orders: Ints) -> Floats:
    return (1 + orders[0]) / (1 + orders[0]).sum()


def _brute(X: Floats, orders: Ints, trees: list[Tree]) -> tuple[Floats, ...]:
    model, fractions = sum_of(trees, N_GROUPS), _row_fractions(orders)
    results = []
    for features in AXES:
        points = _points(X, features)
        grid = dependence.grid_of(features, points, X.shape[1])
        curves = np.empty((model.n_sums, len(X), len(points)))
        mean = dependence.mean_responses(model, X, grid, fractions, np.tanh, curves, n_jobs=2)
        results += [curves, mean, dependence.mean_sums(model, X, grid, fractions, n_jobs=2)]
    return tuple(results)


def _reference_brute(X: Floats, orders: Ints, trees: list[Tree]) -> tuple[Floats, ...]:
    predict, fractions = functools.partial(_predict, trees), _row_fractions(orders)
    results = []
    for features in AXES:
        sums = reference.individual_dependence(predict, X, features, _points(X, features))
        results += [np.tanh(sums), fractions @ np.tanh(sums), fractions @ sums]
    return tuple(results)


def _recursion(X: Floats, _: Ints, trees: list[Tree]) -> tuple[Floats, ...]:
    grids = [dependence.grid_of(features, _points(X, features), X.shape[1]) for features in AXES]
    return tuple(dependence.recursion_sums(sum_of(trees, N_GROUPS), grid) for grid in grids)


def _recursion_at(tree: Tree, point: dict[int, float]) -> Floats:
    missing_go_to_left = split_missing_go_to_left(tree.packed_splits[tree.packed_splits != LEAF])
    listed = set(zip(category_split(tree.categories), category_code(tree.categories), strict=True))

    def goes_left(split: int, feature: int) -> bool | None:
        if feature not in point:
            return None
        x, threshold = point[feature], tree.thresholds[split]
        if np.isnan(x) or np.isnan(threshold):
            return missing_go_to_left[split] != ((split, x) in listed)
        return x <= threshold

    return reference.recursion(tree.packed_splits, tree.weights, tree.values, goes_left)


def _reference_recursion(X: Floats, _: Ints, trees: list[Tree]) -> tuple[Floats, ...]:
    results = []
    for features in AXES:
        points = [dict(zip(features, point, strict=True)) for point in _points(X, features)]
        by_tree = np.array([[_recursion_at(tree, point) for point in points] for tree in trees])
        by_group = [by_tree[group::N_GROUPS].sum(axis=0) for group in range(N_GROUPS)]
        results.append(np.hstack(by_group).T)
    return tuple(results)


ENTRIES = [
    Entry("inspection.permutation", _with_trees, _permuted, _reference_permuted, tolerance=0),
    Entry(
        "inspection.permutation_anew",
        _with_numeric_splits,
        lambda X, orders, model: permutation.permuted_sums(model, X, PERMUTED, orders),
        lambda X, orders, model: reference.permuted_predictions(
            model.predictor.sums, X, PERMUTED, orders
        ),
        tolerance=0,
    ),
    Entry("inspection.brute", _with_trees, _brute, _reference_brute),
    Entry("inspection.recursion", _with_trees, _recursion, _reference_recursion),
]
