import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

from fastml.linear_model import LinearRegression
from fastml.model_selection import Bootstrap, bias_variance, cross_val_score
from fastml.neighbors import KNeighborsClassifier


@pytest.mark.parametrize("n", [2, 50])
def test_the_bootstrap_tests_on_just_the_rows_left_out(n):
    splits = list(Bootstrap(30, random_state=0).split(range(n)))
    assert len(splits) == 30
    for train, test in splits:
        assert len(train) == n
        assert set(test) == set(range(n)) - set(train) != set()
    with pytest.raises(ValueError, match="at least 2"):
        next(Bootstrap().split([0]))
    with pytest.warns(UserWarning, match="groups"):
        next(Bootstrap().split([0, 1], groups=[0, 0]))


def test_the_bootstrap_is_a_cv():
    assert cross_val_score(KNeighborsClassifier(), *make_moons(), cv=Bootstrap(7)).shape == (7,)


def test_squared_error_adds_up_as_the_theory_says(random):
    X = random.normal(size=(20_400, 4))
    truth = X[:, 0] + X[:, 1] ** 2
    y = truth + random.normal(size=len(X))
    given = LinearRegression(), pd.DataFrame(X[:400]), y[:400], X[400:], y[400:]
    plain, split = (
        bias_variance(*given, y_noiseless=t, random_state=0) for t in (None, truth[400:])
    )
    assert plain.loss == pytest.approx(plain.bias + plain.variance)
    assert (plain.noise, plain.loss) == (None, split.loss)
    assert (split.bias, split.noise) == pytest.approx((2, 1), 0.1)
    assert 5 * 3 / 400 / 2 < split.variance < 5 * 3 / 400 * 3


def test_more_neighbours_trade_variance_for_bias():
    X, y = make_moons(600, noise=0.25, random_state=0)
    y = np.array(["a", "b"])[y]
    few, many = (
        bias_variance(KNeighborsClassifier(k), X[:200], y[:200], X[200:], y[200:], random_state=0)
        for k in (1, 60)
    )
    assert few.variance > many.variance
    assert few.bias < many.bias
    assert abs(few.loss - few.bias) <= few.variance
