"""Explaining a fitted model: SHAP values, permutation importance and partial dependence."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.inspection import *  # noqa: F403

    from fastml.inspection._dependence import partial_dependence
    from fastml.inspection._dependence_display import PartialDependenceDisplay
    from fastml.inspection._explanation import Explanation
    from fastml.inspection._permutation import permutation_importance
    from fastml.inspection._shap import shap_interaction_values, shap_values

__all__ = [
    "Explanation",
    "PartialDependenceDisplay",
    "partial_dependence",
    "permutation_importance",
    "shap_interaction_values",
    "shap_values",
]
__getattr__, __dir__ = _lazy.exports(__name__)
