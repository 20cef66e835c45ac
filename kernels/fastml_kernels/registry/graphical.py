"""Entries for Bayesian networks and Markov random fields."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.graphical.bayesian_network import sample_network
from fastml_kernels.graphical.buckets import LOG_PARTITION, MARGINALS, MOST_PROBABLE
from fastml_kernels.graphical.elimination import VariableElimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.family_scores import FamilyScorer
from fastml_kernels.graphical.gibbs import gibbs_sample
from fastml_kernels.graphical.potts import LabelField, PottsPrior
from fastml_kernels.graphical.structure_search import indirect_ancestors
from fastml_kernels.reference import graphical as reference
from fastml_kernels.registry import data
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import uniform

SEED = 7
MAX_TABLE_SIZE = 2**20
CARDINALITIES = [2, 3, 4, 2, 1, 3, 2, 5]
NETWORK_PARENTS: list[list[int]] = [[], [0], [], [0, 1], [3, 1, 2]]
# The family that is scored, and the penalty of each free parameter.
CHILD = 1
CHILD_PARENTS = (0, 4)
PENALTY = 1.5
POTTS_PRIOR = PottsPrior(beta=0.1, connectivity=8)
N_LABELS = 4
IMAGE_WIDTH = 11
MAX_IMAGE_HEIGHT = 400


def _uniforms(*shape: int) -> Floats:
    """Return the numbers that the kernels draw from `SEED`."""
    with np.errstate(over="ignore"):
        return np.reshape([uniform(SEED, i) for i in range(math.prod(shape))], shape)


def _random_factors(rng: np.random.Generator, scopes: Any, cardinalities: Any) -> list[Factor]:
    return [Factor(tuple(s), rng.normal(size=[cardinalities[v] for v in s])) for s in scopes]


def _small_model(rng: np.random.Generator, *_: Any) -> tuple[list[Factor], list[int]]:
    scopes = [rng.permutation(len(CARDINALITIES))[: rng.integers(1, 4)].tolist() for _ in range(9)]
    return _random_factors(rng, scopes, CARDINALITIES), CARDINALITIES


def _large_model(rng: np.random.Generator, *_: Any) -> tuple[list[Factor], list[int]]:
    """Return a model that is too large for one plan to serve every query."""
    cardinalities = [41, 42, 43, 2]
    scopes = itertools.combinations(range(len(cardinalities)), 2)
    return _random_factors(rng, scopes, cardinalities), cardinalities


def _infer(factors: list[Factor], cardinalities: list[int]) -> tuple[Any, ...]:
    inference = VariableElimination(factors, cardinalities, MAX_TABLE_SIZE)
    posterior = inference.infer({}, MARGINALS)
    most_probable = inference.infer({}, MOST_PROBABLE).states[0]
    its_value = reference.log_joint(factors, cardinalities)[tuple(most_probable)]
    return posterior.log_partition[0], its_value, posterior.marginals[0]


def _reference_infer(factors: list[Factor], cardinalities: list[int]) -> tuple[Any, ...]:
    log_table = reference.log_joint(factors, cardinalities)
    log_partition, marginals = reference.marginals(log_table)
    return log_partition, log_table.max(), np.concatenate(marginals)


def _model_and_evidence(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return rows that outgrow the first workspace and, if there are many, one call's budget."""
    factors, cardinalities = _large_model(rng)
    states = rng.integers(cardinalities, size=(1 + size // 64, len(cardinalities)))
    states[rng.random(states.shape) < 0.8] = -1
    states[:, 0] = -1
    return factors, cardinalities, states


def _infer_rows(factors: list[Factor], cardinalities: list[int], states: Ints) -> tuple[Any, ...]:
    inference = VariableElimination(factors, cardinalities, MAX_TABLE_SIZE)
    log_partition = inference.infer_rows(states, LOG_PARTITION).log_partition
    return log_partition, inference.infer_rows(states, MARGINALS, query_variable=0).marginals


def _reference_infer_rows(
    factors: list[Factor], cardinalities: list[int], states: Ints
) -> tuple[Any, ...]:
    joint = np.exp(reference.log_joint(factors, cardinalities))
    by_first_variable = np.empty((len(states), cardinalities[0]))
    for i, row in enumerate(states):
        consistent = joint[tuple(slice(None) if state < 0 else state for state in row)]
        by_first_variable[i] = consistent.reshape(cardinalities[0], -1).sum(axis=1)
    totals = by_first_variable.sum(axis=1)
    return np.log(totals), by_first_variable / totals[:, None]


def _short_sweeps(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return a model, and the number of samples, the burn-in and the thinning of each chain."""
    return *_small_model(rng), size, 0, 1


def _long_sweeps(rng: np.random.Generator, *_: Any) -> tuple[Any, ...]:
    """Return the same, for a model with zeros whose chains take several calls of the kernel."""
    cardinalities = [2**14, 3]
    factors = _random_factors(rng, [(0, 1), (1,)], cardinalities)
    factors[0].log_values[1:-1:3] = -np.inf
    return factors, cardinalities, 20, 3, 2


def _initial_states(cardinalities: list[int]) -> Ints:
    return np.array([np.zeros(len(cardinalities), int), np.subtract(cardinalities, 1)])


def _gibbs(
    factors: list[Factor], cardinalities: list[int], n_samples: int, burn_in: int, thin: int
) -> Any:
    initial_states = _initial_states(cardinalities)
    return gibbs_sample(factors, cardinalities, initial_states, n_samples, burn_in, thin, SEED)


def _reference_gibbs(
    factors: list[Factor], cardinalities: list[int], n_samples: int, burn_in: int, thin: int
) -> Ints:
    log_table = reference.log_joint(factors, cardinalities)
    initial_states = _initial_states(cardinalities)
    uniforms = _uniforms(len(initial_states), burn_in + n_samples * thin, len(cardinalities))
    chains = [
        reference.gibbs(log_table, *chain) for chain in zip(initial_states, uniforms, strict=True)
    ]
    return np.vstack([sweeps[burn_in + thin - 1 :: thin] for sweeps in chains])


def _network(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    cardinalities = data.CARDINALITIES
    tables = [
        rng.dirichlet(np.ones(cardinalities[v]), cardinalities[parents])
        for v, parents in enumerate(NETWORK_PARENTS)
    ]
    return NETWORK_PARENTS, tables, size


def _variable_of_many_states(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return a network whose samples take several calls of the kernel."""
    return [[]], [rng.dirichlet(np.ones(2**13))], 2**10 + size


def _sample(parents: Any, tables: list[Floats], n_samples: int) -> Ints:
    return sample_network(parents, tables, n_samples, SEED)


def _reference_sample(parents: Any, tables: list[Floats], n_samples: int) -> Ints:
    return reference.ancestral_sample(parents, tables, _uniforms(n_samples, len(tables)))


def _low_cardinality_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    codes, sample_weight = data.sample_codes(rng, size, dtype)
    return codes, data.CARDINALITIES, sample_weight, PENALTY


def _high_cardinality_rows(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return rows whose candidate parents are counted sparsely. With no penalty, none is pruned."""
    cardinalities = np.array([2, 3, 2, 20_000, 5])
    codes = rng.integers(np.minimum(cardinalities, 50), size=(size + 200, 5), dtype=np.int32)
    return codes, cardinalities, rng.random(len(codes)), 0.0


def _neighbour_scores(
    codes: Ints, cardinalities: Ints, sample_weight: Floats, penalty: float
) -> Floats:
    counter = ContingencyCounter(codes, cardinalities, sample_weight)
    scorer = FamilyScorer(counter, penalty, len(cardinalities), MAX_TABLE_SIZE)
    family = scorer.score(CHILD, CHILD_PARENTS)
    return np.delete(family.score + family.gains, CHILD)


def _reference_neighbour_scores(
    codes: Ints, cardinalities: Ints, sample_weight: Floats, penalty: float
) -> Floats:
    toggled = [sorted({*CHILD_PARENTS} ^ {j}) for j in range(len(cardinalities)) if j != CHILD]
    return np.array(
        [
            reference.family_score(codes, cardinalities, sample_weight, CHILD, parents, penalty)
            for parents in toggled
        ]
    )


def _dag(rng: np.random.Generator, size: int, _: Any) -> tuple[Ints]:
    n_variables = min(size, 50)
    order = rng.permutation(n_variables)
    graph = np.tril(rng.random((n_variables, n_variables)) < 0.1, -1)
    return (graph[np.ix_(order, order)].copy(),)


def _image_of_one_band(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    height = min(size // IMAGE_WIDTH + 1, MAX_IMAGE_HEIGHT)
    image = rng.normal(size=(height, IMAGE_WIDTH, 3)).astype(dtype)
    return image, rng.normal(0, 0.3, (N_LABELS, 3))


def _image_of_several_bands(rng: np.random.Generator, _: int, dtype: Any) -> tuple[Any, ...]:
    """Many channels make the bands short. The labels' means are so alike that the prior matters."""
    n_channels = 2**8
    image = rng.normal(size=(100, IMAGE_WIDTH, n_channels)).astype(dtype)
    return image, rng.normal(0, 0.02, (N_LABELS, n_channels))


def _pixel_log_likelihood(means: Floats, pixels: Floats) -> Floats:
    """Return the (n_labels, n_pixels) log-densities of unit Gaussians, less their constant."""
    return -0.5 * np.square(pixels - means[:, None]).sum(axis=2)


def _icm(image: Floats, means: Floats) -> tuple[Any, ...]:
    field = LabelField(image, N_LABELS, POTTS_PRIOR, None)
    field.sweep(partial(_pixel_log_likelihood, means), use_prior=False)
    energy, _ = field.sweep(partial(_pixel_log_likelihood, means))
    return energy, field.labels


def _reference_icm(image: Floats, means: Floats) -> tuple[Any, ...]:
    height, width, n_channels = image.shape
    log_likelihood = _pixel_log_likelihood(means, image.reshape(-1, n_channels)).T
    log_likelihood = log_likelihood.reshape(height, width, N_LABELS)
    bands = LabelField(image, N_LABELS, POTTS_PRIOR, None).bands
    row_order = [row for band in bands[::2] + bands[1::2] for row in range(height)[band]]
    labels = reference.icm(log_likelihood, log_likelihood.argmax(axis=2), *POTTS_PRIOR, row_order)
    return reference.potts_energy(log_likelihood, labels, *POTTS_PRIOR), labels


ENTRIES = [
    Entry("elimination", _small_model, _infer, _reference_infer),
    Entry("elimination.large", _large_model, _infer, _reference_infer, is_variant=True),
    Entry("elimination.rows", _model_and_evidence, _infer_rows, _reference_infer_rows),
    Entry("gibbs", _short_sweeps, _gibbs, _reference_gibbs),
    Entry("gibbs.long", _long_sweeps, _gibbs, _reference_gibbs, is_variant=True),
    Entry("bayes.sampling", _network, _sample, _reference_sample),
    Entry(
        "bayes.sampling.long", _variable_of_many_states, _sample, _reference_sample, is_variant=True
    ),
    Entry("bayes.families", _low_cardinality_rows, _neighbour_scores, _reference_neighbour_scores),
    Entry(
        "bayes.families.sparse",
        _high_cardinality_rows,
        _neighbour_scores,
        _reference_neighbour_scores,
    ),
    Entry("bayes.ancestors", _dag, indirect_ancestors, reference.indirect_ancestors),
    Entry("potts", _image_of_one_band, _icm, _reference_icm),
    Entry("potts.bands", _image_of_several_bands, _icm, _reference_icm, is_variant=True),
]
