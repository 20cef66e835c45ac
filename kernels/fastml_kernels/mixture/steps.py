"""One iteration of EM for a mixture: the objective for each row, and the next mixture."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture.binomials import log_orders
from fastml_kernels.mixture.covariances import most_likely
from fastml_kernels.mixture.em import Step
from fastml_kernels.mixture.gaussians import Scatter
from fastml_kernels.mixture.passes import Mixture, expect
from fastml_kernels.runtime.arrays import Floats, Scratch

# Added to each component's count, so that none has a weight of zero.
LEAST_COUNT = 10 * np.finfo(float).eps


def maximise(found: Scatter, kind: str, extra: Any, earlier: Floats) -> Mixture:
    """The M-step of Gaussians."""
    counts = found.counts + LEAST_COUNT
    return Mixture(counts / counts.sum(), most_likely(found, kind, extra, earlier))


def gaussian_step(source: RowSource, kind: str, extra: Any) -> Step:
    """Return the step that adds `extra` to each column's variance."""
    scratch = Scratch()

    def step(mixture: Mixture) -> tuple[float, Mixture]:
        weights, gaussians = mixture
        total, found = gaussians.measure(
            lambda anchored: expect(source, Mixture(weights, anchored), scratch), extra
        )
        return total / source.shape[0], maximise(found, kind, extra, gaussians.covariances)

    return step


class CoinPriors(NamedTuple):
    """The Beta prior of each chance, and the Dirichlet one of the weights. None fixes those."""

    chances: Floats
    weights: float | None


def coin_step(source: RowSource, n_trials: Floats, priors: CoinPriors, is_hard: bool) -> Step:
    """Return the step towards the mode of the posterior."""
    orders = source.total(lambda block: log_orders(block.X, n_trials).sum(), 50 * source.size)
    scratch = Scratch()

    def step(mixture: Mixture) -> tuple[float, Mixture]:
        weights, coins = mixture
        total, sums = expect(source, mixture, scratch, is_hard)
        total += orders + coins.log_prior(priors.chances)
        if priors.weights is not None:
            total += special.xlogy(priors.weights - 1, weights).sum()
            counts = sums[0] + (priors.weights - 1)
            weights = counts / counts.sum()
        return total / source.shape[0], Mixture(weights, coins.most_probable(sums, priors.chances))

    return step
