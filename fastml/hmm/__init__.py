"""Hidden Markov models, with hmmlearn's API."""

from fastml.hmm._categorical import CategoricalHMM
from fastml.hmm._gaussian import GaussianHMM
from fastml.hmm._monitor import ConvergenceMonitor

__all__ = ["CategoricalHMM", "ConvergenceMonitor", "GaussianHMM"]
