"""Ancestral (forward) sampling: each variable is drawn given its parents, which come before it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastml_kernels.graphical.categorical import inverse_cdf
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import check_interrupt, spans

# More comparisons in one kernel call spend less time in Python, but answer Ctrl-C later.
COMPARISONS_PER_CALL = 2**23


class ConditionalTable(NamedTuple):
    """A conditional probability table (CPT), P(variable | parents)."""

    variable: int
    parents: Sequence[int]
    probabilities: Floats  # an axis for each parent, and then one for the variable


@kernel
def _sample_variable(
    variable: int,
    parents: Ints,
    cumulative: Floats,
    cardinalities: Ints,
    seed: int,
    start: int,
    stop: int,
    states: Ints,
) -> None:
    """Draw states[variable, i] from P(variable | states[parents, i]), for start ≤ i < stop.

    `cumulative` is (n_parent_configurations, cardinality): the running sums of the variable's
    conditional probability table. `states` is (n_variables, n_samples).
    """
    for i in range(start, stop):
        u = uniform(seed, i * len(states) + variable)
        configuration = 0
        for parent in parents:
            configuration = configuration * cardinalities[parent] + states[parent, i]
        cdf = cumulative[configuration]
        states[variable, i] = inverse_cdf(cdf, u * cdf[-1])


def ancestral_sample(
    tables: Iterable[ConditionalTable], cardinalities: Sequence[int], states: Ints, seed: int
) -> None:
    """Draw the variables of `tables`, in that order, into (n_variables, n_samples) int32 `states`.

    A parent that has no table here must have its states already.
    """
    sizes = frozen(cardinalities, int)
    for v, parents, probabilities in tables:
        n_configurations = math.prod(probabilities.shape[:-1])
        cumulative = frozen(probabilities.reshape(n_configurations, -1).cumsum(axis=1), float)
        for samples in spans(states.shape[1], COMPARISONS_PER_CALL / cardinalities[v]):
            check_interrupt()
            start, stop = samples.start, samples.stop
            _sample_variable(v, frozen(parents, int), cumulative, sizes, seed, start, stop, states)
