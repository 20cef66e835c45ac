"""The steps of EM for a hidden Markov model, and counting for one whose states are known."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.chain.emissions import Symbols, Vectors
from fastml_kernels.chain.inference import Counts, expect
from fastml_kernels.chain.model import Chain, new_chain
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.mixture.covariances import definite, pooled
from fastml_kernels.mixture.em import Step, climb
from fastml_kernels.mixture.gaussians import Gaussians, Scatter, diagonals, products
from fastml_kernels.mixture.probabilities import logs_of, most_probable
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt

# A smaller count is rounding's dust: squares over it would overflow.
LEAST_COUNT = 1e-5
MOST_RECOUNTS, STILL = 1000, 1e-10
# Given an observer of the data, it returns the counts: expected ones, or those of known states.
Counter: TypeAlias = Callable[[Any], Counts]
# Given emissions, a counter and the letters of what is learned: the counts, and the next emissions.
Learner: TypeAlias = Callable[[Any, Counter, str], tuple[Counts, Any]]


class Model(NamedTuple):
    """The emissions are (states, symbols) probabilities, or `Gaussians`."""

    start: Floats
    moves: Floats
    emissions: Any

    def chain(self) -> Chain:
        """Return the starts and moves as inference takes them."""
        return new_chain(logs_of(self.start), logs_of(self.moves))


class NormalPrior(NamedTuple):
    """The prior of Gaussian emissions, in the shapes of their means and covariances."""

    means: Floats
    means_weight: Floats
    squares: Floats
    squares_weight: float  # is added to the count


def most_probable_gaussians(
    found: Scatter, prior: NormalPrior, kind: str, floor: Floats, earlier: Gaussians, learned: str
) -> Gaussians:
    """Return the modes of the means if "m" is learned, and of the covariances if "c" is.

    A covariance that has collapsed is raised by the floor.
    """
    means, covariances, counts = earlier.means, earlier.covariances, found.counts[:, None]
    if "m" in learned:
        pull = prior.means_weight / np.maximum(prior.means_weight + counts, 1e-300)
        means = found.means + pull * (prior.means - found.means)
    if "c" in learned:
        away = (
            np.sqrt(counts) * (found.means - means),
            np.sqrt(prior.means_weight) * (means - prior.means),
        )
        squares = found.squares + sum(products(part, earlier.is_full) for part in away)
        n_sharing, is_used = len(means) if kind == "tied" else 1, found.counts > 0
        weights = np.maximum(found.counts + prior.squares_weight / n_sharing, LEAST_COUNT) * is_used
        covariances = pooled(squares + prior.squares / n_sharing, weights, kind, covariances)
        covariances = raised(covariances, floor, kind)
    return Gaussians(means, covariances, earlier.has_gaps)


def raised(covariances: Floats, floor: Floats, kind: str) -> Floats:
    """Return the covariances, with the floor added to the variances of those that are singular."""
    is_flat = (diagonals(covariances) <= 0).any(axis=1)
    if covariances.ndim == 3:
        is_flat |= (definite(covariances.copy()) != covariances).any(axis=(1, 2))
    diagonals(covariances)[is_flat] += floor.mean() if kind == "spherical" else floor
    if not (diagonals(covariances) > 0).all():
        raise ValueError(
            "A state's variance has collapsed to zero. Raise min_covar or covars_prior."
        )
    return definite(covariances)


def count_known(states: Ints, n_states: int, observer: Any, plan: Plan) -> Counts:
    """Return the counts of these states, as `expect` returns the expected ones.

    The total is the log-likelihood of what they emit.
    """
    is_move, sums, total = np.ones(len(states), bool), observer.new_sums(), 0.0
    is_move[plan.bounds[:-1]] = False
    pairs = np.bincount((states[:-1] * n_states + states[1:])[is_move[1:]], minlength=n_states**2)
    for train in (train for block in plan.blocks for train in block):
        for piece in train:
            check_interrupt()
            own = slice(piece.cut.start, piece.cut.stop - (piece is not train[-1]))
            lines, logs, _, shifts = observer.observe(own, plan.scratch, False)[0]
            with np.errstate(over="ignore"):
                total += float((logs[lines, states[own]] + shifts[lines]).sum())
            shares = 1.0 * (states[own, None] == np.arange(plan.width))
            observer.absorb(own, shares, sums, plan.scratch)
    starts = np.bincount(states[~is_move], minlength=n_states)
    return Counts(total, 1.0 * starts, 1.0 * pairs.reshape(n_states, n_states), sums)


def symbol_learner(symbols: Ints, prior: Floats) -> Learner:
    """Return the learner of (states, symbols) probabilities, whose letter is "e"."""

    def learn(earlier: Floats, counter: Counter, letters: str) -> tuple[Counts, Floats]:
        counts, (k, n_symbols) = counter(Symbols(earlier, symbols)), earlier.shape
        if "e" not in letters:
            return counts, earlier
        return counts, most_probable(counts.sums[:n_symbols, :k].T, prior, earlier)

    return learn


def vector_learner(X: Floats, prior: NormalPrior, kind: str, floor: Floats) -> Learner:
    """Return the learner of Gaussians."""

    def learn(earlier: Gaussians, counter: Counter, letters: str) -> tuple[Counts, Gaussians]:
        def sweep(anchored: Gaussians) -> tuple[Counts, Any]:
            return (counts := counter(Vectors(anchored, X))), counts.sums

        counts, found = earlier.measure(sweep, floor)
        return counts, most_probable_gaussians(found, prior, kind, floor, earlier, letters)

    return learn


def step_of(
    learn: Learner, letters: str, priors: tuple[Floats, Floats], plan: Plan, known: Ints | None
) -> Step:
    """Return an iteration, which counts the states if they are known.

    The starts "s" and the moves "t" have these Dirichlet priors, but a zero stays zero.
    """

    def step(model: Model) -> tuple[float, Model]:
        (first, moves, emissions), chain = model, model.chain()

        def counter(observer: Any) -> Counts:
            if known is None:
                return expect(chain, observer, plan)
            return count_known(known, len(moves), observer, plan)

        counts, emissions = learn(emissions, counter, letters)
        if "s" in letters:
            first = most_probable(counts.starts, np.where(first > 0, priors[0], 1), first)
        if "t" in letters:
            moves = most_probable(counts.moves, np.where(moves > 0, priors[1], 1), moves)
        return counts.total, Model(first, moves, emissions)

    return step


def recount(model: Model, step: Step, n_steps: int) -> Model:
    """Count until nothing changes. Only rows with gaps, which are filled in by EM, need that."""

    def is_still(history: list[float]) -> bool:
        return len(history) > 1 and not abs(history[-1] - history[-2]) > STILL * n_steps

    return climb(model, step, is_still, MOST_RECOUNTS).model
