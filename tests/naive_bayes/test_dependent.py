import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score

from fastml.naive_bayes import AODE, SPODE, TAN, CategoricalNB
from fastml_kernels.graphical.arborescence import maximum_spanning_arborescence
from fastml_kernels.reference import graphical as reference


def chain(n_rows=3000):
    """Return columns that each follow the one before in d → b → a → c, shifted by the class."""
    random = np.random.default_rng(0)
    y, columns = random.integers(2, size=n_rows), {"d": random.integers(3, size=n_rows)}
    for parent, child in ("db", "ba", "ac"):
        columns[child] = (columns[parent] + y + (random.random(n_rows) < 0.1)) % 3
    return pd.DataFrame(columns)[list("abcd")].astype(str), y


X, y = chain()


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_the_maximum_spanning_arborescence_is_found(seed, n):
    random = np.random.default_rng(seed)
    weights = np.where(random.random((n, n)) < 0.2, -np.inf, random.integers(-3, 9, (n, n)))
    root_weights = random.integers(-9, 2, n).astype(float)
    parents = maximum_spanning_arborescence(weights, root_weights)
    chosen = (
        np.where(parents[:, None] == np.arange(n), weights, -np.inf),
        np.where(parents < 0, root_weights, -np.inf),
    )
    best = reference.max_arborescence_weight(weights, root_weights)
    assert reference.max_arborescence_weight(*chosen) == best
    assert reference.chu_liu_edmonds(weights, root_weights) == best


def test_tan_finds_the_chain():
    model = TAN(root="d").fit(X, y)
    assert sorted(model.edges_) == [("a", "c"), ("b", "a"), ("d", "b")]
    expected = sum(np.mean(y == c) * mutual_info_score(X.a[y == c], X.d[y == c]) for c in (0, 1))
    assert model.mutual_information_[0, 3] == pytest.approx(expected)
    assert model.score(X, y) > 0.95 > 0.6 > CategoricalNB().fit(X, y).score(X, y)


def test_spode_chooses_the_column_that_all_depend_on():
    random = np.random.default_rng(1)
    parent = random.integers(3, size=len(y))
    rows = ((parent + y)[:, None] + (random.random((len(y), 5)) < 0.3)) % 3
    rows[:, 3] = parent
    model = SPODE().fit(rows, y)
    assert model.super_parent_ == 3
    assert model.cv_scores_[3] == pytest.approx(model.score(rows, y), abs=0.01)
    assert_allclose(model.predict_proba(rows), SPODE(3).fit(rows, y).predict_proba(rows))
    expected = cross_val_score(SPODE(1), rows, y, cv=KFold(3)).mean()
    assert SPODE(cv=KFold(3)).fit(rows, y).cv_scores_[1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="each row once"):
        SPODE(cv=ShuffleSplit(random_state=0)).fit(rows, y)


@pytest.mark.parametrize("model", [SPODE("b"), TAN()])
@pytest.mark.parametrize("column", "abcd")
def test_a_missing_value_is_summed_out(model, column):
    model.fit(X, y)
    each = [model.predict_joint_log_proba(X[:50].assign(**{column: value})) for value in "012"]
    for unknown in (None, "new"):
        found = model.predict_joint_log_proba(X[:50].assign(**{column: unknown}))
        assert_allclose(found, special.logsumexp(each, axis=0))


def test_aode_averages_the_spodes_of_frequent_values():
    counts = X.apply(lambda column: column.map(column.value_counts()))[:50].to_numpy()
    is_parent = counts >= (min_count := np.median(counts))
    spodes = [np.exp(SPODE(c).fit(X, y).predict_joint_log_proba(X[:50])) for c in X]
    naive = np.exp(CategoricalNB(prior_alpha=1).fit(X, y).predict_joint_log_proba(X[:50]))
    total, n = np.einsum("jic,ij->ic", spodes, is_parent), is_parent.sum(axis=1, keepdims=True)
    assert n.min() == 0 < n.max()
    found = np.exp(AODE(min_count).fit(X, y).predict_joint_log_proba(X[:50]))
    assert_allclose(found, np.where(n > 0, total / np.maximum(n, 1), naive))


@pytest.mark.parametrize("kind", [SPODE, AODE, TAN])
def test_numeric_columns_are_binned_by_rank(kind):
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    labels = rows[:, 0] * rows[:, 1] > 0
    same_folds = {"random_state": 0} if kind is SPODE else {}
    model = kind(**same_folds).fit(rows, labels)
    assert model.score(rows, labels) > 0.95
    stretched = kind(**same_folds).fit(np.exp(rows), labels)
    assert_allclose(stretched.predict_proba(np.exp(rows)), model.predict_proba(rows))


@pytest.mark.parametrize("kind", [SPODE, AODE, TAN])
def test_empty_and_constant_columns_change_nothing_much(kind):
    rows = X.assign(empty=pd.Categorical([None] * len(X)), lost=np.nan, constant=1.0)
    assert kind(alpha=0).fit(rows, y).score(rows, y) > 0.85


def test_bad_input():
    with pytest.raises(ValueError, match="super_parent is 'e'"):
        SPODE("e").fit(X, y)
    with pytest.raises(ValueError, match="root is 4"):
        TAN(4).fit(X, y)
    with pytest.raises(ValueError, match="GiB"):
        AODE(categorical_features="all").fit(np.arange(9e4).reshape(-1, 3), np.arange(30_000) % 2)
