"""Entries for graphical models."""

import math
from typing import Any

import numpy as np

from fastml_kernels.graphical.buckets import BEST, POSTERIORS
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.gibbs import gibbs
from fastml_kernels.graphical.potts import Labelling, Prior
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.reference import graphical as reference
from fastml_kernels.reference.mixture import gaussian_logs
from fastml_kernels.registry.entry import Entry
from fastml_kernels.registry.mixture import broad_gaussians
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import uniform

SIZES, PRIOR, WIDTH, MOST_ROWS = [2, 3, 4, 2, 1, 3, 2, 5], Prior(0.1, 8), 11, 400
STARTS = np.array([np.zeros(len(SIZES), int), np.subtract(SIZES, 1)])


def _factors(random: np.random.Generator, size: int, dtype: Any) -> tuple[list[Factor], int]:
    scopes = [random.permutation(len(SIZES))[: random.integers(1, 4)].tolist() for _ in range(9)]
    return [Factor(tuple(s), random.normal(size=[SIZES[v] for v in s])) for s in scopes], size


def _eliminated(factors: list[Factor], _: int) -> tuple[Any, ...]:
    network = Elimination(factors, SIZES, 2**20)
    sums, best = network.ask({}, POSTERIORS), network.ask({}, BEST)
    return sums.totals[0], reference.joint(factors, SIZES)[tuple(best.states[0])], sums.marginals[0]


def _listed(factors: list[Factor], _: int) -> tuple[Any, ...]:
    total, marginals = reference.marginals(logs := reference.joint(factors, SIZES))
    return total, logs.max(), np.concatenate(marginals)


def _chains(factors: list[Factor], n_sweeps: int) -> Any:
    return gibbs(factors, SIZES, STARTS, n_sweeps, 0, 1, 7)


def _listed_gibbs(factors: list[Factor], n_sweeps: int) -> Any:
    shape, logs = (len(STARTS), n_sweeps, len(SIZES)), reference.joint(factors, SIZES)
    with np.errstate(over="ignore"):
        draws = np.reshape([uniform(7, i) for i in range(math.prod(shape))], shape)
    return np.vstack([reference.gibbs(logs, *chain) for chain in zip(STARTS, draws, strict=True)])


def _image(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """It is one band, whose pixels are swept in the reference's order."""
    image = random.normal(size=(min(size // WIDTH + 1, MOST_ROWS), WIDTH, 3)).astype(dtype)
    return image, *broad_gaussians(random, 4, 3, False)


def _swept(image: Floats, *parts: Any) -> tuple[Any, ...]:
    labelling, gaussians = Labelling(image, 4, PRIOR, None), Gaussians(*parts)
    labelling.sweep(gaussians, is_alone=True)
    return labelling.sweep(gaussians)[0], labelling.labels


def _tried(image: Floats, *parts: Any) -> tuple[Any, ...]:
    logs = gaussian_logs(image.reshape(-1, 3), *parts).reshape(*image.shape[:2], -1)
    labels = reference.icm(logs, logs.argmax(axis=2), *PRIOR)
    return reference.potts_energy(logs, labels, *PRIOR), labels


ENTRIES = [
    Entry("elimination", _factors, _eliminated, _listed),
    Entry("gibbs", _factors, _chains, _listed_gibbs),
    Entry("potts", _image, _swept, _tried),
]
