"""The Bayesian network estimator."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema, factorized
from fastml._base.state import Array, Each, Maybe, Value
from fastml._shared.graphical_names import (
    NamedModel,
    check_edges,
    check_states,
    index_of_each,
    states_as_array,
)
from fastml._shared.graphical_queries import SAMPLING_RULES, InferenceMixin
from fastml.bayesnet import _learning
from fastml.bayesnet._checks import check_dag, check_table, count_rows, encode_rows, table_as_array
from fastml_kernels.graphical import dags
from fastml_kernels.graphical.ancestral import ConditionalTable
from fastml_kernels.graphical.bayesian_network import (
    as_factors,
    in_topological_order,
    sample_network,
)
from fastml_kernels.graphical.buckets import LOG_PARTITION, MARGINALS
from fastml_kernels.graphical.elimination import VariableElimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory

_EDGES_RULE = params.instance(Collection, "a list of pairs") | params.NONE


class BayesianNetwork(InferenceMixin, DensityMixin, Estimator):
    """A Bayesian network of discrete variables: P(x) = Π P(variable | its parents).

    `fit` learns the conditional probability tables, and the graph unless `edges` gives it.
    `from_tables` builds a network by hand.

    Parameters
    ----------
    edges : list of (parent, child), default=None
        The directed acyclic graph. By default it is learned by structure search.
    criterion : {"bic", "aic", "mdl", "likelihood"}, default="bic"
        The search maximises the log-likelihood less a penalty for each free parameter: ½·ln n, 1,
        `parameter_cost`, or nothing. With no penalty every edge helps, so give `max_parents`.
    parameter_cost : float, default=None
        The penalty of "mdl", in nats. None is ½·ln n.
    search : {"hill_climbing", "tree"}, default="hill_climbing"
        "tree" is the Chow-Liu method: the exact optimum with at most one parent for each variable.
    max_parents : int, default=None
        The maximum number of parents of a variable.
    required_edges : list of (parent, child), default=None
        Edges that the search must keep.
    forbidden_edges : list of (parent, child), default=None
        Edges that the search may not add.
    tabu_length : int, default=100
        Hill climbing never returns to any of this many latest graphs, and stops after this many
        moves without a better score. 0 is plain hill climbing.
    n_restarts : int, default=0
        Further runs of hill climbing. Each starts from the best graph so far, without the edges of
        a random variable and its neighbours.
    alpha : float, default=0.0
        A Dirichlet prior, added to each count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    equivalent_sample_size : float, default=0.0
        The BDeu prior: this is divided evenly among each table's counts.
    states : dict, default=None
        Maps variables to the lists of their states, or to their numbers of states. The others have
        the values of their columns. A variable that has no column is hidden.
    n_bins : int, default=5
        A continuous column is cut into this many quantile bins, which are its states. Rows and
        evidence may still give it numbers. A column is continuous if `states` does not name it, it
        has fractional values, and it has over 100 values, or over 10 with under 10 rows for each.
    max_iter : int, default=200
        The maximum number of iterations of EM, which runs if values are missing or hidden.
    tol : float, default=1e-6
        EM stops when the mean log-likelihood changes by less than this.
    n_init : int, default=1
        The number of random starts of EM, if there are hidden variables.
    max_table_size : int, default=2**24
        The maximum number of entries of a variable's table, or of one that exact inference needs.
    random_state : int or RandomState, default=None
        The seed of the search's restarts, and of EM's starts.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    edges_ : list of (parent, child)
        The directed acyclic graph.
    states_ : dict
        Each variable's list of states.
    parents_ : dict
        Each variable's list of parents, in the order of its table's axes.
    bin_edges_ : dict
        The upper edges of each continuous column's bins.
    tables_ : dict
        Each variable's conditional probability table: an axis for each parent, and then its own.
    n_parameters_ : int
        The number of free parameters.
    n_iter_ : int
        The number of iterations of EM, or 0 if counting was enough.
    n_features_in_ : int
        The number of variables that are not hidden.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if those are all strings.

    Examples
    --------
    >>> from fastml.bayesnet import BayesianNetwork
    >>> tables = {"rain": [0.8, 0.2], "hose": [0.5, 0.5]}
    >>> tables["wet"] = [[[1, 0], [0.2, 0.8]], [[0.1, 0.9], [0, 1]]]
    >>> lawn = BayesianNetwork.from_tables(tables, [("rain", "wet"), ("hose", "wet")])
    >>> lawn.query("rain", {"wet": 1}, as_dict=True)
    rain  probability
    0     0.6275
    1     0.3725
    >>> lawn.is_separated("rain", "hose")
    True
    >>> BayesianNetwork().fit(lawn.sample(5000, random_state=0)).edges_
    [('rain', 'wet'), ('hose', 'wet')]
    """

    _rules: ClassVar = {
        **dict.fromkeys(("edges", "required_edges", "forbidden_edges"), _EDGES_RULE),
        "criterion": params.one_of("bic", "aic", "mdl", "likelihood"),
        "parameter_cost": params.real(0) | params.NONE,
        "search": params.one_of("hill_climbing", "tree"),
        "max_parents": params.integer(0) | params.NONE,
        **dict.fromkeys(("tabu_length", "n_restarts"), params.integer(0)),
        **dict.fromkeys(("alpha", "equivalent_sample_size", "tol"), params.real(0)),
        "states": params.instance(Mapping, "a dict") | params.NONE,
        **dict.fromkeys(("max_iter", "n_init", "max_table_size"), params.integer(1)),
        "n_bins": params.integer(2),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "_names": Each("variables", Value(object)),
        "_states": Each("variables", Value(list)),
        "_parents": Each("variables", Each("parents", Value(int))),
        "_tables": Each("variables", Array("f", None)),
        # Empty for a variable that is not binned, and absent if none is.
        "_bin_edges": Maybe(Each("variables", Array("f", ("bins",)))),
        "n_iter_": Value(int),
    }
    _derived = (
        "edges_",
        "states_",
        "parents_",
        "tables_",
        "bin_edges_",
        "n_parameters_",
        "_model",
        "_full_inference",
    )
    edges: Any
    criterion: str
    parameter_cost: float | None
    search: str
    max_parents: int | None
    required_edges: Any
    forbidden_edges: Any
    tabu_length: int
    n_restarts: int
    alpha: float
    equivalent_sample_size: float
    states: Mapping[Any, Any] | None
    n_bins: int
    max_iter: int
    tol: float
    n_init: int
    random_state: Any
    verbose: int
    _names: list[Any]
    _states: list[list[Any]]
    _parents: list[list[int]]
    _tables: list[Floats]

    def __init__(
        self,
        edges: Any = None,
        *,
        criterion: str = "bic",
        parameter_cost: float | None = None,
        search: str = "hill_climbing",
        max_parents: int | None = None,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tabu_length: int = 100,
        n_restarts: int = 0,
        alpha: float = 0.0,
        equivalent_sample_size: float = 0.0,
        states: Any = None,
        n_bins: int = 5,
        max_iter: int = 200,
        tol: float = 1e-6,
        n_init: int = 1,
        max_table_size: int = 2**24,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @classmethod
    def from_tables(cls, tables: Mapping[Any, Any], edges: Any = (), states: Any = None) -> Self:
        """Return the network with these conditional probability tables, as if it had been fitted.

        Parameters
        ----------
        tables : dict
            Maps each variable to its table, which has an axis for each parent, in the order of the
            `edges`, and then its own.
        edges : list of (parent, child), default=()
            The directed acyclic graph.
        states : dict, default=None
            Maps variables to the lists of their states. The others have the states 0, 1, 2, ...

        Returns
        -------
        BayesianNetwork
            The network, ready for queries.
        """
        declared = dict(states or {})
        edges = check_edges(edges)
        arrays = {name: table_as_array(name, table) for name, table in tables.items()}
        if not arrays:
            raise ValueError("There are no tables.")
        for name in declared:
            if name not in arrays:
                raise ValueError(f"{name!r} has no table.")
        state_codes = [
            check_states(name, declared.get(name, table.shape[-1]))
            for name, table in arrays.items()
        ]
        model = NamedModel(index_of_each(arrays), state_codes, factors=[])
        parents = check_dag(model, edges)
        checked = [check_table(model, v, parents[v], t) for v, t in enumerate(arrays.values())]
        network = cls(edges, states={name: model.states_of(v) for v, name in enumerate(arrays)})
        network._set_state(model, len(arrays), _learning.LearnedNetwork(parents, checked, n_iter=0))
        network._derive()
        return network

    @fits
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the tables and, unless `edges` gives it, the graph.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            A column for each variable that is not hidden. An array's variables are named 0, 1, 2,
            ... Each distinct value is a state, except in continuous columns, which are binned. None
            and NaN are missing values.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight w counts as w rows, in the criterion too.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        columns = factorized(X)
        weight = check_sample_weight(sample_weight, count_rows(columns))
        model = _learning.find_variables(self, columns, weight)
        codes = encode_rows(model, columns)
        if weight is None:
            weight = np.ones(len(codes))
        elif not weight.all():
            codes = codes[weight > 0]
            weight = weight[weight > 0]
        self._set_state(model, len(columns), _learning.learn_network(self, model, codes, weight))
        _learning.warn_of_childless_hidden(self._names, len(columns), self._parents)
        return self

    def _set_state(
        self, model: NamedModel, n_columns: int, learned: _learning.LearnedNetwork
    ) -> None:
        """Store the fitted state. The variables after the first `n_columns` are hidden."""
        variables = range(len(model.state_codes))
        self._names = model.names
        self._states = [model.states_of(v) for v in variables]
        self._parents = learned.parents
        self._tables = learned.tables
        self.n_iter_ = learned.n_iter
        if model.bin_edges:
            self._bin_edges = [model.bin_edges.get(v, np.empty(0)) for v in variables]
        column_names = tuple(self._names[:n_columns])
        are_strings = all(isinstance(name, str) for name in column_names)
        self._adopt(Schema(n_columns, column_names if are_strings else None, {}))

    def _stored_variables(self) -> NamedModel:
        """Return the variables of the fitted state, without their factors."""
        bin_edges = getattr(self, "_bin_edges", ())
        return NamedModel(
            variable_index=index_of_each(self._names),
            state_codes=list(map(check_states, self._names, self._states)),
            factors=[],
            bin_edges={v: edges for v, edges in enumerate(bin_edges) if len(edges)},
        )

    def _verify(self) -> None:
        model = self._stored_variables()
        variables = set(range(len(self._names)))
        are_distinct_variables = all(len(variables & set(p)) == len(p) for p in self._parents)
        self._require(are_distinct_variables and dags.is_acyclic(self._parents), "edges_")
        self._require(len(model.variable_index) == len(variables) >= self.n_features_in_, "states_")
        for v, edges in model.bin_edges.items():
            is_increasing = bool((edges[1:] > edges[:-1]).all() and edges[-1] == np.inf)
            self._require(is_increasing and len(edges) == len(self._states[v]), "bin_edges_")
        for v, table in enumerate(self._tables):
            check_table(model, v, self._parents[v], table)

    def _derive(self) -> None:
        names = self._names
        self.states_ = dict(zip(names, map(list, self._states), strict=True))
        self.parents_ = {name: [names[u] for u in self._parents[v]] for v, name in enumerate(names)}
        self.edges_ = [(parent, child) for child in names for parent in self.parents_[child]]
        self.tables_ = dict(zip(names, map(frozen, self._tables), strict=True))
        self.n_parameters_ = sum(t.size - t.size // t.shape[-1] for t in self._tables)
        factors = as_factors(self._parents, self._tables)
        self._model = self._stored_variables()._replace(factors=factors)
        self.bin_edges_ = {names[v]: edges for v, edges in self._model.bin_edges.items()}
        self._full_inference = super()._inference(self._model)

    def _named_model(self) -> NamedModel:
        self._require_fitted()
        return self._model

    def _inference(
        self, model: NamedModel, relevant: Collection[int] | None = None
    ) -> VariableElimination:
        """Prune a large network to the ancestors of `relevant`, since the other tables sum to 1."""
        if self._full_inference.max_table_size != self.max_table_size:
            self._full_inference = super()._inference(model)
        if relevant is None or self._full_inference.is_small():
            return self._full_inference
        kept = dags.ancestral_set(self._parents, relevant)
        factors = [model.factors[v] for v in sorted(kept)]
        cardinalities = [n if v in kept else 1 for v, n in enumerate(model.cardinalities)]
        return VariableElimination(factors, cardinalities, self._full_inference.max_table_size)

    def _split_off_barren(
        self, model: NamedModel, observed: Collection[int]
    ) -> tuple[list[Factor], list[ConditionalTable]]:
        """A variable with no observed descendant follows its own table, whatever the treewidth."""
        kept = dags.ancestral_set(self._parents, observed)
        tables = in_topological_order(self._parents, self._tables)
        barren_tables = [table for table in tables if table.variable not in kept]
        return [model.factors[v] for v in sorted(kept)], barren_tables

    def _graph(self) -> tuple[NamedModel, list[list[int]]]:
        """Return the variables and their parents: as fitted or, before any fit, from `edges`."""
        if self.__sklearn_is_fitted__() or self.edges is None:
            return self._named_model(), self._parents
        endpoints = [name for edge in check_edges(self.edges) for name in edge]
        names = dict.fromkeys([*(self.states or ()), *endpoints])
        model = NamedModel(index_of_each(names), state_codes=[{} for _ in names], factors=[])
        return model, check_dag(model, self.edges)

    def moral_graph(self) -> list[tuple[Any, Any]]:
        """Return the moral graph's edges: the network's, and those between parents of one child."""
        model, parents = self._graph()
        graph = dags.moral_graph(parents, range(len(parents)))
        names = model.names
        return [(names[v], names[u]) for v in range(len(graph)) for u in sorted(graph[v]) if u > v]

    def markov_blanket(self, variables: Any) -> list[Any]:
        """Return some variables' parents, children, and children's other parents.

        Parameters
        ----------
        variables : name or list of names
            The variables whose blanket is wanted.
        """
        model, parents = self._graph()
        return model.neighbours(dags.moral_graph(parents, range(len(parents))), variables)

    def is_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Return whether two sets of variables are d-separated by the given ones.

        Parameters
        ----------
        first, second : name or list of names
            The two sets of variables.
        given : name or list of names, default=()
            The observed variables.
        """
        model, parents = self._graph()
        return dags.is_d_separated(parents, *map(model.indices_of, (first, second, given)))

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> dict[Any, np.ndarray]:
        """Draw independent samples by ancestral sampling.

        Parameters
        ----------
        n_samples : int, default=1
            The number of samples.
        random_state : int or RandomState, default=None
            The seed of the draws.

        Returns
        -------
        dict
            Maps each variable to an array of its states, of shape (n_samples,).
        """
        params.check_params("sample", SAMPLING_RULES, locals())
        model = self._named_model()
        seed = params.draw_seed(random_state)
        n_samples = int(n_samples)
        require_memory(16 * n_samples * len(self._names), f"Drawing {n_samples:,} samples")
        return model.decode_samples(sample_network(self._parents, self._tables, n_samples, seed))

    def _prepare_rows(self, X: Any, queried: Any = ()) -> tuple[Ints, VariableElimination]:
        """Return the codes of X, in which `queried` are missing, and the engine for those rows."""
        model = self._named_model()
        columns = factorized(X)
        if not isinstance(X, Mapping) and not hasattr(X, "columns"):
            if len(columns) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(columns)} features, but BayesianNetwork is expecting "
                    f"{self.n_features_in_} features as input."
                )
            columns = dict(zip(self._names, columns.values(), strict=False))
        for name in queried:
            columns[name] = [], np.full(count_rows(columns), -1)
        codes = encode_rows(model, columns)
        return codes, self._inference(model, [model.index_of(name) for name in columns])

    def score_samples(self, X: Any) -> Floats:
        """Return each row's log-likelihood, with missing values and absent columns summed out."""
        codes, inference = self._prepare_rows(X)
        return inference.infer_rows(codes, LOG_PARTITION, n_jobs=self.n_jobs).log_partition

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean log-likelihood.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The rows. A frame or a dict may have any of the variables, by name. Missing values and
            absent variables are summed out.
        y : None, default=None
            Ignored.
        """
        return float(self.score_samples(X).mean())

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion, −2·ln L + 2·n_parameters. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self.n_parameters_)

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion, −2·ln L + n_parameters·ln n, to minimise."""
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + self.n_parameters_ * np.log(len(scores)))

    def predict_proba(self, X: Any, variable: Any) -> Floats:
        """Return the probability of each of a variable's states, given each row's other values.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The rows. A frame or a dict may have any of the variables, by name. Missing values and
            absent variables are summed out.
        variable : name
            The variable to predict. If X has a column for it, that is ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_states)
            The columns are in the order of ``states_[variable]``.
        """
        codes, inference = self._prepare_rows(X, [variable])
        v = self._model.index_of(variable)
        result = inference.infer_rows(codes, MARGINALS, query_variable=v, n_jobs=self.n_jobs)
        row = result.log_partition.argmin()
        if result.log_partition[row] == -np.inf:
            evidence = {u: code for u, code in enumerate(codes[row].tolist()) if code >= 0}
            raise self._impossible_evidence_error(self._model, evidence, f" of row {row}")
        return result.marginals

    def predict(self, X: Any, variable: Any) -> np.ndarray:
        """Return a variable's most probable state, given each row's other values.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The rows. A frame or a dict may have any of the variables, by name. Missing values and
            absent variables are summed out.
        variable : name
            The variable to predict. If X has a column for it, that is ignored.
        """
        codes = self.predict_proba(X, variable).argmax(axis=1)
        return states_as_array(self.states_[variable])[codes]
