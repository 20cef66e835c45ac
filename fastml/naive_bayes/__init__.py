"""Naive Bayes classifiers, and those that let each column depend on one other."""

import functools

from fastml import _missing
from fastml.naive_bayes._columns import CategoricalNB, GaussianNB, MixedNB
from fastml.naive_bayes._dependent import AODE, SPODE, TAN
from fastml.naive_bayes._words import BernoulliNB, MultinomialNB

__all__ = [
    "AODE",
    "SPODE",
    "TAN",
    "BernoulliNB",
    "CategoricalNB",
    "GaussianNB",
    "MixedNB",
    "MultinomialNB",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
