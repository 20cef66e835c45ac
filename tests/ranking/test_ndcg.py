import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as theirs

from fastml.metrics import ndcg_score
from fastml_kernels.ranking import queries
from fastml_kernels.reference import ranking as reference

GAINS, SCORES, QUERY = [1, 0, 0, 2, 1, 3], [5, 1, 4, 2, 3, 0], np.array([0, 1, 0, 1, 1, 2])
IDS = 2**62 + QUERY
NAMES = np.array(["01", "1", "été"])[QUERY]


@pytest.mark.parametrize("k", [None, 1, 7, 1000])
@pytest.mark.parametrize("n_documents", [2, 17, 128, 129, 700])
def test_it_is_the_peers(n_documents, k, random):
    gains = random.integers(4, size=(9, n_documents)) * (np.arange(9) > 0)[:, None]
    scores = random.normal(size=gains.shape)
    for options in ({}, {"ignore_ties": True}, {"sample_weight": np.arange(9) % 4}):
        expected = theirs.ndcg_score(gains, scores, k=k, **options)
        assert ndcg_score(gains, scores, k=k, **options) == pytest.approx(expected, rel=1e-12)
    expected = theirs.ndcg_score(gains, scores.round(1), k=k)
    assert ndcg_score(gains, scores.round(1), k=k) == pytest.approx(expected, rel=1e-12)


def test_ties_count_the_mean_over_their_orders_or_the_later_first():
    gains, scores = np.array([3, 0, 1, 2, 0]), np.array([1, 1, 2, 1, 0])
    by_order = [
        ndcg_score([gains[order]], [scores[order]], k=3, ignore_ties=True)
        for order in map(list, itertools.permutations(range(5)))
    ]
    assert ndcg_score([gains], [scores], k=3) == pytest.approx(np.mean(by_order))
    assert ndcg_score([[1, 0]], [[0, 0]], k=1, ignore_ties=True) == 0


def test_scattered_queries_with_weights(random, monkeypatch):
    monkeypatch.setattr(queries, "ROWS_PER_TASK", 50)
    monkeypatch.setattr(queries, "WORK_PER_CALL", 1)
    qid, gains, weights = random.integers([[30], [4], [3]], size=(3, 900))
    scores = random.normal(size=900).round(1)
    kept = (weights > 0) & (qid != 4)
    by_query = reference.ndcg(scores[kept], gains[kept], qid[kept], 5)
    expected = np.average(by_query, weights=pd.Series(weights[kept]).groupby(qid[kept]).mean())
    found = ndcg_score(gains, scores, k=5, sample_weight=weights * kept, qid=qid)
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "qid",
    [
        IDS,
        IDS.astype(object),
        [[-1, 2**64 - 1, 2**64 - 2][query] for query in QUERY],
        pd.Series(IDS, dtype="UInt64"),
        pd.DataFrame({"id": IDS}),
        pd.Index(IDS),
        pd.Categorical(IDS),
        pl.Series(IDS),
        QUERY / 2,
        QUERY.astype("M8[D]"),
        pd.Series(QUERY.astype("M8[ns]")).dt.tz_localize("UTC"),
        NAMES,
        NAMES.tolist(),
        NAMES.astype(np.dtypes.StringDType()),
        pd.Series(NAMES, dtype="string"),
        pd.Categorical(NAMES),
        pl.Series(NAMES),
        pl.Series(NAMES, dtype=pl.Categorical),
    ],
)
def test_ids_in_any_container(qid):
    assert ndcg_score(GAINS, SCORES, k=1, qid=qid) == pytest.approx(2.5 / 3)


def test_scores_beyond_float64_keep_their_order():
    assert ndcg_score([[0, 1]], [[2**62, 2**62 + 1]]) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qid": [2, 3, 1]}, r"each of the 6 rows.*\(3,\).*np.repeat"),
        ({"qid": 7}, "one value"),
        ({"qid": None}, "more than 1 document.*qid"),
        ({"qid": [*"aab", None, *"bb"]}, "missing values, first in row 3"),
        ({"qid": pd.array([1, 1, None, 2, 2, 2])}, "masked values, first in row 2"),
        ({"qid": pd.Series([1, 1, None, 2, 2, 2], dtype="Int64")}, "missing values.*row 2"),
        ({"qid": [1, "1", 1, 2, 2, 2]}, "several types"),
        ({"qid": IDS.astype(float)}, "float64, which cannot tell"),
        ({"qid": np.float32(2**25 + QUERY)}, "float32, which cannot tell"),
        ({"y_true": [1, 0, -1, 2, 1, 3]}, "negative y_true values.*row 2"),
        ({"y_true": [1e308] * 6}, "too large"),
        ({"y_true": [np.inf] * 6}, "y_true contains infinity"),
        ({"y_score": [np.nan] * 6}, "y_score contains NaN"),
        ({"y_score": SCORES[1:]}, "inconsistent"),
        ({"y_score": np.eye(6)}, "shape"),
        ({"y_true": np.eye(6), "y_score": np.eye(6)}, "must be a vector"),
        ({"k": 0}, "'k' parameter"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        ndcg_score(**{"y_true": GAINS, "y_score": SCORES, "qid": QUERY, **changes})
