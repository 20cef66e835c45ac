"""The exporters of scikit-learn's wrappers that calibrate a classifier, or move its threshold."""

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from fastml._onnx.answers import Answers, by_probabilities, export, exports, labels_of, refuse
from fastml._onnx.compositions import confidence
from fastml._onnx.functions import (
    clip,
    expit,
    hstack,
    normalised,
    rows_of,
    search_sorted,
    total,
    where,
)
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table


def _isotonic(calibrator: Any, x: Tensor) -> Tensor:
    """Interpolate a column between the calibrator's points."""
    xs, ys = calibrator.X_thresholds_.astype(float), calibrator.y_thresholds_.astype(float)
    slopes = np.append(np.diff(ys) / np.diff(xs), 0)
    x = clip(x, xs[0], xs[-1])
    segments = search_sorted(xs, x) - 1
    return rows_of(ys, segments) + rows_of(slopes, segments) * (x - rows_of(xs, segments))


def _calibrated(fold: Any, table: Table) -> Tensor:
    """Return the probabilities of one classifier and its calibrators."""
    answers = export(fold.estimator, table)
    n_classes = len(fold.classes)
    if n_classes == 2:
        scores = confidence(fold.estimator, answers).expand_dims(1)
    else:
        has_decisions = hasattr(fold.estimator, "decision_function")
        scores = answers["decision_function" if has_decisions else "predict_proba"]
    columns = []
    for k, calibrator in enumerate(fold.calibrators):
        x = scores.take([k], axis=1)
        if fold.method == "sigmoid":
            columns.append(expit(-(x * calibrator.a_ + calibrator.b_)))
        else:
            columns.append(_isotonic(calibrator, x))
    if n_classes == 2:
        return hstack([1 - columns[0], columns[0]])
    p = hstack(columns) @ (fold.estimator.classes_[:, None] == fold.classes)
    return where(p.sum(axis=1, keepdims=True).equals(0), 1 / n_classes, normalised(p))


@exports(CalibratedClassifierCV)
def _calibration(model: Any, table: Table) -> Answers:
    if model.method not in ("sigmoid", "isotonic"):
        refuse(model, f"the method {model.method!r} has no graph", "Use 'sigmoid' or 'isotonic'.")
    folds = model.calibrated_classifiers_
    return by_probabilities(model, total(_calibrated(fold, table) for fold in folds) / len(folds))


@exports(FixedThresholdClassifier, TunedThresholdClassifierCV)
def _moved_threshold(model: Any, table: Table) -> Answers:
    estimator = getattr(model, "estimator_", model.estimator)
    answers = export(estimator, table)
    may_use_proba = model.response_method != "decision_function"
    uses_proba = may_use_proba and hasattr(estimator, "predict_proba")
    if isinstance(model, TunedThresholdClassifierCV):
        threshold, pos_label = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        threshold, pos_label = model.threshold, model.pos_label
    if threshold == "auto":
        threshold = 0.5 if uses_proba else 0.0
    positive = 1 if pos_label is None else model.classes_.tolist().index(pos_label)
    if uses_proba:
        scores = answers["predict_proba"].take(positive, axis=1)
    else:
        scores = answers["decision_function"] * (1 if positive else -1)
    codes = where(scores < threshold, 1 - positive, scores.graph.integers(positive))
    return {**answers, "predict": labels_of(model, codes)}
