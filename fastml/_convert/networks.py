"""Multi-layer perceptrons, with their optimisers' state, and the restricted Boltzmann machine.

Our moments are flat: every layer's coefficients and then every layer's intercepts. Theirs are
lists of arrays in the same order.
"""

from typing import Any

import numpy as np
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer
from sklearn.preprocessing import LabelBinarizer

from fastml._convert.conversion import Conversion, Fields, refuse, seed_of
from fastml_kernels.runtime.arrays import Floats


def _fitted_activation(ours: Any) -> Fields:
    """They predict with the activation that the parameter names, and we with the one of the fit."""
    return {"activation": getattr(ours, "_activation", ours.activation)}


def _shaped_like(flat: Floats, weights: list[Floats]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([array.size for array in weights])[:-1])
    return [part.reshape(array.shape) for part, array in zip(parts, weights, strict=True)]


def _flat(arrays: list[Floats]) -> Floats:
    return np.concatenate([array.ravel() for array in arrays])


def _their_optimizer(ours: Any) -> Any:
    weights = [*ours.coefs_, *ours.intercepts_]
    first, second = (_shaped_like(moment, weights) for moment in ours._moments)
    learning_rate, n_updates, _ = ours._optimizer_state.tolist()
    if ours.solver == "adam":
        adam = AdamOptimizer(weights, learning_rate, ours.beta_1, ours.beta_2, ours.epsilon)
        adam.ms, adam.vs, adam.t = first, second, int(n_updates)
        return adam
    sgd = SGDOptimizer(
        weights,
        learning_rate_init=ours.learning_rate_init,
        lr_schedule=ours.learning_rate,
        momentum=ours.momentum,
        nesterov=ours.nesterovs_momentum,
        power_t=ours.power_t,
    )
    sgd.velocities, sgd.learning_rate = first, learning_rate
    return sgd


def _their_training(ours: Any, _: Any) -> Fields:
    """Return what their `partial_fit` and warm start go on from."""
    *_, n_epochs_no_change = ours._optimizer_state
    state: Fields = {"_no_improvement_count": int(n_epochs_no_change)}
    if len(ours._moments) and ours._solver == ours.solver:
        state["_optimizer"] = _their_optimizer(ours)
    if ours.early_stopping:
        scores = ours.validation_scores_ or []
        state["validation_scores_"] = scores
        state["best_validation_score_"] = max(scores, default=-np.inf)
        state["_best_coefs"], state["_best_intercepts"] = ours.coefs_, ours.intercepts_
    else:
        state["best_loss_"] = min(ours.loss_curve_, default=np.inf)
    return state


def _our_training(theirs: Any, _: Any) -> Fields:
    optimizer = getattr(theirs, "_optimizer", None)
    if isinstance(optimizer, AdamOptimizer):
        solver, moments = "adam", np.array([_flat(optimizer.ms), _flat(optimizer.vs)])
        learning_rate, n_updates = optimizer.learning_rate_init, optimizer.t
    elif isinstance(optimizer, SGDOptimizer):
        velocities = _flat(optimizer.velocities)
        solver, moments = "sgd", np.array([velocities, np.zeros_like(velocities)])
        learning_rate, n_updates = optimizer.learning_rate, 0  # only Adam reads the count
    else:
        solver, moments = "lbfgs", np.zeros((0, 0))
        learning_rate, n_updates = theirs.learning_rate_init, 0
    n_epochs_no_change = getattr(theirs, "_no_improvement_count", 0)
    state = {
        "_activation": theirs.activation,
        "_solver": solver,
        "_moments": moments,
        "_optimizer_state": np.array([learning_rate, n_updates, n_epochs_no_change], np.float64),
    }
    if not hasattr(theirs, "loss_curve_"):  # their L-BFGS keeps only its last loss
        state |= {"loss_curve_": [float(theirs.loss_)], "validation_scores_": None}
    return state


def _check_classes(source: Any) -> None:
    if len(source.classes_) < 2:
        cause = "it has one class, for which the libraries' probabilities have different shapes"
        refuse(source, cause, "Fit it to two classes or more.")


def _their_classifier(ours: Any, theirs: Any) -> Fields:
    _check_classes(ours)
    if ours.out_activation_ == "logistic" and ours.n_outputs_ > 1 and not ours._is_multilabel:
        cause = "scikit-learn has no logistic output for each class, as loss='squared_error' has"
        refuse(ours, cause, "Fit it with loss='log_loss'.")
    codes = np.arange(len(ours.classes_))
    binarizer = LabelBinarizer().fit(
        np.eye(len(codes), dtype=int) if ours._is_multilabel else codes
    )
    binarizer.classes_ = ours.classes_
    return _their_training(ours, theirs) | {"_label_binarizer": binarizer}


def _our_classifier(theirs: Any, ours: Any) -> Fields:
    _check_classes(theirs)
    is_multilabel = theirs._label_binarizer.y_type_ == "multilabel-indicator"
    return _our_training(theirs, ours) | {"_is_multilabel": is_multilabel}


_LAYERS = ("coefs_", "intercepts_", "out_activation_", "n_layers_", "n_outputs_")
_HISTORY = ("n_iter_", "t_", "loss_", "loss_curve_", "best_loss_")
_MLP = Conversion(
    (*_LAYERS, *_HISTORY, "validation_scores_", "best_validation_score_"),
    _their_training,
    _our_training,
    _fitted_activation,
    training_only=("batch_size", "loss", "n_init", "search", "search_rounds", "search_size"),
    keeps_float32=True,
)
CONVERSIONS = {
    "BernoulliRBM": Conversion(
        ("components_", "intercept_hidden_", "intercept_visible_", "h_samples_", "_n_features_out"),
        our_state=lambda theirs, _: {"_seed": seed_of(theirs)},
        training_only=("persistent", "n_gibbs_steps"),
        keeps_float32=True,
    ),
    "MLPClassifier": _MLP._replace(their_state=_their_classifier, our_state=_our_classifier),
    "MLPRegressor": _MLP,
}
