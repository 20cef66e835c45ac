"""Rows whose order Dask does not fix: after shuffles, under users' functions, on a lost worker."""

import itertools
import os
import weakref

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from fastml import cluster as clusters
from fastml import decomposition, ensemble, linear_model
from fastml._base.dask_input import compute_together
from fastml._dask import _fingerprints, _graphs, _passes
from tests.dask.restless import Restless

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(600, 3)), columns=["a", "b", "unused"])
FRAME = FRAME.assign(id=RANDOM.permutation(600), group=np.arange(600) % 7)
FRAME["y"] = 2 * FRAME.a + 3 * FRAME.b
COLUMNS = ["a", "b"]
REORDERINGS = {
    "merge": lambda rows: rows.drop(columns="b").merge(rows[["id", "b"]], on="id"),
    "shuffle": lambda rows: rows.shuffle("group"),
    "sort": lambda rows: rows.sort_values("group"),
    "index": lambda rows: rows.set_index("group"),
    "sample": lambda rows: rows.map_partitions(pd.DataFrame.sample, frac=1),
    "subsample": lambda rows: rows.map_partitions(
        lambda part: part[np.random.default_rng().random(len(part)) > 0.2]
    ),
}
SELECTIONS = {
    "frames": lambda rows: (rows[COLUMNS], rows.y),
    "derived": lambda rows: (rows[rows.a > -1][COLUMNS].astype(float), rows.y[rows.a > -1] + 0),
    "arrays": lambda rows: (rows[COLUMNS].to_dask_array(), rows.y.to_dask_array()),
    "mixed": lambda rows: (rows[COLUMNS], rows.y.values),
}


def assert_paired(X, y):
    model = linear_model.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, [2, 3])
    assert model.score(X, y) == pytest.approx(1)
    assert_allclose(linear_model.GeneralizedLinearModel().fit(X, y).coef_, [2, 3], 1e-6)


QUICK = [("merge", "frames"), ("index", "frames"), ("subsample", "frames"), ("sample", "arrays")]


@pytest.mark.parametrize(
    ("reordering", "selection"),
    [
        pytest.param(*pair, marks=[] if pair in QUICK else pytest.mark.full)
        for pair in itertools.product(REORDERINGS, SELECTIONS)
    ],
)
def test_rows_keep_their_labels(reordering, selection, scheduler):
    assert_paired(*SELECTIONS[selection](REORDERINGS[reordering](dd.from_pandas(FRAME, 4))))


def test_lazy_answers_meet_their_labels(scheduler):
    for name in ("merge", "sample"):
        rows = REORDERINGS[name](dd.from_pandas(FRAME, 4))
        model = make_pipeline(decomposition.PCA(), linear_model.LinearRegression())
        predicted = model.fit(rows[COLUMNS], rows.y).predict(rows[COLUMNS])
        assert_allclose(*compute_together(y=rows.y, predicted=predicted), atol=1e-9)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
