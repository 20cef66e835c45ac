"""Markov random fields of named, discrete variables."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._shared.graphical_names import Assignment, Named, numbered, pairs_of
from fastml._shared.graphical_queries import Queries
from fastml_kernels.graphical import graphs
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.mixture.probabilities import logs_of
from fastml_kernels.runtime.arrays import Floats

LIST_OF_PAIRS = params.Rule(
    "a list of (clique, table) pairs",
    lambda v: (
        isinstance(v, list | tuple) and all(isinstance(p, list | tuple) and len(p) == 2 for p in v)
    ),
)
TABLES = params.instance(Mapping, "a dict") | LIST_OF_PAIRS | params.NONE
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

    def _named(self) -> Named:
        params.check_params(type(self).__name__, self._rules, vars(self))
        declared = {name: numbered(name, states) for name, states in (self.states or {}).items()}
        model = Named({}, [], [])

        def enter(name: Any, size: int) -> int:
            if name not in model.numbers:
                model.numbers[name] = len(model.states)
                model.states.append(declared.get(name) or numbered(name, size))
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
        for name in (*declared, *(name for edge in pairs_of(self.edges) for name in edge)):
            enter(name, 2)
        return model

    def _graph(self, model: Named) -> graphs.Graph:
        edges = [[model.number(name) for name in edge] for edge in pairs_of(self.edges)]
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
        return model.neighbours(self._graph(model), variables)

    def is_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Return whether every path between two sets of variables passes a given one."""
        model = self._named()
        found = graphs.reachable(
            self._graph(model), model.several(first), set(model.several(given))
        )
        return found.isdisjoint(model.several(second))

    def log_partition(self, evidence: Assignment | None = None) -> float:
        """Return ln Z, where Z sums the product over the assignments that fit the evidence."""
        return self._log_total(model := self._named(), model.coded(evidence))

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
