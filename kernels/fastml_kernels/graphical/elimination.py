"""Exact inference in a product of factors by variable elimination, for rows of evidence.

This driver chooses the elimination order, allocates the workspace and hands rows to threads. The
algorithm is in `buckets`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.graphical import buckets
from fastml_kernels.graphical.buckets import EliminationPlan, EliminationWorkspace, EvidenceRows
from fastml_kernels.graphical.factors import Factor, concatenate_tables, stride
from fastml_kernels.graphical.graphs import Graph, graph_from_cliques
from fastml_kernels.graphical.ordering import best_order, min_fill_order, table_too_large
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# The memory for an entry of a bucket's table, with its part of the message and of the posteriors.
BYTES_PER_ENTRY = 24
# More entries in one kernel call spend less time in Python, but answer Ctrl-C later.
ENTRIES_PER_CALL = 2**23
# If all the tables have at most so many entries with no evidence, one order serves every query. In
# a larger model, an order that suits the evidence saves more time than it takes to find.
SMALL_MODEL_ENTRIES = 2**16
# Rows go to threads in blocks of about so many states. Each block allocates its own workspace.
STATES_PER_BLOCK = 2**17
# A block's workspace starts with so many entries, and grows when a row needs more.
INITIAL_WORKSPACE_ENTRIES = 2**10


class InferenceResult(NamedTuple):
    """The outputs for some rows. Where `log_partition` is −∞, a row's others mean nothing."""

    log_partition: Floats  # (n_rows,): ln Σ Π factors, or in a Bayesian network ln P(evidence)
    states: Ints  # (n_rows, n_variables)
    marginals: Floats  # (n_rows, the queried variables' states end to end)
    expected_counts: Floats  # the factors' posteriors end to end, summed over the weighted rows


class _SizedPlan(NamedTuple):
    """A plan, and the total size of the tables that it makes."""

    plan: EliminationPlan
    n_entries: int


