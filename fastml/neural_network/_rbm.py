"""The restricted Boltzmann machine."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.estimator import Estimator, fits, keep_params, updates
from fastml._base.state import Array, Value
from fastml.neural_network._epochs import count_epochs
from fastml.neural_network._inputs import check_unit_range, dtype_for
from fastml.neural_network._rules import COMMON_RULES, POSITIVE
from fastml_kernels.neural.activations import LOGISTIC
from fastml_kernels.neural.inference import layer_outputs
from fastml_kernels.neural.rbm import (
    CdSettings,
    Rbm,
    chains_from_samples,
    free_energies,
    gibbs_step,
    initial_rbm,
    pseudo_likelihoods,
    train_rbm,
)
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.streams import stream


class BernoulliRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A restricted Boltzmann machine with binary units, trained by contrastive divergence.

    A value between 0 and 1 is the probability of a 1. Others are refused.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    learning_rate : float, default=0.1
        The factor of each mini-batch's mean gradient.
    batch_size : int, default=10
        The number of samples in a mini-batch, and of Gibbs chains.
    n_iter : int, default=10
        The number of epochs.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the shuffling and the Gibbs chains.
    persistent : bool, default=True
        Whether the Gibbs chains persist (persistent CD), or restart from each mini-batch (CD-k).
    n_gibbs_steps : int, default=1
        The Gibbs steps for each mini-batch: the k of CD-k.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights between the hidden and the visible units.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden units' intercepts.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible units' intercepts.
    h_samples_ : ndarray of shape (batch_size, n_components)
        The hidden states of the Gibbs chains.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.neural_network import BernoulliRBM
    >>> model = BernoulliRBM(4, n_iter=50, random_state=0).fit([[1, 1, 0, 0], [0, 0, 1, 1]] * 50)
    >>> seen, unseen = model.free_energy([[1, 1, 0, 0], [1, 0, 1, 0]])
    >>> bool(seen < unseen)
    True
    """

    _rules: ClassVar = {
        **dict.fromkeys(("n_components", "batch_size", "n_gibbs_steps"), params.integer(1)),
        "learning_rate": POSITIVE,
        "n_iter": params.integer(0),
        "persistent": params.BOOLEAN,
        **COMMON_RULES,
    }
    _state: ClassVar = {
        "components_": Array("f", ("hidden", "columns")),
        "intercept_hidden_": Array("f", ("hidden",)),
        "intercept_visible_": Array("f", ("columns",)),
        "h_samples_": Array("f", ("chains", "hidden")),
        "_seed": Value(int),
    }
    _derived = ("_n_features_out",)
    n_components: int
    learning_rate: float
    batch_size: int
    n_iter: int
    verbose: int
    random_state: Any
    persistent: bool
    n_gibbs_steps: int
    components_: Floats
    intercept_hidden_: Floats
    intercept_visible_: Floats
    h_samples_: Floats
    _seed: int

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: Any = None,
        persistent: bool = True,
        n_gibbs_steps: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float64", "float32"]
        return tags

    def _derive(self) -> None:
        self._n_features_out = len(self.components_)

    def _check_X(self, X: Matrix) -> Matrix:
        check_unit_range(self, self._checked(X))
        return X

    def _next_stream(self) -> np.random.Generator:
        random = stream(self._seed)
        self._seed = int(random.integers(2**62))
        return random

    def _rbm(self, rows: Matrix) -> Rbm:
        """Return a copy of the model, whose arrays a user may have replaced."""
        self._import_state(self._export_state())
        parts = self.components_.T, self.intercept_visible_, self.intercept_hidden_
        W, a, b = (np.array(part, dtype_for(rows, self.components_), order="C") for part in parts)
        return Rbm(W, a, b, chains_from_samples(self.h_samples_, int(self.batch_size), W.dtype))

    def _fit(self, X: ArrayLike, n_epochs: int) -> Self:
        is_resumed, batch_size = hasattr(self, "components_"), int(self.batch_size)
        rows = self._check_X(self._conform(X) if is_resumed else self._learn_columns(X))
        if not is_resumed:
            self._seed = params.draw_seed(self.random_state)
        random, shape = self._next_stream(), (rows.shape[1], int(self.n_components))
        if is_resumed:
            rbm = self._rbm(rows)
        else:
            rbm = initial_rbm(*shape, batch_size, random, dtype_for(rows))
        if rbm.W.shape != shape:
            raise ValueError(f"partial_fit needs n_components={len(rbm.b)}, as before.")
        settings = CdSettings(
            learning_rate=float(self.learning_rate),
            batch_size=batch_size,
            n_gibbs_steps=int(self.n_gibbs_steps),
            is_persistent=bool(self.persistent),
        )
        with count_epochs(self, n_epochs) as epochs:
            train_rbm(rbm, rows, settings, n_epochs, random, self.n_jobs, epochs)
        self.components_, self.h_samples_ = rbm.W.T, rbm.chains[:, :batch_size].T.copy()
        self.intercept_visible_, self.intercept_hidden_ = rbm.a, rbm.b
        return self

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Train for `n_iter` epochs, each in a new random order.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1.
        y : None
            Ignored.
        """
        return self._fit(X, self.n_iter)

    @updates
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Train for one epoch on these samples.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1.
        y : None
            Ignored.
        """
        return self._fit(X, 1)

    def _hidden_probabilities(self, X: ArrayLike) -> Floats:
        """Return an array, where `set_output` may turn the result of `transform` into a frame."""
        rows = self._check_X(self._conform(X))
        dtype = dtype_for(rows, self.components_)
        return layer_outputs(
            rows, self.components_.T, self.intercept_hidden_, LOGISTIC, dtype, self.n_jobs
        )

    def transform(self, X: ArrayLike) -> Floats:
        """Return each hidden unit's probability of being 1."""
        return self._hidden_probabilities(X)

    def gibbs(self, v: ArrayLike) -> np.ndarray:
        """Return the visible units after one Gibbs step from each row. Each call draws anew.

        Parameters
        ----------
        v : array-like or sparse matrix of shape (n_samples, n_features)
            The states of the visible units to start from.
        """
        hidden, random = self._hidden_probabilities(v), self._next_stream()
        return gibbs_step(hidden, self.components_.T, self.intercept_visible_, random, self.n_jobs)

    def free_energy(self, X: ArrayLike) -> Floats:
        """Return −ln Σₕ exp(−E(v, h)), which is −ln P(v) but for a constant."""
        rows = self._check_X(self._conform(X))
        return free_energies(self._rbm(rows), rows, self.n_jobs)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return an estimate of each row's log pseudo-likelihood, from one random feature."""
        rows = self._check_X(self._conform(X))
        seed = params.draw_seed(self.random_state)
        return pseudo_likelihoods(self._rbm(rows), rows, seed, self.n_jobs)
