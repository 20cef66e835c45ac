import numpy as np
import pytest
from sklearn import ensemble, tree

from fastml.ensemble import AdaBoostClassifier
from fastml.tree import DecisionTreeClassifier, ID3Classifier
from fastml_kernels.boosting import stumps
from tests.tables import mixed, noisy


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, tree.DecisionTreeClassifier])
def test_it_matches_scikit_learn(n_classes, kind):
    X, y, _ = noisy(800, n_classes=n_classes)
    X, y, weights = X.astype(np.float32), np.array(list("abcd"))[y], np.linspace(0, 2, 800)
    settings = {"n_estimators": 12, "learning_rate": 0.7}
    ours = AdaBoostClassifier(kind(max_depth=2), **settings).fit(X, y, weights)
    peer = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2), **settings)
    peer.fit(X, y, weights)
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), rtol=1e-9)
    for name in ("decision_function", "predict_proba"):
        staged = list(getattr(ours, f"staged_{name}")(X))
        np.testing.assert_allclose(staged, list(getattr(peer, f"staged_{name}")(X)), atol=1e-9)
        np.testing.assert_array_equal(getattr(ours, name)(X), staged[-1])


@pytest.mark.parametrize(
    "member",
    [None, DecisionTreeClassifier(max_depth=3, ccp_alpha=0.01), ID3Classifier(max_depth=2)],
)
@pytest.mark.parametrize("learning_rate", [0.5, 1])
def test_the_bound_holds_on_a_raw_frame(member, learning_rate):
    X, y, _ = mixed(300)
    model = AdaBoostClassifier(
        member, n_estimators=20, learning_rate=learning_rate, store_sample_weights=True
    )
    errors = 1 - np.array(list(model.fit(X, y > 0).staged_score(X, y > 0)))
    assert (errors <= model.error_bounds_).all()
    assert (np.diff(model.error_bounds_) < 0).all()
    wrong = [m.predict(X) != (y > 0) for m in model]
    np.testing.assert_allclose(
        (model.sample_weights_[:-1] * wrong).sum(axis=1), model.estimator_errors_
    )


def test_it_stops_at_a_member_with_no_error():
    model = AdaBoostClassifier().fit([[np.nan], [1]], [0, 1])
    assert (len(model), model.error_bounds_.tolist()) == (1, [0])
    assert model.predict([[np.nan], [5]]).tolist() == [0, 1]


def test_a_first_member_no_better_than_random():
    with pytest.raises(ValueError, match="worse than random"):
        AdaBoostClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


def test_a_huge_learning_rate_leaves_a_finite_model():
    X, y, _ = noisy(100)
    with pytest.warns(UserWarning, match="Lower learning_rate"):
        model = AdaBoostClassifier(learning_rate=1e4).fit(X, y)
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_samples", [40, 9000])
@pytest.mark.parametrize("form", ["plain", "repeated values", "light class", "equal features"])
def test_the_stumps_are_those_of_cart(form, n_samples, n_classes, monkeypatch):
    X, y, _ = noisy(n_samples, n_classes=n_classes)
    weights = np.where((y == 1) & (form == "light class"), 1e-9, 1.0)
    if form == "repeated values":
        X = np.maximum(0, (3 * X).round())
    if form == "equal features":
        X = np.column_stack([np.ones(len(X)), X, -X])
    ours = AdaBoostClassifier(n_estimators=15).fit(X, y, weights)
    monkeypatch.setattr(stumps, "MAX_VALUES", 0)
    cart = AdaBoostClassifier(n_estimators=15).fit(X, y, weights)
    np.testing.assert_allclose(ours.estimator_errors_, cart.estimator_errors_, rtol=1e-9)
    for a, b in zip(ours, cart, strict=True):
        for name in ("feature", "threshold", "n_node_samples", "missing_go_to_left"):
            np.testing.assert_array_equal(getattr(a.tree_, name), getattr(b.tree_, name))
        for name in ("value", "impurity", "weighted_n_node_samples"):
            np.testing.assert_allclose(getattr(a.tree_, name), getattr(b.tree_, name), 1e-9, 1e-12)


@pytest.mark.parametrize("settings", [{}, {"store_sample_weights": True}], ids=str)
def test_the_rounds_of_a_call_change_no_bit(settings, monkeypatch):
    X, y, _ = noisy(300, n_classes=3)
    expected = AdaBoostClassifier(n_estimators=10, random_state=0).fit(X, y)
    monkeypatch.setattr(stumps, "ROUNDS_PER_CALL", 3)
    found = AdaBoostClassifier(n_estimators=10, random_state=0, **settings).fit(X, y)
    np.testing.assert_array_equal(found.estimator_weights_, expected.estimator_weights_)
    np.testing.assert_equal(*([m._get_tree() for m in model] for model in (found, expected)))
    assert len({member.random_state for member in found}) == 10


def test_stumps_stop_at_one_with_no_error():
    model = AdaBoostClassifier().fit([[0], [1], [2]], [0, 1, 1])
    assert (len(model), model[0].tree_.threshold[0], model.error_bounds_.tolist()) == (1, 0.5, [0])


def test_constant_features_give_a_member_of_one_leaf():
    model = AdaBoostClassifier().fit(np.ones((5, 2)), [0, 1, 1, 1, 0])
    assert (len(model), model[0].get_n_leaves(), model.estimator_errors_[0]) == (1, 1, 0.4)
