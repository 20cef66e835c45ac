"""The distributions and links of generalised linear models.

Binomial and Poisson likelihoods are worked out from the output η, through ln μ and ln(1 − μ). The
mean μ itself rounds to the end of its range long before those lose a digit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats

# A predicted probability stays this far from a bound that it can only approach.
EDGE = 2.0**-52
# exp() of this is far from overflow, even when squared.
LARGEST_EXPONENT = 300


class Curve(NamedTuple):
    """A function of the outputs η, and its first two derivatives."""

    value: Floats
    first: Any
    second: Any


def _log_expit(eta: Floats) -> Curve:
    complement = special.expit(-eta)
    return Curve(special.log_expit(eta), complement, -complement * special.expit(eta))


def _log_normal_cdf(eta: Floats) -> Curve:
    hazard = (2 / np.pi) ** 0.5 / special.erfcx(-eta / 2**0.5)
    return Curve(special.log_ndtr(eta), hazard, -(hazard * (hazard + eta)).clip(0, 1))


def _log_gumbel_cdf(eta: Floats) -> Curve:
    rate = np.exp(np.minimum(eta, LARGEST_EXPONENT))
    value = np.where(eta < 0, eta + np.log(special.exprel(-rate)), np.log1p(-np.exp(-rate)))
    first = 1 / special.exprel(rate)
    return Curve(value, first, first * (1 - rate - first))


def _log_gumbel_tail(eta: Floats) -> Curve:
    value = -np.exp(np.minimum(eta, LARGEST_EXPONENT))
    return Curve(value, value, value)


def _log_one_minus_exp(eta: Floats) -> Curve:
    first = -1 / np.expm1(-eta)
    value = np.where(eta < -1, np.log1p(-np.exp(eta)), np.log(-np.expm1(eta)))
    return Curve(value, first, first * (1 - first))


def _log_power(exponent: int) -> Callable[[Floats], Curve]:
    return lambda eta: Curve(exponent * np.log(eta), exponent / eta, -exponent / eta**2)


def _mirrored(function: Callable[[Floats], Curve], total: float) -> Callable[[Floats], Curve]:
    """Return the function of `total` − η."""

    def mirrored(eta: Floats) -> Curve:
        value, first, second = function(total - eta)
        return Curve(value, -first, second)

    return mirrored


class Link(NamedTuple):
    """η = `output`(μ), μ = `mean`(η), and ln |μ| and ln(1 − μ) as curves in η."""

    output: Callable[[Any], Floats]
    mean: Callable[[Floats], Floats]
    log_mean: Callable[[Floats], Curve]
    log_complement: Any = None  # of the binomial family's links
    slope: Any = None  # dμ/dη as a function of μ, of the links that Fisher's scoring takes
    has_asymptote: bool = True  # μ nears a bound as η goes to infinity


def _probability(function: Any) -> Any:
    return lambda eta: function(eta).clip(EDGE, 1 - EDGE)


LINKS = {
    "identity": Link(
        np.positive, np.positive, _log_power(1), _mirrored(_log_power(1), 1), np.ones_like, False
    ),
    "log": Link(
        np.log,
        lambda eta: np.exp(np.maximum(eta, -LARGEST_EXPONENT)),
        lambda eta: Curve(eta, 1.0, 0.0),
        _log_one_minus_exp,
        np.positive,
    ),
    "inverse": Link(
        np.reciprocal, np.reciprocal, _log_power(-1), slope=lambda mu: -(mu**2), has_asymptote=False
    ),
    "sqrt": Link(np.sqrt, lambda eta: eta * abs(eta), _log_power(2), has_asymptote=False),
    "logit": Link(special.logit, _probability(special.expit), _log_expit, _mirrored(_log_expit, 0)),
    "probit": Link(
        special.ndtri, _probability(special.ndtr), _log_normal_cdf, _mirrored(_log_normal_cdf, 0)
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        _probability(lambda eta: -np.expm1(-np.exp(eta))),
        _log_gumbel_cdf,
        _log_gumbel_tail,
    ),
}


class Terms(NamedTuple):
    """Half of each row's deviance, its derivative in η, and two measures of its curvature."""

    loss: Floats
    gradient: Floats
    hessian: Floats  # the second derivative where the loss is convex, and otherwise the next
    information: Floats  # Fisher's: the second derivative's expected value


def _binomial(y: Floats, eta: Floats, link: Link) -> Terms:
    success, failure = link.log_mean(eta), link.log_complement(eta)
    loss, gradient, hessian = (
        -y * own - (1 - y) * other for own, other in zip(success, failure, strict=True)
    )
    entropy = special.entr(y) + special.entr(1 - y)
    return Terms(loss - entropy, gradient, hessian, -success.first * failure.first)


def _poisson(y: Floats, eta: Floats, link: Link) -> Terms:
    log_mean, first, second = link.log_mean(eta)
    mu, log_ratio = np.exp(log_mean), log_mean - np.log(y)
    loss = np.where(y > 0, y * (np.expm1(log_ratio) - log_ratio), mu)
    information = mu * first**2
    return Terms(loss, (mu - y) * first, information + (mu - y) * second, information)


def _gaussian(y: Floats, eta: Floats, link: Link) -> Terms:
    slope = link.slope(mu := link.mean(eta))
    return Terms((y - mu) ** 2 / 2, (mu - y) * slope, slope**2, slope**2)


def _gamma(y: Floats, eta: Floats, link: Link) -> Terms:
    ratio, first = y / link.mean(eta), link.log_mean(eta).first * np.ones_like(eta)
    return Terms(ratio - 1 - np.log(ratio), (1 - ratio) * first, first**2, first**2)


class Family(NamedTuple):
    """The variance at a mean, each row's terms, the means' range, and the usual links."""

    variance: Callable[[Floats], Any]
    terms: Callable[[Floats, Floats, Link], Terms]
    low: float
    high: float
    links: tuple[str, ...]
    has_dispersion: bool


FAMILIES = {
    "gaussian": Family(
        lambda _: 1.0, _gaussian, -np.inf, np.inf, ("identity", "log", "inverse"), True
    ),
    "binomial": Family(
        lambda mu: mu * (1 - mu),
        _binomial,
        0,
        1,
        ("logit", "probit", "cloglog", "log", "identity"),
        False,
    ),
    "poisson": Family(np.positive, _poisson, 0, np.inf, ("log", "identity", "sqrt"), False),
    "gamma": Family(np.square, _gamma, 0, np.inf, ("log", "inverse", "identity"), True),
}
