"""Models that are made of other models."""

from typing import Any

from sklearn.preprocessing import LabelEncoder

from fastml._convert import from_sklearn
from fastml._convert.conversion import Fields, refuse
from fastml._convert.records.converted import CONVERTED
from fastml._convert.records.record import Record


def _histogram_namesake(booster: Any) -> Any:
    if booster.warm_start:
        refuse(
            booster,
            "it has warm_start=True, and scikit-learn could not add rounds to the loaded model",
            "Call set_params(warm_start=False) first, or save fastml.from_sklearn(model).",
        )
    return from_sklearn(booster)


def _restore_label_encoders(stack: Any, _: Fields) -> None:
    if isinstance(stack.classes_, list):  # of several outputs
        stack._label_encoder = [LabelEncoder().fit(classes) for classes in stack.classes_]
    else:
        stack._label_encoder = LabelEncoder().fit(stack.classes_)


_MEMBERS = ("estimators_", "named_estimators_")
_STACK = Record(
    (*_MEMBERS, "final_estimator_", "stack_method_"),
    private={"n_outputs_of_members": "_n_feature_outs"},
)
# From these two, a forest draws its members' rows again for `estimators_samples_`.
_FOREST = CONVERTED._replace(
    private={"n_drawn": "_n_samples_bootstrap", "sample_weight": "_sample_weight"}
)
# Ours has only the logarithms of the priors in `init_`, and draws in its own way.
_BOOSTER = CONVERTED._replace(optional=("init_",), private={"random_state": "_rng"})
_HISTOGRAM_BOOSTER = CONVERTED._replace(computed={"namesake": _histogram_namesake})
_CHAIN = Record(("estimators_", "order_"), ("classes_", "chain_method_"))
RECORDS = {
    "ClassifierChain": _CHAIN,
    "ExtraTreesClassifier": _FOREST,
    "ExtraTreesRegressor": _FOREST,
    "GradientBoostingClassifier": _BOOSTER,
    "GradientBoostingRegressor": _BOOSTER,
    "HistGradientBoostingClassifier": _HISTOGRAM_BOOSTER,
    "HistGradientBoostingRegressor": _HISTOGRAM_BOOSTER,
    "MultiOutputClassifier": Record(("estimators_", "classes_")),
    "MultiOutputRegressor": Record(("estimators_",)),
    "OneVsOneClassifier": Record(("estimators_", "classes_", "pairwise_indices_")),
    "OneVsRestClassifier": Record(("estimators_", "classes_", "label_binarizer_")),
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
    "RegressorChain": _CHAIN,
    "StackingClassifier": _STACK._replace(
        fitted=(*_STACK.fitted, "classes_"), restore=_restore_label_encoders
    ),
    "StackingRegressor": _STACK,
    "VotingClassifier": Record((*_MEMBERS, "classes_", "le_")),
    "VotingRegressor": Record(_MEMBERS),
    "_ConstantPredictor": Record(("y_",)),  # one against the rest has it for a constant label
}
