"""Entries for the steps of EM."""

from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.mixture.binomials import Coins
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.passes import Mixture, expect
from fastml_kernels.reference import mixture as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Scratch
from fastml_kernels.runtime.blas import single_threaded_blas

N_COLUMNS, N_COMPONENTS, N_TRIALS = 19, 5, 3


def broad_gaussians(
    random: np.random.Generator, k: int, d: int, is_full: bool
) -> tuple[Floats, Floats]:
    """Return means and covariances, which overlap so that each has a share of any blob."""
    roots = random.normal(size=(k, d, d))
    squares = 2 * np.eye(d) + roots @ roots.mT / d if is_full else random.uniform(2, 4, (k, d))
    return random.normal(0, 0.5, (k, d)), squares


def _gaussian_step(X: Floats, weights: Floats, *parts: Any) -> tuple[Any, ...]:
    with single_threaded_blas:
        gaussians = Gaussians(*parts)
        total, sums = expect(ArrayRows(X), Mixture(weights, gaussians), Scratch())
        return total, *gaussians.scatter(sums)


def _gaussian_entry(name: str) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        parts = broad_gaussians(random, N_COMPONENTS, N_COLUMNS, name == "full")
        return blobs(random, size, N_COLUMNS, dtype), random.dirichlet([9] * N_COMPONENTS), *parts

    return Entry(f"mixture.{name}", sample, _gaussian_step, reference.gaussian_step)


def _tosses(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = random.integers(N_TRIALS + 1, size=(size, N_COLUMNS)).astype(dtype)
    return (
        X,
        random.dirichlet([9] * N_COMPONENTS),
        random.uniform(0.1, 0.9, (N_COMPONENTS, N_COLUMNS)),
    )


def _coin_step(X: Floats, weights: Floats, chances: Floats) -> tuple[Any, ...]:
    with single_threaded_blas:
        coins = Coins(chances, np.full(N_COLUMNS, 1.0 * N_TRIALS))
        total, sums = expect(ArrayRows(X), Mixture(weights, coins), Scratch())
    return total, *sums


ENTRIES = [
    _gaussian_entry("full"),
    _gaussian_entry("diag"),
    Entry(
        "mixture.coins", _tosses, _coin_step, lambda X, w, p: reference.coin_step(X, w, p, N_TRIALS)
    ),
]
