"""Support vector machines, in LIBSVM's and LIBLINEAR's layouts."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.schema import Schema, for_users
from fastml._convert.conversion import UNSUPPORTED, Conversion, Fields, refuse
from fastml._convert.converter import probability_exporter
from fastml._convert.linear import output_intercepts
from fastml.svm._classifier import wants_probabilities
from fastml_kernels.runtime.arrays import Floats, Matrix, dense

# The support vectors on which the rounding of a linear kernel is measured.
N_PROBES = 32
# What our solver reports, and LIBSVM does not.
_DIAGNOSTICS = ("margin_", "epsilon_", "dual_objective_", "kkt_violation_")


def _kernel_params(ours: Any) -> Fields:
    """They predict with the kernel that the parameters name, and we with the one of the fit."""
    if not ours.__sklearn_is_fitted__() or ours._function["name"] == "callable":
        return {}
    function = ours._function
    return {"kernel": function["name"], "coef0": function["coef0"], "degree": function["degree"]}


def _check_rounding(ours: Any) -> None:
    """We predict from a linear kernel's coefficients. Their sum over vectors may cancel."""
    if ours._function["name"] != "linear" or not len(ours.support_):
        return
    vectors = ours._vectors
    probes = vectors[:: max(1, vectors.shape[0] // N_PROBES)]
    summed = dense(probes @ vectors.T) @ ours._expansion_coef
    exact = dense(probes @ ours._linear_coef.T)
    if (error := abs(summed - exact).max()) > ours.tol:
        refuse(
            ours,
            f"its rows are so far from zero that LIBSVM's rounding changes outputs by {error:.2g}",
            "Put StandardScaler before it in a Pipeline, or use a linear model.",
        )


def _libsvm_csr(data: Floats, indices: Any, indptr: Any, shape: Any) -> Matrix:
    parts = (np.array(data), indices.astype(np.int32), indptr.astype(np.int32))
    return for_users(sparse.csr_array(parts, shape))


def _with_every_entry(matrix: Floats) -> Matrix:
    """Return a CSR matrix that stores its zeros too, since LIBSVM reads its data as dense."""
    n_rows, n_columns = matrix.shape
    indices, indptr = np.tile(np.arange(n_columns), n_rows), np.arange(n_rows + 1) * n_columns
    return _libsvm_csr(matrix.ravel(), indices, indptr, matrix.shape)


def _their_machine(ours: Any, sign: int) -> Fields:
    """`sign` turns the public coefficients into LIBSVM's own."""
    _check_rounding(ours)
    vectors, dual_coef = ours.support_vectors_, np.ascontiguousarray(dense(ours.dual_coef_))
    is_sparse = sparse.issparse(vectors)
    if is_sparse:
        rows = vectors.sorted_indices()
        vectors = _libsvm_csr(rows.data, rows.indices, rows.indptr, rows.shape)
    layout: Any = _with_every_entry if is_sparse else np.array
    state = {
        "support_": ours.support_.astype(np.int32),
        "support_vectors_": vectors if is_sparse else np.ascontiguousarray(vectors),
        "dual_coef_": layout(dual_coef),
        "_dual_coef_": layout(sign * dual_coef),
        "_intercept_": sign * ours.intercept_,
        "_sparse": is_sparse,
        "_gamma": ours._gamma,
        "_num_iter": np.atleast_1d(ours.n_iter_),
        "_probA": np.empty(0),
        "_probB": np.empty(0),
        "_effective_probability": False,
    }
    if ours._function["name"] == "callable":
        state["_BaseLibSVM__Xfit"] = ours._training
    return state


def _our_machine(theirs: Any) -> Fields:
    name = "callable" if callable(theirs.kernel) else theirs.kernel
    n_rows, *columns = theirs.shape_fit_
    state: Fields = {
        "_function": {
            "name": name,
            "gamma": float(theirs._gamma),
            "coef0": float(theirs.coef0),
            "degree": int(theirs.degree),
        },
        "_n_rows": int(n_rows),
    }
    if name == "callable":
        state["_training"] = theirs._BaseLibSVM__Xfit
        state["schema"] = Schema(columns[0] if len(columns) == 1 else 0, None, {}).to_json()
    elif theirs._sparse:
        state["_vectors"] = sparse.csr_array(theirs.support_vectors_)
    elif name != "precomputed":
        state["_vectors"] = theirs.support_vectors_
    return state


def _diagnostics(ours: Any) -> list[str]:
    return [name for name in _DIAGNOSTICS if name in ours._state]


def _check_probabilities(model: Any) -> None:
    """LIBSVM couples its sigmoids only roughly, and may contradict its own prediction."""
    if wants_probabilities(model):
        name = type(model).__name__
        refuse(
            model,
            "with probability=True, the two libraries give different probabilities",
            "For its other answers, call set_params(probability=False) first. "
            f"CalibratedClassifierCV({name}()) converts exactly, and fastml.to_onnx exports ours.",
        )


def _their_svc(ours: Any, theirs: Any) -> Fields:
    export_probabilities = probability_exporter()
    if export_probabilities is None:
        _check_probabilities(ours)
    elif wants_probabilities(ours):
        export_probabilities(ours, theirs)
    return _their_machine(ours, ours._sign) | {"_n_support": ours.n_support_.astype(np.int32)}


def _our_svc(theirs: Any, ours: Any) -> Fields:
    _check_probabilities(theirs)
    state = _our_machine(theirs) | {"n_support_": theirs.n_support_}
    n_pairs = len(theirs.intercept_)
    return state | {name: np.full(n_pairs, np.nan) for name in _diagnostics(ours)}


def _their_single_output(ours: Any, _: Any) -> Fields:
    # LIBSVM gives these machines two classes.
    return _their_machine(ours, 1) | {"_n_support": np.full(2, len(ours.support_), np.int32)}


def _our_single_output(theirs: Any, ours: Any) -> Fields:
    return _our_machine(theirs) | dict.fromkeys(_diagnostics(ours), np.nan)


def _liblinear_params(ours: Any) -> Fields:
    """LIBLINEAR has the hinge only with the L2 penalty, and solves it only in the dual."""
    if ours.loss != "hinge" or ours.multi_class == "crammer_singer":
        return {}
    return {"loss": UNSUPPORTED} if ours.penalty == "l1" else {"dual": ours.dual or "auto"}


_MACHINE = ("support_", "dual_coef_", "intercept_", "fit_status_", "n_iter_", "shape_fit_")
_CLASSIFIER = Conversion((*_MACHINE, "class_weight_"), _their_svc, _our_svc, _kernel_params)
_REGRESSOR = Conversion(_MACHINE, _their_single_output, _our_single_output, _kernel_params)
CONVERSIONS = {
    "LinearSVC": Conversion(
        ("coef_", "intercept_", "n_iter_"),
        our_state=output_intercepts,
        their_params=_liblinear_params,
        training_only=("loss",),
    ),
    "NuSVC": _CLASSIFIER,
    "NuSVR": _REGRESSOR,
    "OneClassSVM": _REGRESSOR._replace(same=(*_MACHINE, "offset_")),
    "SVC": _CLASSIFIER,
    "SVR": _REGRESSOR,
}
