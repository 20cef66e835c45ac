"""Hidden Markov models, with hmmlearn's API."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from fastml.hmm._categorical import CategoricalHMM
    from fastml.hmm._gaussian import GaussianHMM
    from fastml.hmm._monitor import ConvergenceMonitor

__all__ = ["CategoricalHMM", "ConvergenceMonitor", "GaussianHMM"]
__getattr__, __dir__ = _lazy.exports(__name__)
