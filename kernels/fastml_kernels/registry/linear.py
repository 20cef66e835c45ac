"""Entries for the linear classifiers, on dense and sparse rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.labels import Labels
from fastml_kernels.linear.perceptron import Rule, Schedule, learn
from fastml_kernels.linear.svc import Objective, crammer_singer, one_against_rest
from fastml_kernels.reference import linear as reference
from fastml_kernels.registry.entry import SIZES, Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.streams import shuffle, stream

N_PASSES, PENALTIES = 3, (1e-3, 1e-3)
# The references of the SVMs solve dense systems, so their samples stop at this many rows.
MOST_ROWS = 81
# Each row's C is about this over the number of rows.
TOTAL_C = 30.0


class Form(NamedTuple):
    """How the rows come. With many columns, no Hessian is formed."""

    name: str
    n_columns: int
    rows: Callable[..., Floats] = blobs
    convert: Callable[[Floats], Matrix] = np.asarray

    def labelled(self, n_classes: int, most_rows: float) -> Callable[..., tuple[Floats, Ints]]:
        def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
            X = self.rows(random, int(min(max(size, 3), most_rows)), self.n_columns, dtype)
            return X, labels_of(random, X, n_classes)

        return sample


DENSE, SPARSE = Form("dense", 21), Form("sparse", 21, mostly_zeros, sparse.csr_array)
WIDE, SPARSE_WIDE = Form("wide", 161), SPARSE._replace(name="sparse_wide", n_columns=161)


def _with_ones(X: Floats) -> Floats:
    return np.column_stack([X, np.ones(len(X))])


def _labels(codes: Ints) -> Labels:
    return Labels(codes, (1 + np.arange(len(codes)) % 3) / len(codes), np.ones(codes.max() + 1))


def _perceptron_entry(form: Form) -> Entry:
    def driver(X: Floats, codes: Ints) -> tuple[Floats, ...]:
        labels, starts = Labels(codes, np.ones(len(X)), np.ones(2)), np.zeros((1, X.shape[1] + 1))
        return tuple(
            learn(form.convert(X), labels, starts, rule, Schedule(N_PASSES)).points[0]
            for rule in (Rule(), Rule(1.0, 1.0, *PENALTIES))
        )

    def row_by_row(X: Floats, codes: Ints) -> tuple[Floats, ...]:
        problem = _with_ones(X), 2.0 * codes - 1, N_PASSES
        return reference.perceptron(*problem), reference.perceptron(*problem, *PENALTIES)

    return Entry(f"perceptron.{form.name}", form.labelled(2, np.inf), driver, row_by_row, 1e-9)


def _shuffled_entry() -> Entry:
    """Rows of so many values that another thread copies them ahead."""

    def driver(X: Floats, codes: Ints) -> Floats:
        labels, starts = Labels(codes, np.ones(len(X)), np.ones(2)), np.zeros((1, X.shape[1] + 1))
        return learn(X, labels, starts, Rule(), Schedule(1, seed=0), n_jobs=2).points[0]

    def row_by_row(X: Floats, codes: Ints) -> Floats:
        shuffle(order := np.arange(len(X)), stream(0).integers(2**63))
        return reference.perceptron(_with_ones(X)[order], 2.0 * codes[order] - 1, 1)

    sample = Form("long", 1101).labelled(2, max(SIZES))
    return Entry("perceptron.shuffled", sample, driver, row_by_row)


def _svc_entry(form: Form, method: str, is_variant: bool = False) -> Entry:
    """Compare objectives: under the L1 penalty, the best point need not be unique."""
    is_squared, is_l1 = "hinge" not in method, "l1" in method
    goal = Objective(TOTAL_C, is_squared, is_l1, tol=1e-8)

    def objective(X: Floats, codes: Ints, point: Floats | None = None) -> float:
        problem = _with_ones(X), 2.0 * codes - 1, TOTAL_C * _labels(codes).weights
        point = reference.svc(*problem, is_squared, is_l1) if point is None else point
        return reference.svc_objective(*problem, point, is_squared, is_l1)

    def driver(X: Floats, codes: Ints) -> float:
        seed = 0 if "dual" in method else None
        return objective(
            X, codes, one_against_rest(form.convert(X), _labels(codes), goal, seed).points[0]
        )

    name, sample = f"linear_svc.{form.name}.{method}", form.labelled(2, MOST_ROWS)
    return Entry(name, sample, driver, objective, 1e-6, is_variant)


def _crammer_singer_entry(form: Form) -> Entry:
    def objective(X: Floats, codes: Ints, W: Floats | None = None) -> float:
        problem = _with_ones(X), codes, TOTAL_C * _labels(codes).weights
        W = reference.crammer_singer(*problem) if W is None else W
        return reference.crammer_singer_objective(*problem, W)

    def driver(X: Floats, codes: Ints) -> float:
        goal = Objective(TOTAL_C, tol=1e-8, max_iter=100_000)
        return objective(X, codes, crammer_singer(form.convert(X), _labels(codes), goal, 0).points)

    name, sample = f"linear_svc.{form.name}.crammer_singer", form.labelled(3, MOST_ROWS)
    return Entry(name, sample, driver, objective, 1e-6, form is SPARSE)


ENTRIES = [
    *map(_perceptron_entry, [DENSE, SPARSE]),
    _shuffled_entry(),
    *(_svc_entry(DENSE, method) for method in ("l2", "l2_hinge", "l1")),
    _svc_entry(DENSE, "l1_hinge", is_variant=True),
    *(_svc_entry(SPARSE, method) for method in ("l2", "l1")),
    *(_svc_entry(SPARSE_WIDE, method) for method in ("l2", "l1", "dual", "dual_hinge")),
    *(_svc_entry(WIDE, method, is_variant=True) for method in ("l2", "l1", "dual")),
    *map(_crammer_singer_entry, [DENSE, SPARSE]),
]
