"""The base classes of feed-forward networks, and of the networks that classify."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.estimator import Estimator
from fastml._base.state import Array, Each, Value
from fastml._shared.linear import LogitsMixin, OneVsRestMixin
from fastml.neural_network._inputs import dtype_for
from fastml.neural_network._targets import Targets, class_targets
from fastml.neural_network._training import TRAINING_HISTORY
from fastml_kernels.neural.activations import ACTIVATIONS
from fastml_kernels.neural.inference import network_outputs
from fastml_kernels.neural.network import DENSE, Layer, Network, build_network
from fastml_kernels.neural.output_loss import LINEAR_LOSS
from fastml_kernels.neural.training import TrainingState
from fastml_kernels.runtime.arrays import Floats, Matrix


def dense_layers(sizes: list[int], activation: str) -> tuple[Layer, ...]:
    """Return hidden layers, and an output layer with no activation function."""
    hidden = (Layer(DENSE, size, ACTIVATIONS.index(activation)) for size in sizes[:-1])
    return *hidden, Layer(DENSE, sizes[-1])


class FeedForwardNetwork(Estimator):
    """A network whose model is a list of layers. The shapes of the weights give their sizes."""

    _state: ClassVar = {
        "coefs_": Each("layers", Array("f", ("fan in", "units"))),
        "intercepts_": Each("layers", Array("f", ("units",))),
        "_activation": Value(str),
        "validation_scores_": Value(list | None),
        **TRAINING_HISTORY,
    }
    coefs_: list[Floats]
    intercepts_: list[Floats]
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    _activation: str
    random_state: Any

    def _set_weights(self, net: Network, state: TrainingState) -> None:
        self.coefs_, self.intercepts_ = net.unpack(state.weights)
        self.validation_scores_ = state.validation_scores or None

    def _network(self, is_sparse: bool = False) -> Network:
        layers = dense_layers([len(b) for b in self.intercepts_], self._activation)
        return build_network((1, 1, self.n_features_in_), layers, LINEAR_LOSS, is_sparse)

    def _verify(self) -> None:
        self._require(self._activation in ACTIVATIONS, "activation")
        self._require(min(map(len, self.intercepts_), default=0) > 0, "intercepts_")
        self._network().pack(self.coefs_, self.intercepts_, float)

    def _check_X(self, X: ArrayLike) -> Matrix:
        return self._checked(self._conform(X))

    def _raw_outputs(self, X: ArrayLike) -> Floats:
        """Return the output layer's z, before any softmax, logistic or exponential function."""
        rows = self._check_X(X)
        net = self._network(is_sparse=not isinstance(rows, np.ndarray))
        dtype = dtype_for(rows, np.asarray(self.coefs_[0]))
        weights = net.pack(self.coefs_, self.intercepts_, dtype)
        return check_outputs_finite(network_outputs(net, weights, rows, self.n_jobs))


def check_outputs_finite(outputs: Floats) -> Floats:
    """Return a network's outputs, unless they overflowed."""
    if not np.isfinite(outputs).all():
        row = np.isfinite(outputs).all(axis=1).argmin()
        raise ValueError(f"The values of row {row} are too large: the network's outputs overflow.")
    return outputs


class NetworkClassifier(LogitsMixin, OneVsRestMixin):
    """A network with a softmax output for each class, or one logistic output for two."""

    if TYPE_CHECKING:

        def _raw_outputs(self, X: ArrayLike) -> Floats: ...

    def _read(self, X: ArrayLike, reading: Any = np.transpose) -> np.ndarray:
        return reading(self._raw_outputs(X).T)

    def _encode_classes(self, y: Any, n_samples: int, sample_weight: Any) -> Targets:
        self.classes_, targets = class_targets(y, n_samples, sample_weight, type(self).__name__)
        return targets
