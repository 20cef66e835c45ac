"""The names of a graphical model's variables and states, and the numbers that kernels use."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.graphs import Graph
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.capacity import require_memory

Assignment = Mapping[Any, Any]


def numbered(name: Any, states: Any) -> dict[Any, int]:
    """Return the number of each state of a variable, given their list or their count."""
    if isinstance(states, Integral):
        require_memory(100 * int(states), f"The variable {name!r}")
        states = range(int(states))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ValueError(f"The states of {name!r} must be a list or a count, not {states!r}.")
    listed = [s.item() if isinstance(s, np.generic) else s for s in states]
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
    return np.array(list(states)) if is_plain else np.fromiter(states, object)


class Named(NamedTuple):
    """Factors of numbered variables, with each variable's number and each state's."""

    numbers: dict[Any, int]
    states: list[dict[Any, int]]
    factors: list[Factor]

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

    def coded(self, assignment: Assignment | None) -> dict[int, int]:
        """Return an assignment in numbers."""
        codes = {}
        for name, state in dict({} if assignment is None else assignment).items():
            states = self.states[v := self.number(name)]
            if state not in states:
                raise ValueError(f"{name!r} has no state {state!r}. Its states are {list(states)}.")
            codes[v] = states[state]
        return codes

    def columns(self, codes: Ints) -> dict[Any, np.ndarray]:
        """Return each variable's states in some rows."""
        return {name: as_array(self.states[v])[codes[:, v]] for name, v in self.numbers.items()}

    def neighbours(self, graph: Graph, names: Any) -> list[Any]:
        """Return the other variables that an undirected graph joins to some."""
        own, everyone = set(self.several(names)), list(self.numbers)
        return [everyone[v] for v in sorted({u for v in own for u in graph[v]} - own)]
