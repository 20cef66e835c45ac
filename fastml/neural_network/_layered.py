"""The bases of networks whose model is a list of layers, and of the classifiers among them."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.estimator import Estimator
from fastml._base.state import Array, Each, Value
from fastml._shared.linear import AgainstRest, GivesOdds
from fastml.neural_network._inputs import dtype_for
from fastml.neural_network._targets import Targets, class_targets
from fastml.neural_network._training import RECORD
from fastml_kernels.neural.activations import ACTIVATIONS
from fastml_kernels.neural.batches import outputs
from fastml_kernels.neural.losses import LINEAR
from fastml_kernels.neural.network import DENSE, Layer, Network, wire
from fastml_kernels.neural.training import Run
from fastml_kernels.runtime.arrays import Floats, Matrix


def dense_layers(sizes: list[int], activation: str) -> tuple[Layer, ...]:
    """Return hidden layers, and a last one that gives its sums as they are."""
    hidden = (Layer(DENSE, size, ACTIVATIONS.index(activation)) for size in sizes[:-1])
    return *hidden, Layer(DENSE, sizes[-1])


class Layered(Estimator):
    """The shapes of the weights give the sizes of the layers."""

    _state: ClassVar = {
        "coefs_": Each("layers", Array("f", ("fan in", "units"))),
        "intercepts_": Each("layers", Array("f", ("units",))),
        "_activation": Value(str),
        "validation_scores_": Value(list | None),
        **RECORD,
    }
    coefs_: list[Floats]
    intercepts_: list[Floats]
    loss_curve_: list[float]
    validation_scores_: list[float] | None
    _activation: str
    random_state: Any

    def _keep(self, net: Network, run: Run) -> None:
        self.coefs_, self.intercepts_ = net.parts(run.weights)
        self.validation_scores_ = run.scores or None

    def _network(self, is_sparse: bool = False) -> Network:
        layers = dense_layers([len(b) for b in self.intercepts_], self._activation)
        return wire((1, 1, self.n_features_in_), layers, LINEAR, is_sparse)

    def _verify(self) -> None:
        self._require(self._activation in ACTIVATIONS, "activation")
        self._require(min(map(len, self.intercepts_), default=0) > 0, "intercepts_")
        self._network().packed(self.coefs_, self.intercepts_, float)

    def _rows(self, X: ArrayLike) -> Matrix:
        return self._checked(self._conform(X))

    def _sums(self, X: ArrayLike) -> Floats:
        """Return the last layer's sums."""
        net = self._network(not isinstance(rows := self._rows(X), np.ndarray))
        dtype = dtype_for(rows, np.asarray(self.coefs_[0]))
        weights = net.packed(self.coefs_, self.intercepts_, dtype)
        return finite(outputs(net, weights, rows, self.n_jobs))


def finite(sums: Floats) -> Floats:
    """Return a network's outputs, unless they overflowed."""
    if not np.isfinite(sums).all():
        row = np.isfinite(sums).all(axis=1).argmin()
        raise ValueError(f"The values of row {row} are too large: the network's outputs overflow.")
    return sums


class Labelling(GivesOdds, AgainstRest):
    """A network with a softmax output for each class, or one logistic output for two."""

    _sums: Any

    def _read(self, X: ArrayLike, reading: Any = np.transpose) -> np.ndarray:
        return reading(self._sums(X).T)

    def _learn_classes(self, y: Any, n_rows: int, sample_weight: Any) -> Targets:
        self.classes_, targets = class_targets(y, n_rows, sample_weight, type(self).__name__)
        return targets
