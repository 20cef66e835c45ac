"""The models that have no exporter. Ours are refused, and scikit-learn's go to skl2onnx."""

import warnings
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from fastml._convert import from_sklearn, to_predictor
from fastml._convert.families import our_class
from fastml._onnx.agreement import run_graph
from fastml._onnx.answers import Answers, export, exports, has_exporter, label_array, refuse
from fastml._onnx.graph import OPSET, Tensor
from fastml._onnx.tables import Table, checked

EXPORTED = (
    "Trees, forests, boosters, linear models, kernel machines, naive Bayes, nearest neighbours, "
    "feed-forward networks, k-means, mixtures and decompositions can be exported, alone or in "
    "pipelines, searches and ensembles. Serve any other from Python, with pickle."
)
# Why a class that takes new rows has no exporter.
CAUSES = {
    "UMAP": "its transform is a stochastic descent that magnifies rounding, "
    "so a graph would give other places"
}
FLOAT32_ADVICE = "Give it float32, use another estimator, or export the steps around it."


def check_exportable(model: Any) -> None:
    """Refuse one of our models that has no exporter."""
    is_ours = any(cls.__module__.startswith("fastml.") for cls in type(model).__mro__)
    if is_ours and not has_exporter(model):
        cause = CAUSES.get(type(model).__name__, "no graph is defined for this class")
        refuse(model, cause, EXPORTED)


def _by_skl2onnx(model: Any, row: np.ndarray) -> onnx.ModelProto:
    import skl2onnx  # it imports most of scikit-learn, which takes a second

    options = {"zipmap": False} if is_classifier(model) else None
    theirs = to_predictor(model)
    try:
        return skl2onnx.to_onnx(theirs, row, options=options, target_opset=OPSET)
    except Exception as error:  # its converters raise errors of every kind
        reason = str(error).partition("\n")[0].partition(". ")[0]
        refuse(model, f"skl2onnx cannot convert it ({reason})", EXPORTED)


def _has_float32_fractions(graph: onnx.GraphProto) -> bool:
    """Return whether any constant is a float32 that may have been rounded."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes)]
    arrays = [np.array([attribute.f, *attribute.floats]) for attribute in attributes]
    arrays += [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.FLOAT]
    values = np.concatenate([[], *map(np.ravel, arrays)])
    values = values[np.isfinite(values)]
    return bool(((values != values.round()) | (np.abs(values) > 2**24)).any())


def _splice(converted: onnx.ModelProto, X: Tensor) -> list[Tensor]:
    """Add the nodes of another graph, whose input is X, and return its outputs."""
    graph = X.graph
    prefixed = onnx.compose.add_prefix_graph(converted.graph, graph.new_name("skl2onnx") + "_")
    graph.nodes.append(onnx.helper.make_node("Identity", [X.name], [prefixed.input[0].name]))
    graph.nodes.extend(prefixed.node)
    graph.constants.extend(prefixed.initializer)
    for opset in converted.opset_import:
        graph.opsets.setdefault(opset.domain, opset.version)
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    return [Tensor(graph, o.name, to_dtype(o.type.tensor_type.elem_type)) for o in prefixed.output]


@exports(object)
def _foreign(model: Any, table: Table) -> Answers:
    check_exportable(model)
    cls: type = type(model)
    if our_class(cls):
        return export(from_sklearn(model), table)
    dtype = table.float_dtype
    # Its graphs need not treat NaN as their models do, and the sample may have none to show it.
    X = checked(f"skl2onnx's {cls.__name__}", table.numbers(dtype), takes_nan=False)
    row: np.ndarray = np.ones((1, table.width), dtype)
    converted = _by_skl2onnx(model, row)
    if dtype is np.float64 and _has_float32_fractions(converted.graph):
        refuse(model, "skl2onnx rounds its weights to float32", FLOAT32_ADVICE)
    run_graph(model, converted, {"X": row})  # if it does not run, the error names this step
    outputs = _splice(converted, X)

    method = "predict" if hasattr(model, "predict") else "transform"
    with warnings.catch_warnings(action="ignore"):  # of a row that has no names
        result = getattr(model, method)(row)
    first = outputs[0].reshape(-1, *result.shape[1:])
    if method == "transform":
        transformed = first.astype(np.float32 if result.dtype == np.float32 else float)
        return {"transform": Table.of(transformed, result.shape[1])}
    if not is_classifier(model):
        return {"predict": first}
    labels = first.astype(label_array(model, model.classes_).dtype)
    return {"predict": labels, "predict_proba": outputs[1].astype(float)}
