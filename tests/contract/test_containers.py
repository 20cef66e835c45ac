"""Any ordinary container gives the same result, and is neither changed nor copied whole."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from fastml import tree
from tests.estimators import answers, assert_same, for_each, has_twin, sample, takes_weights

pytestmark = pytest.mark.sweep


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def with_duplicate_entries(X):
    halves = sparse.csr_array(np.hstack([X, X])[:, ::-1] / 2)
    columns = X.shape[1] - 1 - halves.indices % X.shape[1]
    return sparse.csr_array((halves.data, columns, halves.indptr), X.shape)


def with_long_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


DENSE = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x").astype({"x0": int, "x1": "float32"}),
    "pandas nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "pandas arrow": lambda X: pd.DataFrame(X).astype("float64[pyarrow]"),
    "pandas of mixed names": lambda X: pd.DataFrame(X).rename(columns={1: "size"}),
    "polars": pl.DataFrame,
    **{d: lambda X, d=d: X.astype(d) for d in ("int64", "uint8", "float16", "longdouble", "O")},
}
SPARSE = {
    "csr matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo of integers": lambda X: sparse.coo_array(X.astype(np.int16)),
    "lil": sparse.lil_array,
    "duplicate entries": with_duplicate_entries,
    "long indices": with_long_indices,
}
takes_sparse = for_each(lambda case: get_tags(case.estimator).input_tags.sparse)


def fit_and_answer(case, X, y):
    return answers(case.new().fit(X, y), X)


@for_each()
@pytest.mark.parametrize("container", DENSE)
def test_dense_containers(case, container):
    X, y = sample(case)
    assert_same(fit_and_answer(case, DENSE[container](X), y), fit_and_answer(case, X, y))


@for_each()
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_float32(case, dtype):
    X, y = sample(case)
    assert_same(
        fit_and_answer(case, X.astype(dtype), y),
        fit_and_answer(case, X, y),
        1e-5 if case.narrows else 1e-6,
    )


# Its output is sparse, which no frame holds. scikit-learn's refuses too.
@for_each(lambda case: case.name != "KNeighborsTransformer")
def test_frames_as_the_output_of_transformers_change_no_answer(case):
    X, y = sample(case)
    with sklearn.config_context(transform_output="pandas"):
        found = {name: np.asarray(answer) for name, answer in fit_and_answer(case, X, y).items()}
    assert_same(found, fit_and_answer(case, X, y))


@for_each()
def test_memory_map(case, tmp_path):
    X, y = sample(case)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same(fit_and_answer(case, mapped, y), fit_and_answer(case, X, y))


@takes_sparse
@pytest.mark.parametrize("container", SPARSE)
def test_sparse_containers(case, container):
    case = case._replace(estimator=case.new(**case.for_sparse or {}))
    X, y = sample(case)
    X[X < 35] = 0
    given, expected = SPARSE[container](X), fit_and_answer(case, X, y)
    assert_same(fit_and_answer(case, given, y), expected, 1e-9)
    assert_same(answers(case.new().fit(given, y), X), expected, 1e-9)
    assert_same(answers(case.new().fit(X, y), given), expected, 1e-9)
    assert given.nnz == SPARSE[container](X).nnz


@for_each(lambda case: is_classifier(case.estimator))
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_text_labels(case, container):
    X, y = sample(case)
    names = np.array(["01", "1", "été"])
    found = case.new().fit(X, container(names[y].tolist())).predict(X)
    assert found.tolist() == names[case.new().fit(X, y).predict(X)].tolist()


@for_each(takes_weights)
@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, np.uint8, np.float32])
def test_weight_containers(case, container):
    X, y = sample(case)
    weights = np.arange(len(X)) % 4
    found = case.new().fit(X, y, sample_weight=container(weights))
    expected = case.new().fit(X, y, sample_weight=weights.astype(float))
    assert_same(answers(found, X), answers(expected, X))


def peak_of_fit(model, X, y):
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_fits_within(n_bytes, case, X, y):
    """Check the most bytes in use, but for the cache that a kernel machine is allowed."""
    model = case.new(**{"cache_size": 1} if hasattr(case.estimator, "cache_size") else {})
    # Compiling allocates too. A few rows compile most kernels, and a first whole fit the rest.
    model.fit(X[:100], y[:100])
    if peak_of_fit(model, X, y) >= n_bytes:
        assert peak_of_fit(model, X, y) < n_bytes


@for_each(in_full=has_twin)
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.full)])
def test_input_is_neither_copied_nor_changed(case, dtype):
    X, y = sample(case, 12_000, 400 * 12_000 // min(12_000, case.most_rows))
    X = X.astype(dtype)
    before = X.copy()
    allowed = X.nbytes + (8 * case.keeps_rows + 4 * case.ranks_rows) * X.size
    assert_fits_within(allowed, case, X, y)
    np.testing.assert_array_equal(X, before)


@takes_sparse
def test_sparse_input_is_not_made_dense(case):
    y = sample(case, 3000)[1]
    X = sparse.random_array((len(y), 20_000), density=5e-4, format="csr", rng=0)
    X.data = case.legal(X.data)
    if case.new().get_params().get("max_depth", 0) is None:  # on noise, nearly a level for each row
        case = case._replace(estimator=case.new(max_depth=30))
    if case.name == "RidgeCV":  # leaving out one row takes the rows' whole Gram matrix
        case = case._replace(estimator=case.new(cv=2))
    if case.name.startswith("Bagging"):
        member = getattr(tree, case.name.replace("Bagging", "DecisionTree"))(max_depth=30)
        case = case._replace(estimator=case.new(estimator=member))
    assert_fits_within(X.shape[0] * X.shape[1], case, X, y)
