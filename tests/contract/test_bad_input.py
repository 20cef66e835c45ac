"""Bad input gets an error that names its cause, and the fitted model is left as it was."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils._param_validation import generate_invalid_param_val, make_constraint

from fastml_kernels.runtime import capacity
from tests.estimators import answers, assert_same, for_each, sample, takes_weights

pytestmark = pytest.mark.sweep

supervised = for_each(lambda case: get_tags(case.estimator).target_tags.required)


def with_value(X, value):
    X = X.astype(object if isinstance(value, str) else float)
    X[7, 3] = value
    return X


def named(X):
    return pd.DataFrame(X, columns=["a", "b", "c", "price", "e"])


def with_wild_index(X):
    X = sparse.csr_array(X)
    X.indices[-1] = 10**6
    return X


BAD_ROWS = {
    "NaN": (lambda X: with_value(X, np.nan), "NaN, first in column 3, row 7"),
    "infinity": (lambda X: with_value(X, -np.inf), "infinity.* column 3, row 7"),
    "masked": (lambda X: np.ma.masked_invalid(with_value(X, np.nan)), "NaN, first in column 3"),
    "sparse NaN": (lambda X: sparse.csc_array(with_value(X, np.nan)), "column 3, row 7"),
    "text": (lambda X: with_value(X, "n/a"), "column 3 holds text, such as 'n/a'"),
    "text in a list": (lambda X: with_value(X, "12").tolist(), "column 3 holds text"),
    "complex": (lambda X: X + 1j, "Complex"),
    "no rows": (lambda X: X[:0], "0 sample"),
    "no columns": (lambda X: X[:, :0], "0 feature"),
    "one dimension": (lambda X: X[:, 0], "2D"),
    "three dimensions": (lambda X: X[:, :, None], "dim 3"),
    "overflowing squares": (lambda X: X * 1e200, "too large|not a count"),
    "wild sparse index": (with_wild_index, "indices"),
}
BAD_FRAMES = {
    "NaN": lambda X: named(with_value(X, np.nan)),
    "NA": lambda X: named(with_value(X, np.nan)).astype("Int64"),
    "null": lambda X: pl.from_pandas(named(with_value(X, np.nan))),
    "text": lambda X: named(X).assign(price="cheap"),
    "stray text": lambda X: named(with_value(X, "n/a")),
    "dates": lambda X: named(X).assign(price=pd.Timestamp("2020-01-01")),
}


def skip_if_legal(case, fault, legal_in_raw_tables):
    if get_tags(case.estimator).input_tags.allow_nan and fault in legal_in_raw_tables:
        pytest.skip("It takes missing values, categories and values of any size.")
    if case.name.endswith("Encoder") and fault in ("text", "text in a list", "dates"):
        pytest.skip("Any value may be a category.")
    if fault == "infinity" and hasattr(case.estimator, "max_bins"):
        pytest.skip("An infinity has a bin like another value.")
    if fault == "infinity" and case.name == "HDBSCAN":
        pytest.skip("Such a row has a label of its own.")
    if fault == "infinity" and case.name == "IsolationForest":
        pytest.skip("It is the most extreme value.")
    if "sparse" in fault and not get_tags(case.estimator).input_tags.sparse:
        pytest.skip("It takes no sparse rows.")


@for_each()
@pytest.mark.parametrize("fault", BAD_ROWS)
def test_bad_rows(case, fault):
    skip_if_legal(case, fault, ("NaN", "masked", "sparse NaN", "overflowing squares"))
    (spoil, message), (X, y) = BAD_ROWS[fault], sample(case)
    model = case.new().fit(X, y)
    before = answers(model, X)
    with pytest.raises(ValueError, match=message):
        model.fit(spoil(X), y)
    if case.predicts:
        with pytest.raises(ValueError, match=message):
            answers(model, spoil(X))
    assert_same(answers(model, X), before)


@for_each()
@pytest.mark.parametrize("fault", BAD_FRAMES)
def test_a_frames_column_is_named(case, fault):
    skip_if_legal(case, fault, ("NaN", "NA", "null", "text"))
    X, y = sample(case)
    with pytest.raises(ValueError, match="column 'price'"):
        case.new().fit(BAD_FRAMES[fault](X), y)


@for_each(lambda case: case.predicts)
def test_other_columns(case):
    X, y = sample(case)
    with pytest.raises(ValueError, match=r"4 features, but .* 5"):
        answers(case.new().fit(X, y), X[:, :4])
    with pytest.raises(ValueError, match="same order"):
        answers(case.new().fit(named(X), y), named(X).iloc[:, ::-1])


@supervised
def test_bad_targets(case):
    X, y = sample(case)
    faults = [(y[1:], "inconsistent"), (np.append(y[1:], np.nan), "NaN"), (None, "requires y")]
    if is_classifier(case.estimator):
        faults += [(y + 0.5, "continuous"), (["a", None] * 45, "missing labels")]
    for targets, message in faults:
        with pytest.raises(ValueError, match=message):
            case.new().fit(X, targets)


@supervised
def test_masked_targets(case):
    X, y = sample(case)
    with pytest.raises(ValueError, match="masked values, first in row 7"):
        case.new().fit(X, np.ma.array(y, mask=np.arange(len(y)) == 7))


@for_each(lambda case: is_classifier(case.estimator))
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_ids_as_labels_fit_in_memory_or_are_refused_first(case, monkeypatch):
    # A number for each pair of rows takes 32 MB. A refusal counts only the largest arrays.
    X, limit = sample(case._replace(most_rows=2000), 2000)[0], 4 << 20
    case.new().fit(*sample(case))  # compiling allocates too
    monkeypatch.setattr(capacity, "memory_limit", lambda: limit)
    tracemalloc.start()
    try:
        with suppress(ValueError):
            case.new().fit(X, np.arange(len(X)))
        assert tracemalloc.get_traced_memory()[1] < 4 * limit
    finally:
        tracemalloc.stop()


@for_each(takes_weights)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1] * 89 + [-1], "Negative.*row 89"),
        ([0] * 90, "zero"),
        ([1] * 89 + [np.nan], "NaN"),
        ([1] * 89, "shape"),
        ([1e308] * 90, "not finite"),
    ],
)
def test_bad_weights(case, weights, message):
    with pytest.raises(ValueError, match=message):
        case.new().fit(*sample(case), sample_weight=weights)


@for_each()
def test_every_parameter_has_a_rule(case):
    for name in case.estimator.get_params(deep=False):
        if name == "fill_value":  # any object may fill a column of objects
            continue
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            case.new(**{name: object()}).fit(*sample(case))


@for_each(lambda case: case.peer)
def test_values_outside_the_peers_range(case):
    for name, constraints in case.peer._parameter_constraints.items():
        if constraints == "no_validation":
            continue
        for constraint in map(make_constraint, constraints):
            try:
                value = generate_invalid_param_val(constraint)
            except NotImplementedError:
                continue
            with pytest.raises(ValueError, match=f"'{name}' parameter"):
                case.new(**{name: value}).fit(*sample(case))
