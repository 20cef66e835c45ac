"""Entries for least squares, the smooth losses and logistic regression."""

from typing import Any

import numpy as np
from scipy import special

from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.data_term import DataTerm, origin_of
from fastml_kernels.linear.elastic import Elastic, elastic_net
from fastml_kernels.linear.least_squares import Settings, least_squares
from fastml_kernels.linear.logistic import Goal, logistic
from fastml_kernels.linear.losses import Growth, LogOdds, Squares
from fastml_kernels.linear.prediction import linear_outputs
from fastml_kernels.reference import regression as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.registry.linear import DENSE, MOST_ROWS, SPARSE, Form
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

LOSSES = {"squared": Squares(), "logistic": LogOdds(), "exponential": Growth()}


def _weights(X: Floats) -> Floats:
    return 1.0 + np.arange(len(X)) % 3


def _source(form: Form, X: Floats) -> ArrayRows:
    return ArrayRows(form.convert(X), _weights(X))


def _least_squares_entry(form: Form) -> Entry:
    def driver(X: Floats, codes: Ints) -> Floats:
        with single_threaded_blas:
            return least_squares(Centred(_source(form, X), np.eye(3)[codes]), Settings(0.1)).W

    def whole(X: Floats, codes: Ints) -> Floats:
        return reference.least_squares(X.astype(float), np.eye(3)[codes], _weights(X), 0.1)

    return Entry(f"least_squares.{form.name}", form.labelled(3, np.inf), driver, whole)


def _elastic_entry(form: Form) -> Entry:
    """The ridge keeps so many columns in play that their Hessian is not formed."""
    goal = Elastic(0.1, 1000.0, False, 1e-10, 100)

    def driver(X: Floats, codes: Ints) -> Floats:
        with single_threaded_blas:
            return elastic_net(Centred(_source(form, X), 1.0 * codes[:, None]), goal).W[:, 0]

    def whole(X: Floats, codes: Ints) -> Floats:
        return reference.elastic_net(X.astype(float), codes, _weights(X), goal.l1, goal.l2)

    return Entry("elastic_net", form.labelled(3, MOST_ROWS), driver, whole, 1e-8)


def _loss_entry(form: Form, name: str) -> Entry:
    """The loss and its gradient at a point, and the derivatives halfway there from zero."""
    w, loss = np.linspace(-0.2, 0.3, form.n_columns), LOSSES[name]

    def driver(X: Floats, codes: Ints) -> tuple[Any, ...]:
        def labelled(block: Block) -> tuple[Floats, Floats]:
            return 2.0 * codes[block.cut] - 1, block.weights

        data = DataTerm(source := _source(form, X), origin_of(source), labelled)
        value, gradient, total = data.evaluate(loss, w, 0.5)
        return value, gradient + total * data.origin, data.along(loss, 0.5)

    def whole(X: Floats, codes: Ints) -> tuple[Any, ...]:
        y, outputs, weights = 2.0 * codes - 1, X @ w + 0.5, _weights(X)
        values, slopes, _ = reference.terms(name, y, outputs)
        _, first, second = reference.terms(name, y, outputs / 2)
        along = [weights * first @ outputs, weights * second @ outputs**2]
        return weights @ values, weights * slopes @ X, along

    is_variant = form is SPARSE or name != "logistic"
    return Entry(
        f"linear_loss.{form.name}.{name}",
        form.labelled(2, np.inf),
        driver,
        whole,
        is_variant=is_variant,
    )


def _logistic_entry(k: int) -> Entry:
    def driver(X: Floats, codes: Ints) -> Floats:
        with single_threaded_blas:
            points = logistic(_source(DENSE, X), codes, k, Goal(0, 1, tol=1e-9)).points
        outputs = X @ points[:, :-1].T + points[:, -1]
        return special.softmax(np.pad(outputs, ((0, 0), (k - len(points), 0))), axis=1)

    def whole(X: Floats, codes: Ints) -> Floats:
        return reference.logistic(X, codes, _weights(X), 1 + (k == 2))

    name = "logistic.binary" if k == 2 else "logistic.multinomial"
    return Entry(name, DENSE.labelled(k, np.inf), driver, whole, 1e-7)


def _outputs_entry(order: Any) -> Entry:
    def driver(X: Floats, _: Ints) -> Floats:
        return linear_outputs(np.asarray(X, order=order), X[:3], np.transpose, origin=X[0])

    def whole(X: Floats, _: Ints) -> Floats:
        return (X.astype(float) - X[0]) @ X[:3].T

    return Entry(f"linear_outputs.{order}", DENSE.labelled(2, np.inf), driver, whole)


ENTRIES = [
    *map(_outputs_entry, "CF"),
    *map(_least_squares_entry, [DENSE, SPARSE]),
    *(_loss_entry(form, name) for form in (DENSE, SPARSE) for name in LOSSES),
    _elastic_entry(SPARSE._replace(n_columns=901)),
    *map(_logistic_entry, [2, 3]),
]
