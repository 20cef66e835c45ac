"""Linear models."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.linear_model import *  # noqa: F403

    from fastml.linear_model._elastic import ElasticNet, Lasso
    from fastml.linear_model._elastic_cv import ElasticNetCV, LassoCV
    from fastml.linear_model._glm import GeneralizedLinearModel
    from fastml.linear_model._kernel_perceptron import KernelPerceptron
    from fastml.linear_model._least_squares import LinearRegression, LogLinearRegression, Ridge
    from fastml.linear_model._logistic import LogisticRegression
    from fastml.linear_model._logistic_cv import LogisticRegressionCV
    from fastml.linear_model._max_entropy import MaxEntClassifier
    from fastml.linear_model._perceptron import Perceptron
    from fastml.linear_model._ridge_classifier import RidgeClassifier
    from fastml.linear_model._ridge_cv import RidgeCV
    from fastml.linear_model._sgd_classifier import SGDClassifier
    from fastml.linear_model._sgd_regressor import SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GeneralizedLinearModel",
    "KernelPerceptron",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogLinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MaxEntClassifier",
    "Perceptron",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "SGDClassifier",
    "SGDRegressor",
]
__getattr__, __dir__ = _lazy.exports(__name__)
