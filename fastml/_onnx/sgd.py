"""The exporters of models that were fitted by stochastic gradient descent, and of LinearSVR."""

from typing import Any

from fastml._onnx.answers import Answers, by_outputs, exports
from fastml._onnx.functions import clip, exp, linear, log1p, normalised, softmax, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml._shared.single_output import SingleOutputRegressor
from fastml.linear_model import SGDClassifier


@exports(SingleOutputRegressor)
def _regressor(model: Any, table: Table) -> Answers:
    outputs = linear(conformed(model, table), model.coef_.reshape(1, -1), model.intercept_)
    return {"predict": outputs.take(0, axis=1)}


def _probabilities(loss: str, outputs: Tensor) -> Tensor:
    """Return what `SGDClassifier.predict_proba` makes of an output for each class."""
    if loss == "log_loss":
        log_sigmoids = where(outputs < 0, outputs, 0) - log1p(exp(-abs(outputs)))
        return softmax(log_sigmoids)
    weights = clip(outputs, -1, 1) + 1
    return normalised(weights + weights.sum(axis=1, keepdims=True).equals(0).astype(float))


@exports(SGDClassifier)
def _classifier(model: Any, table: Table) -> Answers:
    outputs = linear(conformed(model, table), model.coef_, model.intercept_)
    answers = by_outputs(model, outputs, model._n_outputs)
    of_classes = outputs if model._n_outputs > 1 else outputs * [-1, 1]
    return answers | {"predict_proba": _probabilities(model.loss, of_classes)}
