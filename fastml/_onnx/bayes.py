"""The exporters of naive Bayes and of mixtures, which apply Bayes' rule to log-likelihoods."""

from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, exports, labels_of
from fastml._onnx.functions import rows_of, softmax, total, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml.mixture import BinomialMixture, GaussianMixture
from fastml.naive_bayes import BernoulliNB, MultinomialNB
from fastml.naive_bayes._per_feature import PerFeatureNB
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.naive_bayes.gaussian import DEFAULT_VAR_SMOOTHING
from fastml_kernels.runtime.arrays import Floats


def _posterior(log_likelihood: Tensor, prior: Floats) -> Answers:
    """Return the most probable code, and the probabilities.

    The largest log-likelihood is subtracted first, or an outlier's would round the prior away. A
    sample that is impossible in every class gets the prior.
    """
    largest = log_likelihood.take(np.flatnonzero(prior), axis=1).max(axis=1, keepdims=True)
    is_possible = largest > np.finfo(float).min
    log_joint = where(is_possible, log_likelihood - largest, log_likelihood.like([0]))
    log_joint = log_joint + safe_log(prior)
    return {"predict": log_joint.argmax(), "predict_proba": softmax(log_joint)}


def _classified(model: Any, log_likelihood: Tensor) -> Answers:
    answers = _posterior(log_likelihood, model._class_prior())
    return answers | {"predict": labels_of(model, answers["predict"])}


def _sum_of_logs(counts: Tensor, log_prob: Floats) -> Tensor:
    """Return Σⱼ countⱼ·log_prob[c, j], in which 0·ln 0 is 0."""
    is_impossible = np.isinf(log_prob)
    sums = counts @ np.where(is_impossible, 0, log_prob).T
    return where(counts @ is_impossible.T > 0, -np.inf, sums) if is_impossible.any() else sums


@exports(MultinomialNB)
def _multinomial(model: Any, table: Table) -> Answers:
    return _classified(model, _sum_of_logs(conformed(model, table), model.feature_log_prob_))


@exports(BernoulliNB)
def _bernoulli(model: Any, table: Table) -> Answers:
    X = conformed(model, table)
    if model.binarize is not None:
        X = (model.binarize < X).astype(float)
    present = _sum_of_logs(X, model.feature_log_prob_)
    return _classified(model, present + _sum_of_logs(1 - X, model._log_prob_absent()))


def _gaussian_terms(model: Any, X: Tensor) -> Tensor:
    """Return the log-likelihood of the numeric features, less a constant for each sample."""
    means, variances = model.theta_, model.var_
    tiny = DEFAULT_VAR_SMOOTHING * (variances.max(axis=0) + means.var(axis=0)) + 1e-300
    variances = np.where(variances > 0, variances, tiny)
    # An outlier in a feature that is alike in all the classes would round the others away.
    differs = (means != means[0]).any(axis=0) | (variances != variances[0]).any(axis=0)

    def of_block(block: Tensor) -> Tensor:
        x = block.take(model._numeric_indices(), axis=1).expand_dims(1)
        z = (x - means) / np.sqrt(variances)
        return where(~x.is_nan() & differs, z * z + np.log(variances), 0).sum(axis=2) * -0.5

    return X.graph.by_blocks(of_block, X, means.size)


def _categorical_term(x: Tensor, log_prob: Floats) -> Tensor:
    """Return the log-likelihood of a vector of codes. One that is out of range is missing."""
    n_codes = log_prob.shape[1]
    codes = where(~(x < 0) & (x < n_codes), x, n_codes).astype(np.int64)
    return rows_of(np.pad(log_prob.T, [(0, 1), (0, 0)]), codes)


@exports(PerFeatureNB)
def _per_feature(model: Any, table: Table) -> Answers:
    X = conformed(model, table)
    pairs = zip(model._categorical_indices(), getattr(model, "feature_log_prob_", []), strict=True)
    terms = [_categorical_term(X.take(j, axis=1), log_prob) for j, log_prob in pairs]
    if len(model._numeric_indices()):
        terms.insert(0, _gaussian_terms(model, X))
    return _classified(model, total(terms))


@exports(GaussianMixture)
def _gaussian_mixture(model: Any, table: Table) -> Answers:
    gaussians = model._components()
    factors = gaussians.precision_cholesky
    diagonals = np.diagonal(factors, axis1=1, axis2=2) if gaussians.is_full else factors

    def of_block(block: Tensor) -> Tensor:
        deviations = block - gaussians.means[:, None]  # (n_components, n_samples, n_features)
        if gaussians.is_full:
            whitened = deviations.apply("MatMul", factors.mT)
        else:
            whitened = deviations * factors[:, None]
        return whitened.reduce("ReduceSumSquare", axis=2).transpose(1, 0)

    X = conformed(model, table)
    squares = X.graph.by_blocks(of_block, X, gaussians.means.size)
    return _posterior(np.log(diagonals).sum(axis=1) - squares / 2, model.weights_)


@exports(BinomialMixture)
def _binomial_mixture(model: Any, table: Table) -> Answers:
    X = conformed(model, table)
    successes = _sum_of_logs(X, safe_log(model.probabilities_))
    failures = _sum_of_logs(model._n_trials - X, safe_log(1 - model.probabilities_))
    return _posterior(successes + failures, model.weights_)
