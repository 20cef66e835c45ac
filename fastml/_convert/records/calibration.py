"""Calibrated classifiers: for each fold, a classifier and its maps from scores to probabilities."""

from typing import Any

from sklearn.calibration import _CalibratedClassifier, _SigmoidCalibration, _TemperatureScaling

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record


def _map_of(calibrator: Any, method: str) -> Any:
    """A sigmoid is 1 / (1 + exp(a score + b)), and temperature scaling is softmax(beta logits)."""
    if method == "sigmoid":
        return {"a": calibrator.a_, "b": calibrator.b_}
    if method == "temperature":
        return {"beta": calibrator.beta_}
    return calibrator


def _calibrator_of(stored: Any, method: str) -> Any:
    if method == "isotonic":
        return stored
    if method == "sigmoid":
        calibrator = _SigmoidCalibration()
        calibrator.a_, calibrator.b_ = stored["a"], stored["b"]
    else:
        calibrator = _TemperatureScaling()
        calibrator.beta_ = stored["beta"]
    return calibrator


def _folds(model: Any) -> list[Fields]:
    return [
        {
            "estimator": fold.estimator,
            "method": fold.method,
            "maps": [_map_of(calibrator, fold.method) for calibrator in fold.calibrators],
        }
        for fold in model.calibrated_classifiers_
    ]


def _restore_folds(model: Any, state: Fields) -> None:
    model.calibrated_classifiers_ = [
        _CalibratedClassifier(
            fold["estimator"],
            [_calibrator_of(stored, fold["method"]) for stored in fold["maps"]],
            classes=model.classes_,
            method=fold["method"],
        )
        for fold in state["calibrated_classifiers_"]
    ]


def _restore_isotonic(model: Any, _: Fields) -> None:
    model._build_f(model.X_thresholds_, model.y_thresholds_)


RECORDS = {
    "CalibratedClassifierCV": Record(
        ("classes_",),
        computed={"calibrated_classifiers_": _folds},
        restore=_restore_folds,
        predicts_with=(),
    ),
    "IsotonicRegression": Record(
        ("X_thresholds_", "y_thresholds_", "X_min_", "X_max_"),
        ("increasing_",),
        restore=_restore_isotonic,
        predicts_with=("out_of_bounds",),
    ),
}
