"""Entries for the linear models, on dense and sparse rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.linear import plan
from fastml_kernels.linear.coordinate_path import PathTolerance, coordinate_path
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.elastic_net import elastic_net_path
from fastml_kernels.linear.joint_folds import joint_path
from fastml_kernels.linear.least_squares import LeastSquaresOptions, least_squares
from fastml_kernels.linear.leave_one_out import leave_one_out
from fastml_kernels.linear.logistic import solve_logistic
from fastml_kernels.linear.logistic_path import logistic_path
from fastml_kernels.linear.perceptron import PerceptronRule, fit_perceptron
from fastml_kernels.linear.problem import LogisticSettings
from fastml_kernels.linear.svc import LinearSVCSettings, crammer_singer, one_against_rest
from fastml_kernels.linear.working_sets import working_set_of
from fastml_kernels.losses.pointwise import ExponentialLoss, LogisticLoss, SquaredLoss
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.reference import linear as reference
from fastml_kernels.reference import losses
from fastml_kernels.registry.entry import SIZES, Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import shuffle, stream

N_EPOCHS = 3
# The samples of slow references, such as those of the SVMs, stop at this many rows.
MAX_SLOW_ROWS = 81
# Each row's C is about this over the number of rows.
TOTAL_C = 30.0
# On so many rows, the models of a cross-validation are close enough to share a Hessian.
JOINT_ROWS = 20_000


class Form(NamedTuple):
    """How the rows come. With many features, no Hessian is formed."""

    name: str
    n_features: int
    rows: Callable[..., Floats] = blobs
    convert: Callable[[Floats], Matrix] = np.asarray
    extra_rows: int = 0  # for a path that opens at a larger size

    def labelled(self, n_classes: int, max_rows: float = np.inf) -> Callable[..., Any]:
        """Return the function that draws rows and their classes."""

        def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
            n_samples = int(min(max(size, 3), max_rows)) + self.extra_rows
            X = self.rows(rng, n_samples, self.n_features, dtype)
            return X, labels_of(rng, X, n_classes)

        return sample


DENSE = Form("dense", 21)
SPARSE = Form("sparse", 21, mostly_zeros, sparse.csr_array)
WIDE = Form("wide", 161)
SPARSE_WIDE = SPARSE._replace(name="sparse_wide", n_features=161)
SUBSAMPLED = Form("subsampled", 3, extra_rows=plan.MIN_SUBSAMPLE * plan.MIN_SUBSAMPLE_STRIDE)
# So many features enter the elastic net that its working set has no Hessian formed.
LARGE_WORKING_SET = SPARSE._replace(name="coordinate_descent", n_features=1101)


def _with_ones(X: Floats) -> Floats:
    return np.column_stack([X, np.ones(len(X))])


def _sample_weight(n_samples: int) -> Floats:
    return 1.0 + np.arange(n_samples) % 3


def _data_term_entry(form: Form, name: str, loss: Any, formula: Callable[..., Any]) -> Entry:
    """Compare the passes of one Newton step from zero, whichever of them a fit would need."""
    length, slack = 0.5, 0.1

    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
        X, codes = form.labelled(2)(rng, size, dtype)
        y = 1.0 * codes if name == "logistic" else 2.0 * codes - 1
        return X, y, rng.normal(0, 0.2, X.shape[1])

    def driver(X: Floats, y: Floats, coef: Floats) -> tuple[Any, ...]:
        source, zeros = ArrayRows(form.convert(X), _sample_weight(len(X))), np.zeros(len(coef))
        with single_threaded_blas, DataTerm(source, zeros, lambda b: (y[b.span], None)) as data:
            data.evaluate(loss, zeros, 0.0)
            data.hessian()
            found = data.evaluate(loss, coef, 0.0, starts_step=True)
            change, _ = data.hessian(as_change=True, slack=slack)
            along_step = data.derivatives_along_step(loss, length)
        return found.loss, found.coef_gradient, change.second, along_step

    def expected(X: Floats, y: Floats, coef: Floats) -> tuple[Any, ...]:
        problem = X.astype(float), y, _sample_weight(len(X))
        return reference.newton_passes(*problem, formula, coef, length, slack)

    is_variant = name != "logistic" or form is not DENSE
    return Entry(f"data_term.{name}.{form.name}", sample, driver, expected, is_variant=is_variant)


def _least_squares_entry(form: Form) -> Entry:
    def driver(X: Floats, codes: Ints) -> Floats:
        source = ArrayRows(form.convert(X), _sample_weight(len(X)))
        with single_threaded_blas:
            rows = CentredRows(source, np.eye(3)[codes])
            return least_squares(rows, LeastSquaresOptions(ridge=0.1)).coef

    def expected(X: Floats, codes: Ints) -> Floats:
        Y = np.eye(3)[codes]
        return reference.least_squares(X.astype(float), Y, _sample_weight(len(X)), 0.1)

    return Entry(f"least_squares.{form.name}", form.labelled(3), driver, expected)


def _leave_one_out_entry(form: Form) -> Entry:
    ridges = np.array([0.1, 10.0])

    def driver(X: Floats, codes: Ints) -> Floats:
        matrix = form.convert(X)
        with single_threaded_blas:
            rows = CentredRows(ArrayRows(matrix, _sample_weight(len(X))), np.eye(3)[codes])
            found = dict(leave_one_out(matrix, rows).residuals(ridges))
        return np.array([found[position] for position in range(len(ridges))])

    def expected(X: Floats, codes: Ints) -> Floats:
        problem = X.astype(float), np.eye(3)[codes], _sample_weight(len(X))
        return np.array([reference.leave_one_out(*problem, ridge) for ridge in ridges])

    sample = form.labelled(3, min(SIZES))
    return Entry(f"leave_one_out.{form.name}", sample, driver, expected, 1e-8)


def _elastic_path_entry(form: Form) -> Entry:
    """Coordinate descent alone, under more penalties than any target has lanes."""
    tolerance = PathTolerance(gain=1e-20, duality_gap=1e-9, duality_gap_of_value=1e-6)

    def penalties(X: Floats) -> list[Penalty]:
        return [Penalty(l1 * len(X), 20.0 * len(X)) for l1 in np.geomspace(1, 0.01, 17)]

    def driver(X: Floats, codes: Ints) -> Floats:
        source = ArrayRows(form.convert(X), _sample_weight(len(X)))
        with single_threaded_blas:
            rows = CentredRows(source, 1.0 * codes[:, None])
            loss = working_set_of(rows, 0, scatter_of(rows) if form is DENSE else None)
            path = list(coordinate_path(loss, penalties(X), tolerance, form.n_features))
        return np.array([point.coef for point in path[::8]])

    def expected(X: Floats, codes: Ints) -> Floats:
        problem = X.astype(float), 1.0 * codes, _sample_weight(len(X))
        return np.array([reference.elastic_net(*problem, p.l1, p.l2) for p in penalties(X)[::8]])

    sample = form.labelled(3, max(SIZES))
    return Entry(f"elastic_net.path.{form.name}", sample, driver, expected, 1e-7)


def _elastic_net_entry(form: Form, max_rows: float = np.inf, is_variant: bool = False) -> Entry:
    def penalty(X: Floats) -> Penalty:
        return Penalty(l1=0.01 * len(X), l2=20.0 * len(X))

    def driver(X: Floats, codes: Ints) -> Floats:
        source = ArrayRows(form.convert(X), _sample_weight(len(X)))
        with single_threaded_blas:
            rows = CentredRows(source, 1.0 * codes[:, None])
            start = np.zeros((X.shape[1], 1))  # given a start, it takes the general solver
            (found,) = elastic_net_path(rows, [penalty(X)], 1e-8, max_iter=100, initial_coef=start)
        return found.coef[:, 0]

    def expected(X: Floats, codes: Ints) -> Floats:
        l1, l2, _ = penalty(X)
        return reference.elastic_net(X.astype(float), 1.0 * codes, _sample_weight(len(X)), l1, l2)

    sample = form.labelled(3, max_rows)
    return Entry(f"elastic_net.{form.name}", sample, driver, expected, 1e-7, is_variant)


def _logistic_entry(form: Form, n_classes: int, is_variant: bool = False) -> Entry:
    """Compare the probabilities of the training rows."""
    settings = LogisticSettings(Penalty(l2=10.0), tol=1e-8)

    def driver(X: Floats, codes: Ints) -> Floats:
        source = ArrayRows(form.convert(X), _sample_weight(len(X)))
        with single_threaded_blas:
            outputs = _with_ones(X) @ solve_logistic(source, codes, n_classes, settings).params.T
        if n_classes == 2:
            outputs = np.column_stack([np.zeros(len(X)), outputs])
        return special.softmax(outputs, axis=1)

    def expected(X: Floats, codes: Ints) -> Floats:
        # The softmax of two classes has the coefficients ±w/2, whose squares are half of w's.
        l2 = settings.penalty.l2 * (2 if n_classes == 2 else 1)
        return reference.logistic(X.astype(float), codes, _sample_weight(len(X)), l2)

    name = f"logistic.{'binary' if n_classes == 2 else 'multinomial'}.{form.name}"
    return Entry(name, form.labelled(n_classes, max(SIZES)), driver, expected, 1e-5, is_variant)


def _logistic_path_entry(is_joint: bool) -> Entry:
    """Compare the probabilities of two folds' models, at the end of a path."""
    path = [LogisticSettings(Penalty(l2=l2), tol=1e-8) for l2 in (1000.0, 10.0)]

    def fold_weights(n_samples: int) -> list[Floats]:
        return [_sample_weight(n_samples) * (np.arange(n_samples) % 2 != k) for k in range(2)]

    def driver(X: Floats, codes: Ints) -> Floats:
        labels = Labels(codes, _sample_weight(len(X)), np.ones(2))
        with single_threaded_blas:
            if is_joint:
                _, fits = joint_path(X, labels, np.arange(len(X)) % 2, path, None)
            else:
                folds = [labels._replace(weights=weights) for weights in fold_weights(len(X))]
                fits = [logistic_path(X, abs(X).max(), own, path, None)[-1] for own in folds]
        return special.expit([_with_ones(X) @ fit.params[0] for fit in fits])

    def expected(X: Floats, codes: Ints) -> Floats:
        l2, folds = 2 * path[-1].penalty.l2, fold_weights(len(X))
        return np.array([reference.logistic(X.astype(float), codes, w, l2)[:, 1] for w in folds])

    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
        X = blobs(rng, size + JOINT_ROWS, 9, dtype)
        return X, 1 * (X[:, 0] / 2 > rng.logistic(size=len(X)))

    name = f"logistic.path.{'joint_folds' if is_joint else 'binary'}"
    return Entry(name, sample, driver, expected, 1e-6)


