"""The fully connected Boltzmann machine."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml.neural_network._epochs import epochs_of
from fastml.neural_network._inputs import check_unit_range, dense_rows
from fastml.neural_network._rules import POSITIVE, RUNNING
from fastml_kernels.neural import boltzmann
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream


class BoltzmannMachine(DensityMixin, Estimator):
    """Binary units, all connected: P(s) ∝ exp(−E(s)), where E(s) = −Σᵢ<ⱼ wᵢⱼ·sᵢ·sⱼ − Σ bᵢ·sᵢ.

    The visible units come first. In training, a value between 0 and 1 is the chance of a 1.

    Parameters
    ----------
    n_hidden : int, default=4
    learning_rate : float or "auto", default="auto"
        The first epoch's. It falls evenly towards zero. "auto" is 10 / n_units, but at most 1.
    batch_size : int, default=32
    n_epochs : int, default=100
    n_gibbs_steps : int, default=5
        Gibbs sweeps for each batch, of the clamped chains and of the free, persistent ones.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads that sample. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_units, n_units)
        Symmetric, with a zero diagonal.
    intercept_ : ndarray of shape (n_units,)
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.neural_network import BoltzmannMachine
    >>> pair = BoltzmannMachine.from_weights([[0, 2], [2, 0]], [-1, -1])
    >>> pair.energy([[1, 0], [1, 1]]).tolist(), pair.probabilities().round(2).tolist()
    ([1.0, 0.0], [[0.37, 0.13], [0.13, 0.37]])
    """

    _rules: ClassVar = {
        "n_hidden": params.integer(0),
        "learning_rate": POSITIVE | params.one_of("auto"),
        **dict.fromkeys(("batch_size", "n_epochs", "n_gibbs_steps"), params.integer(1)),
        **RUNNING,
    }
    _state: ClassVar = {
        "weights_": Array("f", ("units", "units")),
        "intercept_": Array("f", ("units",)),
        "n_iter_": Value(int),
    }
    n_hidden: int
    learning_rate: Any
    batch_size: int
    n_epochs: int
    n_gibbs_steps: int
    random_state: Any
    verbose: int
    weights_: Floats
    intercept_: Floats

    def __init__(
        self,
        n_hidden: int = 4,
        *,
        learning_rate: float | str = "auto",
        batch_size: int = 32,
        n_epochs: int = 100,
        n_gibbs_steps: int = 5,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @classmethod
    def from_weights(cls, weights: ArrayLike, intercept: ArrayLike, n_hidden: int = 0) -> Self:
        """Return a fitted machine, whose last `n_hidden` units are hidden."""
        params.check_params(cls.__name__, cls._rules, {"n_hidden": n_hidden})
        W = np.array(dense(finite_matrix(weights, "weights")), float)
        (b,) = finite_matrix([intercept], "intercept")
        if W.shape != 2 * b.shape or W.diagonal().any() or not np.array_equal(W, W.T):
            raise ValueError(
                "weights must be symmetric with a zero diagonal, and match the intercept."
            )
        if n_hidden >= len(b):
            raise ValueError(
                f"n_hidden is {n_hidden}, which leaves none of {len(b)} units visible."
            )
        model = cls(n_hidden)
        model.weights_, model.intercept_, model.n_iter_ = W, np.array(b, float), 0
        model._adopt(Schema(len(b) - int(n_hidden), None, {}))
        return model

    def _verify(self) -> None:
        self._require(len(self.intercept_) >= self.n_features_in_, "intercept_")

    def _model(self) -> tuple[Floats, Floats]:
        self._require_fitted()
        self._import_state(self._export_state())  # a user may have replaced the arrays
        return self.weights_, self.intercept_

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Climb the likelihood, with the gradient that Gibbs sampling estimates."""
        check_unit_range(self, rows := dense_rows(self, self._learn_columns(X)))
        n, size = rows.shape[1] + int(self.n_hidden), min(int(self.batch_size), len(rows))
        rate = min(1, 10 / n) if self.learning_rate == "auto" else float(self.learning_rate)
        how = boltzmann.Climbing(rate, size, int(self.n_gibbs_steps), int(self.n_epochs))
        random = stream(params.draw_seed(self.random_state))
        self.weights_, self.intercept_ = boltzmann.random_machine(n, size, random)
        with epochs_of(self, self.n_epochs) as epochs:
            boltzmann.learn_machine(self.weights_, self.intercept_, rows, how, random, epochs)
        self.n_iter_ = epochs.n_finished
        return self

    def energy(self, states: ArrayLike) -> Floats:
        """Return E(s) of each row, which has a value for every unit, the hidden ones too."""
        (W, b), given = self._model(), np.array(dense(finite_matrix(states, "states")), float)
        if given.shape[1] != len(b):
            raise ValueError(
                f"A state has {len(b)} units, hidden ones included, not {given.shape[1]}."
            )
        return boltzmann.energies(W, b, given) + 0.0

    def probabilities(self) -> Floats:
        """Return the exact P(v), with an axis for each visible unit, for at most 24 units."""
        logs = boltzmann.visible_log_probabilities(*self._model(), self.n_features_in_)
        return np.exp(logs).reshape([2] * self.n_features_in_)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the exact ln P(v) of each row of zeros and ones. At most 24 units are listed."""
        rows = dense_rows(self, self._conform(X))
        if (is_odd := ((rows != 0) & (rows != 1)).any(axis=0)).any():
            raise ValueError(
                f"A state is 0 or 1, but {self._schema.column(int(is_odd.argmax()))} has others."
            )
        logs = boltzmann.visible_log_probabilities(*self._model(), self.n_features_in_)
        return logs[np.ravel_multi_index(tuple(rows.T.astype(int)), [2] * rows.shape[1])]

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(
        self,
        n_samples: int = 1,
        *,
        n_gibbs_steps: int = 200,
        hidden: bool = False,
        random_state: Any = None,
    ) -> Ints:
        """Return the visible units, or all, at the ends of independent Gibbs chains."""
        rules = {**self._rules, "n_samples": params.integer(1), "hidden": params.BOOLEAN}
        params.check_params("sample", rules, locals())
        (W, b), seed = self._model(), params.draw_seed(random_state)
        require_memory(3 * n_samples * len(b), f"Drawing {n_samples:,} samples")
        states = boltzmann.gibbs_states(W, b, int(n_samples), int(n_gibbs_steps), seed, self.n_jobs)
        return states if hidden else states[:, : self.n_features_in_]
