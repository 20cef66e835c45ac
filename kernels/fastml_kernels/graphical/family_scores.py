"""The penalised log-likelihood of a Bayesian network's structure: BIC, AIC or MDL.

The score decomposes into a term for each *family*, which is a variable and its parents:

    Σⱼₖ Nⱼₖ · ln(Nⱼₖ / Nⱼ) − penalty · q · (r − 1)

Nⱼₖ counts the rows with the parents in configuration j and the child in state k, and Nⱼ = Σₖ Nⱼₖ.
There are q configurations and r states, so q · (r − 1) free parameters. The penalty is ½ · ln n for
BIC and 1 for AIC.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import check_interrupt

# One dense table scores all the candidate parents at once. It is used if it is small outright, or
# has few entries for each distinct row. Otherwise it is quicker to count each candidate sparsely.
SMALL_TABLE_ENTRIES = 2**16
MAX_ENTRIES_PER_ROW = 64
# A sparse count renumbers the combinations that occur, by a sort, above so many entries for a row.
SORT_ABOVE_ENTRIES_PER_ROW = 8


class FamilyScore(NamedTuple):
    """A family's score, and how it would change with one parent more or fewer."""

    score: float
    gains: Floats  # for each variable: of removing it if it is a parent, else of adding it, or −∞


@kernel
def _candidate_log_likelihoods(counts: Floats, offsets: Ints, out: Floats) -> None:
    """Write to out[j] the family's maximum log-likelihood, Σ N · ln(N / Σₖ N), with parent j added.

    `counts` is (n_parent_configurations, n_child_states, all the candidates' states end to end),
    where candidate j's states start at `offsets[j]`. The inner sum is over the child's states k.
    """
    for j in range(len(out)):
        total = 0.0
        for table in counts:
            for state in range(offsets[j], offsets[j + 1]):
                parent_count = 0.0
                for k in range(len(table)):
                    parent_count += table[k, state]
                for k in range(len(table)):
                    if 0 < table[k, state] < parent_count:
                        total += table[k, state] * math.log(table[k, state] / parent_count)
        out[j] = total


def log_likelihood(counts: Floats) -> float:
    """Return the maximum log-likelihood of a family's counts, whose last axis is the child's."""
    out = np.empty(1)
    # Adding a parent that has a single state changes nothing.
    with_constant_parent = frozen(counts.reshape(-1, counts.shape[-1], 1))
    _candidate_log_likelihoods(with_constant_parent, frozen([0, 1], int), out)
    return float(out[0])


class FamilyScorer:
    """Scores families, and caches the results. `penalty` is for each free parameter.

    A variable with missing values is scored on its observed rows. Its gain as a parent would
    compare different sets of rows, so the caller must forbid those edges.
    """

    def __init__(
        self, counter: ContingencyCounter, penalty: float, max_parents: int, max_table_size: int
    ) -> None:
        self.counter = counter
        self._penalty = penalty
        self._max_parents = max_parents
        self._max_table_size = max_table_size
        self._cache: dict[tuple[int, tuple[int, ...]], FamilyScore] = {}

    def _sparse_log_likelihood(self, child: int, parents: list[int]) -> float:
        """Return Σ Nⱼₖ · ln Nⱼₖ − Σ Nⱼ · ln Nⱼ, from only the combinations that occur."""
        check_interrupt()
        counter = self.counter
        complete_rows: slice | Ints = slice(None)
        if counter.has_missing.any():
            complete_rows = counter.flat_indices([*parents, child]) >= 0

        def sum_n_log_n(columns: list[int]) -> float:
            indices = counter.flat_indices(columns)[complete_rows]
            n_entries = math.prod(counter.cardinalities[columns].tolist())
            if n_entries > SORT_ABOVE_ENTRIES_PER_ROW * len(indices):
                _, indices = np.unique(indices, return_inverse=True)
            counts = np.bincount(indices, counter.sample_weight[complete_rows])
            counts = counts[counts > 0]
            return (counts * np.log(counts)).sum()

        return sum_n_log_n([*parents, child]) - sum_n_log_n(parents)

    def _compute(self, child: int, parents: list[int]) -> FamilyScore:
        counter = self.counter
        cardinalities = counter.cardinalities
        family = [*parents, child]
        n_entries = math.prod(cardinalities[family].tolist())
        n_parameters = n_entries - n_entries // int(cardinalities[child])
        penalty = self._penalty * n_parameters
        added_penalty = penalty * (cardinalities - 1)
        is_candidate = cardinalities <= self._max_table_size // n_entries
        is_candidate &= len(parents) < self._max_parents
        is_candidate[family] = False

        with_candidate = np.empty(len(cardinalities))  # the log-likelihood with each one added
        dense_limit = max(SMALL_TABLE_ENTRIES, MAX_ENTRIES_PER_ROW * len(counter.sample_weight))
        if is_candidate.any() and n_entries * counter.n_bundle_values <= dense_limit:
            tables = counter.tables_with_each_column(family)
            by_configuration = frozen(tables.reshape(-1, *tables.shape[-2:]))
            _candidate_log_likelihoods(by_configuration, counter.offsets, with_candidate)
            counts = tables[..., counter.offsets[child] : counter.offsets[child + 1]].sum(axis=-1)
            current = log_likelihood(counts)
        else:
            counts = counter.table(family)
            current = log_likelihood(counts)
            is_candidate &= added_penalty < -current  # no log-likelihood is above 0
            for j in np.flatnonzero(is_candidate).tolist():
                with_candidate[j] = self._sparse_log_likelihood(child, [*parents, j])

        gains = np.full(len(cardinalities), -np.inf)
        gains[is_candidate] = with_candidate[is_candidate] - current - added_penalty[is_candidate]
        for axis, j in enumerate(parents):
            saved_penalty = penalty * (1 - 1 / cardinalities[j])
            gains[j] = log_likelihood(counts.sum(axis=axis)) - current + saved_penalty
        return FamilyScore(current - penalty, gains)

    def score(self, child: int, parents: tuple[int, ...]) -> FamilyScore:
        """Return the score of a child with these parents, which must be sorted."""
        if (child, parents) not in self._cache:
            self._cache[child, parents] = self._compute(child, list(parents))
        return self._cache[child, parents]