def _perceptron(X: Matrix, codes: Ints, rule: PerceptronRule, schedule: EpochSchedule) -> Floats:
    labels = Labels(codes, weights=np.ones(len(codes)), class_weights=np.ones(2))
    zeros = np.zeros((1, X.shape[1] + 1))
    return fit_perceptron(X, labels, zeros, rule, schedule, n_jobs=2).params[0]


def _perceptron_entry(form: Form) -> Entry:
    rules = PerceptronRule(), PerceptronRule(l2=1e-3, l1=1e-3)

    def driver(X: Floats, codes: Ints) -> tuple[Floats, ...]:
        schedule = EpochSchedule(N_EPOCHS)
        return tuple(_perceptron(form.convert(X), codes, rule, schedule) for rule in rules)

    def expected(X: Floats, codes: Ints) -> tuple[Floats, ...]:
        A, y = _with_ones(X), 2.0 * codes - 1
        return tuple(reference.perceptron(A, y, N_EPOCHS, rule.l2, rule.l1) for rule in rules)

    return Entry(f"perceptron.{form.name}", form.labelled(2), driver, expected, 1e-9)


def _shuffled_perceptron_entry() -> Entry:
    """Rows of so many values that another thread gathers them ahead."""

    def driver(X: Floats, codes: Ints) -> Floats:
        return _perceptron(X, codes, PerceptronRule(), EpochSchedule(1, seed=0))

    def expected(X: Floats, codes: Ints) -> Floats:
        order = np.arange(len(X))
        shuffle(order, stream(0).integers(2**63))
        return reference.perceptron(_with_ones(X)[order], 2.0 * codes[order] - 1, 1)

    sample = Form("long", 1101).labelled(2, max(SIZES))
    return Entry("perceptron.shuffled", sample, driver, expected)


