"""The last guard: a graph is run in onnxruntime, and compared with its model."""

from typing import Any

import numpy as np
import onnx
import onnxruntime

from fastml._onnx.answers import refuse

# The error that rounding may explain, as a fraction of an output's greatest value. A model may
# compute in float32 if it is given that, while its graph computes in float64.
TOLERANCE = 1e-6
FLOAT32_TOLERANCE = 1e-3
# onnxruntime's level for fatal errors. It would print the others, as well as raise them.
LOG_LEVEL = 4
ADVICE = "Export the steps one at a time to find the cause, or serve it from Python."


def run_graph(model: Any, proto: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Return the outputs of a model's graph, or refuse the model if it does not run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_LEVEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it runs only once
    try:
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors have no base of their own
        refuse(model, f"its graph does not run ({error})", ADVICE)


def _differing_rows(found: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    if found.dtype.kind == "f":
        expected = expected.astype(float)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agrees = np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        agrees = found == expected
    return ~agrees.reshape(len(found), -1).all(axis=1)


def check_agreement(
    model: Any,
    proto: onnx.ModelProto,
    feeds: dict[str, np.ndarray],
    expected: dict[str, np.ndarray],
) -> None:
    """Refuse the model unless the graph's outputs are the expected ones, but for rounding."""
    has_float32 = any(array.dtype == np.float32 for array in (*feeds.values(), *expected.values()))
    tolerance = FLOAT32_TOLERANCE if has_float32 else TOLERANCE
    outputs = run_graph(model, proto, feeds)
    for (name, wanted), found in zip(expected.items(), outputs, strict=True):
        if found.shape != wanted.shape:
            refuse(model, f"its graph's {name} is {found.shape}, not {wanted.shape}", ADVICE)
        differs = _differing_rows(found, wanted, tolerance)
        if name == "predict" and "predict_proba" in expected and wanted.ndim == 1:
            # Rounding chooses between classes that are equally probable.
            best_two = np.sort(expected["predict_proba"], axis=1)[:, -2:]
            differs &= np.ptp(best_two, axis=1) > tolerance
        if differs.any():
            cause = (
                f"its graph's {name} differs from the model's on {differs.sum()} of the "
                f"{len(differs)} rows that were checked"
            )
            refuse(model, cause, ADVICE)
