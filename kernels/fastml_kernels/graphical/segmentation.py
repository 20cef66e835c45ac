"""Segmenting an image: sweeps of its labels, and after each a new Gaussian for each label.

Call all of this inside `single_threaded_blas`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.graphical.potts import Labelling, Prior
from fastml_kernels.mixture import covariances, starts
from fastml_kernels.mixture.em import Climb, climb
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

# Below this temperature, annealing ends with sweeps of ICM.
COLDEST = 0.1


class Sweeping(NamedTuple):
    """How to sweep. With no temperature, every sweep is one of iterated conditional modes."""

    prior: Prior
    temperature: float
    cooling: float
    max_iter: int
    tol: float
    seed: int
    n_jobs: int | None
    verbose: int


def _first_labels(image: Floats, gaussians: Gaussians, how: Sweeping) -> Labelling:
    labelling = Labelling(image, gaussians.n_components, how.prior, how.n_jobs)
    labelling.sweep(gaussians, is_alone=True)
    return labelling


def _settle(
    labelling: Labelling, first: Gaussians, learn: Callable[[Gaussians], Gaussians], how: Sweeping
) -> Climb:
    temperature, is_settled, random = how.temperature, False, stream(how.seed, 1)

    def step(current: Gaussians) -> tuple[float, Gaussians]:
        nonlocal temperature, is_settled
        temperature *= temperature >= COLDEST
        energy, n_changed = labelling.sweep(current, temperature, int(random.integers(2**63)))
        is_settled = not temperature and n_changed <= how.tol * labelling.labels.size
        temperature *= how.cooling
        return energy, learn(current)

    return climb(first, step, lambda _: is_settled, how.max_iter, how.verbose, "sweeps")


def label_image(image: Floats, gaussians: Gaussians, how: Sweeping) -> tuple[Ints, Climb]:
    """Return the labels under fixed Gaussians, and the energy after each sweep."""
    labelling = _first_labels(image, gaussians, how)
    return labelling.labels, _settle(labelling, gaussians, lambda same: same, how)


def segment(image: Floats, k: int, kind: str, reg_covar: Any, how: Sweeping) -> tuple[Ints, Climb]:
    """Return the labels, and the Gaussians that they lead to from k-means's centres."""
    pixels = image.reshape(-1, image.shape[2])
    source = ArrayRows(pixels, None, how.n_jobs)
    centre, variances = covariances.column_moments(source)
    extra = covariances.regulariser(reg_covar, source)
    means = starts.sample_centres(pixels, centre, k, stream(how.seed, 0), how.n_jobs)
    spread = np.full(len(centre), variances.mean() or 1.0)
    sphere = np.diag(spread) if kind in ("full", "tied") else spread
    first = Gaussians(means, np.array([sphere] * k))
    labelling = _first_labels(image, first, how)

    def learn(current: Gaussians) -> Gaussians:
        found = current.measure(labelling.tally, extra)[1]
        return covariances.most_likely(found, kind, extra, current.covariances)

    return labelling.labels, _settle(labelling, learn(first), learn, how)