def _svm_labels(codes: Ints) -> Labels:
    weights = _sample_weight(len(codes)) / len(codes)
    return Labels(codes, weights=weights, class_weights=np.ones(codes.max() + 1))


def _svc_entry(form: Form, method: str, is_variant: bool = False) -> Entry:
    """Compare objectives: under the L1 penalty, the best params need not be unique."""
    is_squared, is_l1 = "hinge" not in method, "l1" in method
    settings = LinearSVCSettings(
        C=TOTAL_C,
        loss="squared_hinge" if is_squared else "hinge",
        penalty=Penalty(l1=1.0) if is_l1 else Penalty(l2=1.0),
        dual="dual" in method,
        tol=1e-8,
    )

    def objective(X: Floats, codes: Ints, params: Floats | None = None) -> float:
        problem = _with_ones(X), 2.0 * codes - 1, TOTAL_C * _svm_labels(codes).weights
        if params is None:
            params = reference.svc(*problem, is_squared, is_l1)
        return reference.svc_objective(*problem, params, is_squared, is_l1)

    def driver(X: Floats, codes: Ints) -> float:
        # Given a start, even a small problem goes to the general solver.
        starts = None if settings.dual else np.zeros((1, X.shape[1] + 1))
        found = one_against_rest(form.convert(X), _svm_labels(codes), settings, starts)
        return objective(X, codes, found.params[0])

    name, sample = f"linear_svc.{form.name}.{method}", form.labelled(2, MAX_SLOW_ROWS)
    return Entry(name, sample, driver, objective, 1e-6, is_variant)


