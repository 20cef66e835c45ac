"""The distributions and links of generalised linear models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats

# A mean stays this far from a bound that it can only approach.
EDGE = 2.0**-52


class Link(NamedTuple):
    """η = `output`(μ), μ = `mean`(η), and `slope`(η, μ) = dμ/dη."""

    output: Callable[[Any], Floats]
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats, Floats], Any]
    has_asymptote: bool = True  # μ nears a bound as η goes to infinity


def _chance(function: Any) -> Any:
    return lambda eta: function(eta).clip(EDGE, 1 - EDGE)


LINKS = {
    "identity": Link(np.positive, np.positive, lambda *_: 1.0, False),
    "log": Link(np.log, lambda eta: np.exp(np.maximum(eta, -300)), lambda _, mu: mu),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda _, mu: -(mu**2), False),
    "sqrt": Link(np.sqrt, lambda eta: eta * abs(eta), lambda eta, _: 2 * eta, False),
    "logit": Link(special.logit, _chance(special.expit), lambda _, mu: mu * (1 - mu)),
    "probit": Link(
        special.ndtri,
        _chance(special.ndtr),
        lambda eta, _: np.maximum(np.exp(-(eta**2) / 2) / (2 * np.pi) ** 0.5, EDGE),
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        _chance(lambda eta: -np.expm1(-np.exp(eta))),
        lambda _, mu: -(1 - mu) * np.log1p(-mu),
    ),
}


class Family(NamedTuple):
    """The variance at a mean, each row's deviance, the means' open range, and the usual links."""

    variance: Callable[[Floats], Any]
    deviance: Callable[[Floats, Floats], Floats]
    low: float
    high: float
    links: tuple[str, ...]
    has_dispersion: bool


FAMILIES = {
    "gaussian": Family(
        lambda _: 1.0,
        lambda y, mu: (y - mu) ** 2,
        -np.inf,
        np.inf,
        ("identity", "log", "inverse"),
        True,
    ),
    "binomial": Family(
        lambda mu: mu * (1 - mu),
        lambda y, mu: 2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)),
        0,
        1,
        ("logit", "probit", "cloglog", "log", "identity"),
        False,
    ),
    "poisson": Family(
        np.positive,
        lambda y, mu: 2 * special.kl_div(y, mu),
        0,
        np.inf,
        ("log", "identity", "sqrt"),
        False,
    ),
    "gamma": Family(
        np.square,
        lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu)),
        0,
        np.inf,
        ("log", "inverse", "identity"),
        True,
    ),
}
