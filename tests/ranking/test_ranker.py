import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.ensemble import HistGradientBoostingRanker, HistGradientBoostingRegressor, _ranker
from fastml.metrics import ndcg_score
from fastml_kernels.reference import ranking as reference
from tests.dask.restless import Restless
from tests.tables import mixed, noisy


def ranker(**settings):
    return HistGradientBoostingRanker(**{"max_iter": 5, "random_state": 0, **settings})


def queries(n_rows=600, n_queries=30, seed=0):
    """Return rows, four grades, and queries whose rows are scattered."""
    X, y, _ = noisy(n_rows, n_classes=4, seed=seed)
    return X, y, np.random.default_rng(seed).integers(n_queries, size=n_rows)


X, Y, QID = queries()
X_VAL, Y_VAL, QID_VAL = queries(400, 20, seed=1)
VALIDATION = {"X_val": X_VAL, "y_val": Y_VAL, "qid_val": QID_VAL}


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("gain", ["exponential", "linear"])
def test_each_leaf_takes_newtons_step_on_the_textbooks_lambdas(gain, normalise, random):
    weights = random.integers(1, 4, len(Y))
    model = ranker(max_iter=3, gain=gain, truncation_level=4, normalize_lambdas=normalise)
    model.fit(X, Y, weights, qid=QID)
    gains, before = Y if gain == "linear" else 2**Y - 1, np.zeros(len(Y))
    for after, leaves in zip(model.staged_predict(X), model.apply(X).T.astype(int), strict=True):
        gradients, hessians = weights * np.array(
            reference.lambdas(before, gains, QID, 4, normalise)
        )
        steps = -np.bincount(leaves, gradients)[leaves] / np.bincount(leaves, hessians)[leaves]
        assert_allclose(after - before, 0.1 * steps, atol=1e-12)
        before = after


@pytest.mark.parametrize("normalise", [False, True])
def test_the_model_is_lightgbms(normalise):
    lightgbm = pytest.importorskip("lightgbm")
    order = QID.argsort(kind="stable")
    rows, y, qid = X[order].round(), Y[order], QID[order]
    settings = {"max_depth": 2, "learning_rate": 0.3}
    theirs = lightgbm.LGBMRanker(
        n_estimators=5, min_child_samples=1, min_data_in_bin=1, n_jobs=1, verbose=-1, **settings
    ).set_params(lambdarank_truncation_level=8, lambdarank_norm=normalise)
    ours = ranker(min_samples_leaf=1, truncation_level=8, normalize_lambdas=normalise, **settings)
    expected = theirs.fit(rows, y, group=np.bincount(qid)).predict(rows)
    assert_allclose(ours.fit(rows, y, qid=qid).predict(rows), expected, atol=1e-3)


def test_it_learns_the_order_within_queries_where_regression_learns_their_levels(random):
    qid = np.arange(2000) // 10
    level, own = random.integers(28, size=200)[qid], random.integers(3, size=2000)
    rows, y = np.column_stack([level, own]), level + own
    settings = {"max_iter": 5, "max_leaf_nodes": 4}
    assert ranker(**settings).fit(rows, y, qid=qid).score(rows, y, qid=qid) == pytest.approx(1)
    regressed = HistGradientBoostingRegressor(**settings).fit(rows, y).predict(rows)
    assert ndcg_score(2.0**y - 1, regressed, qid=qid) < 0.9


def test_neither_the_places_of_queries_nor_their_ids_matter(tmp_path):
    expected = ranker().fit(X, Y, qid=QID).predict(X)
    order = QID.argsort(kind="stable")
    assert_allclose(ranker().fit(X[order], Y[order], qid=QID[order]).predict(X), expected)
    for qid in (2**62 + QID, pl.Series(QID.astype(str)), pd.Categorical(-QID)):
        assert_allclose(ranker().fit(X, Y, qid=qid).predict(X), expected)
    for name, values in {"X": X, "y": Y, "qid": QID}.items():
        np.save(tmp_path / name, values)
    mapped = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in ("X", "y", "qid")}
    assert_array_equal(ranker().fit(**mapped).predict(mapped["X"]), expected)


def test_sparse_rows_give_the_model_of_dense_ones():
    rows = X * (X > 0.5)
    expected = ranker(early_stopping=True).fit(rows, Y, qid=QID)
    found = ranker(early_stopping=True).fit(sparse.csr_array(rows), Y, qid=QID)
    assert_allclose(found.predict(sparse.csr_array(rows)), expected.predict(rows))
    assert_allclose(found.validation_score_, expected.validation_score_)


def test_a_frame_of_categories_and_missing_values():
    frame, y, _ = mixed(1200)
    qid = np.arange(1200) // 20
    model = ranker(max_iter=20).fit(frame[:800], y[:800], qid=qid[:800])
    assert model.score(frame[800:], y[800:], qid=qid[800:]) > 0.85


def test_rows_of_zero_weight_are_absent():
    kept = (np.arange(len(Y)) % 5 > 0) & (QID != 3)
    found = ranker().fit(X, Y, 1.0 * kept, qid=QID)
    expected = ranker().fit(X[kept], Y[kept], qid=QID[kept])
    assert_array_equal(found.predict(X), expected.predict(X))
    assert found.score(X, Y, 1.0 * kept, qid=QID) == found.score(X[kept], Y[kept], qid=QID[kept])


@pytest.mark.parametrize(("y", "qid"), [(Y, np.arange(len(Y))), (QID % 3, QID), (0 * Y, QID)])
def test_queries_with_nothing_to_order_teach_nothing(y, qid):
    model = ranker(early_stopping=True).fit(X, y, qid=qid)
    assert not model.predict(X).any()
    relevant = pd.Series(y > 0).groupby(qid).any()
    assert model.score(X, y, qid=qid) == pytest.approx(relevant.mean())


