"""Neural networks, from backpropagation to Boltzmann machines."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.neural_network import *  # noqa: F403

    from fastml.neural_network._art import ART
    from fastml.neural_network._belief import DeepBeliefClassifier
    from fastml.neural_network._boltzmann import BoltzmannMachine
    from fastml.neural_network._cascade import CascadeCorrelationClassifier
    from fastml.neural_network._conv import ConvNetClassifier
    from fastml.neural_network._elman import ElmanNetwork
    from fastml.neural_network._mlp import MLPClassifier, MLPRegressor
    from fastml.neural_network._rbf import RBFNetworkClassifier, RBFNetworkRegressor
    from fastml.neural_network._rbm import BernoulliRBM
    from fastml.neural_network._som import SelfOrganizingMap

__all__ = [
    "ART",
    "BernoulliRBM",
    "BoltzmannMachine",
    "CascadeCorrelationClassifier",
    "ConvNetClassifier",
    "DeepBeliefClassifier",
    "ElmanNetwork",
    "MLPClassifier",
    "MLPRegressor",
    "RBFNetworkClassifier",
    "RBFNetworkRegressor",
    "SelfOrganizingMap",
]
__getattr__, __dir__ = _lazy.exports(__name__)
