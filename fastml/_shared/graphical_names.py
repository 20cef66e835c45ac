"""Translating between the names of a graphical model's variables and states, and their indices.

Users name variables and states by any hashable values. Kernels take indices: a variable's position
in the model, and a state's position in its variable's list, which is called its *code*.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fastml._base.categories import category_codes
from fastml._shared.graphical_distribution import Distribution
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.graphs import Graph
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory

# Maps the names of variables to their states.
Assignment = Mapping[Any, Any]
# An error message lists at most so many states.
MAX_STATES_SHOWN = 20


def _python_scalar(state: Any) -> Any:
    """Return a NumPy scalar as Python's own. A time in nanoseconds stays, or it would be an int."""
    if not isinstance(state, np.generic):
        return state
    return state if state.dtype.kind in "mM" and isinstance(state.item(), int) else state.item()


def index_of_each(items: Iterable[Any]) -> dict[Any, int]:
    """Map each item to its position."""
    return {item: index for index, item in enumerate(items)}


def check_states(name: Any, states: Any) -> dict[Any, int]:
    """Map each state of the variable `name` to its code, given a list of states or their number."""
    if isinstance(states, Integral):
        require_memory(100 * int(states), f"The variable {name!r}")
        states = range(int(states))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ValueError(f"The states of {name!r} must be a list or a count, not {states!r}.")
    state_list = [_python_scalar(state) for state in states]
    codes = index_of_each(state_list)
    if not codes or len(codes) < len(state_list):
        raise ValueError(f"{name!r} needs at least one state, and none twice.")
    return codes


def check_edges(edges: Any) -> list[tuple[Any, Any]]:
    """Return the edges as a list of pairs of two different names. None is no edges."""
    edge_list = [] if edges is None else list(edges)
    for edge in edge_list:
        is_pair = isinstance(edge, Iterable) and not isinstance(edge, str) and len(list(edge)) == 2
        if not is_pair or len(set(edge)) != 2:
            raise ValueError(f"An edge is a pair of two variables, not {edge!r}.")
    return [tuple(edge) for edge in edge_list]


def states_as_array(states: Iterable[Any]) -> np.ndarray:
    """Return states as an array of their common type, or of objects if that would change any."""
    types = set(map(type, states))
    if len(types) == 1 and types <= {int, float, bool, str}:
        array = np.array(list(states))
        # Integers that fit in no single integer dtype have become floats.
        if array.dtype.kind != "f" or float in types:
            return array
    return np.fromiter(states, object)


class NamedModel(NamedTuple):
    """A model's factors, with the names of its variables and states."""

    variable_index: dict[Any, int]  # by name
    state_codes: list[dict[Any, int]]  # for each variable, by state
    factors: list[Factor]
    bin_edges: Mapping[int, Floats] = MappingProxyType({})  # of the variables whose states are bins

    @property
    def names(self) -> list[Any]:
        """The name of each variable."""
        return list(self.variable_index)

    @property
    def cardinalities(self) -> list[int]:
        """The number of states of each variable."""
        return [len(codes) for codes in self.state_codes]

    def states_of(self, v: int) -> list[Any]:
        """Return the states of variable v, in the order of their codes."""
        return list(self.state_codes[v])

    def index_of(self, name: Any) -> int:
        """Return the index of a variable."""
        if name not in self.variable_index:
            raise ValueError(f"The model has no variable named {name!r}.")
        return self.variable_index[name]

    def is_one_name(self, names: Any) -> bool:
        """Return whether this names a single variable, and is not a collection of names."""
        is_tuple_name = isinstance(names, tuple) and names in self.variable_index
        return is_tuple_name or isinstance(names, str) or not isinstance(names, Iterable)

    def indices_of(self, names: Any) -> list[int]:
        """Return the indices of a collection of variables, or of a single one."""
        if self.is_one_name(names):
            names = [names]
        return [self.index_of(name) for name in names]

    def encode_states(self, name: Any, values: Sequence[Any]) -> list[int]:
        """Return the codes of a variable's states, which match by value whatever their type.

        If the variable is binned, a number gives the code of its bin.
        """
        v = self.index_of(name)
        code_of = self.state_codes[v]
        if v in self.bin_edges and all(isinstance(x, Real) and not math.isnan(x) for x in values):
            return self.bin_edges[v].searchsorted(np.array(values, float)).tolist()
        if all(not isinstance(x, float | np.floating) and x in code_of for x in values):
            return [code_of[value] for value in values]
        try:
            codes = category_codes(values, list(code_of), f"The variable {name!r}")
        except ValueError as error:
            raise ValueError(f"{name!r} has no state for a value. {error}") from None
        is_known = codes >= 0
        if not is_known.all():
            message = f"{name!r} has no state {values[int(is_known.argmin())]!r}. "
            message += f"Its states are {list(code_of)[:MAX_STATES_SHOWN]}"
            if len(code_of) > MAX_STATES_SHOWN:
                message += f" and {len(code_of) - MAX_STATES_SHOWN:,} more. "
                message += "Cut a column of measurements into bins first"
            raise ValueError(f"{message}.")
        return codes.astype(int).tolist()

    def encode_assignment(self, assignment: Assignment | None) -> dict[int, int]:
        """Return an assignment as a map from variables' indices to states' codes."""
        codes = {}
        for name, state in dict({} if assignment is None else assignment).items():
            v = self.index_of(name)
            if isinstance(state, str | int) and state in self.state_codes[v]:  # the quick case
                codes[v] = self.state_codes[v][state]
            else:
                [codes[v]] = self.encode_states(name, [state])
        return codes

    def decode_samples(self, codes: Ints) -> dict[Any, np.ndarray]:
        """Map each variable's name to its states, given (n_samples, n_variables) codes."""
        return {
            name: states_as_array(self.state_codes[v])[codes[:, v]]
            for name, v in self.variable_index.items()
        }

    def decode_table(self, table: Floats, variables: list[int], is_joint: bool) -> Distribution:
        """Key the entries of a table, which has an axis for each variable, by their states."""
        require_memory((200 + 8 * table.ndim) * table.size, f"A dict of {table.size:,} entries")
        states = [self.states_of(v) for v in variables]
        keys = itertools.product(*states) if is_joint else states[0]
        names = self.names
        items = zip(keys, table.ravel().tolist(), strict=True)
        return Distribution(items, [names[v] for v in variables], is_joint)

    def neighbours(self, graph: Graph, names: Any) -> list[Any]:
        """Return the names of the other variables that are adjacent to these in a graph."""
        variables = set(self.indices_of(names))
        adjacent = {u for v in variables for u in graph[v]} - variables
        all_names = self.names
        return [all_names[v] for v in sorted(adjacent)]