def _small_svc_entry() -> Entry:
    """Three classes against the rest, side by side in compiled code."""
    settings = LinearSVCSettings(C=TOTAL_C, tol=1e-8)

    def driver(X: Floats, codes: Ints) -> Floats:
        return one_against_rest(X, _svm_labels(codes), settings).params

    def expected(X: Floats, codes: Ints) -> Floats:
        A, costs = _with_ones(X), TOTAL_C * _svm_labels(codes).weights
        problems = (np.where(codes == k, 1.0, -1.0) for k in range(3))
        return np.array([reference.svc(A, y, costs, True, False) for y in problems])

    sample = DENSE.labelled(3, MAX_SLOW_ROWS)
    return Entry("linear_svc.dense.small_problems", sample, driver, expected, 1e-5)


def _crammer_singer_entry(form: Form) -> Entry:
    def objective(X: Floats, codes: Ints, params: Floats | None = None) -> float:
        problem = _with_ones(X), codes, TOTAL_C * _svm_labels(codes).weights
        if params is None:
            params = reference.crammer_singer(*problem)
        return reference.crammer_singer_objective(*problem, params)

    def driver(X: Floats, codes: Ints) -> float:
        settings = LinearSVCSettings(C=TOTAL_C, tol=1e-8, max_iter=100_000)
        found = crammer_singer(form.convert(X), _svm_labels(codes), settings)
        return objective(X, codes, found.params)

    name, sample = f"linear_svc.{form.name}.crammer_singer", form.labelled(3, MAX_SLOW_ROWS)
    return Entry(name, sample, driver, objective, 1e-6, is_variant=form is SPARSE)


LOSSES: list[tuple[str, Any, Callable[..., Any]]] = [
    ("logistic", LogisticLoss(), losses.logistic),
    ("squared", SquaredLoss(), partial(losses.squared, scale=1.0)),
    ("exponential", ExponentialLoss(), losses.exponential),
]
ENTRIES = [
    *(_data_term_entry(form, *loss) for form in (DENSE, SPARSE) for loss in LOSSES),
    *map(_least_squares_entry, [DENSE, SPARSE]),
    *map(_leave_one_out_entry, [DENSE, SPARSE, WIDE, SPARSE_WIDE]),
    *map(_elastic_path_entry, [DENSE, WIDE, SPARSE_WIDE]),
    _elastic_net_entry(DENSE),
    _elastic_net_entry(WIDE, is_variant=True),
    _elastic_net_entry(LARGE_WORKING_SET, max_rows=MAX_SLOW_ROWS),
    _logistic_entry(DENSE, 2),
    _logistic_entry(SUBSAMPLED, 2, is_variant=True),
    *map(_logistic_path_entry, [False, True]),
    _logistic_entry(DENSE, 3),
    _logistic_entry(SPARSE, 3, is_variant=True),
    *map(_perceptron_entry, [DENSE, SPARSE]),
    _shuffled_perceptron_entry(),
    *(_svc_entry(DENSE, method) for method in ("l2", "l2_hinge", "l1")),
    _svc_entry(DENSE, "l1_hinge", is_variant=True),
    *(_svc_entry(SPARSE, method) for method in ("l2", "l1")),
    *(_svc_entry(SPARSE_WIDE, method) for method in ("l2", "l1", "dual", "dual_hinge")),
    *(_svc_entry(WIDE, method, is_variant=True) for method in ("l2", "l1", "dual")),
    _small_svc_entry(),
    *map(_crammer_singer_entry, [DENSE, SPARSE]),
]
