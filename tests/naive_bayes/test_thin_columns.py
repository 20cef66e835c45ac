"""Columns that are nearly empty, or have many categories, beside ordinary ones."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import mutual_info_score

from fastml.naive_bayes import AODE, SPODE, TAN, CategoricalNB, GaussianNB, MixedNB
from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.naive_bayes import chow_liu, pairs
from fastml_kernels.reference import data as reference

N, TRAIN, TEST = 3000, slice(1500), slice(1500, None)
RANDOM = np.random.default_rng(3)
y = RANDOM.choice(3, N, p=[0.6, 0.3, 0.1])
X = pd.DataFrame(RANDOM.normal(size=(N, 4)) + 1.5 * np.eye(4)[y], columns=list("abcd"))


def categories(n_values, missing=0.0):
    column = pd.Series(RANDOM.integers(n_values, size=N), dtype="category")
    return column.mask(RANDOM.random(N) < missing)


NOISE = {
    "nearly empty": categories(5, 0.97),
    "nearly empty numbers": pd.Series(RANDOM.random(N)).mask(RANDOM.random(N) < 0.95),
    "known where a is high": categories(4).mask(X.a < X.a.quantile(0.8)),
    "unique": pd.Categorical(range(N)),
    "repeated ids": categories(400),
    "nearly empty ids": categories(400, 0.97),
    "empty text": pd.Series([None] * N, dtype="string"),
}


def accuracy(model, rows):
    return model.fit(rows[TRAIN], y[TRAIN]).score(rows[TEST], y[TEST])


@pytest.mark.parametrize("model", [TAN(), SPODE(random_state=0), SPODE(0), AODE()], ids=repr)
@pytest.mark.parametrize("kind", NOISE)
def test_noise_costs_no_accuracy(model, kind):
    rows, model = X.assign(noise=NOISE[kind])[["noise", *X]], clone(model)
    assert accuracy(model, X) - 0.015 < accuracy(model, rows)
    if getattr(model, "super_parent", None) is None:
        assert "noise" not in dict(getattr(model, "edges_", []))
    assert_allclose(
        pickle.loads(pickle.dumps(model)).predict_proba(rows), model.predict_proba(rows)
    )


@pytest.mark.parametrize("model", [TAN(), SPODE(random_state=0), AODE()], ids=repr)
@pytest.mark.parametrize(("n_values", "missing"), [(100, 0), (2, 0.6)])
def test_such_a_column_is_still_the_parent_where_it_tells(model, n_values, missing):
    random = np.random.default_rng(0)
    key, flag = random.integers(n_values, size=N), random.integers(2, size=N)
    is_known, labels = random.random(N) >= missing, (key + flag) % 2
    rows = pd.DataFrame({"key": pd.Series(key, dtype="category").where(is_known), "flag": flag})
    right = clone(model).fit(rows[TRAIN], labels[TRAIN]).predict(rows) == labels
    assert right[TEST][is_known[TEST]].mean() > 0.97


@pytest.mark.parametrize(("model", "n_wide"), [(AODE(), 1), (SPODE(), 1), (TAN(), 2)], ids=repr)
def test_many_categories_take_no_square_of_memory(model, n_wide):
    rows = X[["a"]].assign(**dict.fromkeys("uv"[:n_wide], NOISE["unique"]))
    model.fit(rows[:50], y[:50])
    tracemalloc.start()
    model.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * N**2


def test_a_table_that_cannot_fit_is_refused():
    ids = np.arange(2e5).reshape(-1, 2)
    with pytest.raises(ValueError, match="against its parent needs"):
        SPODE(0, categorical_features="all").fit(ids, np.arange(len(ids)) % 2)


def test_wide_columns_are_counted_and_compared_like_the_others(random):
    sizes = np.array([300, 3, 270, 2])
    codes = random.integers([-1, -1, -1, 0], sizes, (2000, 4)).astype(np.int32)
    counter, weights = ContingencyCounter(codes, sizes), np.ones(len(codes))
    square = pairs.join_parent_tables(pairs.count_parent_tables(counter, None))
    found = chow_liu.conditional_mutual_information(counter, None).mutual_information
    for i, j in np.ndindex(3, 3):
        rows, columns = (slice(*counter.offsets[v : v + 2]) for v in (i, j))
        assert_allclose(
            square[:, rows, columns], reference.contingency_table(codes, sizes, weights, [3, i, j])
        )
        both = codes[(codes[:, [i, j]] >= 0).all(axis=1)]
        classes = [both[both[:, 3] == c] for c in range(2)]
        total = sum(len(own) * mutual_info_score(own[:, i], own[:, j]) for own in classes)
        assert found[i, j] == pytest.approx(0 if i == j else total / len(both))


def test_rare_values_that_a_sample_misses_have_bins():
    rows = np.zeros((800_000, 4), np.float32)
    rows[:, 2:] = np.nan
    rows[[5, 6, 7, 8, 9, 10], [0, 1, 2, 2, 3, 3]] = [1, 1, 1, 2, 1, 2]
    model = TAN().fit(rows, np.arange(len(rows)) % 2)
    assert [len(edges) for edges in model.bin_edges_] == [2, 2, 2, 2]


def test_an_outlier_in_one_class_does_not_blur_the_others():
    labels = np.arange(N) % 3
    rows = np.random.default_rng(0).normal(size=(N, 1)) + 6 * (labels == 1)[:, None]
    rows[2] = 1e9
    assert_allclose(GaussianNB().fit(rows, labels).var_[:2], 1, atol=0.1)


@pytest.mark.parametrize("kind", [CategoricalNB, MixedNB])
@pytest.mark.parametrize(
    "values",
    [
        [2**60 + 3, 2**60 + 1, 2**60 + 2, 2**60],
        pd.to_datetime(["2024-04-01", "2024-02-01", "2024-03-01", "2024-01-01"]),
        pd.to_timedelta([4, 2, 3, 1], "ns"),
        [0.4, 0.2, 0.3, 0.1],
    ],
)
def test_batches_bring_new_categories(kind, values):
    places = np.arange(40) // 10
    rows = pd.DataFrame({"key": pd.Categorical(values)[places], "flag": 1.0})
    rows["note"] = pd.array([None] * 20 + ["late"] * 20, "string")
    model = kind().partial_fit(rows[:20], places[:20] % 2, [0, 1])
    model = pickle.loads(pickle.dumps(model)).partial_fit(rows[20:], places[20:] % 2)
    plain = rows.assign(key=np.asarray(rows.key, "f4" if values[0] == 0.4 else None))
    assert_allclose(model.predict_proba(plain), kind().fit(rows, places % 2).predict_proba(rows))
    assert model.score(plain, places % 2) == 1
