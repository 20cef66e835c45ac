"""Semi-naive classifiers in which the columns form a tree."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.folds import CV, splits
from fastml._base.state import Array, Each, Maybe
from fastml.naive_bayes._dependent import OneDependence
from fastml_kernels.data.contingency import Counter
from fastml_kernels.graphical.dags import is_acyclic
from fastml_kernels.naive_bayes import dependence, pairs
from fastml_kernels.naive_bayes.smoothing import USUAL_SIZE
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress

_COLUMN = params.integer(0) | params.instance(str, "a column's name")


class _Tree(OneDependence):
    """Each column has at most one parent."""

    _state: ClassVar = {
        **OneDependence._state,
        "_parents": Array("i", ("columns",)),
        "pair_count_": Each("columns", Array("f", ("classes", "parent's codes", "codes"))),
        # Each column's counts in all the rows, if some rows have no value for a parent.
        "_singles": Maybe(Each("columns", Array("f", ("classes", "codes")))),
    }
    _derived: ClassVar[tuple[str, ...]] = (*OneDependence._derived, "edges_")
    _parents: Ints
    pair_count_: list[Floats]
    _singles: list[Floats]

    def _place(self, column: Any, name: str) -> int:
        keys = range(self.n_features_in_) if isinstance(column, Integral) else self._schema.names
        if column not in (keys or ()):
            raise ValueError(f"{name} is {column!r}, which is not a column of X.")
        return list(keys or ()).index(column)

    def _count_along(self, counter: Counter, parents: Ints) -> None:
        self._parents, self.pair_count_ = parents, pairs.tree_counts(counter, parents)
        if counter.has_missing[parents[parents >= 0]].any():
            self._singles = [counter.table([len(parents), j]) for j in range(len(parents))]

    def _verify(self) -> None:
        super()._verify()
        parents, sizes = self._parents, self._coding().sizes
        is_legal = parents.min() == -1 and parents.max() < len(parents)
        self._require(is_legal and is_acyclic([[i] * (i >= 0) for i in parents.tolist()]), "edges_")
        shapes = np.column_stack([np.append(sizes, 1)[parents], sizes]).tolist()
        self._require([list(own.shape[1:]) for own in self.pair_count_] == shapes, "pair_count_")
        if hasattr(self, "_singles"):
            self._require([own.shape[1] for own in self._singles] == sizes.tolist(), "pair_count_")

    def _derive(self) -> None:
        keys = self._schema.keys
        self.categories_ = self._schema.named_categories
        self.edges_ = [(keys[i], keys[j]) for j, i in enumerate(self._parents) if i >= 0]
        singles = getattr(self, "_singles", None) or [own.sum(axis=1) for own in self.pair_count_]
        counts = self.class_count_, self.pair_count_, singles
        self._model = dependence.Tree(self._coding(), *counts, self._parents, self._alpha)


class SPODE(_Tree):
    """The super-parent one-dependent estimator: P(class, xᵢ)·Π P(xⱼ | class, xᵢ), for one column i.

    A missing value or an unseen category is summed out.

    Parameters
    ----------
    super_parent : int or str, default=None
        Its number or name. By default, the column that is most accurate in cross-validation.
        One that is mostly missing, or spread over more than 20 categories, must also
        clearly beat naive Bayes.
    cv : int, splitter or splits, default=5
        The number of stratified folds for that choice, or other folds.
    alpha : float, default=1.0
        Added to each count. 1 is Laplace's correction, and 0 is maximum likelihood.
    n_bins : int, default=10
        The most bins of a numeric column.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The category columns, by name, number or flag. By default, those of text or categories.
    random_state : int or RandomState, default=None
        Deals the folds.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    super_parent_ : int or str
    cv_scores_ : ndarray of shape (n_features,)
        Each candidate's accuracy, if the super-parent was not given.
    edges_ : list of (parent, child)
    classes_, class_count_ : ndarray of shape (n_classes,)
    categories_ : dict
        Each category column's values, by its name or number.
    bin_edges_ : list of ndarray
        The upper ends of each numeric column's bins.
    pair_count_ : list of ndarray of shape (n_classes, n_values of the parent or 1, n_values)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import SPODE
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> SPODE(super_parent=0).fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    _rules: ClassVar = {
        "super_parent": _COLUMN | params.NONE,
        "cv": CV,
        "random_state": params.RANDOM_STATE,
        **_Tree._rules,
    }
    _state: ClassVar = {**_Tree._state, "cv_scores_": Maybe(Array("f", ("columns",)))}
    _derived = (*_Tree._derived, "super_parent_")
    super_parent: Any
    cv: Any
    random_state: Any

    def __init__(
        self,
        super_parent: int | str | None = None,
        *,
        cv: Any = 5,
        alpha: float = 1.0,
        n_bins: int = 10,
        categorical_features: Any = "from_dtype",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _folds(self, codes: Ints, weights: Floats) -> list[Ints]:
        """Return the test rows of each split. Each is counted once, and serves the others."""
        y, seed, folds = codes[:, -1], params.draw_seed(self.random_state), []
        if isinstance(self.cv, Integral) and (n := np.count_nonzero(weights)) < int(self.cv):
            raise ValueError(f"{self.cv} folds need as many rows, but there are {n} sample(s).")
        n_used = set()
        for train, test in splits(self.cv, codes, y, weights, y, seed):
            folds.append(np.sort(test))
            n_used.add(len(train) + len(test))
        n_held = np.bincount(np.concatenate([np.empty(0, int), *folds]))
        if len(folds) < 2 or n_held.max(initial=0) > 1 or n_used != {sum(map(len, folds))}:
            raise ValueError("cv must test each row once, and train on the rest, as KFold does.")
        return folds

    def _choose(self, codes: Ints, weights: Floats | None) -> int:
        if self.super_parent is not None:
            return self._place(self.super_parent, "super_parent")
        weights = np.ones(len(codes)) if weights is None else weights
        folds = self._folds(codes, weights)
        data = self._coding(), codes, len(self.classes_), weights, folds
        with progress("Choosing the super-parent", len(folds), self.verbose, "fold") as advance:
            self.cv_scores_, best = dependence.judge_hubs(*data, self._alpha, self.n_jobs, advance)
        return best

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        hub = self._choose(codes, weights)
        with progress("SPODE", 1, self.verbose, "pass") as advance:
            parents = np.where(np.arange(self.n_features_in_) == hub, -1, hub)
            self._count_along(Counter(codes, sizes, weights, self.n_jobs), parents)
            advance(1)

    def _derive(self) -> None:
        super()._derive()
        self.super_parent_ = self._schema.keys[int(self._parents.argmin())]


class TAN(_Tree):
    """Tree-augmented naive Bayes: columns depend on each other along a maximum spanning tree.

    An edge weighs I(xᵢ; xⱼ | class). Missing values and many categories inflate that, so such an
    edge pays for its further parameters, and is left out if it cannot. A missing value or an unseen
    category is summed out.

    Parameters
    ----------
    root : int or str, default=0
        The number or name of the column that the edges point away from.
    alpha : float, default=1.0
        Added to each count. 1 is Laplace's correction, and 0 is maximum likelihood.
    n_bins : int, default=10
        The most bins of a numeric column.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The category columns, by name, number or flag. By default, those of text or categories.
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    edges_ : list of (parent, child)
    mutual_information_ : ndarray of shape (n_features, n_features)
        Of each pair given the class, in nats.
    classes_, class_count_ : ndarray of shape (n_classes,)
    categories_ : dict
        Each category column's values, by its name or number.
    bin_edges_ : list of ndarray
        The upper ends of each numeric column's bins.
    pair_count_ : list of ndarray of shape (n_classes, n_values of the parent or 1, n_values)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import TAN
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = TAN().fit(X, y)
    >>> model.edges_, model.predict(X).tolist()
    ([(0, 1)], [0, 1, 1, 0])
    """

    _rules: ClassVar = {"root": _COLUMN, **_Tree._rules}
    _state: ClassVar = {**_Tree._state, "mutual_information_": Array("f", ("columns", "columns"))}
    root: Any

    def __init__(
        self,
        root: int | str = 0,
        *,
        alpha: float = 1.0,
        n_bins: int = 10,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        root, counter = self._place(self.root, "root"), Counter(codes, sizes, weights, self.n_jobs)
        with progress("TAN", self.n_features_in_, self.verbose, "column") as advance:
            found = pairs.mutual_information(counter, self.n_jobs, advance)
        self.mutual_information_ = found.information
        edge_weights = pairs.edge_weights(found, counter, max(USUAL_SIZE, int(self.n_bins)))
        self._count_along(counter, pairs.spanning_forest(edge_weights, root))
