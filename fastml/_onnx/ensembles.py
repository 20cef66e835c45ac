"""The exporters of ensembles of any estimator: bagging, AdaBoost, voting, stacking and others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import (
    AdaBoostRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)

from fastml._base.categories import items_of
from fastml._onnx.answers import (
    Answers,
    by_probabilities,
    export,
    exports,
    labels_of,
    refuse,
    votes_of,
)
from fastml._onnx.functions import (
    column_stack,
    difference_if_binary,
    hstack,
    normalised,
    rows_of,
    softmax,
    sqrt,
    squared_distances,
    total,
    where,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table
from fastml._onnx.trees import by_values, committee_of_trees, sum_over_members
from fastml._shared.meta_estimators import Averaging
from fastml.ensemble import AdaBoostClassifier, MajorityVoteClassifier
from fastml.ensemble._bagging import Bagging
from fastml.ensemble._combining import MAJORITY
from fastml.imbalance import MinimumRiskClassifier
from fastml.multiclass import ECOCClassifier


def _weighted_sum(tensors: Sequence[Tensor], weights: Any) -> Tensor:
    pairs = zip(tensors, weights, strict=True)
    return total(tensor.astype(float) * weight for tensor, weight in pairs)


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    return total(tensor.astype(float) for tensor in tensors) / len(tensors)


def _member_answers(model: Any, table: Table) -> list[Answers]:
    """Export each member, on its own columns."""
    all_features = [range(table.width)] * len(model.estimators_)
    pairs = zip(
        model.estimators_, getattr(model, "estimators_features_", all_features), strict=True
    )
    return [export(member, table.select(features)) for member, features in pairs]


def _mean_probabilities(model: Any, answers: list[Answers], is_soft: bool) -> Tensor:
    """Return the mean of `member_proba`. The members' labels are the ensemble's codes."""
    codes = np.arange(len(model.classes_))
    probabilities = []
    for member, found in zip(model.estimators_, answers, strict=True):
        if is_soft and hasattr(member, "predict_proba"):
            probabilities.append(found["predict_proba"] @ (member.classes_[:, None] == codes))
        else:
            probabilities.append(votes_of(member, found["predict"], codes))
    return _mean(probabilities)


@exports(Bagging)
def _bagging(model: Any, table: Table) -> Answers:
    if model._is_fused:
        return committee_of_trees(model, table)
    members = _member_answers(model, table)
    if not model._class_lists:
        matrices = [found["predict"].as_matrix() for found in members]
        return by_values(model, _mean(matrices))
    answers = by_probabilities(model, _mean_probabilities(model, members, model._votes_softly()))
    have_all_classes = all(len(member.classes_) == len(model.classes_) for member in model)
    if have_all_classes and all("decision_function" in found for found in members):
        answers["decision_function"] = _mean([found["decision_function"] for found in members])
    return answers


@exports(Averaging)
def _averaging(model: Any, table: Table) -> Answers:
    members = _member_answers(model, table)
    return by_probabilities(model, _mean_probabilities(model, members, is_soft=True))


@exports(AdaBoostClassifier)
def _adaboost(model: Any, table: Table) -> Answers:
    weights = model.estimator_weights_[: len(model)]
    if model._is_fused:
        votes = sum_over_members(model, table, model._weighted_votes())
    else:
        labels = [found["predict"] for found in _member_answers(model, table)]
        votes = _weighted_sum([votes_of(model, each, model.classes_) for each in labels], weights)
    fractions = votes / weights.cumsum()[-1]
    n_classes = len(model.classes_)
    n_others = max(1, n_classes - 1)
    mean_votes = (fractions * n_classes - 1) / n_others
    return {
        "predict": labels_of(model, fractions.argmax()),
        "predict_proba": softmax(mean_votes / n_others),
        "decision_function": difference_if_binary(mean_votes, n_classes),
    }


@exports(AdaBoostRegressor)
def _weighted_median(model: Any, table: Table) -> Answers:
    members = _member_answers(model, table)
    predictions = column_stack(found["predict"].astype(float) for found in members)
    ranked, order = predictions.smallest(len(members))
    cumulative = rows_of(model.estimator_weights_, order).cumsum(axis=1)
    is_below = cumulative < cumulative.take([-1], axis=1) / 2
    n_below = is_below.astype(np.int64).sum(axis=1, keepdims=True)
    return {"predict": ranked.apply("GatherElements", n_below, axis=1).take(0, axis=1)}


@exports(MinimumRiskClassifier)
def _minimum_risk(model: Any, table: Table) -> Answers:
    placing = model._estimator_class_indices()[:, None] == np.arange(len(model.classes_))
    shifted = (export(model.estimator_, table)["predict_proba"] @ placing) * model.prior_ratios_
    is_ruled_out = shifted.sum(axis=1, keepdims=True).equals(0)
    probabilities = normalised(where(is_ruled_out, model.prior_ratios_ > 0, shifted))
    risks = probabilities @ model.cost_matrix_
    return {"predict": labels_of(model, (-risks).argmax()), "predict_proba": probabilities}


@exports(ECOCClassifier)
def _output_codes(model: Any, table: Table) -> Answers:
    members = _member_answers(model, table)
    if model.soft:
        positive = hstack([found["predict_proba"].take([1], axis=1) for found in members])
    else:
        positive = column_stack(found["predict"].astype(float) for found in members)
    outputs = 2 * positive - 1
    code = model.code_
    if model.decoding == "hamming":
        distances = (code.shape[1] - outputs.apply("Sign") @ code.T) / 2
    else:
        distances = outputs.graph.by_blocks(
            lambda block: sqrt(squared_distances(block, code)), outputs, code.size
        )
    return {
        "predict": labels_of(model, (-distances).argmax()),
        "decision_function": difference_if_binary(-distances, len(code)),
    }


def _voting_weights(model: Any) -> np.ndarray:
    if model.weights is None:
        return np.ones(len(model.estimators_))
    return np.array(model.weights, float)[[member != "drop" for _, member in model.estimators]]


@exports(VotingClassifier)
def _voting_classifier(model: Any, table: Table) -> Answers:
    members = _member_answers(model, table)
    weights = _voting_weights(model)
    if model.voting == "soft":
        sums = _weighted_sum([found["predict_proba"] for found in members], weights)
        return by_probabilities(model, sums / weights.sum())
    codes = np.arange(len(model.classes_))
    votes = _weighted_sum([votes_of(model, found["predict"], codes) for found in members], weights)
    if not isinstance(model, MajorityVoteClassifier):
        return {"predict": labels_of(model, votes.argmax())}
    winners = where(votes.max(axis=1) > weights.sum() * MAJORITY, votes.argmax(), len(codes))
    labels = np.array([*items_of(model.classes_), model.abstain_], object)
    return {"predict": labels_of(model, winners, labels)}


@exports(VotingRegressor)
def _voting_regressor(model: Any, table: Table) -> Answers:
    predictions = [found["predict"] for found in _member_answers(model, table)]
    weights = _voting_weights(model)
    return {"predict": _weighted_sum(predictions, weights) / weights.sum()}


@exports(StackingClassifier, StackingRegressor)
def _stacking(model: Any, table: Table) -> Answers:
    classes = getattr(model, "classes_", np.empty(0))
    if isinstance(classes, list):
        refuse(model, "it has several targets", "Fit and export a model for each.")
    methods = [method for method in model.stack_method_ if method != "drop"]
    parts = []
    members = _member_answers(model, table)
    for found, method, width in zip(members, methods, model._n_feature_outs, strict=True):
        matrix = found[method].astype(float).as_matrix()
        if method == "predict_proba" and len(classes) == 2:
            matrix = matrix.take([1], axis=1)
        parts.append(Table.of(matrix, width))
    stacked = Table.joined([*parts, table] if model.passthrough else parts)
    answers = {**export(model.final_estimator_, stacked), "transform": stacked}
    if len(classes):
        answers["predict"] = labels_of(model, answers["predict"])
    return answers
