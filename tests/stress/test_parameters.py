"""An absurd parameter is refused, or gives a sound model, or work that Ctrl-C stops."""

import sys
from functools import partial

import numpy as np

from tests.estimators import assert_same
from tests.stress.capped import Probe
from tests.stress.subjects import assert_sound, for_each, may_refuse

HUGE = (10**9, sys.maxsize, 10**400)
NUMBERS = (0, 1, -1, 1e-300, 1e300, 1 - 2**-53, np.inf, -np.inf, np.nan)
WRONG_TYPES = (None, True, "", "3", 1j, [], [[]], [np.nan], ["a"], [10**9], {}, {"a": None}, len)
PATIENCE = 0.2  # CPU seconds, after which work is taken to be endless


def fitted_with(subject, name, value):
    with may_refuse(in_any_words=callable(value) or isinstance(value, list | dict)):
        model = subject.fit(subject.new(**{name: value}), *subject.data)
        assert_sound(subject.ask(model, subject.data[0]), model)


def set_after_fit(subject, name, value):
    """The arrays of a model no longer match its parameters, and no kernel may trust that."""
    model = subject.fitted().set_params(**{name: value})
    with may_refuse():
        assert_sound(subject.ask(model, subject.data[0]), model)


def as_scalar(subject, name, scalar):
    found, expected = (subject.outcome(*subject.data, {name: v}) for v in (scalar, scalar.item()))
    assert_same(found, expected, 1e-6)


def absurd_parameters(subject):
    yield Probe("the plain fit", lambda: subject.expected)
    for name, usual in subject.estimator.get_params(deep=False).items():
        if name == "verbose":
            continue
        for value in (*HUGE, *NUMBERS, *WRONG_TYPES):
            run = partial(fitted_with, subject, name, value)
            yield Probe(f"{name}={value!r:.20}", run, PATIENCE, is_endless=True)
        if type(usual) is int and 0 <= usual < 256:
            yield Probe(f"{name} as uint8", partial(as_scalar, subject, name, np.uint8(usual)))
        if type(usual) is int:
            for value in (1, 2 * usual + 1, 10**9):
                run = partial(set_after_fit, subject, name, value)
                yield Probe(f"{name}={value} after fit", run, PATIENCE, is_endless=True)


@for_each(lambda subject: True)
def test_absurd_parameters(subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # any text is a folder to `memory`
    subject.assert_withstands(absurd_parameters(subject))
