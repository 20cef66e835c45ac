"""The searches and pipelines through which SHAP values of the given columns stay exact."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml._base.estimator import Estimator
from fastml._convert import ConversionError, from_sklearn
from fastml.inspection._shap_models import refuse

# scikit-learn's transformers whose j-th column out depends only on the j-th column in.
COLUMN_WISE = frozenset(
    {
        "Binarizer",
        "MaxAbsScaler",
        "MinMaxScaler",
        "OrdinalEncoder",
        "PowerTransformer",
        "QuantileTransformer",
        "RobustScaler",
        "SimpleImputer",
        "StandardScaler",
        "TargetEncoder",
    }
)
PREDICTING_METHODS = ("predict", "predict_proba", "decision_function")
# A class from anywhere else that defines one of those methods may predict anything.
KNOWN_LIBRARIES = ("fastml.", "sklearn.", "imblearn.")


def _is_column_wise(step: Any) -> bool:
    kind = type(step)
    if kind.__name__ not in COLUMN_WISE or not kind.__module__.startswith(("sklearn.", "fastml.")):
        return False
    check_is_fitted(step)
    # An imputer may drop or add columns, and so may an encoder of many classes.
    keeps_columns = len(step.get_feature_names_out()) == step.n_features_in_
    return keeps_columns and not getattr(step, "add_indicator", False)


def _check_predicting_methods(model: Any) -> None:
    for kind in type(model).__mro__:
        replaced = [name for name in PREDICTING_METHODS if name in vars(kind)]
        if replaced and not kind.__module__.startswith(KNOWN_LIBRARIES):
            refuse(model, f"it has its own {replaced[0]}", "Use shap.Explainer on that method.")


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that rows pass through, and the estimator of fastml's after them."""
    if isinstance(model, type) or not hasattr(model, "get_params"):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(f"model must be a fitted estimator, not {given}.")
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if hasattr(model, "cv_results_"):
        refuse(model, "it kept no best estimator", "Fit it with refit=True.")
    if isinstance(model, Pipeline | Estimator):
        _check_predicting_methods(model)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps[:-1] if step is not None and step != "passthrough"]
        transformers = [step for step in steps if not hasattr(step, "fit_resample")]
        for step in transformers:
            if not _is_column_wise(step):
                refuse(
                    model,
                    f"its {type(step).__name__} may mix, add or drop columns",
                    "Explain the columns that the last step sees: "
                    "shap_values(pipeline[-1], pipeline[:-1].transform(X)).",
                )
        inner, estimator = unwrap(model[-1])
        return transformers + inner, estimator
    if not isinstance(model, Estimator):
        try:
            return [], from_sklearn(model)
        except ConversionError:  # the traceback shows its cause
            advice = "Use shap.Explainer on it, or permutation_importance."
            refuse(model, "fastml.from_sklearn cannot convert it", advice)
    model._require_fitted()
    return [], model
