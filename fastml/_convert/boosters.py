"""Gradient boosting on exact trees."""

from typing import Any

import numpy as np
from sklearn._loss import loss as their_losses
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import DecisionTreeRegressor

from fastml._convert.conversion import Conversion, Fields, plain_schema, refuse, seed_of
from fastml._convert.trees import (
    check_no_missing,
    check_splits,
    our_member,
    their_member,
    their_tree_params,
)

# scikit-learn's losses for regression that take no argument but the rows' weights.
PLAIN_LOSSES = {
    "squared_error": their_losses.HalfSquaredError,
    "absolute_error": their_losses.AbsoluteError,
    "poisson": their_losses.HalfPoissonLoss,
    "gamma": their_losses.HalfGammaLoss,
    "log_loss": their_losses.HalfBinomialLoss,
}


def their_loss(ours: Any, name: str) -> their_losses.BaseLoss:
    """Return scikit-learn's object for a booster's loss. A callable has the default one's link."""
    if name == "exponential":
        return their_losses.ExponentialLoss()
    if is_classifier(ours):
        if ours.n_trees_per_iteration_ > 1:
            return their_losses.HalfMultinomialLoss(n_classes=ours.n_trees_per_iteration_)
        return their_losses.HalfBinomialLoss()
    if name == "tweedie":
        return their_losses.HalfTweedieLoss(power=float(ours.power))
    if name == "quantile" and 0 < ours._loss_quantile() < 1:
        return their_losses.PinballLoss(quantile=ours._loss_quantile())
    if name == "huber" and 0 < ours._loss_quantile() < 1:
        return their_losses.HuberLoss(quantile=ours._loss_quantile())
    return PLAIN_LOSSES.get(name, their_losses.HalfSquaredError)()


def our_loss(theirs: Any, loss: their_losses.BaseLoss) -> str:
    """Return our name for scikit-learn's loss object."""
    names = {cls: name for name, cls in PLAIN_LOSSES.items()} | {
        their_losses.ExponentialLoss: "exponential",
        their_losses.HalfMultinomialLoss: "log_loss",
        their_losses.HalfTweedieLoss: "tweedie",
        their_losses.HuberLoss: "huber",
        their_losses.PinballLoss: "quantile",
    }
    if type(loss) not in names:
        refuse(theirs, f"fastml has no loss like {type(loss).__name__}", "Use a loss with a name.")
    return names[type(loss)]


def our_booster_state(theirs: Any, n_rounds: int) -> Fields:
    """Return the fields that both boosters have, but for the baseline and the trees."""
    return {
        "n_features_in_": int(theirs.n_features_in_),
        "n_trees_per_iteration_": int(theirs.n_trees_per_iteration_),
        "_learning_rates": np.full(n_rounds, float(theirs.learning_rate)),
        "_loss_name": our_loss(theirs, theirs._loss),
        "_seed": seed_of(theirs),
    }


def _check_init(model: Any) -> None:
    init = model.init_
    is_constant = isinstance(init, str | DummyRegressor | DummyClassifier)
    if not is_constant or getattr(init, "strategy", None) == "stratified":
        refuse(
            model,
            f"its init is a {type(init).__name__}, which scikit-learn hands X in float32 and "
            "fastml hands X as it is",
            "Use an init that predicts a constant: None, 'zero' or a dummy estimator.",
        )


def _their_init(ours: Any) -> Any:
    """Return the `init_` whose raw prediction is our baseline."""
    if ours.init_ != "constant":
        return ours.init_
    if not is_classifier(ours):
        constant = DummyRegressor(strategy="constant", constant=float(ours._baseline[0]))
        return constant.fit(np.zeros((1, 1)), ours._baseline)
    prior = ours._link_loss.inverse_link(ours._baseline[None])[0]
    codes = np.arange(len(prior), dtype=float)
    return DummyClassifier(strategy="prior").fit(codes[:, None], codes, sample_weight=prior)


def _their_params(ours: Any) -> Fields:
    changes = their_tree_params(ours)
    if not hasattr(ours, "estimators_"):
        return changes
    if ours._loss_name in ("poisson", "gamma"):
        refuse(
            ours,
            f"loss={ours._loss_name!r} predicts the exponential of the trees' sum, which its "
            "namesake cannot",
            "Use HistGradientBoostingRegressor, which has this loss in both libraries.",
        )
    if ours.learning_rate == 0:  # no factor of the leaves could make up for it
        changes["learning_rate"] = float(ours._learning_rates.max())
    return changes


def _their_state(ours: Any, theirs: Any) -> Fields:
    _check_init(ours)
    check_no_missing(ours, ours._trees)
    check_splits(ours, ours._trees)
    # Each of our rounds keeps its own learning rate, and scikit-learn has one for them all.
    factors = np.ones(ours.n_estimators_)
    if theirs.learning_rate:
        factors = ours._learning_rates / theirs.learning_rate
    pairs = zip(ours._trees, np.repeat(factors, ours.n_trees_per_iteration_), strict=True)
    trees = [
        their_member(tree, DecisionTreeRegressor, factor * tree.tree_.value)
        for tree, factor in pairs
    ]
    return {
        "estimators_": np.fromiter(trees, object).reshape(ours.n_estimators_, -1),
        "init_": _their_init(ours),
        "_loss": their_loss(ours, ours._loss_name),
        "_rng": np.random.RandomState(ours._seed % 2**32),
    }


def _our_state(theirs: Any, ours: Any) -> Fields:
    _check_init(theirs)
    schema = plain_schema(theirs)
    return {
        **our_booster_state(theirs, len(theirs.estimators_)),
        "init_": "zero" if isinstance(theirs.init_, str) else "constant",
        "_baseline": theirs._raw_predict_init(np.zeros((1, schema.n_features)))[0],
        "_trees": [
            our_member(tree, schema, takes_missing=False) for tree in theirs.estimators_.flat
        ],
    }


CONVERSIONS = dict.fromkeys(
    ("GradientBoostingClassifier", "GradientBoostingRegressor"),
    Conversion(
        same=(
            "max_features_",
            "n_classes_",
            "n_estimators_",
            "n_trees_per_iteration_",
            "oob_improvement_",
            "oob_score_",
            "oob_scores_",
            "train_score_",
        ),
        their_state=_their_state,
        our_state=_our_state,
        their_params=_their_params,
        training_only=("loss", "categorical_features"),
    ),
)
