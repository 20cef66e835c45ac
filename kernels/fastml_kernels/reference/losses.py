"""The losses as the textbooks write them. Each returns the loss, its gradient and its Hessian."""

import numpy as np

Array = np.ndarray
Terms = tuple[Array, Array, Array]


def squared(y: Array, f: Array, scale: float) -> Terms:
    """½·scale·(f − y)²."""
    return scale * (f - y) ** 2 / 2, scale * (f - y), np.full(len(y), scale)


def huber(y: Array, f: Array, delta: float) -> Terms:
    """Quadratic within ±δ and linear beyond, with the Hessian's upper bound."""
    error = abs(f - y)
    value = np.where(error <= delta, error**2 / 2, delta * (error - delta / 2))
    return value, np.sign(f - y) * np.minimum(error, delta), np.ones(len(y))


def pinball(y: Array, f: Array, quantile: float, scale: float) -> Terms:
    """max(q·(y − f), (q − 1)·(y − f)), with 1 for the Hessian."""
    value = np.maximum(quantile * (y - f), (quantile - 1) * (y - f))
    gradient = (1 - quantile) * (f > y) - quantile * (f < y)
    return scale * value, scale * gradient, np.ones(len(y))


def poisson(y: Array, f: Array) -> Terms:
    """μ − y·ln μ for the mean μ = eᶠ."""
    mean = np.exp(f)
    return mean - y * np.log(mean), mean - y, mean


def gamma(y: Array, f: Array) -> Terms:
    """y / μ + ln μ for the mean μ = eᶠ."""
    mean = np.exp(f)
    return y / mean + np.log(mean), 1 - y / mean, y / mean


def tweedie(y: Array, f: Array, power: float) -> Terms:
    """μ²⁻ᵖ / (2 − p) − y·μ¹⁻ᵖ / (1 − p) for the mean μ = eᶠ."""
    mean = np.exp(f)
    value = mean ** (2 - power) / (2 - power) - y * mean ** (1 - power) / (1 - power)
    hessian = ((2 - power) * mean - (1 - power) * y) * mean ** (1 - power)
    return value, (mean - y) * mean ** (1 - power), hessian


def logistic(y: Array, f: Array) -> Terms:
    """The cross-entropy of a probability y and p = 1 / (1 + e⁻ᶠ)."""
    p = 1 / (1 + np.exp(-f))
    return -y * np.log(p) - (1 - y) * np.log(1 - p), p - y, p * (1 - p)


def exponential(y: Array, f: Array) -> Terms:
    """exp(−y·f) for y of ±1."""
    value = np.exp(-y * f)
    return value, -y * value, value


def smooth_hinge(y: Array, f: Array, width: float, max_gradient: float) -> Terms:
    """Huber's function of the hinge max(0, 1 − y·f), over `width`, for y of ±1."""
    hinge = np.maximum(0, 1 - y * f)
    value, derivative, _ = huber(np.zeros(len(y)), hinge, width * max_gradient)
    is_quadratic = (hinge > 0) & (hinge < width * max_gradient)
    return value / width, -y * derivative / width, is_quadratic / width


def softmax_cross_entropy(
    scores: Array, labels: Array, sample_weight: Array
) -> tuple[float, Array, Array]:
    """−Σ weight·ln p_y for (n_classes, n_samples) scores, and the weighted derivatives."""
    p = np.exp(scores, dtype=float) / np.exp(scores, dtype=float).sum(axis=0)
    one_hot = np.arange(len(scores))[:, None] == labels
    loss = -(sample_weight * one_hot * np.log(p)).sum()
    return loss, sample_weight * (p - one_hot), sample_weight * p * (1 - p)
