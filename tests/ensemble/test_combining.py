import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_wine
from sklearn.dummy import DummyClassifier
from sklearn.metrics import cohen_kappa_score

from fastml import ensemble, imbalance, linear_model, multiclass
from fastml.model_selection import GridSearchCV, cross_val_score
from fastml.tree import DecisionTreeClassifier
from tests.estimators import CLASSIFIERS, COMBINERS, REGRESSORS

X, y = load_wine(return_X_y=True, as_frame=True)
NAMES = np.array(["red", "rosé", "white"])[y]


@pytest.mark.parametrize(
    "model",
    [own for own in COMBINERS if hasattr(own, "score")],
    ids=lambda model: type(model).__name__,
)
def test_it_learns_and_pickles(model):
    targets = NAMES if is_classifier(model) else y
    fitted = clone(model).fit(X, targets)
    assert fitted.score(X, targets) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_stacking_ends_in_our_estimators():
    first = ensemble.StackingClassifier(CLASSIFIERS).fit(X, y)
    second = ensemble.StackingRegressor(REGRESSORS).fit(X, y)
    assert (type(first.final_estimator_), type(second.final_estimator_)) == (
        linear_model.LogisticRegression,
        linear_model.LinearRegression,
    )
    assert first.final_estimator is None
    assert first.predict_proba(X).shape == (len(X), 3)


@pytest.mark.parametrize(
    ("votes", "settings", "expected"),
    [
        ([0, 0, 1], {}, 0),
        ([0, 0, 1, 2], {}, -1),
        ([0, 0, 1, 2], {"abstain": "unsure"}, "unsure"),
        ([0, 1, 2], {"weights": [0.1, 0.2, 0.3], "abstain": None}, None),
        ([0, 1, 2], {"weights": [1, 1, 3]}, 2),
    ],
)
def test_only_an_absolute_majority_wins(votes, settings, expected):
    members = [
        (f"m{i}", DummyClassifier(strategy="constant", constant=v)) for i, v in enumerate(votes)
    ]
    model = ensemble.MajorityVoteClassifier(members, **settings).fit(X, y)
    assert model.predict(X[:1]).tolist() == [expected]
    assert model.abstains(X).all() == (expected not in (0, 2))
    assert model.score(X, y) == np.mean(y == expected)


def test_majority_members_can_be_tuned_and_dropped():
    search = GridSearchCV(
        ensemble.MajorityVoteClassifier(CLASSIFIERS), {"bayes": ["drop"], "line__C": [1e-9, 1]}
    )
    assert search.fit(X, NAMES).best_params_["line__C"] == 1
    with pytest.raises(ValueError, match="is a class"):
        ensemble.MajorityVoteClassifier(CLASSIFIERS, abstain=0).fit(X, y)


@pytest.mark.parametrize(
    "way",
    [
        {"bootstrap": True},
        {"max_features": 0.4},
        {"flip_probability": 0.2},
        {"param_distributions": {"max_features": [1, 2], "criterion": ["gini", "entropy"]}},
    ],
)
def test_each_perturbation_makes_members_differ_and_helps(way):
    alike = ensemble.PerturbedEnsembleClassifier(n_estimators=25, bootstrap=False, random_state=0)
    model = clone(alike).set_params(**way)
    differences = [
        ensemble.diversity(
            ensemble.member_predictions(m.fit(X[::2], y[::2]), X)
        ).disagreement.mean()
        for m in (alike, model)
    ]
    assert differences[0] == 0 < differences[1]
    assert (
        cross_val_score(model, X, y).mean() > cross_val_score(DecisionTreeClassifier(), X, y).mean()
    )


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(5),
        ensemble.BaggingClassifier(max_features=7),
        ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=2),
        ensemble.VotingClassifier(CLASSIFIERS),
        imbalance.EasyEnsembleClassifier(2),
    ],
)
@pytest.mark.filterwarnings("error")
def test_members_answer_in_the_ensembles_labels(model):
    frame = X.assign(hue=pd.qcut(X.hue, 3, list("abc"))) if "Voting" not in repr(model) else X
    assert (ensemble.member_predictions(model.fit(frame, NAMES), frame) == NAMES).mean() > 0.8


def test_members_of_other_tasks_are_refused():
    for kind in (multiclass.OneVsRestClassifier, multiclass.ECOCClassifier):
        with pytest.raises(ValueError, match="whole task"):
            ensemble.member_predictions(kind(DecisionTreeClassifier()).fit(X, y), X)


def test_members_keep_the_labels_dtype():
    model = ensemble.BaggingClassifier(n_estimators=2).fit(X, y > 0)
    assert ensemble.member_predictions(model, X).dtype == bool


def test_diversity(random):
    predictions, truth = random.integers(3, size=(3, 50)), random.integers(3, size=50)
    plain = ensemble.diversity(predictions)
    judged = ensemble.diversity(predictions, truth)
    right = predictions == truth
    assert_allclose(judged.correlation, np.corrcoef(right))
    assert np.isnan(plain.q).all()
    for i, j in itertools.combinations(range(3), 2):
        (d, c), (b, a) = pd.crosstab(right[i], right[j]).to_numpy()
        assert judged.q[i, j] == pytest.approx((a * d - b * c) / (a * d + b * c))
        assert plain.kappa[i, j] == pytest.approx(cohen_kappa_score(predictions[i], predictions[j]))
        assert plain.disagreement[i, j] == pytest.approx(np.mean(predictions[i] != predictions[j]))
    with pytest.warns(UserWarning, match="one outcome"):
        assert ensemble.diversity([["a"], ["a"]]).disagreement[0, 1] == 0


def test_error_is_member_error_less_ambiguity():
    model = ensemble.VotingRegressor(REGRESSORS, weights=[1, 3]).fit(X, y)
    error, each, ambiguity = ensemble.error_ambiguity(
        ensemble.member_predictions(model, X), y, weights=[1, 3]
    )
    assert_allclose([error, each - ambiguity], np.mean((model.predict(X) - y) ** 2))
