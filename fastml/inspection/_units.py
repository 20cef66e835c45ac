"""The units of a model's outputs. A class of scikit-learn has those of its namesake in fastml."""

from collections.abc import Collection
from typing import Any

from sklearn.base import is_classifier

from fastml import ensemble
from fastml.inspection._summed_trees import BOOSTERS

BOOSTER_NAMES = {booster.__name__ for booster in BOOSTERS}
# The classifiers whose decision function is the logarithm of their probabilities, up to a constant
LOGIT_NAMES = BOOSTER_NAMES | {"LinearDiscriminantAnalysis", "LogisticRegression"}
LINK_OF_LOSS = {"poisson": "log", "gamma": "log", "tweedie": "log", "log_loss": "logit"}


def is_named(model: Any, names: Collection[str]) -> bool:
    """Return whether a model derives from fastml's or scikit-learn's class of such a name."""
    return any(
        kind.__name__ in names and kind.__module__.startswith(("fastml.", "sklearn."))
        for kind in type(model).__mro__
    )


def _booster_loss(model: Any) -> str:
    """Return the name of a gradient booster's loss, and "" for any other model or loss."""
    if not is_named(model, BOOSTER_NAMES):
        return ""
    loss = model._loss_name if isinstance(model, BOOSTERS) else model.loss
    return loss if isinstance(loss, str) else ""


def link_of(regressor: Any) -> str:
    """Return the name of the function that turns a regressor's prediction into a sum."""
    if is_named(regressor, {"GeneralizedLinearModel"}):
        return regressor.link_
    if is_named(regressor, {"LogLinearRegression"}):
        return "log"
    return LINK_OF_LOSS.get(_booster_loss(regressor), "identity")


def prediction_units(model: Any) -> str:
    """Return the units of a regressor's or a ranker's `predict`."""
    return "score" if isinstance(model, ensemble.HistGradientBoostingRanker) else "target"


def raw_units(model: Any) -> str:
    """Return the units of `decision_function`, or of `predict` before any inverse link."""
    if not is_classifier(model):
        if (link := link_of(model)) == "identity":
            return prediction_units(model)
        return "log-odds" if link == "logit" else f"{link} of the target"
    if _booster_loss(model) == "exponential":
        return "half log-odds"
    if is_named(model, {"SGDClassifier"}) and model.loss == "log_loss":
        return "log-odds"  # of each class against the rest
    if is_named(model, LOGIT_NAMES):
        return "log-odds" if len(model.classes_) <= 2 else "logit"
    return "decision function"
