"""The exporters of linear models and of linear projections."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import linear_model as theirs

from fastml._onnx.answers import Answers, by_outputs, exports, refuse
from fastml._onnx.functions import clip, difference_if_binary, exp, expit, expm1, linear, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, checked, conformed
from fastml._shared.linear import LinearClassifier
from fastml.decomposition import PCA
from fastml.discriminant_analysis import LinearDiscriminantAnalysis
from fastml.linear_model import (
    GeneralizedLinearModel,
    LogLinearRegression,
    MaxEntClassifier,
    RidgeClassifier,
)
from fastml.linear_model._regressor import LinearRegressor
from fastml.neighbors import NeighborhoodComponentsAnalysis
from fastml_kernels.losses.links import MAX_EXPONENT, MIN_PROBABILITY

# The normal density has no mass that float64 can see beyond this many standard deviations, and
# Gauss-Legendre quadrature with this many points integrates it that far to full precision.
NORMAL_RANGE = 9.0
N_QUADRATURE_POINTS = 48


def _normal_cdf(x: Tensor) -> Tensor:
    """Return Φ of a vector, by integrating the tail. onnxruntime's `Erf` takes only float32."""
    points, weights = np.polynomial.legendre.leggauss(N_QUADRATURE_POINTS)
    t = abs(x).expand_dims(1) + (points + 1) * NORMAL_RANGE / 2
    densities = exp(t * t * -0.5) / np.sqrt(2 * np.pi)
    tail = (densities * (weights * NORMAL_RANGE / 2)).sum(axis=1)
    return where(x < 0, tail, 1 - tail)


def _probability(p: Tensor) -> Tensor:
    return clip(p, MIN_PROBABILITY, 1 - MIN_PROBABILITY)


INVERSE_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda eta: eta,
    "log": lambda eta: exp(clip(eta, -MAX_EXPONENT, np.inf)),
    "inverse": lambda eta: 1 / eta,
    "sqrt": lambda eta: eta * abs(eta),
    "logit": lambda eta: _probability(expit(eta)),
    "probit": lambda eta: _probability(_normal_cdf(eta)),
    "cloglog": lambda eta: _probability(-expm1(-exp(eta))),
}


@exports(LinearRegressor)
def _regressor(model: Any, table: Table) -> Answers:
    outputs = linear(conformed(model, table), np.atleast_2d(model.coef_), model.intercept_)
    if np.ndim(model.coef_) == 1:
        outputs = outputs.take(0, axis=1)
    if isinstance(model, GeneralizedLinearModel):
        return {"predict": INVERSE_LINKS[model.link_](outputs)}
    return {"predict": exp(outputs) if isinstance(model, LogLinearRegression) else outputs}


@exports(LinearClassifier)
def _classifier(model: Any, table: Table) -> Answers:
    X = conformed(model, table)
    answers = by_outputs(model, linear(X, model.coef_, model.intercept_), model._n_outputs)
    if isinstance(model, LinearDiscriminantAnalysis):
        centred = X if model.solver == "eigen" else X - model.xbar_
        scalings = model.scalings_[:, : model._n_features_out]
        answers["transform"] = Table.of(centred @ scalings, scalings.shape[1])
    return answers


def _ridge_answers(model: Any, X: Tensor, is_multilabel: bool) -> Answers:
    coef = np.atleast_2d(model.coef_)
    outputs = linear(X, coef, model.intercept_)
    answers = by_outputs(model, outputs, len(coef))
    if is_multilabel:
        answers["predict"] = (outputs > 0).astype(np.int64)
    return answers


@exports(RidgeClassifier)
def _ridge_classifier(model: Any, table: Table) -> Answers:
    return _ridge_answers(model, conformed(model, table), model._is_multilabel)


@exports(theirs.RidgeClassifier, theirs.RidgeClassifierCV)
def _their_ridge_classifier(model: Any, table: Table) -> Answers:
    """skl2onnx converts these only in float32."""
    X = checked(model, table.numbers(), takes_nan=False)
    return _ridge_answers(model, X, model._label_binarizer.y_type_.startswith("multilabel"))


@exports(MaxEntClassifier)
def _max_entropy(model: Any, table: Table) -> Answers:
    if model.features is not None:
        refuse(model, "its features are Python functions", "Fit it on a matrix of their values.")
    scores = conformed(model, table) @ model.coef_.T
    n_classes = len(model.classes_)
    decisions = difference_if_binary(scores, n_classes)
    return by_outputs(model, scores, n_classes) | {"decision_function": decisions}


@exports(PCA)
def _pca(model: Any, table: Table) -> Answers:
    projections = (conformed(model, table) - model.mean_) @ (model.components_ / model._scales()).T
    return {"transform": Table.of(projections.astype(table.float_dtype), model.n_components_)}


@exports(NeighborhoodComponentsAnalysis)
def _nca(model: Any, table: Table) -> Answers:
    projections = conformed(model, table) @ model.components_.T
    return {"transform": Table.of(projections, model._n_features_out)}
