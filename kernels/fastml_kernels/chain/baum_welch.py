"""The Baum-Welch algorithm: EM for hidden Markov models.

The E-step is forward-backward, which gives the expected counts of starts, transitions and
emissions. The M-step turns them into maximum a posteriori (MAP) estimates, with hmmlearn's priors.
If the states are known, the observed counts take the place of the expected ones.

`learned` holds hmmlearn's letters of the parameters to update: "s" for the start probabilities,
"t" for the transitions, "e" for categorical emissions, and "m" and "c" for means and covariances.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.chain.emissions import CategoricalEmissions, GaussianEmissions
from fastml_kernels.chain.inference import ExpectedCounts, expected_counts
from fastml_kernels.chain.model import Chain, ObservationModel, make_chain
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.data.probabilities import dirichlet_mode, safe_log
from fastml_kernels.mixture.covariances import make_positive_definite, pooled_covariances
from fastml_kernels.mixture.gaussians import Gaussians, Scatter, diagonals, outer_products
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.optimize.em import EMStep, run_em
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt

# A covariance is divided by at least this count, so that a nearly unused state cannot overflow.
MIN_COUNT = 1e-5
# The limits of `fit_supervised`. The tolerance is on the log-likelihood for each step.
SUPERVISED_MAX_ITER = 1000
SUPERVISED_TOL = 1e-10

# It runs the E-step with the given observation model.
EStep: TypeAlias = Callable[[ObservationModel], ExpectedCounts]
# It takes the emission parameters, the E-step and `learned`. It runs the E-step, and returns the
# counts and the updated emission parameters.
EmissionUpdate: TypeAlias = Callable[[Any, EStep, str], tuple[ExpectedCounts, Any]]


class HMMParameters(NamedTuple):
    """The parameters λ = (π, A, B) of a hidden Markov model."""

    start: Floats  # (n_states,)
    transition: Floats  # (n_states, n_states)
    emission: Any  # (n_states, n_symbols) probabilities, or `Gaussians`

    def chain(self) -> Chain:
        """Return the start and transition probabilities in the form that inference takes."""
        return make_chain(safe_log(self.start), safe_log(self.transition))


class GaussianPrior(NamedTuple):
    """The conjugate prior of Gaussian emissions, as pseudo-observations."""

    means: Floats  # (n_states, n_features)
    means_weight: Floats  # the number of steps that each prior mean counts for
    sum_squares: Floats  # added to each scatter matrix
    sum_squares_weight: float  # added to the count that divides it


def baum_welch_step(
    update_emissions: EmissionUpdate,
    learned: str,
    start_prior: Floats,
    transition_prior: Floats,
    plan: SequencePlan,
    known_states: Ints | None,
) -> EMStep:
    """Return one iteration of Baum-Welch, in the form that `run_em` takes.

    The two priors are Dirichlet concentrations. They do not apply to a probability of zero, which
    therefore stays zero.
    """

    def step(parameters: HMMParameters) -> tuple[float, HMMParameters]:
        start, transition, emission = parameters
        chain = parameters.chain()

        def e_step(model: ObservationModel) -> ExpectedCounts:
            if known_states is None:
                return expected_counts(chain, model, plan)
            return observed_counts(known_states, chain.n_states, model, plan)

        counts, emission = update_emissions(emission, e_step, learned)
        if "s" in learned:
            start = dirichlet_mode(counts.starts, np.where(start > 0, start_prior, 1), start)
        if "t" in learned:
            prior = np.where(transition > 0, transition_prior, 1)
            transition = dirichlet_mode(counts.transitions, prior, transition)
        return counts.log_likelihood, HMMParameters(start, transition, emission)

    return step


def categorical_update(symbols: Ints, prior: Floats) -> EmissionUpdate:
    """Return the update of (n_states, n_symbols) emission probabilities, with a Dirichlet prior."""

    def update(emission: Floats, e_step: EStep, learned: str) -> tuple[ExpectedCounts, Floats]:
        counts = e_step(CategoricalEmissions(emission, symbols))
        if "e" in learned:
            n_states, n_symbols = emission.shape
            emission = dirichlet_mode(counts.statistics[:n_symbols, :n_states].T, prior, emission)
        return counts, emission

    return update


def gaussian_update(
    X: Floats, prior: GaussianPrior, covariance_type: str, min_covar: Floats
) -> EmissionUpdate:
    """Return the update of Gaussian emissions."""

    def update(current: Gaussians, e_step: EStep, learned: str) -> tuple[ExpectedCounts, Gaussians]:
        def run_e_step(gaussians: Gaussians) -> tuple[ExpectedCounts, GaussianMoments]:
            counts = e_step(GaussianEmissions(gaussians, X))
            return counts, counts.statistics

        counts, scatter = current.stable_scatter(run_e_step, min_covar)
        means, covariances = current.means, current.covariances
        if "m" in learned:
            means = _map_means(scatter, prior)
        if "c" in learned:
            covariances = _map_covariances(scatter, means, prior, covariance_type, covariances)
            covariances = regularise_collapsed(covariances, min_covar, covariance_type)
        return counts, Gaussians(means, covariances, current.has_missing)

    return update


def _map_means(scatter: Scatter, prior: GaussianPrior) -> Floats:
    """Return the sample means, shrunk towards the prior means."""
    total_weight = np.maximum(prior.means_weight + scatter.counts[:, None], 1e-300)
    shrinkage = prior.means_weight / total_weight
    return scatter.means + shrinkage * (prior.means - scatter.means)


def _map_covariances(
    scatter: Scatter, means: Floats, prior: GaussianPrior, covariance_type: str, previous: Floats
) -> Floats:
    """Return the MAP covariances about `means`. A state with a count of zero keeps `previous`."""
    is_full = previous.ndim == 3
    sample_offsets = np.sqrt(scatter.counts[:, None]) * (scatter.means - means)
    prior_offsets = np.sqrt(prior.means_weight) * (means - prior.means)
    sum_squares = scatter.sum_squares + (
        outer_products(sample_offsets, is_full) + outer_products(prior_offsets, is_full)
    )
    # Tied states are pooled, so each takes only its fraction of the one prior.
    n_tied = len(means) if covariance_type == "tied" else 1
    sum_squares += prior.sum_squares / n_tied
    counts = np.maximum(scatter.counts + prior.sum_squares_weight / n_tied, MIN_COUNT)
    counts = np.where(scatter.counts > 0, counts, 0)
    return pooled_covariances(sum_squares, counts, covariance_type, previous)


def regularise_collapsed(covariances: Floats, min_covar: Floats, covariance_type: str) -> Floats:
    """Add `min_covar` to the variances of the singular covariances, in place, and return all."""
    is_singular = (diagonals(covariances) <= 0).any(axis=1)
    if covariances.ndim == 3:
        is_singular |= (make_positive_definite(covariances.copy()) != covariances).any(axis=(1, 2))
    amount = min_covar.mean() if covariance_type == "spherical" else min_covar
    diagonals(covariances)[is_singular] += amount
    if not (diagonals(covariances) > 0).all():
        raise ValueError(
            "A state's variance has collapsed to zero. Raise min_covar or covars_prior."
        )
    return make_positive_definite(covariances)


def observed_counts(
    states: Ints, n_states: int, model: ObservationModel, plan: SequencePlan
) -> ExpectedCounts:
    """Return the counts of known states. Its log-likelihood is that of the emissions alone."""
    is_first = np.zeros(len(states), bool)
    is_first[plan.bounds[:-1]] = True
    pair_codes = (states[:-1] * n_states + states[1:])[~is_first[1:]]
    transitions = np.bincount(pair_codes, minlength=n_states**2).reshape(n_states, n_states)

    log_likelihood = 0.0
    statistics = model.new_statistics()
    for group in (group for block in plan.blocks for group in block):
        for piece in group:
            check_interrupt()
            steps = piece.steps
            if piece is not group[-1]:  # its last step is the next piece's first
                steps = slice(steps.start, steps.stop - 1)
            emissions = model.emissions(steps, plan.scratch, needs_exp=False)
            shifted = emissions.log_emission[emissions.rows, states[steps]]
            with np.errstate(over="ignore"):
                log_likelihood += float((shifted + emissions.shifts[emissions.rows]).sum())
            indicators = (states[steps, None] == np.arange(plan.n_padded)).astype(float)
            model.accumulate(steps, indicators, statistics, plan.scratch)
    return ExpectedCounts(
        log_likelihood=log_likelihood,
        starts=np.bincount(states[is_first], minlength=n_states).astype(float),
        transitions=transitions.astype(float),
        statistics=statistics,
    )


def fit_supervised(parameters: HMMParameters, step: EMStep, n_steps: int) -> HMMParameters:
    """Repeat a step that counts known states until it converges.

    Counting is exact at once, unless EM has to impute missing values.
    """

    def has_converged(history: list[float]) -> bool:
        if len(history) < 2:
            return False
        # Two values of −∞ differ by NaN, which counts as converged.
        return not abs(history[-1] - history[-2]) > SUPERVISED_TOL * n_steps

    return run_em(parameters, step, has_converged, SUPERVISED_MAX_ITER).model
