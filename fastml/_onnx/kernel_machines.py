"""The exporters of support vector machines, and of the other kernel machines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, by_outputs, exports, labels_of, refuse
from fastml._onnx.functions import (
    clip,
    difference_if_binary,
    exp,
    expit,
    hstack,
    linear,
    manhattan_distances,
    normalised,
    one_hot,
    pair_scores,
    pair_votes,
    sqrt,
    squared_distances,
    where,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml.decomposition import KernelPCA
from fastml.discriminant_analysis import KernelDiscriminantAnalysis
from fastml.linear_model import KernelPerceptron
from fastml.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from fastml_kernels.projection.kernel_rows import ProductRows, polynomial_about_origin
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.platt import MIN_PAIRWISE_PROBABILITY, TIE_BREAK


def _fitted_function(model: Any) -> KernelFunction:
    if model._function["name"] == "callable":
        advice = "Use a built-in kernel, or kernel='precomputed'."
        refuse(model, "its kernel is a Python function", advice)
    return KernelFunction(**model._function)


def _kernel_matrix(function: KernelFunction, vectors: Floats, X: Tensor) -> Tensor:
    if function.name == "rbf":
        return exp(squared_distances(X, vectors) * -function.gamma)
    if function.name == "laplacian":
        return exp(manhattan_distances(X, vectors) * -function.gamma)
    products = (X @ vectors.T) * function.gamma + function.coef0
    if function.name == "poly":
        return products.apply("Pow", function.degree)
    return products.apply("Tanh")


def _outputs(model: Any, table: Table, expand: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Return the decision values. `expand` takes the kernel matrix to its weighted sums."""
    function = _fitted_function(model)
    X = conformed(model, table)
    if model._gram is None:
        return linear(X, model._linear_coef, model.intercept_)

    def of_block(block: Tensor) -> Tensor:
        K = _kernel_matrix(function, dense(model._vectors), block)
        return expand(K) if expand else K @ dense(model._expansion_coef)

    return X.graph.by_blocks(of_block, X, len(model.support_) * table.width) + model.intercept_


def _pair_sums(model: Any, K: Tensor) -> Tensor:
    """Return each pair's weighted sum of the kernel, over its own two classes' vectors."""
    n_classes = len(model.classes_)
    dual_coef = dense(model.dual_coef_)
    by_class = np.split(np.arange(len(model.support_)), model.n_support_.cumsum()[:-1])
    by_opponent = hstack([K.take(own, axis=1) @ dual_coef[:, own].T for own in by_class])
    first, second = np.triu_indices(n_classes, 1)
    of_first = by_opponent.take(first * (n_classes - 1) + second - 1, axis=1)
    return of_first + by_opponent.take(second * (n_classes - 1) + first, axis=1)


def _pairwise_coupling(pairwise: Tensor, n_classes: int) -> Tensor:
    """Do what `platt.py` does. Its matrix is positive definite, so elimination needs no pivots."""
    first, second = np.triu_indices(n_classes, 1)
    n_pairs = len(first)
    columns = np.zeros((n_classes, n_classes), int)
    columns[first, second] = np.arange(n_pairs)
    columns[second, first] = n_pairs + np.arange(n_pairs)
    identity = np.eye(n_classes)
    r = hstack([pairwise, 1 - pairwise]).take(columns, axis=1) * (1 - identity)
    Q = 1 - r * r.transpose(0, 2, 1) + (r * r).sum(axis=1, keepdims=True) * identity
    system = Q.apply("Pad", Q.graph.integers([0, 0, 0, 0, 0, 1]), 1)  # the right side is all ones
    for k in range(n_classes):
        row = system.take([k], axis=1)
        multiples = system.take([k], axis=2) - identity[:, [k]]
        system = system - multiples * (row / row.take([k], axis=2))
    p = system.take(n_classes, axis=2)
    return normalised(clip(p, MIN_PAIRWISE_PROBABILITY * TIE_BREAK, np.inf))


def _rank_predicted_first(p: Tensor, predicted: Tensor, n_classes: int) -> Tensor:
    """Do what `platt.py` does."""
    is_predicted = one_hot(predicted, n_classes) > 0
    own = where(is_predicted, p, 0).sum(axis=1, keepdims=True)
    others = -where(is_predicted, np.inf, -p).smallest(n_classes - 1)[0]
    running_means = hstack([own, others]).cumsum(axis=1) / np.arange(1, n_classes + 1)
    pooled_mean = running_means.max(axis=1, keepdims=True)
    pooled = where(is_predicted, pooled_mean * (1 + TIE_BREAK), p.apply("Min", pooled_mean))
    return where(own > others.take([0], axis=1), p, normalised(pooled))


