"""Markov random fields of named, discrete variables."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml.mrf._queries import Assignment, Named, Queries
from fastml_kernels.chain.emissions import logs_of
from fastml_kernels.graphical import graphs
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory

TABLES = params.instance(Mapping | list | tuple, "a dict or a list of pairs") | params.NONE
LARGEST_ENERGY = 1e290


def _log_table(given: Any, clique: Any, are_energies: bool) -> Floats:
    try:
        table = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The table of {clique!r} is not an array of numbers: {error}") from None
    if are_energies and not ((abs(table) <= LARGEST_ENERGY) | (table == np.inf)).all():
        raise ValueError(f"The energies of {clique!r} must be within ±{LARGEST_ENERGY}, or inf.")
    if not are_energies and not ((table >= 0) & (table < np.inf)).all():
        raise ValueError(f"The potentials of {clique!r} must be finite, and not negative.")
    return -table if are_energies else logs_of(table)


def _numbered(name: Any, states: Any) -> dict[Any, int]:
    if isinstance(states, Integral):
        require_memory(100 * int(states), f"The variable {name!r}")
        states = range(int(states))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ValueError(f"The states of {name!r} must be a list or a count, not {states!r}.")
    listed = [s.item() if isinstance(s, np.generic) else s for s in states]
    if not 0 < len(listed) == len(set(listed)):
        raise ValueError(f"{name!r} needs at least one state, and none twice.")
    return {state: code for code, state in enumerate(listed)}


class MarkovRandomField(Queries, BaseEstimator):
    """A distribution of discrete variables that is a product of potentials on cliques.

    P(x) = Π potential(x) · Π exp(−energy(x)) / Z. It is built by hand, and has no `fit`.

    Parameters
    ----------
    potentials : dict or list of pairs, default=None
        Maps each clique, a tuple of names or one name, to a table with an axis for each variable.
    energies : dict or list of pairs, default=None
        The same, for tables of −ln potential. `inf` rules an assignment out.
    states : dict, default=None
        Maps variables to the lists of their states, or to counts. The others have the states 0, 1,
        2, ... of their tables, or 0 and 1 if they are in none.
    edges : list of pairs, default=None
        Further edges of the graph, which carry no potential.
    max_table_size : int, default=2**24
        Exact inference that needs a larger table is refused before it starts.

    Examples
    --------
    >>> from fastml.mrf import MarkovRandomField
    >>> alike = [[1.5, 0.1], [0.1, 1.5]]
    >>> potentials = {("a", "b"): alike, ("b", "c"): alike}
    >>> field = MarkovRandomField(potentials, states={"c": ["no", "yes"]})
    >>> field.is_separated("a", "c", given="b"), round(field.partition_function(), 2)
    (True, 5.12)
    >>> field.query("a", {"c": "yes"}).round(3).tolist(), field.most_probable({"a": 1})
    ([0.117, 0.883], {'a': 1, 'b': 1, 'c': 'yes'})
    """

    _rules: ClassVar = {
        "potentials": TABLES,
        "energies": TABLES,
        "states": params.instance(Mapping, "a dict") | params.NONE,
        "edges": params.ARRAY | params.NONE,
        "max_table_size": params.integer(1),
    }
    potentials: Any
    energies: Any
    states: Any
    edges: Any

    def __init__(
        self,
        potentials: Any = None,
        *,
        energies: Any = None,
        states: Any = None,
        edges: Any = None,
        max_table_size: int = 2**24,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _edges(self) -> list[tuple[Any, ...]]:
        edges = [] if self.edges is None else list(self.edges)
        for edge in edges:
            if isinstance(edge, str) or not isinstance(edge, Iterable) or len(set(edge)) != 2:
                raise ValueError(f"An edge is a pair of two variables, not {edge!r}.")
        return [tuple(edge) for edge in edges]

    def _named(self) -> Named:
        params.check_params(type(self).__name__, self._rules, vars(self))
        declared = {name: _numbered(name, states) for name, states in (self.states or {}).items()}
        model = Named({}, [], [])

        def enter(name: Any, size: int) -> int:
            if name not in model.numbers:
                model.numbers[name] = len(model.states)
                model.states.append(declared.get(name) or _numbered(name, size))
            return model.numbers[name]

        for tables, are_energies in ((self.potentials, False), (self.energies, True)):
            for clique, table in tables.items() if isinstance(tables, Mapping) else tables or ():
                logs = _log_table(table, clique, are_energies)
                is_one = logs.ndim == 1 and not (
                    isinstance(clique, tuple | list) and len(clique) == 1
                )
                names = (
                    tuple(clique) if isinstance(clique, tuple | list) and not is_one else (clique,)
                )
                if not len(set(names)) == len(names) == logs.ndim:
                    raise ValueError(
                        f"The table of {clique!r} has {logs.ndim} axes: it needs one for each "
                        "variable, in a tuple of distinct names."
                    )
                scope = tuple(map(enter, names, logs.shape))
                if logs.shape != (shape := tuple(len(model.states[v]) for v in scope)):
                    raise ValueError(
                        f"The table of {clique!r} has the shape {logs.shape}, but its variables "
                        f"have {shape} states."
                    )
                model.factors.append(Factor(scope, logs))
        for name in (*declared, *(name for edge in self._edges() for name in edge)):
            enter(name, 2)
        return model

    def _graph(self, model: Named) -> graphs.Graph:
        edges = [[model.number(name) for name in edge] for edge in self._edges()]
        return graphs.graph_of(len(model.states), [*edges, *(f.scope for f in model.factors)])

    @property
    def variables(self) -> dict[Any, list[Any]]:
        """Each variable's states. Variables are in the order in which they are first named."""
        model = self._named()
        return {name: list(model.states[v]) for name, v in model.numbers.items()}

    def maximal_cliques(self) -> list[tuple[Any, ...]]:
        """Return the sets of mutual neighbours that no other variable can join."""
        model = self._named()
        names, cliques = list(model.numbers), graphs.maximal_cliques(self._graph(model))
        return [tuple(names[v] for v in clique) for clique in cliques]

    def markov_blanket(self, variables: Any) -> list[Any]:
        """Return the neighbours of some variables: given those, they depend on no other."""
        model = self._named()
        graph, own, names = self._graph(model), set(model.several(variables)), list(model.numbers)
        return [names[v] for v in sorted({u for v in own for u in graph[v]} - own)]

    def is_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Return whether every path between two sets of variables passes a given one."""
        model = self._named()
        found = graphs.reachable(
            self._graph(model), model.several(first), set(model.several(given))
        )
        return found.isdisjoint(model.several(second))

    def log_partition(self, evidence: Assignment | None = None) -> float:
        """Return ln Z, where Z sums the product over the assignments that fit the evidence."""
        return self._eliminate(self._named(), evidence).log_total

    def partition_function(self, evidence: Assignment | None = None) -> float:
        """Return Z. For many variables it may overflow, and `log_partition` does not."""
        return float(np.exp(self.log_partition(evidence)))

    def energy(self, assignment: Assignment) -> float:
        """Return −ln of the product of the potentials, for a state of every variable."""
        model = self._named()
        codes = model.coded(assignment)
        if missing := [name for name, v in model.numbers.items() if v not in codes]:
            raise ValueError(f"The assignment has no state for {missing[0]!r}.")
        return -float(sum(factor.given(codes).logs for factor in model.factors))
