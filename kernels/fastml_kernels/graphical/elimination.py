"""Exact inference by variable elimination, for one set of evidence or for many rows of it."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ordered_total
from fastml_kernels.graphical import buckets
from fastml_kernels.graphical.buckets import Network, Room, Rows
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.graphs import graph_of
from fastml_kernels.graphical.ordering import any_order, elimination_order, too_large
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# Bytes for each entry of all the tables, with its share of a message and of the posteriors.
BYTES_PER_ENTRY = 24
# Entries in one call of the kernel, and in all the tables of an order that serves any evidence.
ENTRIES_PER_CALL, FEW_ENTRIES = 2**23, 2**16
# Rows go to threads in pieces of about so many variables.
STATES_AT_ONCE = 2**17


class Answer(NamedTuple):
    """What elimination says of some rows. Where a total is −∞, the rest means nothing."""

    totals: Floats  # ln Σ Π factors
    states: Ints
    marginals: Floats  # (rows, the states of the asked variables end to end)
    sums: Floats  # the factors' posteriors end to end, summed over the weighted rows


class Elimination:
    """A product of factors, packed for the kernel. No table may have more than `most` entries."""

    def __init__(self, factors: Sequence[Factor], sizes: Sequence[int], most: int) -> None:
        self.factors, self.sizes, self.most = factors, list(sizes), most
        pairs = [
            (v, math.prod(logs.shape[axis + 1 :]))
            for scope, logs in factors
            for axis, v in enumerate(scope)
        ]
        entries = np.cumsum([0, *(factor.logs.size for factor in factors)])
        starts = np.cumsum([0, *(len(factor.scope) for factor in factors)])
        self._parts = [frozen(part, int) for part in (entries, starts, np.reshape(pairs, (-1, 2)))]
        self._logs = np.concatenate([[], *(factor.logs.ravel() for factor in factors)])
        self._general: tuple[Network, int] | None = None

    def _ordered(self, order: Sequence[int]) -> Network:
        rest = sorted(set(range(len(self.sizes))).difference(order))
        whole = np.array([*order, *rest], int)
        return Network(*map(frozen, (np.array(self.sizes), whole, whole.argsort())), *self._parts)

    def _graph(self, free: Collection[int]) -> list[set[int]]:
        return graph_of(len(self.sizes), ([v for v in f.scope if v in free] for f in self.factors))

    def plan(self, free: Collection[int] | None = None) -> Network:
        """Return an order for rows that leave some of these variables free, whatever its cost."""
        free = {v for v, size in enumerate(self.sizes) if size > 1 and (free is None or v in free)}
        return self._ordered(any_order(self._graph(free), free, self.sizes, self.most))

    def _checked_plan(self, observed: Collection[int], most: int) -> tuple[Network, int]:
        free = {v for v, size in enumerate(self.sizes) if size > 1 and v not in observed}
        order, total = elimination_order(self._graph(free), free, self.sizes, most)
        require_memory(BYTES_PER_ENTRY * total, "Exact inference")
        return self._ordered(order), total

    def is_easy(self) -> bool:
        """Return whether one order, which is found once, is cheap with any evidence."""
        if self._general is None:
            try:
                self._general = self._checked_plan((), min(self.most, FEW_ENTRIES))
            except ValueError:
                self._general = self._ordered(()), 2 * FEW_ENTRIES
        return self._general[1] <= FEW_ENTRIES

    def _room(self, n_entries: int) -> Room:
        n, n_logs = len(self.sizes), len(self._logs)
        values = np.empty(n_logs + 2 * n_entries)
        values[:n_logs] = self._logs
        return Room(
            np.zeros(6, int),
            np.empty(n + 1, int),
            np.empty((n, 2), int),
            np.empty((n + len(self.factors), 4), int),
            np.empty((len(self._parts[2]) + 1 + n * min(n, buckets.MOST_AXES), 2), int),
            np.zeros(n, int),
            np.empty(min(n_entries, self.most), int),
            values,
            np.zeros(len(values)),
        )

    def _grown(self, room: Room, wanted: int) -> Room:
        if wanted > self.most:
            raise too_large(wanted, self.most)
        size = 2 * (int(room.cursor[buckets.N_VALUES]) + wanted)
        require_memory(BYTES_PER_ENTRY * size, "Exact inference")
        more = np.zeros(max(0, size - len(room.values)))
        return room._replace(
            places=np.empty(max(wanted, len(room.places)), int),
            values=np.append(room.values, more),
            sums=np.append(room.sums, more),
        )

    def _run(self, network: Network, rows: Rows, mode: int, seed: int, n_entries: int) -> Floats:
        room = self._room(n_entries)
        while room.cursor[buckets.ROW] < len(rows.states):
            check_interrupt()
            buckets.work_on(network, room, rows, mode, seed, ENTRIES_PER_CALL)
            if wanted := int(room.cursor[buckets.WANTED]):
                room = self._grown(room, wanted)
        return room.sums[: len(self._logs)].copy()

    def ask(self, evidence: Mapping[int, int], mode: int) -> Answer:
        """Return the answer for one row, with all marginals. A costly one is refused at once."""
        plan = self._general if self.is_easy() else self._checked_plan(evidence, self.most)
        assert plan is not None
        ends = plan[0].sizes.cumsum()
        states, marginals = np.full((1, len(ends)), -1, np.int32), np.zeros((1, sum(self.sizes)))
        slots = frozen(ends - plan[0].sizes)
        for v, state in evidence.items():
            states[0, v] = state
        rows = Rows(states, frozen([1.0]), np.empty(1), slots, marginals)
        sums = self._run(plan[0], rows, mode, 0, plan[1])
        marginals[0, (slots + states[0])[states[0] >= 0]] = 1
        return Answer(rows.totals, states, marginals, sums)

    def ask_rows(
        self,
        states: Ints,
        mode: int,
        weights: Floats | None = None,
        asked: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        plan: Network | None = None,
    ) -> Answer:
        """Return the answer for many rows. The marginals are those of a variable free in all."""
        network = plan or self.plan(set(np.flatnonzero((states < 0).any(axis=0)).tolist()))
        states, slots = np.array(states, np.int32, order="C"), np.full(len(self.sizes), -1)
        weights = frozen(np.ones(len(states)) if weights is None else weights, float)
        totals, marginals = np.empty(len(states)), np.empty((len(states), 0))
        if asked is not None:
            slots[asked], marginals = 0, np.ones((len(states), self.sizes[asked]))

        def run(cut: slice) -> Floats:
            rows = Rows(states[cut], weights[cut], totals[cut], frozen(slots), marginals[cut])
            return self._run(network, rows, mode, (seed + cut.start * 2**20) % 2**63, 2**10)

        cuts = spans(len(states), max(STATES_AT_ONCE, len(self._logs)) / len(self.sizes))
        sums = ordered_total(run, cuts, thread_count(n_jobs, 200 * states.size))
        return Answer(totals, states, marginals, sums)

    def tables(self, sums: Floats) -> list[Floats]:
        """Return an answer's sums in the shapes of the factors."""
        parts = zip(np.split(sums, self._parts[0][1:-1]), self.factors, strict=True)
        return [part.reshape(factor.logs.shape) for part, factor in parts]

    def joint(self, kept: Sequence[int], evidence: Mapping[int, int]) -> tuple[float, Floats]:
        """Return the total and the posterior of some variables, as that of a factor of ones."""
        shape = [self.sizes[v] for v in kept]
        if math.prod(shape) > self.most:
            raise too_large(math.prod(shape), self.most, len(kept))
        if len(kept) == 1 and self.is_easy():
            found, first = self.ask(evidence, buckets.POSTERIORS), sum(self.sizes[: kept[0]])
            return float(found.totals[0]), found.marginals[0, first : first + shape[0]]
        require_memory(4 * BYTES_PER_ENTRY * math.prod(shape), "Exact inference")
        ones = Factor(tuple(kept), np.zeros(shape))
        found = Elimination([*self.factors, ones], self.sizes, self.most).ask(
            evidence, buckets.POSTERIORS
        )
        return float(found.totals[0]), found.sums[-ones.logs.size :].reshape(shape)
