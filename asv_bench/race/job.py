"""What a job of the race is, and the work of the commonest: one fit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from asv_bench.race.peers import FASTML, SCIKIT_LEARN, Contestant


class Goal(NamedTuple):
    """How many times as fast fastml should be."""

    usual: float | None = None  # as the usual library
    fastest: float | None = None  # as the fastest peer


NO_GOAL = Goal()


class Job(NamedTuple):
    """One piece of work that every contestant does.

    `prepare` takes a contestant's `find`, and makes the data and the model. It returns the work to
    time, and a function that gives the quality of the work's result.
    """

    description: str
    prepare: Callable
    quality: str  # the name of that measure
    peers: tuple[Contestant, ...] = (SCIKIT_LEARN,)  # the first is the usual library
    goal: Goal = NO_GOAL

    @property
    def contestants(self):
        return {contestant.name: contestant for contestant in (FASTML, *self.peers)}

    def varied(self, description, *first, **settings):
        """Return the job with these in place of the first arguments and settings of `prepare`."""
        arguments = *first, *self.prepare.args[len(first) :]
        prepare = partial(self.prepare.func, *arguments, **self.prepare.keywords | settings)
        return self._replace(description=description, prepare=prepare)


def fit(load, path, judge, find, **settings):
    """Prepare one fit. `judge` takes the fitted model and all that `load` returns."""
    X, y, *held_out = load()
    model = find(path)(**settings)
    return lambda: model.fit(X, y), lambda model: judge(model, X, y, *held_out)


def accuracy(model, *data):
    """Return the accuracy on the held-out rows, or on the training rows if there are none."""
    *_, X, y = data
    return np.mean(model.predict(X) == y)


def score(model, *data):
    """Return the model's score on the held-out rows, or on the training rows if there are none."""
    *_, X, y = data
    return model.score(X, y)