class VariableElimination:
    """Answers queries about a product of factors. No table may exceed `max_table_size` entries."""

    def __init__(
        self, factors: Sequence[Factor], cardinalities: Sequence[int], max_table_size: int
    ) -> None:
        self.factors = factors
        self.cardinalities = list(cardinalities)
        self.max_table_size = max_table_size
        self._log_values, self._table_offsets = concatenate_tables(factors)
        axes = [
            (v, stride(log_values, axis))
            for scope, log_values in factors
            for axis, v in enumerate(scope)
        ]
        self._scopes = frozen(np.reshape(axes, (-1, buckets.N_SCOPE_FIELDS)), int)
        self._scope_offsets = frozen(np.cumsum([0, *(len(f.scope) for f in factors)]), int)
        self._has_sought_general_plan = False
        self._general_plan: _SizedPlan | None = None

    def _plan_for_order(self, order: Sequence[int]) -> EliminationPlan:
        """Return the plan that eliminates these variables first, and then any others."""
        others = sorted(set(range(len(self.cardinalities))).difference(order))
        full_order = np.array([*order, *others], int)
        return EliminationPlan(
            cardinalities=frozen(self.cardinalities),
            order=frozen(full_order),
            rank=frozen(full_order.argsort()),
            table_offsets=self._table_offsets,
            scope_offsets=self._scope_offsets,
            scopes=self._scopes,
        )

    def _interaction_graph(self, free: Collection[int]) -> Graph:
        """Return the graph that joins the free variables which are in a scope together."""
        scopes = ([v for v in factor.scope if v in free] for factor in self.factors)
        return graph_from_cliques(len(self.cardinalities), scopes)

    def plan(self, unobserved: Collection[int]) -> EliminationPlan:
        """Return a min-fill plan for rows that each leave some of these variables free.

        Its size is not checked, since a single row may need much smaller tables.
        """
        free = {v for v, n in enumerate(self.cardinalities) if n > 1 and v in unobserved}
        graph = self._interaction_graph(free)
        order = min_fill_order(graph, free, self.cardinalities, self.max_table_size)
        return self._plan_for_order(order)

    def _checked_plan(self, observed: Collection[int], max_table_size: int) -> _SizedPlan:
        """Return a plan for this evidence, or raise ValueError if its tables are too large."""
        free = {v for v, n in enumerate(self.cardinalities) if n > 1 and v not in observed}
        graph = self._interaction_graph(free)
        order, n_entries = best_order(graph, free, self.cardinalities, max_table_size)
        require_memory(BYTES_PER_ENTRY * n_entries, "Exact inference")
        return _SizedPlan(self._plan_for_order(order), n_entries)

    def _plan_for_any_evidence(self) -> _SizedPlan | None:
        """Return a plan that is cheap whatever the evidence, if there is one. It is sought once."""
        if not self._has_sought_general_plan:
            try:
                sized = self._checked_plan((), min(self.max_table_size, SMALL_MODEL_ENTRIES))
            except ValueError:
                pass
            else:
                if sized.n_entries <= SMALL_MODEL_ENTRIES:
                    self._general_plan = sized
            self._has_sought_general_plan = True
        return self._general_plan

    def is_small(self) -> bool:
        """Return whether one elimination order is cheap enough to serve every query."""
        return self._plan_for_any_evidence() is not None

    def _new_workspace(self, n_entries: int) -> EliminationWorkspace:
        n_variables = len(self.cardinalities)
        values = np.empty(len(self._log_values) + 2 * n_entries)  # tables and their messages
        values[: len(self._log_values)] = self._log_values
        n_message_axes = n_variables * min(n_variables, buckets.MAX_SCOPE_SIZE)
        # The kernel writes one item past the end of `free_variables` and of the factors' scopes.
        return EliminationWorkspace(
            cursor=np.zeros(buckets.N_CURSOR_FIELDS, int),
            free_variables=np.empty(n_variables + 1, int),
            buckets=np.empty((n_variables, buckets.N_BUCKET_FIELDS), int),
            terms=np.empty((n_variables + len(self.factors), buckets.N_TERM_FIELDS), int),
            scopes=np.empty((len(self._scopes) + 1 + n_message_axes, buckets.N_SCOPE_FIELDS), int),
            strides=np.zeros(n_variables, int),
            indices=np.empty(min(n_entries, self.max_table_size), int),
            values=values,
            posteriors=np.zeros(len(values)),
        )

    def _grow_workspace(self, work: EliminationWorkspace, table_size: int) -> EliminationWorkspace:
        """Return a workspace with the same contents, in which one more table of this size fits."""
        if table_size > self.max_table_size:
            raise table_too_large(table_size, self.max_table_size)
        n_values = 2 * (int(work.cursor[buckets.N_VALUES_USED]) + table_size)
        require_memory(BYTES_PER_ENTRY * n_values, "Exact inference")
        padding = np.zeros(max(0, n_values - len(work.values)))
        return work._replace(
            indices=np.empty(max(table_size, len(work.indices)), int),
            values=np.append(work.values, padding),
            posteriors=np.append(work.posteriors, padding),
        )

    def _run(
        self, plan: EliminationPlan, rows: EvidenceRows, task: int, seed: int, n_entries: int
    ) -> Floats:
        """Call the kernel until it has finished the rows, and return their expected counts."""
        work = self._new_workspace(n_entries)
        while work.cursor[buckets.ROW] < len(rows.states):
            check_interrupt()
            buckets.bucket_elimination(plan, work, rows, task, seed, ENTRIES_PER_CALL)
            if requested_size := int(work.cursor[buckets.REQUESTED_SIZE]):
                work = self._grow_workspace(work, requested_size)
        return work.posteriors[: len(self._log_values)].copy()

    def infer(self, evidence: Mapping[int, int], task: int) -> InferenceResult:
        """Return the result for one row of evidence, with the marginals of all the variables.

        A query whose tables would be too large is refused before any work is done.
        """
        sized = self._plan_for_any_evidence() or self._checked_plan(evidence, self.max_table_size)
        cardinalities = sized.plan.cardinalities
        states = np.full((1, len(cardinalities)), -1, np.int32)
        for v, state in evidence.items():
            states[0, v] = state
        rows = EvidenceRows(
            states=states,
            sample_weight=frozen([1.0]),
            log_partition=np.empty(1),
            marginal_offsets=frozen(cardinalities.cumsum() - cardinalities),
            marginals=np.zeros((1, sum(self.cardinalities))),
        )
        expected_counts = self._run(sized.plan, rows, task, 0, sized.n_entries)
        is_known = states[0] >= 0
        rows.marginals[0, (rows.marginal_offsets + states[0])[is_known]] = 1
        return InferenceResult(
            log_partition=rows.log_partition,
            states=states,
            marginals=rows.marginals,
            expected_counts=expected_counts,
        )

    def infer_rows(
        self,
        states: Ints,
        task: int,
        sample_weight: Floats | None = None,
        query_variable: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        plan: EliminationPlan | None = None,
    ) -> InferenceResult:
        """Return the result for (n_rows, n_variables) `states`, where −1 is unobserved.

        The marginals are those of `query_variable`, which must be unobserved in every row.
        """
        if plan is None:
            plan = self.plan(set(np.flatnonzero((states < 0).any(axis=0)).tolist()))
        states = np.array(states, np.int32, order="C")
        n_rows, n_variables = states.shape
        weight = frozen(np.ones(n_rows) if sample_weight is None else sample_weight, float)
        log_partition = np.empty(n_rows)
        marginal_offsets = np.full(n_variables, -1)
        marginals = np.empty((n_rows, 0))
        if query_variable is not None:
            marginal_offsets[query_variable] = 0
            # The kernel skips a variable that has a single state, whose marginal is 1.
            marginals = np.ones((n_rows, self.cardinalities[query_variable]))

        def run_block(block: slice) -> Floats:
            rows = EvidenceRows(
                states=states[block],
                sample_weight=weight[block],
                log_partition=log_partition[block],
                marginal_offsets=frozen(marginal_offsets),
                marginals=marginals[block],
            )
            block_seed = (seed + block.start * 2**20) % 2**63
            return self._run(plan, rows, task, block_seed, INITIAL_WORKSPACE_ENTRIES)

        blocks = spans(n_rows, max(STATES_PER_BLOCK, len(self._log_values)) / n_variables)
        expected_counts = ordered_total(run_block, blocks, thread_count(n_jobs, 200 * states.size))
        return InferenceResult(
            log_partition=log_partition,
            states=states,
            marginals=marginals,
            expected_counts=expected_counts,
        )

    def split_by_factor(self, expected_counts: Floats) -> list[Floats]:
        """Return a result's expected counts as a table for each factor."""
        tables = np.split(expected_counts, self._table_offsets[1:-1])
        return [
            table.reshape(factor.log_values.shape)
            for table, factor in zip(tables, self.factors, strict=True)
        ]

    def joint_posterior(
        self, variables: Sequence[int], evidence: Mapping[int, int]
    ) -> tuple[float, Floats]:
        """Return ln Z and P(variables | evidence), with an axis for each variable."""
        shape = [self.cardinalities[v] for v in variables]
        size = math.prod(shape)
        if size > self.max_table_size:
            raise table_too_large(size, self.max_table_size, len(variables))
        if len(variables) == 1 and self.is_small():
            result = self.infer(evidence, buckets.MARGINALS)
            offset = sum(self.cardinalities[: variables[0]])
            return float(result.log_partition[0]), result.marginals[0, offset : offset + size]
        # A factor of ones changes no probability, and its posterior is the joint that is wanted.
        require_memory(4 * BYTES_PER_ENTRY * size, "Exact inference")
        factors = [*self.factors, Factor(tuple(variables), np.zeros(shape))]
        extended = VariableElimination(factors, self.cardinalities, self.max_table_size)
        result = extended.infer(evidence, buckets.MARGINALS)
        return float(result.log_partition[0]), result.expected_counts[-size:].reshape(shape)