@pytest.mark.parametrize("name", ["merge", "shuffle"])
def test_every_kind_of_shuffle_is_recognised(name, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        rows = REORDERINGS[name](dd.from_pandas(FRAME, 4))
        plans = _graphs.plans_of({"X": rows[COLUMNS], "y": rows.y})
    assert plans["X"].shuffles


def test_only_the_columns_in_use_are_read():
    asked = set()

    def read(start, columns=None):
        asked.update(columns or FRAME.columns)
        return FRAME[start : start + 300][columns or FRAME.columns]

    rows = dd.from_map(read, [0, 300], meta=FRAME[:0]).shuffle("id")
    assert_paired(rows.drop(columns=["y", "id", "group", "unused"]), rows.y)
    assert asked == {"a", "b", "y", "id"}


def test_targets_in_memory_need_an_order_that_no_shuffle_decides():
    rows, model = dd.from_pandas(FRAME, 4), linear_model.LinearRegression()
    assert_paired(rows.sort_values("id")[COLUMNS], FRAME.sort_values("id").y)
    shuffled = rows.shuffle("id")
    for X, y in [
        (shuffled[COLUMNS], shuffled.y.compute()),
        (shuffled[COLUMNS].compute(), shuffled.y),
        (shuffled[COLUMNS], da.from_array(FRAME.y.to_numpy())),
    ]:
        with pytest.raises(ValueError, match="change their order"):
            model.fit(X, y)


def test_collections_in_different_orders_are_refused():
    rows, model = Restless(FRAME).rows, linear_model.LinearRegression()
    with pytest.raises(ValueError, match="change their order"):
        model.fit(rows[COLUMNS].persist(), rows.y)
    rows = REORDERINGS["sample"](dd.from_pandas(FRAME, 4))
    with pytest.raises(ValueError, match="different orders"):
        model.fit(rows[COLUMNS].persist(), rows.y.persist())
    rows = dd.from_pandas(FRAME, 4)
    with pytest.raises(ValueError, match="different orders"):
        model.fit(rows.shuffle("id")[COLUMNS].values, rows.shuffle("id", npartitions=3).y.values)


def test_arrays_that_were_cut_anew():
    def array(rows):
        return rows.to_dask_array(lengths=True).rechunk({0: 100})

    rows, other = (dd.from_pandas(FRAME, n).shuffle("id") for n in (4, 3))
    assert_paired(array(rows[COLUMNS]), rows.y.values)
    with pytest.raises(ValueError, match="different orders"):
        linear_model.LinearRegression().fit(array(rows[COLUMNS]), array(other.y))


def test_delayed_targets():
    assert_paired(dd.from_pandas(FRAME[COLUMNS], 4), dask.delayed(FRAME.y))


def test_offsets_go_with_their_rows():
    rows = Restless(FRAME).rows
    model = linear_model.GeneralizedLinearModel().fit(rows[["a"]], rows.y, offset=3 * rows.b)
    assert_allclose(np.sort(model.predict(rows[["a"]], 3 * rows.b)), np.sort(FRAME.y), atol=1e-6)


@pytest.mark.parametrize("is_restless", [False, True])
def test_without_a_cluster_few_chunks_are_alive_at_once(is_restless, tmp_path):
    alive, counts = weakref.WeakValueDictionary(), []

    def make(block_id=None):
        rows = np.random.default_rng(block_id[0]).normal(size=(50, 3))
        rows[:, 2] = rows[:, :2] @ [2, 3]
        alive[len(counts)] = rows = np.roll(rows, len(counts) * is_restless, axis=0)
        counts.append(len(alive))
        return rows

    rows = da.map_blocks(make, chunks=((50,) * 12, (3,)), meta=np.empty((0, 0)))
    with dask.config.set({"scheduler": "sync", "temporary-directory": tmp_path}):
        model = linear_model.LinearRegression().fit(rows[:, :2], rows[:, 2])
        assert model.score(rows[:, :2], rows[:, 2]) == pytest.approx(1)
    assert max(counts) < 6
    assert not list(tmp_path.iterdir())


def test_a_replay_in_another_order_starts_the_fit_again(cluster, monkeypatch):
    total, calls, pids = _passes.Passes.total, [], cluster.run(os.getpid)

    def with_a_loss(self, *given):
        calls.append(self)
        if len(calls) == 4:
            os.kill(pids[self._workers[0]], 9)
        return total(self, *given)

    model = ensemble.HistGradientBoostingRegressor(max_iter=2, max_leaf_nodes=4)
    expected = model.fit(FRAME[COLUMNS], FRAME.y).predict(FRAME[COLUMNS])
    monkeypatch.setattr(_passes.Passes, "total", with_a_loss)
    with dask.config.set(scheduler="distributed"):
        rows = REORDERINGS["sample"](dd.from_pandas(FRAME, 4))
        assert_allclose(model.fit(rows[COLUMNS], rows.y).predict(FRAME[COLUMNS]), expected)
    assert calls[0] is not calls[-1]
    cluster.wait_for_workers(2)


def test_the_scheduler_forgets_past_passes(cluster, monkeypatch):
    total, counts = _passes.Passes.total, []

    def counting(self, *given):
        counts.append(len(cluster.cluster.scheduler.tasks))
        return total(self, *given)

    monkeypatch.setattr(_passes.Passes, "total", counting)
    X = np.arange(2000.0)[:, None]
    with dask.config.set(scheduler="distributed"):
        clusters.KMeans(8, init=X[:8], max_iter=20, tol=0).fit(da.from_array(X, 500))
    assert len(counts) > 20
    assert min(counts[-3:]) < counts[2] + 20


@pytest.mark.parametrize("n_rows", [9, 40_000])
@pytest.mark.parametrize("dtype", [bool, "f4", "i8", object, "Int64", "string", "category"])
def test_a_fingerprint_sees_two_rows_change_places(dtype, n_rows):
    values = pd.Series(np.arange(n_rows) == 3).astype(int)
    order = np.r_[0:3, 4, 3, 5:n_rows]
    for make in (lambda own: own, pd.DataFrame, np.asarray):
        first, again, other = (
            _fingerprints.fingerprint(make(own.astype(dtype)))
            for own in (values, values.copy(), values[order])
        )
        assert first == again != other


def test_labels_follow_the_rows_of_one_computation():
    source = Restless(FRAME[COLUMNS], fraction=0.9)
    with dask.config.set(scheduler="sync"):
        model = clusters.KMeans(4, random_state=0).fit(source.rows)
    assert_array_equal(model.labels_, model.predict(source.last))
