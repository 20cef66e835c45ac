"""The convolutional network."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_dense
from fastml._base.classes import CLASSES
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml.neural_network._feedforward import (
    FeedForwardNetwork,
    NetworkClassifier,
    check_outputs_finite,
    dense_layers,
)
from fastml.neural_network._inputs import check_dense_finite
from fastml.neural_network._rules import (
    EARLY_STOPPING_RULES,
    LAYER_SIZES,
    SOLVER_RULES,
    check_sizes,
)
from fastml.neural_network._training import train
from fastml_kernels.neural.activations import ACTIVATIONS
from fastml_kernels.neural.inference import network_outputs
from fastml_kernels.neural.network import (
    CONVOLUTION,
    MAX_POOL,
    MEAN_POOL,
    Layer,
    Network,
    build_network,
)
from fastml_kernels.neural.output_loss import LOGISTIC_LOSS, SOFTMAX_LOSS
from fastml_kernels.neural.scaling import fit_standardise, standardise
from fastml_kernels.runtime.arrays import Floats

_ARCHITECTURE = {
    "filters": LAYER_SIZES,
    **dict.fromkeys(("kernel_size", "pool_size"), params.integer(1)),
    "padding": params.one_of("same", "valid"),
    "pooling": params.one_of("max", "mean"),
    "hidden_layer_sizes": LAYER_SIZES,
}


def _to_json(value: Any, name: str) -> Any:
    """Return a parameter of the architecture as a JSON value."""
    if _ARCHITECTURE[name] is LAYER_SIZES:
        return check_sizes(value, name)
    return np.array(value).item()


def _image_shape(given: Any) -> tuple[int, int, int]:
    sides = check_sizes(given, "image_shape")
    if len(sides) not in (2, 3):
        raise ValueError(f"An image's shape is (height, width[, channels]), not {tuple(sides)}.")
    return sides[0], sides[1], math.prod(sides[2:])


def _flattened(X: Any, known: Any) -> tuple[Any, tuple[int, int, int]]:
    """Return images as rows, and their shape, which must be the known one if there is one."""
    check_dense(X, "ConvNetClassifier")
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) > 2:
        shape = _image_shape(X.shape[1:])
        if known is not None and shape != _image_shape(known):
            raise ValueError(f"The images have the shape {shape}, not {_image_shape(known)}.")
        return X.reshape(len(X), math.prod(shape)), shape
    if known is None:
        raise ValueError("X must be (n, height, width[, channels]), or flat rows with image_shape.")
    if X.shape[1:] != (math.prod(shape := _image_shape(known)),):
        raise ValueError(
            f"X has the shape {X.shape}, but must be a list of images of the shape {shape}, "
            f"or rows of their {math.prod(shape)} values."
        )
    return X, shape


class ConvNetClassifier(NetworkClassifier, FeedForwardNetwork):
    """A convolutional network like LeNet: convolutions, each with pooling, and then dense layers.

    X is (n, height, width[, channels]), or flat rows in that order. Each channel is standardised,
    so pixels may have any range. The network works in float32.

    Parameters
    ----------
    filters : sequence of int, default=(16, 32)
        The number of filters, or output channels, of each convolution.
    kernel_size : int, default=5
        The side of each filter. The stride is 1.
    padding : {"same", "valid"}, default="same"
        "same" surrounds each image with ``kernel_size // 2`` zeros, and "valid" with none.
    pool_size : int, default=2
        The side and the stride of each pooling window. 1 is no pooling.
    pooling : {"max", "mean"}, default="max"
        What pooling takes of each window.
    hidden_layer_sizes : sequence of int, default=(128,)
        The number of units in each dense hidden layer.
    activation : {"relu", "logistic", "tanh"}, default="relu"
        The activation function of the convolutions and of the dense hidden layers.
    image_shape : tuple of int, default=None
        (height, width) or (height, width, channels). It is needed if X has flat rows.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        Adam, stochastic gradient descent with momentum, or L-BFGS on the full batch.
    alpha : float, default=0.0001
        The L2 penalty: ½·alpha times the sum of the squared weights is added to each mini-batch's
        summed loss.
    batch_size : int, default=64
        The number of samples in a mini-batch.
    learning_rate_init : float, default=0.001
        The learning rate of "adam" and "sgd".
    max_iter : int, default=30
        The maximum number of epochs, or of iterations of "lbfgs".
    tol : float, default=1e-4
        The least change that counts as an improvement. "lbfgs" stops when no component of the
        gradient is larger.
    n_iter_no_change : int, default=3
        Training stops after more than this many epochs in a row without an improvement.
    early_stopping : bool, default=False
        Whether "adam" and "sgd" watch the accuracy on a validation set in place of the training
        loss, and keep the weights of the best epoch.
    validation_fraction : float, default=0.1
        The fraction of the samples in that set.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the shuffling and the validation set.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    image_shape_ : list of int
        The images' height, width and number of channels.
    mean_ : ndarray of shape (n_channels,)
        What is subtracted from each channel: its mean, without outliers.
    scale_ : ndarray of shape (n_channels,)
        What each is then divided by: its standard deviation, without outliers.
    coefs_ : list of ndarray
        Each layer's weights. A convolution's reshape to (kernel_size, kernel_size, channels,
        filters).
    intercepts_ : list of ndarray
        Each layer's intercepts.
    loss_curve_ : list of float
        The training loss of each epoch.
    validation_scores_ : list of float or None
        With early stopping, each epoch's accuracy on the validation set.
    n_iter_ : int
        The number of epochs.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of values in an image.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import ConvNetClassifier
    >>> bars = np.repeat(np.eye(4)[:, :, None], 4, axis=2)
    >>> X, y = np.vstack([bars, bars.mT]), ["across"] * 4 + ["down"] * 4
    >>> ConvNetClassifier(4, kernel_size=3, solver="lbfgs", random_state=0).fit(X, y).score(X, y)
    1.0
    """

    _rules: ClassVar = {
        **_ARCHITECTURE,
        "activation": params.one_of("relu", "logistic", "tanh"),
        "image_shape": params.ARRAY | params.NONE,
        **SOLVER_RULES,
        **EARLY_STOPPING_RULES,
    }
    _state: ClassVar = {
        **FeedForwardNetwork._state,
        **dict.fromkeys(("mean_", "scale_"), Array("f", ("channels",))),
        "classes_": CLASSES,
        "image_shape_": Value(list),
        "_architecture": Value(dict),
    }
    activation: str
    image_shape: Any
    _architecture: dict[str, Any]

    def __init__(
        self,
        filters: Any = (16, 32),
        *,
        kernel_size: int = 5,
        padding: str = "same",
        pool_size: int = 2,
        pooling: str = "max",
        hidden_layer_sizes: Any = (128,),
        activation: str = "relu",
        image_shape: Any = None,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int = 64,
        learning_rate_init: float = 0.001,
        max_iter: int = 30,
        tol: float = 1e-4,
        n_iter_no_change: int = 3,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _network(self, is_sparse: bool = False) -> Network:
        architecture, activation = self._architecture, ACTIVATIONS.index(self._activation)
        kernel_size, pool_size = architecture["kernel_size"], architecture["pool_size"]
        pool = MAX_POOL if architecture["pooling"] == "max" else MEAN_POOL
        padding = kernel_size // 2 if architecture["padding"] == "same" else 0
        layers = []
        for n_filters in check_sizes(architecture["filters"], "filters"):
            layers.append(Layer(CONVOLUTION, n_filters, activation, kernel_size, padding))
            if pool_size > 1:
                layers.append(Layer(pool, window=pool_size))
        sizes = [
            *check_sizes(architecture["hidden_layer_sizes"], "hidden_layer_sizes"),
            self._n_outputs,
        ]
        layers += dense_layers(sizes, self._activation)
        loss = LOGISTIC_LOSS if self._n_outputs == 1 else SOFTMAX_LOSS
        return build_network(_image_shape(self.image_shape_), tuple(layers), loss)

    def _verify(self) -> None:
        self._require(
            self._architecture.keys() == _ARCHITECTURE.keys() and len(self.classes_) > 1,
            "architecture",
        )
        params.check_params("the damaged ConvNetClassifier", _ARCHITECTURE, self._architecture)
        shape = _image_shape(self.image_shape_)
        self._require(
            math.prod(shape) == self.n_features_in_ and shape[2] == len(self.mean_), "shape"
        )
        super()._verify()

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train by backpropagation.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width[, channels])
            Dense, finite images. With `image_shape`, they may be flat rows in the same order.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        """
        flat, shape = _flattened(X, self.image_shape)
        rows, self.image_shape_ = check_dense_finite(self, self._learn_columns(flat)), list(shape)
        targets = self._encode_classes(y, len(rows), sample_weight)
        self._architecture = {name: _to_json(getattr(self, name), name) for name in _ARCHITECTURE}
        self._activation = self.activation
        inputs, self.mean_, self.scale_ = fit_standardise(
            rows, shape[2], np.float32, targets.sample_weight
        )
        net = self._network()
        self._set_weights(net, train(self, net, inputs, np.float32, targets))
        return self

    def _standardise(self, rows: Floats) -> Floats:
        return standardise(rows, self.mean_, self.scale_, np.float32)

    def _raw_outputs(self, X: ArrayLike) -> Floats:
        self._require_fitted()
        rows = check_dense_finite(self, self._conform(_flattened(X, self.image_shape_)[0]))
        net = self._network()
        weights = net.pack(self.coefs_, self.intercepts_, np.float32)
        return check_outputs_finite(
            network_outputs(net, weights, rows, self.n_jobs, self._standardise)
        )
