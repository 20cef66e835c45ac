"""Each row of a Dask collection meets its own label and weight, in whatever order it comes."""

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from tests.dask.restless import Restless
from tests.estimators import COMBINERS, SAMPLERS, answers, assert_same, for_each, sample

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
COLUMNS = list("abcde")


@pytest.fixture(autouse=True)
def one_task_at_a_time():
    with dask.config.set(scheduler="sync"):
        yield


def table(X, y):
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y, weight=1.0 + np.arange(len(X)) % 4)


def call(model, method, rows, **more):
    if has_fit_parameter(model, "sample_weight") and method != "fit_resample":
        more["sample_weight"] = rows["weight"]
    return getattr(model, method)(rows[COLUMNS], rows["y"], **more)


def seeded(case):
    return case.new(**{"random_state": 0} if "random_state" in case.estimator.get_params() else {})


@for_each()
def test_a_fit_and_its_score_are_those_of_one_computation(case):
    source = Restless(frame := table(*sample(case)))
    found = call(seeded(case), "fit", source.rows)
    expected = call(seeded(case), "fit", source.last)
    assert_same(answers(found, frame[COLUMNS]), answers(expected, frame[COLUMNS]), 1e-6)
    if is_classifier(found) or is_regressor(found):
        assert call(found, "score", source.rows) == pytest.approx(call(found, "score", frame))


@for_each(lambda case: hasattr(case.estimator, "partial_fit"))
def test_a_batch_is_one_computation(case):
    source = Restless(frame := table(*sample(case)))
    more = {"classes": [0, 1, 2]} if is_classifier(case.estimator) else {}
    found = call(seeded(case), "partial_fit", source.rows, **more)
    expected = call(seeded(case), "partial_fit", source.last, **more)
    assert_same(answers(found, frame[COLUMNS]), answers(expected, frame[COLUMNS]), 1e-6)


@for_each(lambda case: has_fit_parameter(case.estimator, "X_val"))
def test_validation_rows_are_one_computation(case):
    frame = table(*sample(case))
    source, model = Restless(frame), seeded(case)
    settings = {"early_stopping": True, "pruning": "reduced_error"}
    model.set_params(**{name: settings[name] for name in settings.keys() & model.get_params()})

    def fitted(held):
        return call(clone(model), "fit", frame[::2], X_val=held[COLUMNS], y_val=held["y"])

    found, expected = fitted(source.rows), fitted(source.last)
    assert_same(answers(found, frame[COLUMNS]), answers(expected, frame[COLUMNS]))
    assert np.array_equal(*(getattr(own, "validation_score_", 0) for own in (found, expected)))


@for_each(lambda case: get_tags(case.estimator).target_tags.required)
def test_targets_in_memory_are_refused_beside_rows_of_no_fixed_order(case):
    frame = table(*sample(case))
    with pytest.raises(ValueError, match="change their order"):
        case.new().fit(Restless(frame).rows[COLUMNS], frame["y"])


@pytest.mark.parametrize(
    "model",
    [own for own in (*COMBINERS, *SAMPLERS) if type(own).__module__.startswith("fastml")],
    ids=lambda model: type(model).__name__,
)
def test_combiners_and_samplers(model, random):
    y = np.arange(90) % 4 % 3
    source = Restless(frame := table(random.normal(size=(90, 5)) + y[:, None], y))
    if hasattr(model, "fit_resample"):
        found = call(clone(model), "fit_resample", source.rows)
        expected = call(clone(model), "fit_resample", source.last)
        assert all(map(np.array_equal, found, expected))
    else:
        found = call(clone(model), "fit", source.rows)
        expected = call(clone(model), "fit", source.last)
        assert_same(answers(found, frame[COLUMNS]), answers(expected, frame[COLUMNS]))
        if hasattr(model, "score"):
            assert call(found, "score", source.rows) == pytest.approx(call(found, "score", frame))
