"""The exporters of gradient boosting."""

from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, export, exports, labels_of
from fastml._onnx.functions import (
    class_codes,
    class_probabilities,
    clip,
    exp,
    expit,
    flat_if_single,
    log,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed, encoded
from fastml._onnx.tree_ensemble import sum_by_target, sum_in_order
from fastml.ensemble._booster import Booster
from fastml.ensemble._booster_targets import ClassificationBooster
from fastml.ensemble._gradient import GradientBoosting
from fastml.inspection._summed_trees import has_init_estimator
from fastml.inspection._units import link_of
from fastml_kernels.boosting.losses import MIN_PROBABILITY


def _log_odds_per_raw(model: Any) -> int:
    return 2 if model._loss_name == "exponential" else 1


def _raw_of_init(model: Any, table: Table) -> Tensor:
    """Return the link of the predictions of the estimator that a booster started from."""
    answers = export(model.init_, table)
    if not model._has_classes:
        values = answers["predict"].astype(float).as_matrix()
        return log(values) if link_of(model) == "log" else values
    n_outputs = model.n_trees_per_iteration_
    if n_outputs > 1:
        logs = log(clip(answers["predict_proba"], MIN_PROBABILITY, 1))
        return logs - logs.sum(axis=1, keepdims=True) / n_outputs
    p = clip(answers["predict_proba"].take([-1], axis=1), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return log(p / (1 - p)) / _log_odds_per_raw(model)


def _raw_predictions(model: Any, table: Table) -> Tensor:
    n_outputs = model.n_trees_per_iteration_
    rates = np.repeat(model._learning_rates, n_outputs)
    trees = [member._get_tree() for member in model._trees]
    shrunk = [t._replace(values=t.values * rate) for t, rate in zip(trees, rates, strict=True)]
    takes_infinity = not isinstance(model, GradientBoosting)
    X = encoded(model, table) if takes_infinity else conformed(model, table)
    sums = sum_in_order(X, shrunk, n_outputs) if n_outputs > 1 else sum_by_target(X, shrunk, 1)
    return sums + (_raw_of_init(model, table) if has_init_estimator(model) else model._baseline)


@exports(ClassificationBooster)
def _classifier(model: Any, table: Table) -> Answers:
    raw = _raw_predictions(model, table)
    n_outputs = model.n_trees_per_iteration_
    codes = class_codes(raw, n_outputs)
    probabilities = class_probabilities(raw * _log_odds_per_raw(model), n_outputs)
    if len(model.classes_) == 1:
        codes, probabilities = codes * 0, raw * 0 + 1
    return {
        "predict": labels_of(model, codes),
        "predict_proba": probabilities,
        "decision_function": flat_if_single(raw, n_outputs),
    }


@exports(Booster)
def _regressor_or_ranker(model: Any, table: Table) -> Answers:
    raw = _raw_predictions(model, table).take(0, axis=1)
    link = link_of(model)
    if link == "log":
        return {"predict": exp(raw)}
    return {"predict": expit(raw) if link == "logit" else raw}
