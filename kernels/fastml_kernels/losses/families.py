"""The exponential families of generalised linear models: their deviances under any link.

A row's loss is half its unit deviance, the negative log-likelihood less that of a perfect fit, at a
dispersion of 1 (McCullagh and Nelder, Generalized Linear Models, chapter 2). Each family has a loss
L(y, f) in the table of `pointwise.py`, where f is the mean, its logarithm or its log-odds. A link
makes f a function of the linear predictor η, and the chain rule gives the derivatives in η:

    gradient = L′·f′        hessian = L″·f′² + L′·f″        information = E[L″]·f′²
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.losses.links import Derivatives, Link
from fastml_kernels.losses.pointwise import (
    GammaLoss,
    LogisticLoss,
    PoissonLoss,
    SquaredLoss,
    loss_terms,
)
from fastml_kernels.runtime.arrays import Floats


class DevianceTerms(NamedTuple):
    """Each row's loss, and its derivatives in the linear predictor η."""

    loss: Floats
    gradient: Floats
    hessian: Floats  # or the information, in a family whose loss need not be convex
    information: Floats  # Fisher's: the expected value of the second derivative


def _newton_terms(loss: Floats, gradient: Floats, hessian: Floats, f: Derivatives) -> DevianceTerms:
    """Apply the chain rule to L′ and L″, where f is the natural parameter, so that E[L″] = L″."""
    information = hessian * f.first**2
    return DevianceTerms(
        loss=loss,
        gradient=gradient * f.first,
        hessian=information + gradient * f.second,
        information=information,
    )


def _scoring_terms(loss: Floats, gradient: Floats, f_derivative: Any) -> DevianceTerms:
    """Apply the chain rule for Fisher scoring, where E[L″] = 1."""
    information = np.broadcast_to(f_derivative**2, loss.shape)
    return DevianceTerms(
        loss=loss, gradient=gradient * f_derivative, hessian=information, information=information
    )


def _exp_remainder(x: Floats) -> Floats:
    """Return eˣ − 1 − x, which is the Poisson or gamma loss less its minimum, at a log-ratio x.

    Subtracting the table's two values would leave few digits for large counts or a close fit.
    """
    return np.expm1(x) - x


def _binomial_terms(y: Floats, eta: Floats, link: Link) -> DevianceTerms:
    log_odds = link.log_odds(eta)
    loss, gradient, hessian = loss_terms(LogisticLoss(), y, log_odds.value)
    entropy = special.entr(y) + special.entr(1 - y)
    return _newton_terms(loss - entropy, gradient, hessian, log_odds)


def _poisson_terms(y: Floats, eta: Floats, link: Link) -> DevianceTerms:
    log_mean = link.log_mean(eta)
    _, gradient, hessian = loss_terms(PoissonLoss(), y, log_mean.value)
    loss = np.where(y > 0, y * _exp_remainder(log_mean.value - np.log(y)), np.exp(log_mean.value))
    return _newton_terms(loss, gradient, hessian, log_mean)


def _gaussian_terms(y: Floats, eta: Floats, link: Link) -> DevianceTerms:
    mu = link.inverse(eta)
    loss, gradient, _ = loss_terms(SquaredLoss(), y, mu)
    return _scoring_terms(loss, gradient, link.mean_derivative(mu))


def _gamma_terms(y: Floats, eta: Floats, link: Link) -> DevianceTerms:
    log_mean = link.log_mean(eta)
    _, gradient, _ = loss_terms(GammaLoss(), y, log_mean.value)
    return _scoring_terms(_exp_remainder(np.log(y) - log_mean.value), gradient, log_mean.first)


class Family(NamedTuple):
    """A distribution of y, given its mean μ."""

    variance: Callable[[Floats], Any]  # the variance function V(μ)
    terms: Callable[[Floats, Floats, Link], DevianceTerms]  # of (y, η, the link)
    min_mean: float
    max_mean: float
    links: tuple[str, ...]  # the first is the default
    has_dispersion: bool  # whether the variance is V(μ) times a factor that must be estimated


FAMILIES = {
    "gaussian": Family(
        variance=lambda _: 1.0,
        terms=_gaussian_terms,
        min_mean=-np.inf,
        max_mean=np.inf,
        links=("identity", "log", "inverse"),
        has_dispersion=True,
    ),
    "binomial": Family(
        variance=lambda mu: mu * (1 - mu),
        terms=_binomial_terms,
        min_mean=0,
        max_mean=1,
        links=("logit", "probit", "cloglog", "log", "identity"),
        has_dispersion=False,
    ),
    "poisson": Family(
        variance=np.positive,
        terms=_poisson_terms,
        min_mean=0,
        max_mean=np.inf,
        links=("log", "identity", "sqrt"),
        has_dispersion=False,
    ),
    "gamma": Family(
        variance=np.square,
        terms=_gamma_terms,
        min_mean=0,
        max_mean=np.inf,
        links=("log", "inverse", "identity"),
        has_dispersion=True,
    ),
}
