"""Platt scaling and pairwise coupling: class probabilities from one-against-one decision values.

Each pair of classes gets Platt's sigmoid, P(first class) = 1 / (1 + exp(A·f + B)) of its decision
value f. The pairs are coupled by the second method of Wu, Lin and Weng (2004). That alone may
favour another class than the votes do, so the predicted class is then averaged with those that rank
above it, which is the smallest change that puts it first.
"""

import numpy as np
from scipy.special import expit

from fastml_kernels.optimize.newton import Objective, SmallStep, Step, newton
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

# The folds of the cross-validation that gives the decision values to calibrate.
N_FOLDS = 5
# Newton's method ends with a step this small, for standardised decision values.
SIGMOID_TOL = 1e-6
SIGMOID_MAX_ITER = 100
# The |A| of a sigmoid whose decision values tell nothing, and the relative lead that is given to a
# predicted class. Either is just enough to make the probabilities agree with the prediction.
TIE_BREAK = 1e-6
# No pairwise probability is closer than this to 0 or 1, so that every class keeps some probability.
MIN_PAIRWISE_PROBABILITY = 1e-7


def folds(signs: Floats, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
    """Return the training and test rows of stratified folds, for labels of ±1.

    A class with a single row cannot be left out, so all rows then serve for both.
    """
    rows = np.arange(len(signs))
    n_folds = min(N_FOLDS, (signs > 0).sum(), (signs < 0).sum())
    if n_folds < 2:
        return [(rows, rows)]
    fold = np.empty_like(rows)
    fold[np.lexsort((rng.random(len(signs)), signs))] = rows % n_folds
    return [(rows[fold != k], rows[fold == k]) for k in range(n_folds)]


class _SigmoidLogLoss(Objective):
    """The weighted log loss of sigmoid(coef·f + intercept), as a function of (coef, intercept)."""

    def __init__(self, f: Floats, targets: Floats, sample_weight: Floats) -> None:
        self._f = f
        self._targets = targets
        self._sample_weight = sample_weight

    def evaluate(self, x: Floats) -> float:
        coef, intercept = x
        self._logits = coef * self._f + intercept
        losses = np.logaddexp(0, self._logits) - self._targets * self._logits
        return float((self._sample_weight * losses).sum())

    def newton_step(self, x: Floats, forcing: float) -> Step:
        p = expit(self._logits)
        gradients = self._sample_weight * (p - self._targets)
        hessians = self._sample_weight * p * (1 - p)
        # About this mean of f the 2 × 2 Hessian is diagonal, so outliers in f cost no digits.
        mean = (hessians * self._f).sum() / hessians.sum()
        centred = self._f - mean
        gradient = np.array([(gradients * centred).sum(), gradients.sum()])
        direction = -gradient / [(hessians * centred**2).sum() or 1, hessians.sum()]
        decrement = -float((gradient * direction).sum())
        direction[1] -= direction[0] * mean
        return Step(direction, decrement)


def fit_sigmoid(decisions: Floats, signs: Floats, sample_weight: Floats) -> tuple[float, float]:
    """Return the A < 0 and B of greatest weighted likelihood, for Platt's smoothed targets."""
    n_positive = (signs > 0).sum()
    n_negative = (signs < 0).sum()
    targets = np.where(signs > 0, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    sample_weight = sample_weight / sample_weight.sum()
    mean, std = decisions.mean(), decisions.std()
    standardised = (decisions - mean) / std if std else np.zeros(len(decisions))
    prior = (sample_weight * targets).sum()
    prior_logit = np.log(prior / (1 - prior))
    coef, intercept = newton(
        _SigmoidLogLoss(standardised, targets, sample_weight),
        np.array([0.0, prior_logit]),
        SmallStep(SIGMOID_TOL),
        SIGMOID_MAX_ITER,
    ).x
    if coef <= 0:  # the decision values tell nothing, but must not contradict the prediction
        return -TIE_BREAK, -float(prior_logit)
    return -float(coef / std), -float(intercept - coef * mean / std)


def _pairwise_coupling(pairwise: Floats, n_classes: int) -> Floats:
    """Return for each row the p that minimises Σ (r[j, i]·pᵢ − r[i, j]·pⱼ)² and sums to 1.

    `pairwise` is (n_samples, n_pairs), and holds r[i, j] = P(i | i or j) for i < j.
    """
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((len(pairwise), n_classes, n_classes))
    r[:, first, second] = pairwise
    r[:, second, first] = 1 - pairwise
    # Adding (Σp)² changes nothing on the constraint, and makes the matrix positive definite.
    Q = 1 - r * r.transpose(0, 2, 1)
    Q[:, range(n_classes), range(n_classes)] += np.square(r).sum(axis=1)
    with single_threaded_blas:
        p = np.linalg.solve(Q, np.ones((len(Q), n_classes, 1)))[:, :, 0]
    p = np.maximum(p, MIN_PAIRWISE_PROBABILITY * TIE_BREAK)
    return p / p.sum(axis=1, keepdims=True)


def _rank_predicted_first(p: Floats, predicted: Ints) -> Floats:
    """Average each row's predicted class with the classes above it, and give it a slight lead.

    This is one pooling step of isotonic regression. Rows in which it already leads are unchanged.
    """
    is_predicted = np.arange(p.shape[1]) == predicted[:, None]
    # The predicted class comes first, and then the others in descending order.
    ranked = -np.sort(np.where(is_predicted, -np.inf, -p), axis=1)
    ranked[:, 0] = p[is_predicted]
    running_means = ranked.cumsum(axis=1) / np.arange(1, p.shape[1] + 1)
    pooled_mean = running_means.max(axis=1, keepdims=True)
    pooled = np.where(is_predicted, pooled_mean * (1 + TIE_BREAK), np.minimum(p, pooled_mean))
    already_leads = ranked[:, 0] > ranked[:, 1]
    return np.where(already_leads[:, None], p, pooled / pooled.sum(axis=1, keepdims=True))


def probabilities(decisions: Floats, sigmoids: Floats, predicted: Ints, n_classes: int) -> Floats:
    """Return the (n_samples, n_classes) probabilities, in which the predicted class is first.

    `decisions` is (n_pairs, n_samples), and `sigmoids` has a row (A, B) for each pair.
    """
    A, B = sigmoids[:, :1], sigmoids[:, 1:]
    logits = -(A * decisions + B)
    if n_classes > 2:
        pairwise = expit(logits.T).clip(MIN_PAIRWISE_PROBABILITY, 1 - MIN_PAIRWISE_PROBABILITY)
        return _rank_predicted_first(_pairwise_coupling(pairwise, n_classes), predicted)
    # The lead grows with the decision value, so that the corrected rows keep their order.
    min_lead = TIE_BREAK * (TIE_BREAK + np.abs(decisions[0]))
    sign = 1 - 2 * predicted
    logit = sign * np.maximum(sign * logits[0], min_lead)
    return expit(np.column_stack([logit, -logit]))
