"""The link functions of generalised linear models, which tie the mean μ to the linear predictor η.

Likelihoods are computed from η, through ln μ or the log-odds ln(μ / (1 − μ)), because μ itself
rounds to the end of its range long before those lose a digit. So each link gives the ones that its
families need, with their derivatives in η.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats

# A predicted probability stays this far from 0 and 1, which it can only approach.
MIN_PROBABILITY = 2.0**-52
# exp() of this is far from overflow, even when squared.
MAX_EXPONENT = 300


class Derivatives(NamedTuple):
    """A function's value at each η, and its first two derivatives, which may be scalars."""

    value: Floats
    first: Any
    second: Any


Differentiable: TypeAlias = Callable[[Floats], Derivatives]


class Link(NamedTuple):
    """A link function η = g(μ)."""

    link: Callable[[Any], Floats]  # g(μ)
    inverse: Callable[[Floats], Floats]  # μ = g⁻¹(η)
    log_mean: Any = None  # a `Differentiable` ln μ, for the Poisson and gamma families' links
    log_odds: Any = None  # a `Differentiable` ln(μ / (1 − μ)), for the binomial family's links
    mean_derivative: Any = None  # dμ/dη as a function of μ, for the Gaussian family's links
    has_asymptote: bool = True  # whether μ approaches an end of its range as η goes to infinity


def _identity(eta: Floats) -> Derivatives:
    """Return η itself: ln μ for the log link, and the log-odds for the logit link."""
    return Derivatives(eta, 1.0, 0.0)


def _log_normal_cdf(eta: Floats) -> Derivatives:
    """Return ln μ for the probit link, μ = Φ(η). Its derivative is the inverse Mills ratio φ/Φ."""
    ratio = (2 / np.pi) ** 0.5 / special.erfcx(-eta / 2**0.5)
    return Derivatives(special.log_ndtr(eta), ratio, -(ratio * (ratio + eta)).clip(0, 1))


def _log_gumbel_cdf(eta: Floats) -> Derivatives:
    """Return ln μ for the complementary log-log link, μ = 1 − exp(−exp η)."""
    rate = np.exp(np.minimum(eta, MAX_EXPONENT))
    value = np.where(eta < 0, eta + np.log(special.exprel(-rate)), np.log1p(-np.exp(-rate)))
    first = 1 / special.exprel(rate)
    return Derivatives(value, first, first * (1 - rate - first))


def _log_gumbel_survival(eta: Floats) -> Derivatives:
    """Return ln(1 − μ) = −exp η for the complementary log-log link."""
    value = -np.exp(np.minimum(eta, MAX_EXPONENT))
    return Derivatives(value, value, value)


def _log_one_minus_exp(eta: Floats) -> Derivatives:
    """Return ln(1 − μ) for the log link, μ = exp η."""
    first = -1 / np.expm1(-eta)
    value = np.where(eta < -1, np.log1p(-np.exp(eta)), np.log(-np.expm1(eta)))
    return Derivatives(value, first, first * (1 - first))


def _log_power(exponent: int) -> Differentiable:
    """Return ln μ for a power link, μ = η^exponent."""
    return lambda eta: Derivatives(exponent * np.log(eta), exponent / eta, -exponent / eta**2)


def _reflected(function: Differentiable, total: float) -> Differentiable:
    """Return η ↦ function(total − η), which turns ln μ into ln(1 − μ) for a symmetric link."""

    def reflected(eta: Floats) -> Derivatives:
        value, first, second = function(total - eta)
        return Derivatives(value, -first, second)

    return reflected


def _log_odds(log_mean: Differentiable, log_complement: Differentiable) -> Differentiable:
    """Return η ↦ ln μ − ln(1 − μ)."""
    return lambda eta: Derivatives._make(map(np.subtract, log_mean(eta), log_complement(eta)))


def _clipped(cdf: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Return an inverse link whose probabilities never round to 0 or 1."""
    return lambda eta: cdf(eta).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


LINKS = {
    "identity": Link(
        link=np.positive,
        inverse=np.positive,
        log_mean=_log_power(1),
        log_odds=_log_odds(_log_power(1), _reflected(_log_power(1), 1)),
        mean_derivative=np.ones_like,
        has_asymptote=False,
    ),
    "log": Link(
        link=np.log,
        inverse=lambda eta: np.exp(np.maximum(eta, -MAX_EXPONENT)),
        log_mean=_identity,
        log_odds=_log_odds(_identity, _log_one_minus_exp),
        mean_derivative=np.positive,
    ),
    "inverse": Link(
        link=np.reciprocal,
        inverse=np.reciprocal,
        log_mean=_log_power(-1),
        mean_derivative=lambda mu: -(mu**2),
        has_asymptote=False,
    ),
    "sqrt": Link(
        link=np.sqrt,
        inverse=lambda eta: eta * abs(eta),
        log_mean=_log_power(2),
        has_asymptote=False,
    ),
    "logit": Link(link=special.logit, inverse=_clipped(special.expit), log_odds=_identity),
    "probit": Link(
        link=special.ndtri,
        inverse=_clipped(special.ndtr),
        log_odds=_log_odds(_log_normal_cdf, _reflected(_log_normal_cdf, 0)),
    ),
    "cloglog": Link(
        link=lambda mu: np.log(-np.log1p(-mu)),
        inverse=_clipped(lambda eta: -np.expm1(-np.exp(eta))),
        log_odds=_log_odds(_log_gumbel_cdf, _log_gumbel_survival),
    ),
}
