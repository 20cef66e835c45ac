"""A Bayesian network, P(x) = Π P(xᵥ | the parents of v), as parents and a table for each variable.

A conditional probability table has an axis for each parent, and then one for the variable. A
variable and its parents are a *family*. This module estimates the tables from complete data, and
converts them for inference and sampling. `structural_em` deals with missing values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.graphical.ancestral import ConditionalTable, ancestral_sample
from fastml_kernels.graphical.dags import Parents, topological_order
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats, Ints


class DirichletPrior(NamedTuple):
    """Pseudo-counts for the entries of conditional probability tables."""

    alpha: float  # added to each entry: 1 is Laplace smoothing
    equivalent_sample_size: float  # divided evenly among a table's entries: the BDeu prior

    def pseudo_count(self, table: Floats) -> float:
        """Return the pseudo-count of one entry of a table of this size."""
        return self.alpha + self.equivalent_sample_size / table.size

    def posterior_means(self, counts: Sequence[Floats]) -> list[Floats]:
        """Return the conditional probability tables that the families' counts lead to."""
        return [normalise_counts(table, self.pseudo_count(table)) for table in counts]


def family_counts(counter: ContingencyCounter, parents: Parents) -> list[Floats]:
    """Return each family's contingency table, from the rows in which none of it is missing."""
    return [counter.table([*parents[v], v]) for v in range(len(parents))]


def as_factors(parents: Parents, tables: Sequence[Floats]) -> list[Factor]:
    """Return each conditional probability table as a factor whose scope is the family."""
    return [Factor((*parents[v], v), safe_log(tables[v])) for v in range(len(parents))]


def in_topological_order(parents: Parents, tables: Sequence[Floats]) -> list[ConditionalTable]:
    """Return the conditional probability tables, each after those of its parents."""
    return [ConditionalTable(v, parents[v], tables[v]) for v in topological_order(parents)]


def sample_network(parents: Parents, tables: Sequence[Floats], n_samples: int, seed: int) -> Ints:
    """Return independent samples of the network, as (n_samples, n_variables) states."""
    states = np.empty((len(parents), n_samples), np.int32)
    cardinalities = [table.shape[-1] for table in tables]
    ancestral_sample(in_topological_order(parents, tables), cardinalities, states, seed)
    return states.T
