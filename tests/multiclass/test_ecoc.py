import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.utils import shuffle

from fastml.linear_model import LogisticRegression
from fastml.multiclass import ECOCClassifier, OneVsRestClassifier, code_distances
from fastml.multiclass._codes import random_code
from fastml.svm import SVC, LinearSVC

X, y = load_digits(return_X_y=True)
X, y = shuffle(X / 16, y, n_samples=600, random_state=0)


@pytest.mark.parametrize("is_ternary", [False, True])
@pytest.mark.parametrize("k", [2, 3, 5, 9, 30])
def test_random_codes_survive_the_worst_guesses_of_idle_tasks(k, is_ternary, random):
    code = random_code(k, is_ternary, None, random)
    assert np.unique(np.hstack([code, -code]), axis=1).shape[1] == 2 * code.shape[1]
    assert (0 in code) == (is_ternary and k > 2)
    for i, j in itertools.permutations(range(k), 2):
        distances = code_distances(np.where(code[i], code[i], code[j]), code)
        assert distances[i] < distances[j]


@pytest.mark.parametrize("settings", [{}, {"code": "ternary", "decoding": "euclidean"}])
def test_digits(settings):
    assert (
        ECOCClassifier(SVC(C=10), random_state=0, **settings)
        .fit(X[:400], y[:400])
        .score(X[400:], y[400:])
        > 0.9
    )


def test_the_identity_code_is_one_against_the_rest():
    model = ECOCClassifier(code=np.eye(10), decoding="euclidean", soft=True).fit(X[:99], y[:99])
    assert_array_equal(
        model.predict(X), OneVsRestClassifier(LogisticRegression()).fit(X[:99], y[:99]).predict(X)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"code": [[1], [-1]]}, "2 rows"),
        ({"code": [[1, 1], [-1, 0], [0, 1]]}, "Column 1"),
        ({"code": [[2], [1], [0]]}, "only"),
        ({"code_length": 1}, "same row"),
        ({"estimator": LinearSVC(), "soft": True}, "predict_proba"),
    ],
)
def test_bad_codes(settings, message):
    with pytest.raises(ValueError, match=message):
        ECOCClassifier(**settings).fit(X, y % 3)


def test_distances_refuse_a_code_whose_zeros_are_ambiguous():
    with pytest.raises(ValueError, match="no -1"):
        code_distances([0, 0, 1], [[1, 1, 1], [0, 0, 1]])
    assert code_distances([1, -1], [[1, 0]]).tolist() == [0.5]
