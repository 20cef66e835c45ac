"""TreeSHAP's kernels on built trees: deep ones, wide ones, and every way to cut the work."""

import decimal
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml_kernels.reference import shap as reference
from fastml_kernels.registry.shap import chain, nested, random_rows, random_tree
from fastml_kernels.runtime.capacity import NotEnoughMemoryError
from fastml_kernels.shap import driver, interventional, path_dependent
from fastml_kernels.shap.driver import tree_shap
from fastml_kernels.tree.tree_sum import sum_of

each_method = pytest.mark.parametrize("n_background", [0, 23], ids=["paths", "background"])
each_order = pytest.mark.parametrize("interactions", [False, True], ids=["values", "pairs"])


def by_recursion(root, x, background_row=None):
    with decimal.localcontext(prec=80):
        phi = reference.tree_shap(root, x, background_row)
    return np.array([np.ravel(phi.get(j, 0))[0] for j in range(len(x))], float)


def in_decimals(tree):
    weights = np.array([decimal.Decimal(weight) for weight in tree.weights])
    values = np.array([decimal.Decimal(value) for value in tree.values[:, 0]])
    return nested(tree._replace(weights=weights, values=values))


def test_the_papers_recursion_agrees_with_listing_subsets(random):
    root, X = nested(random_tree(random, 20)), random_rows(random, 6)
    listed = reference.shapley_values(functools.partial(reference.expected_output, root, X), 4)
    assert_allclose([by_recursion(root, x) for x in X], listed[:, :, 0], atol=1e-13)

    predict = functools.partial(reference.expected_output, root, known=frozenset(range(4)))
    game = functools.partial(reference.intervened_output, predict, X, X[:1])
    listed = reference.shapley_values(game, 4)
    assert_allclose([by_recursion(root, x, X[0]) for x in X], listed[:, :, 0], atol=1e-13)


def test_a_path_of_64_features_agrees_with_80_digits(random):
    tree = chain(random, range(64))
    x = np.where(np.arange(64) == 61, 1.0, -1.0)
    exact = by_recursion(in_decimals(tree), x)
    assert abs(by_recursion(nested(tree), x) - exact).max() > 1e-6  # the recursion, in floats
    assert_allclose(tree_shap(sum_of([tree]), x[None]).values[0, :, 0], exact, atol=1e-13, rtol=0)


@pytest.mark.parametrize("depth", [60, 150, 600])
@each_method
def test_values_add_up_at_any_depth(random, depth, n_background):
    model = sum_of([chain(random, random.integers(depth, size=depth))])
    rows = np.where(random.random((40 + n_background, depth)) < 1.5 / depth, 1.0, -1.0)
    X, background = rows[:40], rows[40:] if n_background else None
    values, base_values = tree_shap(model, X, background)
    assert_allclose(values.sum(axis=1) + base_values, model.predictor.sums(X), atol=1e-11, rtol=0)


def test_patterns_of_several_words_agree_with_80_digits(random):
    tree = chain(random, [*range(70), 3, 66, 69, 64])
    rows = np.full((5, 70), -1.0)
    for row, ones in zip(rows, ([2, 66], [69], [5, 64], [65, 66], []), strict=True):
        row[ones] = 1
    X, background, root = rows[:2], rows[2:], in_decimals(tree)
    exact = [np.mean([by_recursion(root, x, b) for b in background], axis=0) for x in X]
    assert_allclose(tree_shap(sum_of([tree]), X, background).values[:, :, 0], exact, atol=1e-13)


def test_paths_of_more_features_than_a_vector_and_many_groups(random):
    """The background has over 64 patterns, and the mean over its rows is that of their own."""
    model = sum_of([chain(random, random.permutation(24) % 11)])
    X, background = np.split(random.normal(size=(170, 11)) - 0.7, [20])
    for interactions in (False, True):
        each = [tree_shap(model, X, b[None], interactions=interactions).values for b in background]
        together = tree_shap(model, X, background, interactions=interactions).values
        assert_allclose(together, np.mean(each, axis=0), atol=1e-12)


@each_method
def test_interactions_on_paths_of_nine_features(random, n_background):
    tree = chain(random, [*range(9), 4, 8])
    X, background = np.split(random.normal(size=(4 + n_background, 9)) - 1, [4])
    model = sum_of([tree])
    game = functools.partial(reference.expected_output, nested(tree), X)
    if n_background:
        game = functools.partial(reference.intervened_output, model.predictor.sums, X, background)
    found = tree_shap(model, X, background if n_background else None, interactions=True)
    assert_allclose(found.values, reference.interaction_values(game, 9), atol=1e-12)


@pytest.fixture
def problem(random, n_background):
    model = sum_of([random_tree(random, n_splits, 6) for n_splits in (30, 9, 0, 25, 40, 3)])
    background = random_rows(random, n_background, 6) if n_background else None
    return model, random_rows(random, 301, 6), background


@each_method
@each_order
def test_small_blocks_give_the_same_values(problem, interactions, monkeypatch):
    expected = tree_shap(*problem, interactions=interactions)
    for name in ("PART_SPLITS", "PART_SPLITS_WITH_BACKGROUND", "TASK_BYTES"):
        monkeypatch.setattr(driver, name, 2**13 if name == "TASK_BYTES" else 35)
    for module in (path_dependent, interventional):
        monkeypatch.setattr(module, "WORKSPACE_BYTES", 1)
        monkeypatch.setattr(module, "WORK_PER_CALL", 10_000)
    found = tree_shap(*problem, interactions=interactions)
    assert_allclose(found.values, expected.values, atol=1e-13)
    assert_allclose(found.base_values, expected.base_values, atol=1e-13)


@each_method
@each_order
def test_a_row_has_the_same_bits_for_any_threads_and_alone(problem, interactions, monkeypatch):
    model, X, background = problem
    monkeypatch.setattr(driver, "SPLIT_COST", 10**6)
    monkeypatch.setattr(driver, "PART_SPLITS", 35)
    explain = functools.partial(tree_shap, model, background=background, interactions=interactions)
    expected = explain(X, n_jobs=1)
    for n_jobs in (2, 5):
        found = explain(X, n_jobs=n_jobs)
        assert_array_equal(found.values, expected.values)
        assert_array_equal(found.base_values, expected.base_values)
    assert_array_equal(explain(X[77:78]).values[0], expected.values[77])


@each_method
def test_sparse_rows_have_the_bits_of_dense_ones(problem):
    model, X, background = problem
    rows = [None if part is None else sparse.csr_array(part) for part in (X, background)]
    assert_array_equal(tree_shap(model, *rows).values, tree_shap(model, X, background).values)


def test_a_light_leaf_with_a_wild_value_spoils_no_other_digits(random):
    tree = chain(random, range(6))
    tree.weights[0], tree.values[0] = 1e-12, 1e12
    x = np.array([-1.0, -1, -1, -1, -1, 1])
    found = tree_shap(sum_of([tree]), x[None]).values[0, :, 0]
    assert_allclose(found, by_recursion(in_decimals(tree), x), atol=1e-12)


def test_a_result_that_cannot_fit_is_refused(random):
    X = sparse.csr_array((1000, 10**6))
    with pytest.raises(NotEnoughMemoryError, match="fewer rows"):
        tree_shap(sum_of([chain(random, [0])]), X, interactions=True)
