"""Naive Bayes classifiers, and semi-naive ones in which a feature depends on one other."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.naive_bayes import *  # noqa: F403

    from fastml.naive_bayes._averaged import AODE
    from fastml.naive_bayes._categorical import CategoricalNB
    from fastml.naive_bayes._gaussian import GaussianNB, MixedNB
    from fastml.naive_bayes._trees import SPODE, TAN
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
__getattr__, __dir__ = _lazy.exports(__name__)
