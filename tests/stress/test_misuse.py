"""Calls in the wrong order or with the wrong columns, and fitted arrays that a user replaced."""

import inspect
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from tests.estimators import assert_same
from tests.stress.capped import Probe
from tests.stress.subjects import assert_sound, for_each, may_refuse


def row_methods(model):
    """Return the public methods that need X, and at most y besides, with what they need."""
    found = {}
    for name, method in inspect.getmembers(type(model), callable):
        if not name.startswith(("_", "fit")) and "inverse" not in name and hasattr(model, name):
            first, *rest = [*list(inspect.signature(method).parameters.values())[1:], None]
            needs = [
                p.name for p in rest[:-1] if p.default is p.empty and p.kind < p.VAR_POSITIONAL
            ]
            if first and first.name == "X" and needs in ([], ["y"]):
                found[name] = needs
    return found


def call(subject, model, name, X):
    y = np.arange(len(X)) % 3 if subject.data[1] is None else subject.data[1]
    answer = getattr(model, name)(X, *[y] * len(row_methods(model)[name]))
    return list(answer) if isinstance(answer, Iterator) else answer


def before_fit(subject, name):
    with pytest.raises(NotFittedError):
        call(subject, subject.new(), name, subject.data[0])


def with_other_columns(subject, name, X):
    model = subject.fitted()
    with may_refuse():
        call(subject, model, name, X)
        raise AssertionError("it answered")
    assert_same(subject.ask(model, subject.data[0]), subject.expected)


def wrong_calls(subject):
    X = subject.data[0]
    others = {"fewer": X[:, :-1], "more": np.tile(X, 50), "no": X[:, :0]}
    for name in row_methods(subject.estimator):
        if not name.startswith(("partial_fit", "cost_complexity")):
            yield Probe(f"{name} before fit", partial(before_fit, subject, name))
        if name == "cost_complexity_pruning_path":  # it grows a tree of its own
            continue
        for words, rows in others.items():
            yield Probe(
                f"{name}, {words} columns", partial(with_other_columns, subject, name, rows)
            )


@for_each()
def test_before_fit_and_with_other_columns(subject):
    subject.assert_withstands(wrong_calls(subject))


RESHAPES = {
    "emptied": lambda A: A[:0],
    "a row short": lambda A: A[:-1],
    "a column short": lambda A: A[..., :-1],
    "repeated": lambda A: np.repeat(A, 50, axis=0),
    "widened": lambda A: np.repeat(A, 50, axis=-1),
    "with another axis": lambda A: A[..., None],
    "cut to one value": lambda A: A.ravel()[:1],
}


def overwritten(subject, name, reshape):
    """It is refused, or it is not read: no other model is this array's."""
    model = subject.fitted()
    value = getattr(model, name)
    is_list = isinstance(value, list)
    setattr(model, name, [reshape(value[0]), *value[1:]] if is_list else reshape(value))
    with may_refuse():
        assert_same(subject.ask(model, subject.data[0]), subject.expected)
    if hasattr(model, "partial_fit"):
        with may_refuse():
            assert_sound(subject.ask(model.partial_fit(*subject.data), subject.data[0]))


def overwritten_arrays(subject):
    for name, value in vars(subject.fitted()).items():
        first = value[0] if isinstance(value, list) and value else value
        if name.endswith("_") and isinstance(first, np.ndarray) and first.ndim:
            for words, reshape in RESHAPES.items():
                yield Probe(f"{name} {words}", partial(overwritten, subject, name, reshape))


@for_each(lambda subject: getattr(subject.case, "predicts", hasattr(subject.estimator, "fit")))
def test_fitted_arrays_of_wrong_shapes(subject):
    subject.assert_withstands(overwritten_arrays(subject))


def count_calls(work, stop_at=None):
    """Return how many of the library's functions the work enters. One of them may get Ctrl-C."""
    counter = itertools.count()

    def watch(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("fastml")
        is_plain = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "call" and is_ours and is_plain and next(counter) == stop_at:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        with suppress(KeyboardInterrupt):
            work()
    finally:
        sys.setprofile(None)
    return next(counter)


def cut_short(subject, go_on, fraction):
    """The model is the old one or a sound new one, and fitting it again starts afresh."""
    (X, y), whole, model = subject.data, subject.fitted(), subject.fitted()
    count_calls(partial(go_on, model), int(fraction * count_calls(partial(go_on, whole))))
    found = subject.ask(model, X)
    try:
        assert_same(found, subject.ask(whole, X))
    except AssertionError:
        if "neural_network" in type(model).__module__:  # it keeps the epochs that it finished
            assert_sound(found)
        else:
            assert_same(found, subject.expected)
    model.set_params(**subject.new().get_params(deep=False))
    assert_same(subject.ask(subject.fit(model, X, y), X), subject.expected)


def failed_fits(subject):
    X, y = subject.data
    other = X[:19:-1], y if y is None else y[:-20]
    ways = {"fit": lambda model: subject.fit(model, *other)}
    if hasattr(subject.estimator, "partial_fit"):
        ways["partial_fit"] = lambda model: model.partial_fit(*other)
    if hasattr(subject.estimator, "warm_start"):
        more = {"n_estimators": 9} if hasattr(subject.estimator, "n_estimators") else {}
        more |= {"max_iter": 10} if hasattr(subject.estimator, "max_bins") else {}
        ways["warm"] = lambda model: subject.fit(model.set_params(warm_start=True, **more), *other)
    for name, go_on in ways.items():
        for fraction in np.linspace(0.05, 0.99, 12):
            yield Probe(
                f"{name} cut at {fraction:.0%}", partial(cut_short, subject, go_on, fraction)
            )


@for_each()
def test_ctrl_c_at_any_point_and_a_refit(subject):
    subject.assert_withstands(failed_fits(subject))
