"""Exact inference by variable elimination.

Each variable has a *bucket*: the factors in which it is the first to go. Their product, with the
variable summed out, is a message to the bucket of the next one to go. Messages sent back the same
way give every marginal for about twice the work of one.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fastml_kernels.graphical.factors import Factor, probabilities, product
from fastml_kernels.graphical.graphs import graph_of
from fastml_kernels.graphical.ordering import elimination_order
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory

# Bytes for each entry of all the tables: the messages, and the work on the largest.
BYTES_PER_ENTRY = 24


class Elimination:
    """Eliminates all but the observed and the kept variables, by sums or else by maxima."""

    def __init__(
        self,
        factors: Sequence[Factor],
        sizes: Sequence[int],
        evidence: Mapping[int, int],
        most: int,
        kept: Sequence[int] = (),
        is_best: bool = False,
    ) -> None:
        # A variable of one state is as good as observed, and would only add an axis.
        known = {v: 0 for v, size in enumerate(sizes) if size == 1 and v not in kept} | dict(
            evidence
        )
        factors, free = [f.given(known) for f in factors], set(range(len(sizes))) - known.keys()
        graph = graph_of(len(sizes), (factor.scope for factor in factors))
        self._steps, total = elimination_order(graph, free, kept, sizes, most)
        require_memory(BYTES_PER_ENTRY * total, "Exact inference")
        self._sizes, self._known, n = sizes, known, len(self._steps)
        turns = {step.variable: turn for turn, step in enumerate(self._steps)}
        self._buckets: list[list[Factor]] = [[] for _ in range(n + 1)]
        self._senders: list[list[tuple[int, Factor]]] = [[] for _ in range(n + 1)]
        self._shift = 0.0

        def send(factor: Factor) -> tuple[int, Factor]:
            """Its peak is lowered to zero, so that a large one leaves the others their digits."""
            self._shift += (peak := float(factor.logs.max()))
            factor = Factor(factor.scope, np.asarray(factor.logs - (peak if peak > -np.inf else 0)))
            self._buckets[turn := min((turns.get(v, n) for v in factor.scope), default=n)].append(
                factor
            )
            return turn, factor

        for factor in factors:
            send(factor)
        for turn, step in enumerate(self._steps):
            receiver, message = send(self._product(turn).onto(step.neighbours, is_best))
            self._senders[receiver].append((turn, message))
        self.rest = product(self._buckets[n], kept, sizes)
        self.log_total = self._shift + float(self.rest.onto((), is_best).logs)

    def _product(self, turn: int) -> Factor:
        variable, neighbours = self._steps[turn]
        return product(self._buckets[turn], (variable, *neighbours), self._sizes)

    def marginals(self) -> dict[int, Floats]:
        """Return each variable's distribution. None may be kept, and the total must be positive."""
        found = {v: 1.0 * (np.arange(self._sizes[v]) == state) for v, state in self._known.items()}
        returned: dict[int, Factor] = {}
        for turn in reversed(range(len(self._steps))):
            belief = self._product(turn)
            if turn in returned:
                belief.logs[...] += returned.pop(turn).spread(belief.scope)
            belief.logs[...] -= belief.logs.max()
            found[belief.scope[0]] = probabilities(belief.onto(belief.scope[:1]))
            for sender, message in self._senders[turn]:
                shared = belief.onto(message.scope).spread(message.scope)
                own = np.where(message.logs > -np.inf, message.logs, 0)
                returned[sender] = Factor(message.scope, shared - own)
        return found

    def best_states(self) -> dict[int, int]:
        """After maxima, return the most probable assignment."""
        states = dict(self._known)
        for turn in reversed(range(len(self._steps))):
            variable, factors = self._steps[turn].variable, self._buckets[turn]
            states[variable] = int(
                product((f.given(states) for f in factors), [variable], self._sizes).logs.argmax()
            )
        return states
