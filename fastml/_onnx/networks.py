"""The exporters of feed-forward networks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, by_outputs, by_probabilities, exports
from fastml._onnx.functions import (
    clip,
    exp,
    expit,
    flat_if_single,
    hstack,
    log,
    softmax,
    squared_distances,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml.neural_network import (
    BernoulliRBM,
    CascadeCorrelationClassifier,
    DeepBeliefClassifier,
    MLPClassifier,
    MLPRegressor,
    RBFNetworkClassifier,
    RBFNetworkRegressor,
)
from fastml_kernels.neural.scaling import MAX_STANDARDISED

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda z: z,
    "relu": lambda z: z.apply("Max", 0),
    "logistic": expit,
    "tanh": lambda z: z.apply("Tanh"),
    "threshold": lambda z: (~(z < 0)).astype(float),
}


def _raw_outputs(model: Any, table: Table) -> Tensor:
    values = conformed(model, table)
    for coef, intercept in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        values = ACTIVATIONS[model._activation](values @ coef + intercept)
    return values @ model.coefs_[-1] + model.intercepts_[-1]


@exports(MLPClassifier)
def _mlp_classifier(model: Any, table: Table) -> Answers:
    outputs = _raw_outputs(model, table)
    if model._is_multilabel:
        return {"predict": (outputs > 0).astype(np.int64), "predict_proba": expit(outputs)}
    if len(model.classes_) == 1:
        return by_probabilities(model, outputs * 0 + 1)
    answers = by_outputs(model, outputs, model.n_outputs_)
    if model.n_outputs_ > 1 and model.out_activation_ == "logistic":
        log_expit = outputs.apply("Min", 0) - log(1 + exp(-abs(outputs)))
        answers["predict_proba"] = softmax(log_expit)
    return answers


@exports(MLPRegressor)
def _mlp_regressor(model: Any, table: Table) -> Answers:
    outputs = flat_if_single(_raw_outputs(model, table), model.n_outputs_)
    return {"predict": exp(outputs) if model.out_activation_ == "exp" else outputs}


@exports(DeepBeliefClassifier)
def _deep_belief(model: Any, table: Table) -> Answers:
    return by_outputs(model, _raw_outputs(model, table), model._n_outputs)


@exports(BernoulliRBM)
def _rbm(model: Any, table: Table) -> Answers:
    hidden = expit(conformed(model, table) @ model.components_.T + model.intercept_hidden_)
    dtype = np.result_type(table.float_dtype, model.components_)
    return {"transform": Table.of(hidden.astype(dtype), len(model.components_))}


@exports(RBFNetworkClassifier, RBFNetworkRegressor)
def _rbf_network(model: Any, table: Table) -> Answers:
    def of_block(block: Tensor) -> Tensor:
        return exp(squared_distances(block, model.centers_) * -model.betas_) @ model.output_coef_

    X = conformed(model, table)
    outputs = X.graph.by_blocks(of_block, X, model.centers_.size) + model.output_intercept_
    if isinstance(model, RBFNetworkClassifier):
        return by_outputs(model, outputs, model._n_outputs)
    return {"predict": outputs.take(0, axis=1) if model._is_flat else outputs}


@exports(CascadeCorrelationClassifier)
def _cascade(model: Any, table: Table) -> Answers:
    standardised = (conformed(model, table) - model.mean_) / model.scale_
    features = clip(standardised, -MAX_STANDARDISED, MAX_STANDARDISED)
    for coef, intercept in zip(model.hidden_coefs_, model.hidden_intercept_, strict=True):
        features = hstack([features, (features @ coef[:, None] + intercept).apply("Tanh")])
    outputs = features @ model.output_coef_ + model.output_intercept_
    return by_outputs(model, outputs, model._n_outputs)
