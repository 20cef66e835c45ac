"""Entries for TreeSHAP."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.reference import shap as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.shap.driver import tree_shap
from fastml_kernels.tree.packing import pack_category, pack_split
from fastml_kernels.tree.structure import LEAF, Tree
from fastml_kernels.tree.tree_sum import sum_of

# The last feature is categorical, with more categories than a split has bits.
N_FEATURES, N_CATEGORIES = 4, 40
N_BACKGROUND = 5
# The features on one path: more than a word has bits, and too many to list their subsets.
LONG_PATH = 70


def random_tree(rng: np.random.Generator, n_splits: int, n_features: int = N_FEATURES) -> Tree:
    """Return a tree of any shape, with two outputs, of which the second is mostly zero."""
    is_split = [False]
    for _ in range(n_splits):
        leaf = rng.choice(np.flatnonzero(np.logical_not(is_split)))
        is_split[leaf : leaf + 1] = True, False, False
    features = rng.integers(n_features, size=n_splits)
    packed_splits = np.full(len(is_split), LEAF, np.int32)
    packed_splits[is_split] = pack_split(features, rng.integers(2, size=n_splits))
    is_categorical = features == n_features - 1
    is_listed = is_categorical[:, None] & (rng.random((n_splits, N_CATEGORIES)) < 0.4)
    values = rng.normal(size=(n_splits + 1, 2))
    values[rng.random(n_splits + 1) < 0.7, 1] = 0
    return Tree(
        packed_splits=packed_splits,
        impurities=np.zeros(len(is_split)),
        thresholds=np.where(is_categorical, np.nan, rng.normal(size=n_splits).round(1)),
        categories=pack_category(*np.nonzero(is_listed)),
        sizes=np.ones(n_splits + 1, np.int32),
        weights=rng.lognormal(size=n_splits + 1),
        values=values,
        inner_values=values[:0],
    )


def chain(rng: np.random.Generator, features: Any) -> Tree:
    """Return a tree that tests these features in turn, and sends values above zero to a leaf."""
    n_splits = len(features)
    values = rng.integers(-9, 10, size=(n_splits + 1, 1)).astype(float)
    return Tree(
        packed_splits=np.append(pack_split(np.array(features), 0), np.full(n_splits + 1, LEAF)),
        impurities=np.zeros(2 * n_splits + 1),
        thresholds=np.zeros(n_splits),
        categories=np.empty(0, int),
        sizes=np.ones(n_splits + 1, np.int32),
        weights=rng.integers(1, 30, size=n_splits + 1).astype(float),
        values=values,
        inner_values=values[:0],
    )


def random_rows(rng: np.random.Generator, n_rows: int, n_features: int = N_FEATURES) -> Floats:
    """Return rows with values at the thresholds, missing values and unseen categories."""
    X = rng.normal(size=(n_rows, n_features)).round(1)
    X[:, -1] = rng.integers(-1, N_CATEGORIES, size=n_rows)
    X[:, 1:][rng.random((n_rows, n_features - 1)) < 0.1] = np.nan
    return X


def nested(tree: Tree) -> reference.Node:
    """Return a tree as the reference takes it."""
    return reference.nested(
        tree.packed_splits, tree.thresholds, tree.categories, tree.weights, tree.values
    )


def _sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    trees = [random_tree(rng, n_splits) for n_splits in (12, 0, 1, 7)]
    return trees, random_rows(rng, size).astype(dtype)


def _with_background(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return *_sample(rng, size, dtype), random_rows(rng, N_BACKGROUND).astype(dtype)


def _explain(trees: list[Tree], X: Floats, background: Floats | None = None) -> tuple[Floats, ...]:
    model = sum_of(trees)
    return *tree_shap(model, X, background), *tree_shap(model, X, background, interactions=True)


def _by_subsets(
    trees: list[Tree], X: Floats, background: Floats | None = None
) -> tuple[Floats, ...]:
    roots = [nested(tree) for tree in trees]

    def output(rows: Floats, known: frozenset[int] = frozenset(range(N_FEATURES))) -> Floats:
        outputs = [reference.expected_output(root, rows.astype(float), known) for root in roots]
        return np.sum(outputs, axis=0)

    game: Callable[[frozenset[int]], Floats] = functools.partial(output, X)
    if background is not None:
        game = functools.partial(reference.intervened_output, output, X, background)
    game = functools.cache(game)
    base_values = game(frozenset())[0]
    values = reference.shapley_values(game, N_FEATURES)
    return values, base_values, reference.interaction_values(game, N_FEATURES), base_values


def _with_long_path(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Tree, Floats]:
    tree = chain(rng, [*range(LONG_PATH), 3, LONG_PATH - 2])
    return tree, (rng.normal(size=(size, LONG_PATH)) - 2).astype(dtype)


def _sums_of_values(tree: Tree, X: Floats) -> tuple[Floats, ...]:
    results = [tree_shap(sum_of([tree]), X, background) for background in (None, X[:100])]
    return tuple(values.sum(axis=1) + base_values for values, base_values in results)


def _outputs(tree: Tree, X: Floats) -> tuple[Floats, ...]:
    outputs = reference.expected_output(nested(tree), X, frozenset(range(LONG_PATH)))
    return outputs, outputs


ENTRIES = [
    Entry("shap.path_dependent", _sample, _explain, _by_subsets),
    Entry("shap.interventional", _with_background, _explain, _by_subsets),
    Entry("shap.long_path", _with_long_path, _sums_of_values, _outputs),
]
