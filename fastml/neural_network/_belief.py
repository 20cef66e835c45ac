"""The deep belief network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.classes import CLASSES
from fastml._base.estimator import fits, keep_params
from fastml.neural_network._feedforward import FeedForwardNetwork, NetworkClassifier, dense_layers
from fastml.neural_network._inputs import check_unit_range, dtype_for
from fastml.neural_network._rules import (
    EARLY_STOPPING_RULES,
    LAYER_SIZES,
    POSITIVE,
    SOLVER_RULES,
    check_sizes,
)
from fastml.neural_network._training import glorot_start, train
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.network import build_network
from fastml_kernels.neural.rbm import CdSettings, pretrain_layers
from fastml_kernels.neural.training import TrainingSettings, TrainingState
from fastml_kernels.runtime.arrays import Matrix


class DeepBeliefClassifier(NetworkClassifier, FeedForwardNetwork):
    """A deep belief network: logistic layers, pre-trained as restricted Boltzmann machines.

    Backpropagation then fine-tunes them all, under a softmax layer. X must lie in [0, 1].

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        The number of units in each hidden layer.
    pretrain_epochs : int, default=10
        The epochs of contrastive divergence for each layer.
    pretrain_learning_rate : float, default=0.1
        The learning rate of contrastive divergence.
    n_gibbs_steps : int, default=1
        The Gibbs steps for each mini-batch: the k of CD-k.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        Adam, stochastic gradient descent with momentum, or L-BFGS on the full batch.
    alpha : float, default=0.0001
        The L2 penalty: ½·alpha times the sum of the squared weights is added to each mini-batch's
        summed loss.
    batch_size : int, default=64
        The number of samples in a mini-batch, in pre-training too.
    learning_rate_init : float, default=0.003
        The learning rate of "adam" and "sgd".
    max_iter : int, default=100
        The maximum number of epochs, or of iterations of "lbfgs".
    tol : float, default=1e-4
        The least change that counts as an improvement. "lbfgs" stops when no component of the
        gradient is larger.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without an improvement.
    early_stopping : bool, default=False
        Whether "adam" and "sgd" watch the accuracy on a validation set in place of the training
        loss, and keep the weights of the best epoch.
    validation_fraction : float, default=0.1
        The fraction of the samples in that set.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the Gibbs chains, the shuffling and the validation set.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, of shape (n_inputs, n_units).
    intercepts_ : list of ndarray
        Each layer's intercepts, of shape (n_units,).
    loss_curve_ : list of float
        The training loss of each epoch of fine-tuning.
    validation_scores_ : list of float or None
        With early stopping, each epoch's accuracy on the validation set.
    n_iter_ : int
        The number of epochs of fine-tuning.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.neural_network import DeepBeliefClassifier
    >>> X, y = [[1, 1, 0, 0], [0, 0, 1, 1]] * 50, ["left", "right"] * 50
    >>> model = DeepBeliefClassifier((8, 4), solver="lbfgs", random_state=0).fit(X, y)
    >>> model.predict([[1, 0, 0, 0]]).tolist()
    ['left']
    """

    _rules: ClassVar = {
        "hidden_layer_sizes": LAYER_SIZES,
        "pretrain_epochs": params.integer(0),
        "pretrain_learning_rate": POSITIVE,
        "n_gibbs_steps": params.integer(1),
        **SOLVER_RULES,
        **EARLY_STOPPING_RULES,
    }
    _state: ClassVar = {**FeedForwardNetwork._state, "classes_": CLASSES}
    hidden_layer_sizes: Any
    pretrain_epochs: int
    pretrain_learning_rate: float
    n_gibbs_steps: int
    batch_size: int
    verbose: int

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 256),
        *,
        pretrain_epochs: int = 10,
        pretrain_learning_rate: float = 0.1,
        n_gibbs_steps: int = 1,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int = 64,
        learning_rate_init: float = 0.003,
        max_iter: int = 100,
        tol: float = 1e-4,
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _verify(self) -> None:
        super()._verify()
        self._require(len(self.intercepts_[-1]) == self._n_outputs, "classes_")

    def _check_X(self, X: ArrayLike) -> Matrix:
        rows = super()._check_X(X)
        check_unit_range(self, rows)
        return rows

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Pre-train the layers one by one, and then fine-tune them together.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1.
        y : array-like of shape (n_samples,)
            The labels.
        """
        rows = self._checked(self._learn_columns(X))
        check_unit_range(self, rows)
        targets, self._activation = self._encode_classes(y, rows.shape[0], None), "logistic"
        sizes = [*check_sizes(self.hidden_layer_sizes, "hidden_layer_sizes"), targets.n_outputs]
        layers = dense_layers(sizes, self._activation)
        net = build_network((1, 1, rows.shape[1]), layers, targets.loss, sparse.issparse(rows))
        n_epochs = int(self.pretrain_epochs)
        cd = CdSettings(
            learning_rate=float(self.pretrain_learning_rate),
            batch_size=min(int(self.batch_size), rows.shape[0]),
            n_gibbs_steps=int(self.n_gibbs_steps),
            is_persistent=False,
        )

        def pretrain(
            random: np.random.Generator, trainable: Backpropagation, settings: TrainingSettings
        ) -> TrainingState:
            state = glorot_start(random, trainable, settings)
            if n_epochs:
                hidden = list(zip(*net.unpack(state.weights), strict=True))[:-1]
                pretrain_layers(hidden, rows, cd, n_epochs, random, self.n_jobs, self.verbose)
            return state

        self._set_weights(net, train(self, net, rows, dtype_for(rows), targets, pretrain))
        return self
