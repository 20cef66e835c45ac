"""What the two multi-layer perceptrons share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.estimator import updates
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml.neural_network._inputs import dtype_for
from fastml.neural_network._layered import Layered, dense_layers
from fastml.neural_network._rules import DESCENT, POSITIVE, SIZES, STOPPING, sizes_of
from fastml.neural_network._targets import Targets
from fastml.neural_network._training import (
    from_random_weights,
    train,
)
from fastml_kernels.neural.activations import ACTIVATIONS
from fastml_kernels.neural.batches import Backpropagation
from fastml_kernels.neural.network import Network, wire
from fastml_kernels.neural.search import SEARCHES, searched_weights
from fastml_kernels.neural.training import Run, Schedule, new_run
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

PARAMETERS = """hidden_layer_sizes : sequence of int, default=(100,)
    activation : {"relu", "logistic", "tanh", "identity", "threshold"}, default="relu"
        Of the hidden units. Threshold units serve only `from_weights`.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
    alpha : float, default=0.0001
        A batch's summed loss gains ½·alpha·|coefs|².
    batch_size : int, "auto" or "full", default="auto"
        "auto" is 200. 1 is standard back-propagation, and "full" the accumulated kind.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        For "sgd": the rate may fall with the rows seen, or to a fifth whenever training stalls.
    learning_rate_init : float, default=0.001
    power_t : float, default=0.5
        The power of "invscaling".
    max_iter : int, default=200
        The most epochs, or steps of "lbfgs".
    shuffle : bool, default=True
    random_state : int or RandomState, default=None
    tol : float, default=1e-4
        An epoch that gains less is a stall. "lbfgs" stops when no slope is greater.
    verbose : int, default=False
        Shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted weights, in one run.
    momentum : float, default=0.9
    nesterovs_momentum : bool, default=True
    early_stopping : bool, default=False
        Whether to judge epochs by the score on held-out rows, and keep the best weights.
    validation_fraction : float, default=0.1
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        Adam's.
    n_iter_no_change : int, default=10
        Training stops after more stalls than this in a row.
    max_fun : int, default=15000
        The most evaluations of "lbfgs".
    n_init : int, default=1
        Random starts. That of the least loss, or the best held-out score, is kept.
    search : {"annealing", "genetic"} or None, default=None
        How to look for each start, on at most 1,000 rows, before gradient descent.
    search_rounds, search_size : int, default=100, 30
        The temperatures and the trials at each, or the generations and the population.
    n_jobs : int, default=None
        Threads. None is all that the process may use."""
ATTRIBUTES = """coefs_, intercepts_ : list of ndarray
        Each layer's weights, as (inputs, units), and its units' intercepts.
    loss_curve_ : list of float
    loss_, best_loss_ : float
        The last and the least of those. With early stopping the least is None.
    validation_scores_ : list of float or None
    best_validation_score_ : float or None
    n_iter_, t_ : int
        The epochs of the last call, and all the rows seen.
    n_layers_, n_outputs_ : int
    out_activation_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)"""


def steps_through_rows(model: Any) -> bool:
    """Return True, or raise AttributeError if the solver has no `partial_fit`."""
    if model.solver == "lbfgs":
        raise AttributeError(
            "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
        )
    return True


class Perceptrons(Layered):
    """The pace is the rate, the steps and the stalls. With the moments, it lets training go on."""

    _rules: ClassVar = {
        **DESCENT,
        **STOPPING,
        "hidden_layer_sizes": SIZES,
        "activation": params.one_of(*ACTIVATIONS),
        "batch_size": params.integer(1) | params.one_of("auto", "full"),
        "learning_rate": params.one_of("constant", "invscaling", "adaptive"),
        "power_t": params.real(0),
        "momentum": params.real(0, 1, "[]"),
        **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum"), params.BOOLEAN),
        **dict.fromkeys(("beta_1", "beta_2"), params.real(0, 1)),
        "epsilon": POSITIVE,
        **dict.fromkeys(("max_fun", "n_init", "search_rounds"), params.integer(1)),
        "search": params.one_of(*SEARCHES) | params.NONE,
        "search_size": params.integer(2),
    }
    _state: ClassVar = {
        **Layered._state,
        "out_activation_": Value(str),
        "t_": Value(int),
        "_solver": Value(str),
        "_pace": Array("f", ("pace",)),
        "_moments": Array("f", ("moments", "weights")),
    }
    _derived = ("n_layers_", "n_outputs_", "loss_", "best_loss_", "best_validation_score_")
    hidden_layer_sizes: Any
    activation: str
    solver: str
    warm_start: bool
    search: str | None
    search_rounds: int
    search_size: int
    n_init: int
    verbose: int
    t_: int
    _solver: str
    _pace: Floats
    _moments: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        """Set `out_activation_`, and return the targets."""
        raise NotImplementedError

    def _derive(self) -> None:
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.loss_, scores = next(reversed(self.loss_curve_), None), self.validation_scores_
        self.best_loss_ = None if scores else min(self.loss_curve_, default=None)
        self.best_validation_score_ = max(scores) if scores else None

    def _verify(self) -> None:
        super()._verify()
        n_weights = sum(part.size for part in (*self.coefs_, *self.intercepts_))
        self._require(self._moments.shape in ((0, 0), (2, n_weights)), "moments")
        self._require(
            len(self._pace) == 3 and np.isfinite(self._pace).all() and self._pace.min() >= 0, "pace"
        )

    def _take_weights(self, coefs: Sequence[ArrayLike], intercepts: Sequence[ArrayLike]) -> None:
        params.check_params(type(self).__name__, self._rules, vars(self))
        self.coefs_ = [np.array(finite_matrix(W, "coefs"), float) for W in coefs]
        self.intercepts_ = [
            np.array(finite_matrix([b], "intercepts")[0], float) for b in intercepts
        ]
        if not len(coefs) == len(intercepts) > 0:
            raise ValueError("coefs and intercepts must have one item for each layer.")
        self._adopt(Schema(len(self.coefs_[0]), None, {}))
        self.hidden_layer_sizes = tuple(len(b) for b in self.intercepts_[:-1])
        self.loss_curve_, self.validation_scores_, self.n_iter_, self.t_ = [], None, 0, 0
        self._activation, self._solver = self.activation, "lbfgs"
        self._pace, self._moments = np.zeros(3), np.zeros((0, 0))
        self._verify()
        self._derive()

    def _new_run(
        self, random: np.random.Generator, learner: Backpropagation, schedule: Schedule
    ) -> Run:
        if self.search is None:
            return from_random_weights(random, learner, schedule)
        how = self.search, int(self.search_rounds), int(self.search_size)
        with progress(self.search, self.search_rounds, self.verbose, "round") as advance:
            weights = searched_weights(learner, schedule.alpha, *how, random, advance)
        return new_run(weights, schedule)

    def _resumed(self, net: Network, dtype: Any, schedule: Schedule, keeps_pace: bool) -> Run:
        run = new_run(net.packed(self.coefs_, self.intercepts_, dtype), schedule)
        run.n_seen, run.losses = self.t_, list(self.loss_curve_)
        run.scores = list(self.validation_scores_ or ()) * bool(vars(self)["early_stopping"])
        if keeps_pace and self._solver == self.solver:
            run.moments[:, net.is_weight()] = self._moments
            run.rate, run.n_steps, run.n_stalls = self._pace[0], *map(int, self._pace[1:])
        return run

    def _learn(self, X: ArrayLike, y: ArrayLike, sample_weight: Any, is_partial: bool) -> Self:
        if self.activation == "threshold":
            raise ValueError("Threshold units have no gradient to learn by. Use from_weights.")
        hidden = sizes_of(self.hidden_layer_sizes, "hidden_layer_sizes")
        goes_on = "coefs_" in vars(self)
        rows = self._rows(X) if goes_on else self._checked(self._learn_columns(X))
        targets = self._targets(y, rows.shape[0], sample_weight)
        *layers, last = dense_layers(sizes := [*hidden, targets.n_outputs], self.activation)
        if goes_on and (fitted := [len(b) for b in self.intercepts_]) != sizes:
            raise ValueError(f"The fitted layers have {fitted} units, not {sizes}.")
        layers.append(last._replace(activation=targets.activation))
        net = wire((1, 1, rows.shape[1]), tuple(layers), targets.loss, sparse.issparse(rows))
        dtype = dtype_for(rows, *self.coefs_[:1] if goes_on else ())

        def resumed(_: Any, __: Any, schedule: Schedule) -> Run:
            return self._resumed(net, dtype, schedule, is_partial)

        start = resumed if goes_on else self._new_run
        n_init = 1 if goes_on or is_partial else int(self.n_init)
        self._keep(net, run := train(self, net, rows, dtype, targets, start, n_init, is_partial))
        self._activation, self._solver, self.t_ = self.activation, self.solver, run.n_seen
        self._pace = np.array([run.rate, run.n_steps, run.n_stalls])
        self._moments = run.moments[:, net.is_weight()] if len(run.moments) else np.zeros((0, 0))
        return self

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train until the loss or the held-out score stalls."""
        if not self.warm_start:
            self._forget()
        return self._learn(X, y, sample_weight, False)
