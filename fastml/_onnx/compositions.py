"""The exporters of scikit-learn's pipelines, searches and other wrappers of estimators."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline

from fastml._onnx.answers import Answers, export, exports, labels_of
from fastml._onnx.functions import (
    column_stack,
    flat_if_single,
    hstack,
    normalised,
    pair_scores,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.preprocessing import inverse_transformed
from fastml._onnx.tables import Table


def _is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _transformed(step: Any, table: Table, weight: float | None = None) -> Table:
    result = table if _is_passthrough(step) else export(step, table)["transform"]
    if weight is None:
        return result
    return Table.of(result.numbers(result.float_dtype) * weight, result.width)


@exports(Pipeline)
def _pipeline(model: Any, table: Table) -> Answers:
    *steps, last = (step for _, step in model.steps)
    for step in steps:
        if not hasattr(step, "fit_resample"):  # a sampler acts only in training
            table = _transformed(step, table)
    return {"transform": table} if _is_passthrough(last) else export(last, table)


@exports(FeatureUnion)
def _union(model: Any, table: Table) -> Answers:
    weights = model.transformer_weights or {}
    steps = [(name, step) for name, step in model.transformer_list if step != "drop"]
    parts = [_transformed(step, table, weights.get(name)) for name, step in steps]
    return {"transform": Table.joined(parts)}


@exports(ColumnTransformer)
def _column_transformer(model: Any, table: Table) -> Answers:
    weights = model.transformer_weights or {}
    positions = {name: j for j, name in enumerate(table.names or ())}
    parts = []
    for name, step, _ in model.transformers_:
        indices = model._transformer_to_input_indices[name]
        if step == "drop" or not len(indices):
            continue
        if positions and hasattr(model, "feature_names_in_"):  # a frame may be in any order
            indices = [positions[column] for column in model.feature_names_in_[indices]]
        parts.append(_transformed(step, table.select(indices), weights.get(name)))
    return {"transform": Table.joined(parts)}


@exports(BaseSearchCV)
def _search(model: Any, table: Table) -> Answers:
    return export(model.best_estimator_, table)


@exports(FrozenEstimator)
def _frozen(model: Any, table: Table) -> Answers:
    return export(model.estimator, table)


@exports(TransformedTargetRegressor)
def _transformed_target(model: Any, table: Table) -> Answers:
    predictions = export(model.regressor_, table)["predict"].as_matrix()
    values = inverse_transformed(model.transformer_, predictions)
    return {"predict": values.take(0, axis=1) if model._training_dim == 1 else values}


@exports(MultiOutputClassifier, MultiOutputRegressor)
def _multi_output(model: Any, table: Table) -> Answers:
    members = [export(member, table) for member in model.estimators_]
    answers: Answers = {"predict": column_stack(found["predict"] for found in members)}
    if hasattr(model, "predict_proba"):
        answers["predict_proba"] = [found["predict_proba"] for found in members]
    return answers


def confidence(member: Any, answers: Answers) -> Tensor:
    """Return a binary classifier's decision value, or else its second class's probability."""
    if hasattr(member, "decision_function"):
        return answers["decision_function"]
    return answers["predict_proba"].take(1, axis=1)


def _threshold(member: Any) -> float:
    return 0.0 if hasattr(member, "decision_function") else 0.5


@exports(OneVsRestClassifier)
def _one_vs_rest(model: Any, table: Table) -> Answers:
    members = [export(member, table) for member in model.estimators_]
    scores = column_stack(map(confidence, model.estimators_, members))
    is_positive = (scores > _threshold(model.estimators_[0])).astype(np.int64)
    if model.multilabel_:
        labels = is_positive
    else:
        codes = scores.argmax() if len(members) > 1 else is_positive.take(0, axis=1)
        labels = labels_of(model, codes)
    answers = {"predict": labels, "decision_function": flat_if_single(scores, len(members))}
    if hasattr(model, "predict_proba"):
        p = hstack([found["predict_proba"].take([1], axis=1) for found in members])
        p = hstack([1 - p, p]) if len(members) == 1 else p
        answers["predict_proba"] = p if model.multilabel_ else normalised(p)
    return answers


@exports(OneVsOneClassifier)
def _one_vs_one(model: Any, table: Table) -> Answers:
    columns = model.pairwise_indices_ or [range(table.width)] * len(model.estimators_)
    pairs = zip(model.estimators_, columns, strict=True)
    members = [export(member, table.select(indices)) for member, indices in pairs]
    first_wins = column_stack(found["predict"].astype(np.int64) for found in members).equals(0)
    confidences = column_stack(map(confidence, model.estimators_, members))
    scores = pair_scores(first_wins, -confidences, model.n_classes_)
    if model.n_classes_ > 2:
        return {"predict": labels_of(model, scores.argmax()), "decision_function": scores}
    decisions = scores.take(1, axis=1)
    codes = (decisions > _threshold(model.estimators_[0])).astype(np.int64)
    return {"predict": labels_of(model, codes), "decision_function": decisions}
