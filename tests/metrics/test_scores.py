"""Scores of predictions, against scikit-learn's and their definitions."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics as peer
from sklearn.exceptions import UndefinedMetricWarning

from fastml import metrics
from fastml_kernels.metrics import ranking

seeds = st.integers(0, 2**32 - 1)
KINDS = [
    lambda y: y,
    lambda y: (y * 50 - 100).astype(np.int8),
    lambda y: y.astype(np.uint64) + 2**63,
    lambda y: y * 10**6,
    lambda y: y.astype(np.float32),
    lambda y: np.array(list("abcde"))[y].tolist(),
    lambda y: pd.Series(np.array(list("abcde"))[y], dtype="category"),
    lambda y: pl.Series(y),
]


def assert_as_peer(name, *given, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found, expected = (getattr(library, name)(*given, **options) for library in (metrics, peer))
    for ours, theirs in (
        zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    ):
        assert_allclose(ours, theirs, 1e-11, 1e-13, err_msg=f"{name} {options}")


def sample(seed, *shape, k=2):
    random = np.random.default_rng(seed)
    n = int(random.integers(2, 60))
    weights = [None, random.integers(3, size=n) + np.eye(n, dtype=int)[0], random.random(n)][
        seed % 3
    ]
    return random, *random.integers(k, size=(2, n, *shape)), weights


@pytest.mark.parametrize("kind", KINDS)
@given(seeds)
def test_classes(kind, seed):
    random, true, predicted, weights = sample(seed, k=5)
    given, labels = (kind(true), kind(predicted)), np.asarray(kind(np.roll(range(5), -true[0])[:3]))
    for normalize in (True, False):
        assert_as_peer("accuracy_score", *given, normalize=normalize, sample_weight=weights)
        assert_as_peer("zero_one_loss", *given, normalize=normalize, sample_weight=weights)
    options = {"labels": labels if seed % 2 else None, "sample_weight": weights}
    assert_as_peer(
        "confusion_matrix",
        *given,
        normalize=random.choice([None, "true", "pred", "all"]),
        **options,
    )
    options |= {
        "average": random.choice([None, "micro", "macro", "weighted"]),
        "zero_division": random.choice([0, 1, np.nan]),
    }
    for name in ("precision_score", "recall_score", "f1_score"):
        assert_as_peer(name, *given, **options)
    assert_as_peer("fbeta_score", *given, beta=0.3, **options)


@pytest.mark.parametrize("average", [None, "micro", "macro", "weighted", "samples"])
@given(seeds)
def test_several_labels(average, seed):
    random, true, predicted, weights = sample(seed, 4)
    assert_as_peer("accuracy_score", sparse.csr_array(true), predicted, sample_weight=weights)
    assert_as_peer("f1_score", true, predicted, average=average, sample_weight=weights)
    true[:2] = [[0, 1, 0, 1], [1, 0, 1, 0]]
    assert_as_peer("roc_auc_score", true, random.random(true.shape), average=average)


def test_a_rare_label_that_a_sample_misses(random):
    true, predicted = random.integers(2, size=(2, 300_001))
    true[1], predicted[-2] = -7, 9
    assert_as_peer("confusion_matrix", true, predicted)
    assert metrics.f1_score(*[np.arange(300_000)] * 2, average="macro") == 1


@pytest.mark.parametrize("dtype", [float, np.float32, np.int8, bool])
@given(seeds)
def test_curves_with_ties(dtype, seed):
    random, true, _, weights = sample(seed)
    scores = (true + random.integers(4, size=len(true))).astype(dtype)
    for drops in (True, False):
        options = {"drop_intermediate": drops, "sample_weight": None if seed % 3 == 2 else weights}
        assert_as_peer("roc_curve", true, scores, **options)
        assert_as_peer("precision_recall_curve", true, scores, **options)
    if seed % 3 != 1:
        assert_as_peer(
            "roc_auc_score", true, scores, sample_weight=weights, max_fpr=[None, 0.3][seed % 2]
        )


@pytest.mark.parametrize("share", [0.5, 0.02])
def test_areas_in_blocks(share, monkeypatch, random):
    monkeypatch.setattr(ranking, "BLOCK_SAMPLES", 999)
    true = random.random(100_000) < share
    scores, weights = random.normal(true).round(1), random.random(len(true))
    assert_as_peer("roc_auc_score", true, scores)
    assert metrics.rank_loss(true, scores, sample_weight=weights) == pytest.approx(
        1 - peer.roc_auc_score(true, scores, sample_weight=weights)
    )


@given(seeds)
def test_probabilities(seed):
    random, true, _, weights = sample(seed, k=3)
    chances = random.dirichlet([0.1] * 3, len(true))
    assert_as_peer(
        "log_loss", true, chances, labels=range(3), sample_weight=weights, normalize=seed % 2 == 0
    )
    assert_as_peer("log_loss", true % 2, chances[:, 0].round(1), labels=[0, 1])
    true, chances = np.append(true, range(3)), np.vstack([chances, np.eye(3)])
    for kind in ("ovr", "ovo"):
        assert_as_peer(
            "roc_auc_score",
            true,
            chances,
            multi_class=kind,
            average=["macro", "weighted"][seed % 2],
        )


@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average", [1, 2, 0]])
@given(seeds)
def test_values(multioutput, seed):
    _, true, predicted, weights = sample(seed, 3, k=200)
    for name in ("mean_squared_error", "mean_absolute_error", "r2_score"):
        assert_as_peer(
            name,
            true.astype(np.uint8),
            predicted + 0.0,
            sample_weight=weights,
            multioutput=multioutput,
        )


def test_raw_values_keep_their_digits():
    assert metrics.mean_squared_error(np.uint8([0]), np.uint8([200])) == 40_000
    assert metrics.r2_score([0.1] * 3, [0.1, 0.1, 0.2]) == 0
    assert metrics.r2_score(
        np.float32([0, 2, 3]) + 2**23, np.float32([0, 2, 4]) + 2**23
    ) == pytest.approx(11 / 14)
    assert metrics.roc_auc_score([0, 1], [2**60, 2**60 + 1]) == 1


def test_the_break_even_point_shares_out_ties():
    assert metrics.break_even_point([1, 1, 0, 0, 0], [9, 5, 5, 5, 1]) == pytest.approx(
        (1 + 1 / 3) / 2
    )


def test_the_cost_curve_is_the_best_threshold_at_any_costs(random):
    true = np.arange(200) % 4 == 0
    scores = random.normal(true).round(1)
    curve = metrics.cost_curve(true, scores)
    for miss in (0.2, 1, 9):
        costs = [
            metrics.cost_sensitive_error(true, scores >= t, [[0, 1], [miss, 0]])
            for t in [*scores, 9]
        ]
        whole = miss / 4 + 3 / 4
        assert np.interp(miss / 4 / whole, *curve[:2]) == pytest.approx(min(costs) / whole)
    assert metrics.cost_curve(true, 0 * scores).expected_cost == 0.25
    assert metrics.cost_curve(true, true).expected_cost == 0


def test_conventions_warn():
    for score in (metrics.roc_auc_score, metrics.rank_loss, metrics.break_even_point):
        with pytest.warns(UndefinedMetricWarning, match="Only one class"):
            assert np.isnan(score([0, 0], [1, 2]))
    with pytest.warns(UndefinedMetricWarning, match="no predicted samples"):
        assert metrics.precision_score([0, 1], [0, 0]) == 0


@pytest.mark.parametrize(
    "name",
    [
        "roc_auc_score",
        "rank_loss",
        "cost_curve",
        "roc_curve",
        "log_loss",
        "r2_score",
        "f1_score",
        "accuracy_score",
    ],
)
@pytest.mark.parametrize("weights", [None, [1, 1, 0]])
def test_bad_input(name, weights):
    for scores, message in [
        ([0, 1, np.nan], "NaN"),
        ([0, -np.inf, 1], "inf"),
        ([0, 1], "inconsistent"),
        ([0, None, 1], "NaN|missing"),
        (list("abc"), "text|string"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(metrics, name)([0, 1, 1], scores, sample_weight=weights)


def test_extremes_are_right_or_refused():
    assert metrics.roc_auc_score([0, 1, 1], [2, 1, 3], sample_weight=[1e300] * 3) == 0.5
    with pytest.raises(ValueError, match="too large"):
        metrics.r2_score([1e200, 2e200], [1e200, 3e200])
    for labels in (["a", np.nan], [1, "a"]):
        with pytest.raises(ValueError, match="mixes text and numbers"):
            metrics.accuracy_score(labels, ["1", "a"])


def test_kinds_of_text():
    labels = np.array(["a", "b"])
    assert metrics.accuracy_score(labels.astype("T"), labels[[0, 0]]) == 0.5
    with pytest.raises(ValueError, match="string and bytes"):
        metrics.accuracy_score(labels, labels.astype("S"))


def test_a_frame_of_costs_is_read_by_name():
    costs = pd.DataFrame({"well": [0, 9], "ill": [1, 0]}, ["well", "ill"])
    for labels in (None, ["well", "ill"]):
        assert metrics.cost_sensitive_error(["ill"], ["well"], costs, labels=labels) == 9
