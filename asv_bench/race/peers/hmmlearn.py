"""hmmlearn's models in their quicker mode, which is not the default."""

import functools

from hmmlearn import hmm

CategoricalHMM = functools.partial(hmm.CategoricalHMM, implementation="scaling")
GaussianHMM = functools.partial(hmm.GaussianHMM, implementation="scaling")
