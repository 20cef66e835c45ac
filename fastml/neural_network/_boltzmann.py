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
from fastml.neural_network._epochs import count_epochs
from fastml.neural_network._inputs import check_dense_finite, check_unit_range
from fastml.neural_network._rules import COMMON_RULES, POSITIVE
from fastml_kernels.neural import boltzmann
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream


class BoltzmannMachine(DensityMixin, Estimator):
    """A Boltzmann machine: stochastic binary units that are all connected to each other.

    P(s) ∝ exp(−E(s)), with the energy E(s) = −Σᵢ<ⱼ wᵢⱼ·sᵢ·sⱼ − Σ bᵢ·sᵢ.
    The visible units come first. In training, a value between 0 and 1 is the probability of a 1.

    Parameters
    ----------
    n_hidden : int, default=4
        The number of hidden units.
    learning_rate : float or "auto", default="auto"
        The first epoch's learning rate. It falls linearly towards zero. "auto" is 10 / n_units, but
        at most 1.
    batch_size : int, default=32
        The number of samples in a mini-batch.
    n_epochs : int, default=100
        The number of passes over the samples.
    n_gibbs_steps : int, default=5
        Gibbs sweeps for each mini-batch, in the clamped phase and in the free, persistent one.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the shuffling and the Gibbs chains.
    n_jobs : int, default=None
        The number of threads for sampling. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_units, n_units)
        The weights w. They are symmetric, with a zero diagonal.
    intercept_ : ndarray of shape (n_units,)
        The intercepts b.
    n_iter_ : int
        The number of epochs.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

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
        **COMMON_RULES,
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
        """Return a fitted machine that has these weights.

        Parameters
        ----------
        weights : array-like of shape (n_units, n_units)
            The weights, which must be symmetric with a zero diagonal.
        intercept : array-like of shape (n_units,)
            Each unit's intercept.
        n_hidden : int, default=0
            The number of the last units that are hidden.
        """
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
        """Maximise the likelihood, with a gradient that Gibbs sampling estimates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense values between 0 and 1.
        y : None
            Ignored.
        """
        rows = check_dense_finite(self, self._learn_columns(X))
        check_unit_range(self, rows)
        n_units = rows.shape[1] + int(self.n_hidden)
        is_auto = self.learning_rate == "auto"
        settings = boltzmann.BoltzmannSettings(
            learning_rate=min(1, 10 / n_units) if is_auto else float(self.learning_rate),
            batch_size=min(int(self.batch_size), len(rows)),
            n_sweeps=int(self.n_gibbs_steps),
            n_epochs=int(self.n_epochs),
        )
        random = stream(params.draw_seed(self.random_state))
        W, b = boltzmann.initial_weights(n_units, settings.batch_size, random)
        with count_epochs(self, self.n_epochs) as epochs:
            boltzmann.train_boltzmann(W, b, rows, settings, random, epochs)
        self.weights_, self.intercept_ = W, b
        self.n_iter_ = epochs.n_finished
        return self

    def energy(self, states: ArrayLike) -> Floats:
        """Return the energy E(s) of each state.

        Parameters
        ----------
        states : array-like of shape (n_states, n_units)
            A value for every unit, the hidden ones too.
        """
        (W, b), given = self._model(), np.array(dense(finite_matrix(states, "states")), float)
        if given.shape[1] != len(b):
            raise ValueError(
                f"A state has {len(b)} units, hidden ones included, not {given.shape[1]}."
            )
        return boltzmann.energies(W, b, given) + 0.0

    def probabilities(self) -> Floats:
        """Return the exact P(v), with an axis for each visible unit, for at most 24 units."""
        log_probabilities = boltzmann.visible_log_probabilities(*self._model(), self.n_features_in_)
        return np.exp(log_probabilities).reshape([2] * self.n_features_in_)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the exact ln P(v) of each row of zeros and ones. The limit is 24 units."""
        rows = check_dense_finite(self, self._conform(X))
        is_not_binary = ((rows != 0) & (rows != 1)).any(axis=0)
        if is_not_binary.any():
            column = self._schema.column(int(is_not_binary.argmax()))
            raise ValueError(f"A state is 0 or 1, but {column} has others.")
        log_probabilities = boltzmann.visible_log_probabilities(*self._model(), self.n_features_in_)
        return log_probabilities[
            np.ravel_multi_index(tuple(rows.T.astype(int)), [2] * rows.shape[1])
        ]

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the exact mean log-likelihood. The limit is 24 units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            States of the visible units, as zeros and ones.
        y : None
            Ignored.
        """
        return float(self.score_samples(X).mean())

    def sample(
        self,
        n_samples: int = 1,
        *,
        n_gibbs_steps: int = 200,
        hidden: bool = False,
        random_state: Any = None,
    ) -> Ints:
        """Return the last states of independent Gibbs chains, a row for each.

        Parameters
        ----------
        n_samples : int, default=1
            The number of chains.
        n_gibbs_steps : int, default=200
            The Gibbs sweeps of each chain, from a random start.
        hidden : bool, default=False
            Whether to return the hidden units too, after the visible ones.
        random_state : int, RandomState or None, default=None
            Seeds the chains.
        """
        rules = {**self._rules, "n_samples": params.integer(1), "hidden": params.BOOLEAN}
        params.check_params("sample", rules, locals())
        (W, b), seed = self._model(), params.draw_seed(random_state)
        require_memory(3 * n_samples * len(b), f"Drawing {n_samples:,} samples")
        states = boltzmann.gibbs_sample(W, b, int(n_samples), int(n_gibbs_steps), seed, self.n_jobs)
        return states if hidden else states[:, : self.n_features_in_]
