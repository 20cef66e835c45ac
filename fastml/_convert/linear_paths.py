"""Ridge's classifier, and the linear models that choose their own penalty."""

from typing import Any

import numpy as np
from sklearn.preprocessing import LabelBinarizer

from fastml._convert.conversion import Conversion, Fields
from fastml._convert.linear import (
    logistic_solver,
    output_intercepts,
    ridge_solver,
    ridge_steps,
    target_intercepts,
)

_ELASTIC_PATH = ("coef_", "intercept_", "alpha_", "alphas_", "mse_path_", "dual_gap_", "n_iter_")


def _their_ridge_classifier(ours: Any, _: Any) -> Fields:
    labels = np.eye(len(ours.classes_), dtype=int) if ours._is_multilabel else ours.classes_
    return {"_label_binarizer": LabelBinarizer(pos_label=1, neg_label=-1).fit(labels)}


def _our_ridge_classifier(theirs: Any, ours: Any) -> Fields:
    return output_intercepts(theirs, ours) | {
        "_is_multilabel": theirs._label_binarizer.y_type_.startswith("multilabel"),
        "_steps": ridge_steps(theirs),
    }


def _as_floats(theirs: Any, *names: str) -> Fields:
    """Return the chosen values, which are whole numbers if the user's grid was."""
    given = {name: getattr(theirs, name) for name in names if hasattr(theirs, name)}
    return {
        name: np.asarray(value, np.float64) if np.ndim(value) else float(value)
        for name, value in given.items()
    }


def _our_elastic_path(theirs: Any, _: Any) -> Fields:
    return _as_floats(theirs, "alpha_", "alphas_", "l1_ratio_", "dual_gap_")


def _our_ridge_cv(theirs: Any, ours: Any) -> Fields:
    return target_intercepts(theirs, ours) | _as_floats(theirs, "alpha_", "best_score_")


def _logistic_cv_solver(ours: Any) -> Fields:
    penalty = ours.penalty
    if penalty == "deprecated":
        is_unset = ours.l1_ratios is None or isinstance(ours.l1_ratios, str)
        ratios = {0} if is_unset else set(ours.l1_ratios)
        penalty = "l2" if ratios == {0} else "l1" if ratios == {1} else "elasticnet"
    return logistic_solver(ours, penalty)


def _our_logistic_cv(theirs: Any, _: Any) -> Fields:
    ratios = [float(ratio) for ratio in theirs.l1_ratios_ if ratio is not None]
    scores, paths, steps = theirs.scores_, theirs.coefs_paths_, theirs.n_iter_
    has_legacy_shapes = isinstance(scores, dict)
    if has_legacy_shapes:

        def newer(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if ratios else array[:, None]

        scores, steps = newer(next(iter(scores.values()))), newer(steps[0])
        paths = np.stack([newer(path) for path in paths.values()], axis=-2)
    chosen_ratio = np.ravel(theirs.l1_ratio_)[0]
    return {
        "Cs_": np.asarray(theirs.Cs_, np.float64),
        "_l1_ratios": ratios,
        "_chosen_C": float(np.ravel(theirs.C_)[0]),
        "_chosen_l1_ratio": None if chosen_ratio is None else float(chosen_ratio),
        "_scores": np.asarray(scores, np.float64),
        "_paths": np.asarray(paths, np.float64),
        "_steps": steps,
        "_has_legacy_shapes": has_legacy_shapes,
    }


CONVERSIONS = {
    "ElasticNetCV": Conversion((*_ELASTIC_PATH, "l1_ratio_"), our_state=_our_elastic_path),
    "LassoCV": Conversion(_ELASTIC_PATH, our_state=_our_elastic_path),
    "LogisticRegressionCV": Conversion(
        (
            *("coef_", "intercept_", "Cs_", "C_", "l1_ratios_", "l1_ratio_"),
            *("scores_", "coefs_paths_", "n_iter_"),
        ),
        our_state=_our_logistic_cv,
        their_params=_logistic_cv_solver,
    ),
    "RidgeCV": Conversion(
        ("coef_", "intercept_", "alpha_", "best_score_", "cv_results_"), our_state=_our_ridge_cv
    ),
    "RidgeClassifier": Conversion(
        ("coef_", "intercept_", "n_iter_", "solver_"),
        their_state=_their_ridge_classifier,
        our_state=_our_ridge_classifier,
        their_params=ridge_solver,
    ),
}
