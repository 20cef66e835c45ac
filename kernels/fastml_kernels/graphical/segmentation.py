"""Image segmentation with a hidden Potts model.

Fitting alternates like hard EM: one sweep of the labels, and then the maximum-likelihood emission
distribution of each label. The sweeps are ICM, or simulated annealing that ends in ICM.
"""

from typing import NamedTuple, Protocol

from fastml_kernels.graphical.potts import LabelField, PottsPrior
from fastml_kernels.optimize.em import EMResult, run_em
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

# Below this temperature annealing changes over to ICM, which does nearly the same and can converge.
MIN_TEMPERATURE = 0.1


class PixelModel(Protocol):
    """The emission model: the distribution of a pixel, given its label."""

    n_labels: int

    def log_likelihood(self, pixels: Floats) -> Floats:
        """Return ln p(pixel | label), as (n_labels, n_pixels or more)."""

    def refit(self, field: LabelField) -> None:
        """The M-step: estimate each label's distribution from the pixels that have it."""


class SweepOptions(NamedTuple):
    """The prior, the annealing schedule and the stopping rule."""

    prior: PottsPrior
    temperature: float  # of the first sweep. At 0, every sweep is ICM.
    cooling: float  # the ratio of each sweep's temperature to the one before
    max_iter: int
    tol: float  # the fraction of the labels that the last sweep of ICM may change
    seed: int
    n_jobs: int | None
    verbose: int


def segment(
    image: Floats, emissions: PixelModel, options: SweepOptions, *, fit_emissions: bool
) -> tuple[Ints, EMResult]:
    """Return an image's labels, and a result whose history is the energy after each sweep.

    Each pixel starts with its most likely label, whatever those of its neighbours. With
    `fit_emissions`, the emissions are refitted in place after that and after every sweep.
    """
    field = LabelField(image, emissions.n_labels, options.prior, options.n_jobs)
    field.sweep(emissions.log_likelihood, use_prior=False)
    if fit_emissions:
        emissions.refit(field)
    temperature = options.temperature
    has_converged = False
    rng = stream(options.seed, 1)

    def step(model: PixelModel) -> tuple[float, PixelModel]:
        nonlocal temperature, has_converged
        if temperature < MIN_TEMPERATURE:
            temperature = 0.0
        energy, n_changed = field.sweep(model.log_likelihood, temperature, int(rng.integers(2**63)))
        has_converged = temperature == 0 and n_changed <= options.tol * field.labels.size
        temperature *= options.cooling
        if fit_emissions:
            model.refit(field)
        return energy, model

    result = run_em(
        emissions, step, lambda _: has_converged, options.max_iter, options.verbose, label="Sweeps"
    )
    return field.labels, result
