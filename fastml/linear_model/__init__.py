"""Linear models."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.linear_model import *  # noqa: F403

    from fastml.linear_model._elastic import ElasticNet, Lasso
    from fastml.linear_model._glm import GeneralizedLinearModel
    from fastml.linear_model._kernel_perceptron import KernelPerceptron
    from fastml.linear_model._least_squares import LinearRegression, LogLinearRegression, Ridge
    from fastml.linear_model._logistic import LogisticRegression
    from fastml.linear_model._max_entropy import MaxEntClassifier
    from fastml.linear_model._perceptron import Perceptron

__all__ = [
    "ElasticNet",
    "GeneralizedLinearModel",
    "KernelPerceptron",
    "Lasso",
    "LinearRegression",
    "LogLinearRegression",
    "LogisticRegression",
    "MaxEntClassifier",
    "Perceptron",
    "Ridge",
]
__getattr__, __dir__ = _lazy.exports(__name__)