def _platt_probabilities(model: Any, decisions: Tensor, predicted: Tensor) -> Tensor:
    """Return the probabilities, given decision values that favour each pair's first class."""
    n_classes = len(model.classes_)
    logits = -(decisions * model.probA_ + model.probB_)
    if n_classes == 2:
        min_lead = (abs(decisions) + TIE_BREAK) * TIE_BREAK
        sign = 1 - 2 * predicted.astype(float).expand_dims(1)
        return expit(sign * (sign * logits).apply("Max", min_lead) * [1, -1])
    pairwise = clip(expit(logits), MIN_PAIRWISE_PROBABILITY, 1 - MIN_PAIRWISE_PROBABILITY)
    coupled = pairwise.graph.by_blocks(
        lambda block: _pairwise_coupling(block, n_classes), pairwise, n_classes**2
    )
    return _rank_predicted_first(coupled, predicted, n_classes)


@exports(SVC, NuSVC)
def _svc(model: Any, table: Table) -> Answers:
    n_classes = len(model.classes_)
    outputs = _outputs(model, table, lambda K: _pair_sums(model, K))
    decisions = outputs * model._sign
    scores = pair_scores(decisions > 0, decisions, n_classes)
    breaks_ties = model.break_ties and n_classes > 2
    predicted = (scores if breaks_ties else pair_votes(decisions > 0, n_classes)).argmax()
    answers = {"predict": labels_of(model, predicted)}
    if len(model.probA_):
        answers["predict_proba"] = _platt_probabilities(model, decisions, predicted)
    if n_classes == 2:
        answers["decision_function"] = outputs.take(0, axis=1)
    else:
        answers["decision_function"] = scores if model.decision_function_shape == "ovr" else outputs
    return answers


@exports(SVR, NuSVR)
def _svr(model: Any, table: Table) -> Answers:
    return {"predict": _outputs(model, table).take(0, axis=1)}


@exports(OneClassSVM)
def _one_class(model: Any, table: Table) -> Answers:
    decisions = _outputs(model, table).take(0, axis=1)
    return {"predict": 2 * (decisions > 0).astype(np.int64) - 1, "decision_function": decisions}


@exports(KernelPerceptron)
def _perceptron(model: Any, table: Table) -> Answers:
    return by_outputs(model, _outputs(model, table), model._n_outputs)


@exports(KernelDiscriminantAnalysis)
def _discriminant(model: Any, table: Table) -> Answers:
    projections = _outputs(model, table)
    n_directions, n_classes = len(model.intercept_), len(model.classes_)
    centroids = model.centroids_ * getattr(model, "_centroid_factors", 1)
    coef = centroids / getattr(model, "_variances", 1)
    scores = linear(projections, coef, np.log(model.priors_) - (coef * centroids).sum(axis=1) / 2)
    return by_outputs(model, scores, n_classes) | {
        "decision_function": difference_if_binary(scores, n_classes),
        "transform": Table.of(projections, n_directions).select(range(model._n_features_out)),
    }


def _kernel_pca_expansion(model: Any, X: Tensor) -> Tensor:
    """Return K(X, training rows)·coef, with the kernel about the model's origin if it has one."""
    function = _fitted_function(model)
    if function.name == "precomputed":
        return X @ model._coef
    origin = getattr(model, "_origin", np.zeros(model.n_features_in_))
    if function.name == "cosine":
        lengths = sqrt((X * X).sum(axis=1, keepdims=True))
        X = X / where(lengths.equals(0), 1, lengths)
    if hasattr(model, "_axes"):
        return (X - origin) @ model._axes.T
    if function.name in ("linear", "cosine"):
        return (X - origin) @ ProductRows(function, model.X_fit_, origin).primal_coef(model._coef)
    vectors = dense(model.X_fit_) - origin

    def of_block(block: Tensor) -> Tensor:
        if not hasattr(model, "_origin"):
            return _kernel_matrix(function, vectors, block) @ model._coef
        scaled = (block - origin) * function.gamma
        K = polynomial_about_origin(
            degree=int(function.degree),
            base=function.gamma * (origin @ origin) + function.coef0,
            a=scaled @ origin[:, None],
            b=function.gamma * (vectors @ origin),
            t=scaled @ vectors.T,
        )
        return K @ model._coef

    return X.graph.by_blocks(of_block, X, vectors.size)


@exports(KernelPCA)
def _kernel_pca(model: Any, table: Table) -> Answers:
    projections = _kernel_pca_expansion(model, conformed(model, table)) - model._offsets
    return {"transform": Table.of(projections.astype(table.float_dtype), model._n_features_out)}
