"""The registry of exporters, what they return, and how they refuse."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fastml._convert import ConversionError
from fastml._onnx.functions import (
    class_codes,
    class_probabilities,
    flat_if_single,
    rows_of,
)
from fastml._onnx.graph import TEXT, Tensor

METHODS = ("predict", "predict_proba", "decision_function", "transform")
LIBRARIES = ("fastml", "sklearn", "imblearn")
# The result of each method, by its name. That of "transform" is a `Table`, the probabilities of
# several targets are a list of tensors, and any other is a tensor.
Answers: TypeAlias = dict[str, Any]
Exporter: TypeAlias = Callable[[Any, Any], Answers]


def name_of(subject: Any) -> str:
    """Return how a message names a model. A string names itself."""
    return subject if isinstance(subject, str) else type(subject).__name__


def refuse(subject: Any, cause: str, advice: str) -> NoReturn:
    """Raise `ConversionError` about a model, or about what a string names."""
    raise ConversionError(f"{name_of(subject)} cannot be exported to ONNX: {cause}. {advice}")


@functools.singledispatch
def exporters(model: Any, table: Any) -> Answers:
    """The exporters, each from a model and a `Table` of its input. `foreign.py` has the default."""
    raise NotImplementedError


def exports(*classes: type) -> Callable[[Exporter], Exporter]:
    """Register the exporter of some classes, and of their subclasses."""

    def register(exporter: Exporter) -> Exporter:
        for cls in classes:
            exporters.register(cls, exporter)
        return exporter

    return register


class ModelAnswers(dict[str, Any]):
    """The answers of a model, which refuse a method that has no graph."""

    def __init__(self, model: Any, answers: Answers) -> None:
        super().__init__({name: answers[name] for name in answers if hasattr(model, name)})
        self._model = model

    def __missing__(self, method: str) -> NoReturn:
        advice = "Use another estimator in its place."
        refuse(self._model, f"its {method} is needed, and has no graph", advice)


def has_exporter(model: Any) -> bool:
    """Return whether an exporter of this package serves the model's class."""
    return exporters.dispatch(type(model)) is not exporters.dispatch(object)


def _refuse_overrides(model: Any) -> None:
    for method in METHODS:
        found = inspect.getattr_static(model, method, None)
        function = getattr(found, "fn", found)  # in `available_if`
        if callable(function) and function.__module__.partition(".")[0] not in LIBRARIES:
            advice = "Export the class that it extends, or the steps around it."
            refuse(model, f"its {method} is Python code from {function.__module__}", advice)


def export(model: Any, table: Any) -> Answers:
    """Add a model's nodes to the graph of its input, and return what its methods give."""
    if has_exporter(model):
        _refuse_overrides(model)
    return ModelAnswers(model, exporters(model, table))


def label_array(model: Any, classes: np.ndarray) -> np.ndarray:
    """Return the classes in a dtype that ONNX has."""
    items = classes.tolist()
    if all(isinstance(item, str) for item in items):
        return np.array(items, TEXT)
    labels = np.array(items) if classes.dtype == object else classes
    if labels.dtype.kind not in "biuf":
        cause = f"a tensor cannot hold its labels, from {items[0]!r} to {items[-1]!r}"
        refuse(model, cause, "Use labels that are all text or all numbers.")
    return labels.astype(labels.dtype.newbyteorder("="))


def labels_of(model: Any, codes: Tensor, classes: np.ndarray | None = None) -> Tensor:
    """Return the labels that have these codes, among the model's classes or the given ones."""
    return rows_of(label_array(model, model.classes_ if classes is None else classes), codes)


def votes_of(model: Any, labels: Tensor, classes: np.ndarray) -> Tensor:
    """Return a vector of a model's labels as indicators, (n_samples, n_classes)."""
    if labels.dtype != TEXT:
        labels = labels.astype(float if labels.dtype.kind == "f" else np.int64)
    return labels.expand_dims(1).equals(label_array(model, classes)).astype(float)


def by_probabilities(model: Any, probabilities: Tensor) -> Answers:
    """Return the answers of a classifier that predicts the most probable class."""
    return {"predict": labels_of(model, probabilities.argmax()), "predict_proba": probabilities}


def by_outputs(model: Any, outputs: Tensor, n_outputs: int) -> Answers:
    """Return the answers of a classifier with an output for each class, or one for two classes."""
    return {
        "predict": labels_of(model, class_codes(outputs, n_outputs)),
        "predict_proba": class_probabilities(outputs, n_outputs),
        "decision_function": flat_if_single(outputs, n_outputs),
    }
