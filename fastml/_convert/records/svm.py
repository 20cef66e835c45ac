"""Support vector machines. LIBSVM checks no shape, so that is done here."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastml._convert.conversion import Fields
from fastml._convert.records.models import linear
from fastml._convert.records.record import Record, require


def _check_shapes(machine: Any, n_classes: int) -> None:
    support, counts, dual_coef = machine.support_, machine._n_support, machine.dual_coef_
    n_vectors, n_pairs = len(support), math.comb(n_classes, 2)
    require(np.all((support >= 0) & (support < machine.shape_fit_[0])), machine, "support_")
    require(counts.shape == (n_classes,) and counts.min() >= 0, machine, "n_support_")
    if "classes_" in vars(machine):
        require(counts.sum() == n_vectors, machine, "n_support_")
    require(dual_coef.shape == (n_classes - 1, n_vectors), machine, "dual_coef_")
    require(dual_coef.size == (n_classes - 1) * n_vectors, machine, "dual_coef_")  # if sparse
    require(machine.intercept_.shape == (n_pairs,), machine, "intercept_")
    require(machine._probA.shape == machine._probB.shape in ((0,), (n_pairs,)), machine, "probA_")
    if isinstance(machine.kernel, str) and machine.kernel != "precomputed":
        shape = (n_vectors, machine.n_features_in_)
        require(machine.support_vectors_.shape == shape, machine, "support_vectors_")


def _restore(machine: Any, state: Fields) -> None:
    machine._gamma, machine._n_support = state["gamma"], state["n_support"]
    machine._probA, machine._probB = state["sigmoid_slopes"], state["sigmoid_offsets"]
    machine._effective_probability = len(machine._probA) > 0
    machine._sparse = sparse.issparse(machine.support_vectors_)
    machine._num_iter = np.array(machine.n_iter_, np.int32, ndmin=1)
    # LIBSVM gives a regression two classes. For two real ones, its signs are the opposite.
    _check_shapes(machine, len(state["classes_"]) if "classes_" in state else 2)
    sign = -1 if len(state.get("classes_", ())) == 2 else 1
    machine._dual_coef_, machine._intercept_ = sign * machine.dual_coef_, sign * machine.intercept_


_MACHINE = Record(
    ("support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_", "n_iter_"),
    ("fit_status_", "offset_"),
    computed={
        "gamma": lambda machine: machine._gamma,
        "n_support": lambda machine: machine._n_support,
        "sigmoid_slopes": lambda machine: machine._probA,
        "sigmoid_offsets": lambda machine: machine._probB,
    },
    restore=_restore,
    predicts_with=(
        *("kernel", "degree", "coef0"),
        *("probability", "decision_function_shape", "break_ties"),
    ),
)
_CLASSIFIER = _MACHINE._replace(fitted=(*_MACHINE.fitted, "classes_", "class_weight_"))
RECORDS = {
    "LinearSVC": linear(),
    "LinearSVR": linear(),
    "NuSVC": _CLASSIFIER,
    "NuSVR": _MACHINE,
    "OneClassSVM": _MACHINE,
    "SVC": _CLASSIFIER,
    "SVR": _MACHINE,
}
