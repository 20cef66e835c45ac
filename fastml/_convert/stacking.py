"""Stacking. Our classes extend scikit-learn's, and have another default final estimator."""

from typing import Any

from fastml._convert.conversion import Conversion, Fields
from fastml.linear_model import LinearRegression, RidgeCV

FITTED = ("estimators_", "named_estimators_", "final_estimator_", "stack_method_")
PRIVATE = ("_label_encoder", "_n_feature_outs")


def _their_final(ours: Any) -> Fields:
    return {"final_estimator": LinearRegression()} if ours.final_estimator is None else {}


def _our_final(theirs: Any) -> Fields:
    return {"final_estimator": RidgeCV()} if theirs.final_estimator is None else {}


CONVERSIONS = {
    "StackingClassifier": Conversion((*FITTED, *PRIVATE)),
    "StackingRegressor": Conversion(
        (*FITTED, *PRIVATE), their_params=_their_final, our_params=_our_final
    ),
}
