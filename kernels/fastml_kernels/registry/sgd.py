"""Entries for stochastic gradient descent and linear support vector regression."""

from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.linear.svr import LinearSVRSettings, fit_linear_svr
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.reference import sgd as reference
from fastml_kernels.reference.linear import quadratic_program
from fastml_kernels.registry.entry import SIZES, Entry
from fastml_kernels.registry.linear import DENSE, MAX_SLOW_ROWS, SPARSE, SPARSE_WIDE, WIDE, Form
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.sgd.fit import Model, Problem, fit_sgd, regression_targets, xorshift_shuffle
from fastml_kernels.sgd.rule import CONSTANT, INVSCALING, OPTIMAL, Rule, losses

EPSILON, ETA0, ALPHA = 0.2, 0.004, 0.3
# More rows than this only repeat the same steps, in a slow reference.
MAX_ROWS = 150


def _with_ones(X: Floats) -> Floats:
    return np.column_stack([X, np.ones(len(X))])


def _sample_weight(n_samples: int) -> Floats:
    return 0.5 + np.arange(n_samples) % 3 / 4


def _one_epoch(X: Matrix, y: Floats, rule: Rule, seed: int | None = None) -> Model:
    start = Model(np.zeros(X.shape[1]), 0.0)
    problem = Problem(regression_targets(y, _sample_weight(len(y))), start, seed)
    return fit_sgd(X, [problem], rule, EpochSchedule(1), n_jobs=2)[0].model


def _path(X: Floats, y: Floats, name: str, rule: Rule, order: Any = slice(None)) -> Floats:
    t = np.arange(1, len(y) + 1)
    rates = {
        CONSTANT: np.full(len(y), rule.eta0),
        INVSCALING: rule.eta0 / t**rule.power_t,
        OPTIMAL: 1 / (rule.alpha * (rule.alpha**-0.75 + t - 1)),
    }[rule.schedule]
    gradient = partial(reference.loss_gradient, name, epsilon=EPSILON)
    rows = _with_ones(X)[order], y[order], _sample_weight(len(y))[order]
    return reference.sgd(*rows, gradient, rates, rule.l2, rule.l1)


def _steps_entry(form: Form) -> Entry:
    """Every loss under the elastic net, and the hinge under each schedule."""
    table = losses(EPSILON)
    rules = [(name, Rule(table[name], l2=ALPHA, l1=0.05, eta0=ETA0)) for name in table]
    rules += [
        ("hinge", Rule(table["hinge"], l2=ALPHA, schedule=schedule, alpha=ALPHA, power_t=0.3))
        for schedule in (OPTIMAL, INVSCALING)
    ]

    def driver(X: Floats, codes: Ints) -> Floats:
        models = (_one_epoch(form.convert(X), 2.0 * codes - 1, rule) for _, rule in rules)
        return np.array([np.append(model.coef, model.intercept) for model in models])

    def expected(X: Floats, codes: Ints) -> Floats:
        return np.array([_path(X, 2.0 * codes - 1, name, rule)[-1] for name, rule in rules])

    return Entry(f"sgd.{form.name}.steps", form.labelled(2, MAX_ROWS), driver, expected, 1e-9)


def _average_entry(form: Form, rule: Rule, max_rows: int) -> Entry:
    """The mean of the steps from the second on, in a random order."""
    rule = rule._replace(first_averaged=2.0)

    def driver(X: Floats, codes: Ints) -> Floats:
        model = _one_epoch(form.convert(X), 2.0 * codes - 1, rule, seed=7)
        return np.r_[model.average_coef, model.average_intercept]

    def expected(X: Floats, codes: Ints) -> Floats:
        xorshift_shuffle(order := np.arange(len(X)), 7)
        return _path(X, 2.0 * codes - 1, "hinge", rule, order)[1:].mean(axis=0)

    return Entry(f"sgd.{form.name}.average", form.labelled(2, max_rows), driver, expected, 1e-9)


def _svr_entry(form: Form, power: int, dual: bool = False, is_variant: bool = False) -> Entry:
    settings = LinearSVRSettings(0.3, EPSILON, is_squared=power == 2, dual=dual, tol=1e-8)

    def objective(X: Floats, codes: Ints, params: Floats | None = None) -> float:
        problem = _with_ones(X), 1.0 * codes, settings.C * _sample_weight(len(X)), EPSILON, power
        if params is None:
            params = quadratic_program(*reference.svr_program(*problem))[: X.shape[1] + 1]
        return reference.svr_objective(*problem, params)

    def driver(X: Floats, codes: Ints) -> float:
        found = fit_linear_svr(form.convert(X), 1.0 * codes, _sample_weight(len(X)), settings)
        return objective(X, codes, found.params[0])

    method = ("dual" if dual else "newton") + ("_squared" if power == 2 else "")
    name, sample = f"linear_svr.{form.name}.{method}", form.labelled(3, MAX_SLOW_ROWS)
    return Entry(name, sample, driver, objective, 1e-6, is_variant)


# So strong a penalty that the scale is multiplied into the coefficients many times.
SHRINKING = Rule(losses(EPSILON)["hinge"], l2=3.0, eta0=0.1)
ENTRIES = [
    *map(_steps_entry, [DENSE, SPARSE]),
    *(_average_entry(form, SHRINKING, MAX_ROWS) for form in (DENSE, SPARSE)),
    # Rows of so many values that another thread gathers them ahead.
    _average_entry(Form("long", 1101), SHRINKING, max(SIZES)),
    *(_svr_entry(DENSE, power) for power in (1, 2)),
    _svr_entry(SPARSE_WIDE, 1, is_variant=True),
    *(_svr_entry(SPARSE_WIDE, power, dual=True) for power in (1, 2)),
    _svr_entry(WIDE, 1, dual=True, is_variant=True),
]
