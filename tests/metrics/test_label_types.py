"""Labels that are 64-bit ids or times score as small integers do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastml import ensemble, imbalance, metrics, tree

TRUE, PREDICTED, SCORES = [0, 1, 1, 0, 1], [0, 1, 0, 0, 1], [0.1, 0.9, 0.4, 0.5, 0.8]
IDS, DAYS = np.array([2**60, 2**60 + 1]), np.array(["2024-01-01", "2024-02-01"], "M8[D]")
CLASSES = {
    "signed and unsigned": (IDS.astype(np.uint64), IDS),
    "days and nanoseconds": (DAYS, DAYS.astype("M8[ns]")),
    "nanoseconds and objects": (DAYS.astype("M8[ns]"), DAYS.astype(object)),
    "durations": ((DAYS - DAYS[0]).astype("m8[ns]"), (DAYS - DAYS[0]).astype(object)),
    "time zones": (
        pd.DatetimeIndex(DAYS, tz="UTC"),
        pd.DatetimeIndex(DAYS, tz="UTC").tz_convert("+02:00"),
    ),
}


def scores(first, second):
    true, predicted = first[TRUE], second[PREDICTED]
    backwards = [second[1], second[0]]
    costs = pd.DataFrame([[0, 5], [1, 0]], backwards, backwards)
    return [
        metrics.accuracy_score(true, predicted),
        metrics.confusion_matrix(true, predicted, labels=backwards).tolist(),
        metrics.f1_score(true, predicted, pos_label=second[1]),
        metrics.cost_sensitive_error(true, predicted, cost_matrix=costs),
        metrics.roc_auc_score(true, SCORES),
        metrics.roc_curve(true, SCORES, pos_label=second[1])[1].tolist(),
        metrics.log_loss(true, SCORES),
    ]


@pytest.mark.parametrize("kind", CLASSES)
def test_labels_match_by_value(kind):
    assert scores(*CLASSES[kind]) == scores(np.arange(2), np.arange(2))


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        (IDS, IDS.astype(float), "as floats"),
        (DAYS, IDS, "Mix of label"),
        (DAYS, np.array(["2024-01-01", "NaT"], "M8[D]"), "NaT"),
        (DAYS, [pd.Timestamp("2024"), pd.NaT], "missing"),
    ],
)
def test_labels_that_cannot_match_are_refused(true, predicted, message):
    with pytest.raises(ValueError, match=message):
        metrics.accuracy_score(true, predicted)


def test_models_match_dates_in_any_unit():
    X, days = np.arange(20.0)[:, None], DAYS.repeat(10)
    fine = days.astype("M8[ns]")
    pruned = tree.DecisionTreeClassifier(pruning="pre").fit(X, fine, X_val=X, y_val=days)
    assert pruned.score(X, days) == 1
    forest = ensemble.RandomForestClassifier(2, warm_start=True).fit(X, days)
    assert len(forest.set_params(n_estimators=3).fit(X, fine)) == 3
    sampler = imbalance.RandomUnderSampler(sampling_strategy={DAYS[0]: 4})
    assert_array_equal(sampler.fit_resample(X, fine)[1], fine[6:])
    vote = ensemble.MajorityVoteClassifier([("tree", tree.DecisionTreeClassifier())]).fit(X, fine)
    assert list(vote.predict(X)) == list(fine)


TEXT_CONTAINERS = {
    "objects": lambda labels: labels.astype(object),
    "list": np.ndarray.tolist,
    "NumPy's strings in a list": list,
    "series": pd.Series,
    "categories": lambda labels: pd.Series(labels, dtype="category"),
    "fixed width": np.asarray,
}


@pytest.mark.parametrize("first", TEXT_CONTAINERS)
@pytest.mark.parametrize("second", ["objects", "fixed width"])
def test_text_scores_alike_in_any_container(first, second):
    names = np.array(["no", "yes"])
    true, predicted = TEXT_CONTAINERS[first](names[TRUE]), TEXT_CONTAINERS[second](names[PREDICTED])
    assert metrics.accuracy_score(true, predicted) == 0.8
    assert metrics.confusion_matrix(true, predicted).tolist() == [[2, 0], [1, 2]]
    assert metrics.recall_score(true, predicted, pos_label="yes") == 2 / 3
    assert metrics.roc_auc_score(true, SCORES) == metrics.roc_auc_score(TRUE, SCORES)
    assert metrics.log_loss(true, SCORES) == metrics.log_loss(TRUE, SCORES)


@pytest.mark.parametrize(
    ("predicted", "message"),
    [(["a", None], "missing"), (["a", 1], "mixes"), ([1, "a"], "mixes"), ([0, 1], "Mix of label")],
)
def test_text_beside_other_labels_is_refused(predicted, message):
    with pytest.raises(ValueError, match=message):
        metrics.accuracy_score(np.array(["a", "b"], object), predicted)
