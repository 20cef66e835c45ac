"""The names of a graphical model's variables and states, and the numbers that kernels use."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fastml._base.categories import category_codes
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.graphs import Graph
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory

Assignment = Mapping[Any, Any]
# An error lists at most so many states.
STATES_SHOWN = 20


def _plain(state: Any) -> Any:
    """Return a NumPy scalar as Python's own. A time in nanoseconds stays, or it would be an int."""
    if not isinstance(state, np.generic):
        return state
    return state if state.dtype.kind in "mM" and isinstance(state.item(), int) else state.item()


def numbered(name: Any, states: Any) -> dict[Any, int]:
    """Return the number of each state of a variable, given their list or their count."""
    if isinstance(states, Integral):
        require_memory(100 * int(states), f"The variable {name!r}")
        states = range(int(states))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ValueError(f"The states of {name!r} must be a list or a count, not {states!r}.")
    listed = [_plain(state) for state in states]
    if not 0 < len(listed) == len(set(listed)):
        raise ValueError(f"{name!r} needs at least one state, and none twice.")
    return {state: code for code, state in enumerate(listed)}


def pairs_of(edges: Any) -> list[tuple[Any, Any]]:
    """Return edges as pairs of two different names."""
    listed = [] if edges is None else list(edges)
    for edge in listed:
        is_pair = isinstance(edge, Iterable) and not isinstance(edge, str) and len(list(edge)) == 2
        if not is_pair or len(set(edge)) != 2:
            raise ValueError(f"An edge is a pair of two variables, not {edge!r}.")
    return [tuple(edge) for edge in listed]


def as_array(states: Iterable[Any]) -> np.ndarray:
    """Return states in the dtype that they share, or else as objects."""
    kinds = set(map(type, states))
    is_plain = len(kinds) == 1 and kinds <= {int, float, bool, str}
    if is_plain and ((array := np.array(list(states))).dtype.kind != "f" or float in kinds):
        return array  # but integers that no one dtype holds have become floats
    return np.fromiter(states, object)


class Named(NamedTuple):
    """Factors of numbered variables, with each variable's number and each state's."""

    numbers: dict[Any, int]
    states: list[dict[Any, int]]
    factors: list[Factor]
    bin_edges: Mapping[int, Floats] = MappingProxyType({})  # of variables whose states are bins

    @property
    def sizes(self) -> list[int]:
        """The number of states of each variable."""
        return [len(states) for states in self.states]

    def number(self, name: Any) -> int:
        """Return a variable's number."""
        if name not in self.numbers:
            raise ValueError(f"The model has no variable named {name!r}.")
        return self.numbers[name]

    def several(self, names: Any) -> list[int]:
        """Return the numbers of one variable, or of a collection of them."""
        is_name = isinstance(names, tuple) and names in self.numbers
        is_one = is_name or isinstance(names, str) or not isinstance(names, Iterable)
        return [self.number(name) for name in ([names] if is_one else names)]

    def state_codes(self, name: Any, values: Sequence[Any]) -> list[int]:
        """Return the numbers of some states, which match by value. A number gives its bin's."""
        states, edges = self.states[v := self.number(name)], self.bin_edges.get(v)
        if edges is not None and all(isinstance(x, Real) and not math.isnan(x) for x in values):
            return edges.searchsorted(np.array(values, float)).tolist()
        if all(not isinstance(x, float | np.floating) and x in states for x in values):
            return [states[value] for value in values]
        try:
            codes = category_codes(values, list(states), f"The variable {name!r}")
        except ValueError as error:
            raise ValueError(f"{name!r} has no state for a value. {error}") from None
        if not (is_known := codes >= 0).all():
            shown = list(states)[:STATES_SHOWN]
            more = f" and {len(states) - len(shown):,} more" if len(states) > len(shown) else ""
            advice = " Cut a column of measurements into bins first." if more else ""
            raise ValueError(
                f"{name!r} has no state {values[int(is_known.argmin())]!r}. "
                f"Its states are {shown}{more}.{advice}"
            )
        return codes.astype(int).tolist()

    def coded(self, assignment: Assignment | None) -> dict[int, int]:
        """Return an assignment in numbers."""
        codes = {}
        for name, state in dict({} if assignment is None else assignment).items():
            states = self.states[v := self.number(name)]
            is_listed = isinstance(state, str | int) and state in states
            codes[v] = states[state] if is_listed else self.state_codes(name, [state])[0]
        return codes

    def columns(self, codes: Ints) -> dict[Any, np.ndarray]:
        """Return each variable's states in some rows."""
        return {name: as_array(self.states[v])[codes[:, v]] for name, v in self.numbers.items()}

    def neighbours(self, graph: Graph, names: Any) -> list[Any]:
        """Return the other variables that an undirected graph joins to some."""
        own, everyone = set(self.several(names)), list(self.numbers)
        return [everyone[v] for v in sorted({u for v in own for u in graph[v]} - own)]
