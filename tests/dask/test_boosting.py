"""Histogram boosting's losses, validation sets and callbacks on Dask, and what it refuses."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone

from fastml.ensemble import HistGradientBoostingRegressor
from tests.ensemble.test_boosting_early_stopping import Recorder
from tests.tables import noisy

X, _, VALUES = noisy(600)
LAZY = da.from_array(X, (250, 4))


@pytest.mark.parametrize(
    ("loss", "y"), [("tweedie", np.maximum(0, VALUES)), ("log_loss", special.expit(VALUES))]
)
def test_losses_and_several_validation_sets(loss, y):
    model = HistGradientBoostingRegressor(loss, max_iter=3, max_leaf_nodes=5, restore_best=True)
    y_val = [y, y[::-1]]
    found = clone(model).fit(LAZY, da.from_array(y, 100), X_val=[LAZY, X], y_val=y_val)
    expected = model.fit(X, y, X_val=[X, X], y_val=y_val)
    assert found.n_iter_ == expected.n_iter_ < 3
    assert_allclose(found.validation_scores_, expected.validation_scores_)
    assert_array_equal(found.apply(LAZY), expected.apply(X))


def test_a_callback_stops_the_fit(scheduler):
    callback = Recorder(lambda model: model.n_iter_ == 2)
    model = HistGradientBoostingRegressor(max_leaf_nodes=3).set_callbacks(callback)
    assert model.fit(LAZY, VALUES).n_iter_ == 2
    assert callback.log[-2:] == ["end fit", "teardown"]


def test_offsets_are_refused_by_fit_and_taken_by_predict():
    model = HistGradientBoostingRegressor(max_iter=1)
    with pytest.raises(ValueError, match="On Dask, fit takes no init_score"):
        model.fit(LAZY, VALUES, init_score=LAZY[:, 0])
    found = model.fit(X, VALUES).predict(LAZY, init_score=LAZY[:, 0])
    assert_allclose(found, model.predict(X) + X[:, 0])
