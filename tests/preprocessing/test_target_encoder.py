"""Target encoding, against scikit-learn's, and what cross fitting promises."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn import preprocessing as theirs
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import fastml
from fastml.preprocessing import TargetEncoder
from fastml_kernels.runtime import capacity

KINDS = ["continuous", "binary", "multiclass"]


def sample(kind, n_rows=600):
    random = np.random.default_rng(0)
    shops = random.geometric(0.2, n_rows)
    X = pd.DataFrame(
        {"shop": [f"s{k}" for k in shops], "size": random.choice([1, 2, np.nan], n_rows)}
    )
    y = shops + random.normal(0, 3, n_rows)
    if kind != "continuous":
        y = np.array(["low", "high", "mid"])[np.digitize(y, [4] if kind == "binary" else [3, 7])]
    return X, pd.Series(y)


@pytest.mark.parametrize("smooth", ["auto", 0, 2.5])
@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_results_and_folds(kind, smooth):
    X, y = sample(kind)
    ours, peer, outputs = TargetEncoder(smooth=smooth), theirs.TargetEncoder(smooth=smooth), []
    for model in (ours, peer):
        np.random.seed(1)  # noqa: NPY002
        outputs.append(model.fit_transform(X, y))
    assert_allclose(*outputs, rtol=1e-12, atol=1e-15)
    new = X.assign(shop=X["shop"].replace("s1", "unseen"))
    refitted = TargetEncoder(smooth=smooth).fit(X, y)
    for model in (ours, refitted, fastml.to_sklearn(ours), fastml.from_sklearn(peer)):
        assert model.target_type_ == kind
        assert_array_equal(model.classes_, peer.classes_)
        assert_array_equal(model.get_feature_names_out(), peer.get_feature_names_out())
        assert_allclose(model.transform(new), peer.transform(new), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("categories", ["auto", [["s2", "s1"], [1.0]]])
def test_no_target_reaches_its_own_fold(categories):
    X, y = sample("continuous")
    model = TargetEncoder(categories, cv=KFold(3))
    before, after = model.fit_transform(X, y), model.fit_transform(X, y + 1e15 * (y.index < 200))
    assert_array_equal(before[:200], after[:200])
    assert (before[200:] != after[200:]).any()


def test_unknown_rows_count_in_no_category():
    model = TargetEncoder([["a", "b"]], smooth=0).fit([["a"], ["b"], ["c"]], [1.5, 2.5, 8.0])
    assert_allclose(model.transform([["a"], ["b"], ["c"]])[:, 0], [1.5, 2.5, 4.0])


def test_time_stamps_as_targets():
    X, y = sample("continuous")
    y = (y * 1024).round() / 1024
    near, far = (TargetEncoder(cv=KFold(3)).fit_transform(X, y + shift) for shift in (0, 1.7e9))
    assert_allclose(far - 1.7e9, near, rtol=0, atol=1e-6)


def test_groups_reach_the_splitter():
    (X, y), groups = sample("binary"), np.arange(600) % 7
    with config_context(enable_metadata_routing=True):
        found = TargetEncoder(cv=GroupKFold(3)).fit_transform(X, y, groups=groups)
    splits = list(GroupKFold(3).split(X, y, groups))
    assert_array_equal(found, TargetEncoder(cv=splits).fit_transform(X, y))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        TargetEncoder(cv=GroupKFold(3)).fit_transform(X, y, groups=groups)


def test_a_users_splitter_reads_the_frame_and_the_labels():
    class BySize:
        def split(self, X, y):
            assert set(y) == {"low", "high"}
            is_small = (X["size"] == 1).to_numpy()
            return [(is_small, ~is_small), (~is_small, is_small)]

    X, y = sample("binary")
    expected = TargetEncoder(cv=BySize().split(X, y)).fit_transform(X, y)
    assert_array_equal(TargetEncoder(cv=BySize()).fit_transform(X, y), expected)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(), ShuffleSplit(5, test_size=0.2, random_state=0)])
def test_folds_must_hold_out_each_row_once(cv):
    model = TargetEncoder(cv=cv)
    with pytest.raises(ValueError, match="exactly once"):
        model.fit_transform(*sample("binary"))
    assert not hasattr(model, "encodings_")


def test_counts_taken_for_classes_are_refused_if_too_many(monkeypatch):
    monkeypatch.setattr(capacity, "memory_limit", lambda: 2**20)
    with pytest.raises(ValueError, match='target_type="continuous"'):
        TargetEncoder().fit_transform(sample("binary")[0], np.arange(600))


@pytest.mark.parametrize("kind", KINDS)
def test_dask(kind):
    X, y = sample(kind)
    expected = TargetEncoder(cv=KFold(3))
    cross_fitted, rows = expected.fit_transform(X, y), dd.from_pandas(X.assign(y=y), 3)
    with dask.config.set(scheduler="sync"):
        model = TargetEncoder(cv=KFold(3)).fit(rows[list(X)], rows["y"])
        assert_allclose(model.transform(rows[list(X)]).compute(), expected.transform(X), 1e-12)
        assert_array_equal(model.fit_transform(rows[list(X)], rows["y"]), cross_fitted)


@pytest.mark.parametrize("labels", [np.array([0.5, 1.5]), np.array([3, 4], object)])
def test_any_two_labels_are_binary(labels):
    X, codes = [["a"], ["a"], ["b"], ["b"]], [0, 1, 1, 1]
    encoder = TargetEncoder(target_type="binary", smooth=0).fit(X, labels[codes])
    assert encoder.classes_.tolist() == labels.tolist()
    assert encoder.encodings_[0].tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="continuous"):
        encoder.fit(X, [0.5, 1.5, 2.5, 0.5])
