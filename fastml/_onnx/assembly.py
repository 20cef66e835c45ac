"""From a model and a sample to a whole graph, which is checked on that sample."""

import json
from typing import Any

import numpy as np
import onnx
from sklearn.utils.validation import check_is_fitted

import fastml
from fastml._onnx import (  # noqa: F401 (importing them registers their exporters)
    bayes,
    boosters,
    calibration,
    compositions,
    encoders,
    ensembles,
    factorizations,
    features,
    foreign,
    kernel_machines,
    linear,
    neighbors,
    networks,
    outliers,
    preprocessing,
    sgd,
    trees,
)
from fastml._onnx.agreement import check_agreement
from fastml._onnx.answers import METHODS, Answers, export, label_array, refuse
from fastml._onnx.graph import Graph, Tensor, value_info
from fastml._onnx.samples import ROWS, read_sample
from fastml._onnx.tables import Table
from fastml_kernels.runtime.arrays import dense


def _by_output(answers: Answers) -> dict[str, Any]:
    """Return the answers with an item of its own for each target's probabilities."""
    outputs = {}
    for method, answer in answers.items():
        if isinstance(answer, list):
            outputs.update({f"{method}_{k}": part for k, part in enumerate(answer)})
        else:
            outputs[method] = answer
    return outputs


def _as_tensor(answer: Tensor | Table) -> Tensor:
    return answer.numbers(answer.float_dtype) if isinstance(answer, Table) else answer


def _as_array(answer: Any) -> np.ndarray:
    return np.asarray(dense(answer) if hasattr(answer, "toarray") else answer)


def _describe(proto: onnx.ModelProto, model: Any) -> None:
    proto.producer_name = "fastml"
    proto.producer_version = fastml.__version__
    classes = getattr(model, "classes_", None)
    if isinstance(classes, np.ndarray):
        proto.metadata_props.add(
            key="classes", value=json.dumps(label_array(model, classes).tolist())
        )


def checked_graph(model: Any, X: Any) -> onnx.ModelProto:
    """Return the graph of a model, if it agrees with the model on the sample."""
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError("to_onnx takes a fitted estimator, and then a sample of its rows.")
    foreign.check_exportable(model)
    check_is_fitted(model)
    methods = [method for method in METHODS if hasattr(model, method)]
    if not methods:
        refuse(model, "it has neither predict nor transform", "Export a model that has one.")
    graph = Graph()
    sample = read_sample(graph, X)
    getattr(model, methods[0])(sample.X)  # the model has the best error for the wrong columns

    found = export(model, sample.table)
    answers = {name: found[name] for name in methods if name in found or name == methods[0]}
    sample = sample.thinned(graph.values_per_row)
    results = _by_output({name: getattr(model, name)(sample.X) for name in answers})
    outputs = []
    expected = {}
    for name, answer in _by_output(answers).items():
        output = graph.named(_as_tensor(answer), name)
        expected[output.name] = _as_array(results[name])
        outputs.append(value_info(output, [ROWS, *expected[output.name].shape[1:]]))
    proto = graph.model(type(model).__name__, outputs)
    _describe(proto, model)
    check_agreement(model, proto, sample.feeds, expected)
    return proto