def test_one_long_query():
    rows, y, _ = noisy(200_000, n_classes=4)
    qid = np.zeros(len(y), int)
    model = ranker(max_iter=3, ndcg_at=1000).fit(rows, y, qid=qid)
    assert model.score(rows, y, qid=qid) > 0.9
    with pytest.raises(ValueError, match="whole queries, but there is only one"):
        ranker(early_stopping=True).fit(rows, y, qid=qid)


def test_validation_scores_are_those_of_the_stages():
    weights = 1.0 + QID_VAL % 3
    model = ranker(max_iter=200, ndcg_at=5, n_iter_no_change=3)
    model.fit(X, Y, qid=QID, sample_weight_val=weights, **VALIDATION)
    expected = [
        ndcg_score(2**Y_VAL - 1, scores, k=5, sample_weight=weights, qid=QID_VAL)
        for scores in [0 * Y_VAL, *model.staged_predict(X_VAL)]
    ]
    assert_allclose(model.validation_score_, expected)
    assert model.best_iteration_ == np.argmax(expected) == model.n_iter_ - 3
    assert model.train_score_[-1] == pytest.approx(model.score(X, Y, qid=QID))
    model.set_params(restore_best=True).fit(X, Y, qid=QID, sample_weight_val=weights, **VALIDATION)
    assert model.score(X_VAL, Y_VAL, weights, qid=QID_VAL) == pytest.approx(max(expected))


def test_several_validation_sets():
    model = ranker().fit(X, Y, qid=QID, X_val=[X, X_VAL], y_val=[Y, Y_VAL], qid_val=[QID, QID_VAL])
    expected = model.score(X, Y, qid=QID), model.score(X_VAL, Y_VAL, qid=QID_VAL)
    assert_allclose([scores[-1] for scores in model.validation_scores_], expected)


def test_whole_queries_are_held_out_and_scored(monkeypatch):
    monkeypatch.setattr(_ranker, "MAX_SCORED_SAMPLES", 1)
    X, y, qid = queries(400, 4)
    model = ranker(early_stopping=True, validation_fraction=0.25, ndcg_at=None).fit(X, y, qid=qid)
    by_query = reference.ndcg(model.predict(X), 2**y - 1, qid, None)
    (held_out,) = np.flatnonzero(np.isclose(by_query, model.validation_score_[-1], rtol=1e-12))
    (scored,) = np.flatnonzero(np.isclose(by_query, model.train_score_[-1], rtol=1e-12))
    assert scored != held_out
    without = ranker().fit(X, y, 1.0 * (qid != held_out), qid=qid)
    assert_array_equal(model.predict(X), without.predict(X))


def test_a_warm_start_and_initial_scores_go_on_from_a_model():
    expected = ranker(max_iter=6).fit(X, Y, qid=QID).predict(X)
    first = ranker(max_iter=3, warm_start=True).fit(X, Y, qid=QID)
    start = first.predict(X)
    second = ranker(max_iter=3).fit(X, Y, qid=QID, init_score=start)
    assert_allclose(second.predict(X, init_score=start), expected)
    assert second.score(X, Y, qid=QID, init_score=start) == pytest.approx(
        ndcg_score(2**Y - 1, expected, k=10, qid=QID)
    )
    warm = pickle.loads(pickle.dumps(first)).set_params(max_iter=6).fit(X, Y, qid=QID)
    assert_allclose(warm.predict(X), expected)


def test_cross_validation_and_searches_route_qid():
    folds = GroupKFold(3)
    expected = [
        ranker().fit(X[train], Y[train], qid=QID[train]).score(X[test], Y[test], qid=QID[test])
        for train, test in folds.split(X, Y, QID)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(ranker(), X, Y, cv=folds, params={"qid": QID, "groups": QID})
        pipeline = make_pipeline(StandardScaler(), ranker())
        search = GridSearchCV(pipeline, {"standardscaler__with_std": [False]}, cv=folds)
        search.fit(X, Y, qid=QID, groups=QID)
    assert_array_equal(found, expected)
    assert search.best_score_ == pytest.approx(np.mean(expected))


def test_each_row_of_a_dask_frame_meets_its_own_query():
    columns = list("abcd")
    frame = pd.DataFrame(X, columns=columns).assign(y=Y, qid=QID.astype(str))
    source = Restless(frame)
    found = ranker().fit(source.rows[columns], source.rows["y"], qid=source.rows["qid"])
    expected = ranker().fit(source.last[columns], source.last["y"], qid=source.last["qid"])
    assert_array_equal(found.predict(frame[columns]), expected.predict(frame[columns]))
    score = found.score(source.rows[columns], source.rows["y"], qid=source.rows["qid"])
    assert score == pytest.approx(found.score(frame[columns], Y, qid=QID))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"qid": None}, "needs qid, the query of each row"),
        ({"qid": np.bincount(QID)}, r"qid must have an id for each of the 600 rows.*np.repeat"),
        ({"qid": np.where(np.arange(600) == 7, np.nan, QID)}, "missing values, first in row 7"),
        ({"y": np.where(np.arange(600) == 7, -1, Y)}, "not be negative, but y is -1 in row 7"),
        ({"y": 20 * Y}, "up to 31, but y is 60.*gain='linear'"),
        ({"y": Y[1:]}, "inconsistent"),
        ({**VALIDATION, "qid_val": None}, "needs qid_val"),
        ({**VALIDATION, "qid_val": QID}, "qid_val must have an id for each of the 400 rows"),
        ({**VALIDATION, "y_val": -Y_VAL}, "not be negative"),
        ({"qid_val": QID_VAL}, "X_val"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        ranker().fit(**{"X": X, "y": Y, "qid": QID, **changes})
