import pickle
import re

import numpy as np
import pytest
from sklearn import ensemble as theirs
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastml import ensemble, linear_model
from fastml.ensemble import BaggingClassifier, RandomForestClassifier, RandomForestRegressor
from fastml.neighbors import KNeighborsClassifier
from fastml.tree import C45Classifier, DecisionTreeClassifier
from tests.tables import mixed, noisy

NAMES = [name for name in ensemble.__all__ if re.search("RandomForest|Trees|Bagging", name)]


def targets(name, classes, scores):
    return classes if name.endswith("Classifier") else scores


@pytest.mark.parametrize("name", NAMES)
def test_as_accurate_as_the_peer_in_under_half_the_bytes(name):
    X, *both = noisy(6000, 8)
    y = targets(name, *both)
    ours, peer = (
        getattr(m, name)(n_estimators=25, random_state=0).fit(X[:2000], y[:2000])
        for m in (ensemble, theirs)
    )
    assert ours.score(X[2000:], y[2000:]) > peer.score(X[2000:], y[2000:]) - 0.015
    assert len(pickle.dumps(ours)) < len(pickle.dumps(peer)) / 2


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_is_the_members_mean_in_and_out_of_bag(name):
    X, *both = mixed(300)
    y, method = targets(name, *both), "predict_proba" if "Classifier" in name else "predict"
    settings = {"bootstrap": True, "oob_score": True, "max_features": 3, "random_state": 0}
    model = getattr(ensemble, name)(n_estimators=30, **settings).fit(X, y)
    columns = getattr(model, "estimators_features_", [slice(None)] * 30)
    each = np.array([getattr(m, method)(X.iloc[:, j]) for m, j in zip(model, columns, strict=True)])
    np.testing.assert_allclose(getattr(model, method)(X), each.mean(axis=0), atol=1e-12)
    np.testing.assert_array_equal(getattr(model, method)(X[7:8]), getattr(model, method)(X)[7:8])
    is_out = np.array([~np.isin(np.arange(300), rows) for rows in model.estimators_samples_])
    assert [m.tree_.n_node_samples[0] for m in model] == (~is_out).sum(axis=1).tolist()
    expected = np.einsum("ti,ti...->i...", is_out / is_out.sum(axis=0), each)
    if method == "predict":
        np.testing.assert_allclose(model.oob_prediction_, expected, atol=1e-12)
        assert model.oob_score_ == pytest.approx(r2_score(y, expected))
    else:
        np.testing.assert_allclose(model.oob_decision_function_, expected, atol=1e-12)
        assert model.oob_score_ == (model.oob_decision_function_.argmax(axis=1) == y).mean()


def test_rows_that_no_member_left_out_are_not_scored():
    X, _, y = noisy(200)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        model = RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, y + 1000)
    assert np.isnan(model.oob_prediction_).any()
    assert model.oob_score_ > 0


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(7, max_depth=2),
        BaggingClassifier(DecisionTreeClassifier(max_depth=2), 7),
        BaggingClassifier(LogisticRegression(), 7),
    ],
)
def test_hard_voting(model):
    X, y, _ = noisy(200, n_classes=3)
    votes = np.mean(
        [np.eye(3)[m.predict(X)] for m in model.set_params(voting="hard").fit(X, y)], axis=0
    )
    np.testing.assert_allclose(model.predict_proba(X), votes)
    assert abs(model.set_params(voting="soft").predict_proba(X) - votes).max() > 0.1


@pytest.mark.parametrize("name", NAMES)
def test_a_warm_start_gives_the_cold_model(name):
    X, y, _ = mixed(120)
    warm = getattr(ensemble, name)(n_estimators=2, warm_start=True, random_state=0).fit(X, y)
    cold = getattr(ensemble, name)(n_estimators=5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(
        warm.set_params(n_estimators=5).fit(X, y).predict(X), cold.predict(X)
    )
    with pytest.raises(ValueError, match="must be larger or equal"):
        warm.set_params(n_estimators=3).fit(X, y)
    assert len(warm) == 5


def test_a_warm_start_refuses_other_classes():
    X, y, _ = noisy(50)
    model = RandomForestClassifier(2, warm_start=True).fit(X, y).set_params(n_estimators=3)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X, y + 1)


def test_changing_the_list_of_trees_changes_the_answer():
    X, _, y = noisy(100)
    model, other = (RandomForestRegressor(3, random_state=seed).fit(X, y) for seed in (0, 1))
    model.estimators_ = model.estimators_[:1] + other.estimators_
    np.testing.assert_allclose(model.predict(X), np.mean([m.predict(X) for m in model], axis=0))


def test_copies_of_a_column_are_equally_important():
    X, _, y = noisy(300, 1)
    model = RandomForestRegressor(200, random_state=0).fit(np.hstack([X, X]), y)
    assert model.feature_importances_ == pytest.approx(0.5, abs=0.08)


def test_rows_are_drawn_by_weight():
    X, y, _ = noisy(300)
    model = RandomForestClassifier(40, random_state=0).fit(X, y, np.arange(300) % 3)
    fractions = np.bincount(np.concatenate(model.estimators_samples_) % 3) / 12_000
    assert fractions[0] == 0
    assert fractions[2] == pytest.approx(2 / 3, abs=0.02)


def test_members_read_the_frame_themselves():
    X, y, _ = mixed(400)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["shop", "size"]))
    for member in (make_pipeline(encoder, LogisticRegression()), C45Classifier(max_depth=2)):
        assert (
            BaggingClassifier(member, 20, oob_score=True, random_state=0).fit(X, y).oob_score_
            > 0.42
        )


def test_a_member_that_drew_no_row_of_a_class():
    X, y = np.arange(20.0)[:, None], np.array(["a"] + ["b"] * 9 + ["c"] * 10)
    model = BaggingClassifier(KNeighborsClassifier(1), 20, random_state=0).fit(X, y)
    fraction = np.mean([0 in rows for rows in model.estimators_samples_])
    assert 0 < fraction < 1
    assert model.predict_proba([[0]])[0] == pytest.approx([fraction, 1 - fraction, 0])


def test_bagging_takes_a_draw_of_one_class():
    rows, labels = np.arange(20.0)[:, None], np.arange(20) == 19
    model = BaggingClassifier(linear_model.LogisticRegression(), 20, random_state=0)
    model.fit(rows, labels)
    assert any(19 not in drawn for drawn in model.estimators_samples_)
    for member, drawn in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert 19 in drawn or member.predict_proba(rows)[:, 1].max() < 1e-6
