"""An SVC's probabilities in a graph that skl2onnx writes.

Its own converter uses ONNX's `SVMClassifier`, which couples the sigmoids as LIBSVM does. This one
adds the nodes of our exporter in its place.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from skl2onnx.common._registration import get_converter
from skl2onnx.common.data_types import DoubleTensorType, guess_numpy_type

from fastml._onnx import kernel_machines  # noqa: F401 (importing it registers its exporters)
from fastml._onnx.answers import export, refuse
from fastml._onnx.graph import TEXT, Graph, Tensor, value_info
from fastml._onnx.tables import Table

# The first opset that has all the operators of an SVC's graph.
MIN_OPSET = 12
# The opset from which each operator takes its axes as an input, and not as an attribute.
AXES_AS_INPUT = {"Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceSumSquare": 18}


class _Fragment(Graph):
    """A part of skl2onnx's graph, with its names and in its opset."""

    def __init__(self, scope: Any, opset: int) -> None:
        super().__init__()
        self._scope = scope
        self._opset = opset

    def new_name(self, stem: str) -> str:
        return str(self._scope.get_unique_variable_name(super().new_name(f"svc_{stem}")))

    def node(
        self,
        operator: str,
        inputs: Iterable[Tensor],
        dtypes: Sequence[Any],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        if self._opset < AXES_AS_INPUT.get(operator, 0):
            *inputs, axes = inputs
            (constant,) = (each for each in self.constants if each.name == axes.name)
            attributes["axes"] = onnx.numpy_helper.to_array(constant).tolist()
        return super().node(operator, inputs, dtypes, domain, **attributes)


def _convert(model: Any, scope: Any, operator: Any, container: Any) -> None:
    """Add the nodes that give the model's labels and probabilities to skl2onnx's container."""
    options = container.get_options(operator.raw_operator, {"raw_scores": False})
    if options["raw_scores"]:  # these need no sigmoids
        get_converter(operator.type)(scope, operator, container)
        return
    opset = container.target_opset
    if opset < MIN_OPSET:
        cause = f"opset {opset} lacks operators that its probabilities need"
        refuse(model, cause, f"Pass target_opset={MIN_OPSET} or higher.")
    graph = _Fragment(scope, opset)
    rows = operator.inputs[0]
    X = Tensor(graph, rows.full_name, guess_numpy_type(rows.type))
    answers = export(model, Table.of(X, model.n_features_in_))
    labels = answers["predict"]
    float_dtype = np.float64 if isinstance(rows.type, DoubleTensorType) else np.float32
    results = [
        labels if labels.dtype == TEXT else labels.astype(np.int64),
        answers["predict_proba"].astype(float_dtype),
    ]
    needed = graph.model(type(model).__name__, [value_info(result) for result in results]).graph
    for node in needed.node:
        container.check_white_black_list(node.op_type)
    container.initializers.extend(needed.initializer)
    container.nodes.extend(needed.node)
    for result, output in zip(results, operator.outputs, strict=True):
        container.add_node("Identity", result.name, output.full_name, op_version=opset)


def attach_converter(ours: Any, theirs: Any) -> None:
    """Make skl2onnx export our SVC where it meets scikit-learn's copy of it."""
    theirs.onnx_converter = lambda: functools.partial(_convert, ours)
