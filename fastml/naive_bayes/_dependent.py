"""Semi-naive classifiers: each column depends on the class and on one other column."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_dense, check_not_infinite, check_weights
from fastml._base.classes import one_output
from fastml._base.estimator import fits, keep_params
from fastml._base.folds import dealt
from fastml._base.state import Array, Each, Maybe, Value
from fastml.naive_bayes._bayes import BayesClassifier
from fastml_kernels.bayes import dependence
from fastml_kernels.bayes.codes import Coding, all_codes, coding_of, learn_edges
from fastml_kernels.bayes.counts import Counter
from fastml_kernels.graphical.dags import is_acyclic
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, progress

_COLUMN = params.integer(0) | params.instance(str, "a column's name")


class _OneDependence(BayesClassifier):
    """Numeric columns are cut into bins of about equal weight, and then all is counting."""

    _rules: ClassVar = {
        "alpha": params.real(0),
        "n_bins": params.integer(2),
        "categorical_features": params.CATEGORY_COLUMNS,
        **BayesClassifier._rules,
    }
    _state: ClassVar = {
        **BayesClassifier._state,
        "bin_edges_": Each("columns", Array("f", ("bins",))),
        "_alpha": Value(float),
    }
    _derived: ClassVar[tuple[str, ...]] = ("categories_", "_model")
    alpha: float
    n_bins: int
    categorical_features: Any
    bin_edges_: list[Floats]
    _model: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_rows(self, X: Matrix) -> None:
        check_dense(X, type(self).__name__)
        check_not_infinite(X, self._schema, self.n_jobs)

    def _coding(self) -> Coding:
        known = self._schema.n_categories
        sizes = [max(1, known.get(j, len(edges))) for j, edges in enumerate(self.bin_edges_)]
        return coding_of(range(len(sizes)), np.array(sizes), self.bin_edges_)

    def _verify(self) -> None:
        are_binned = [len(edges) > 0 for edges in self.bin_edges_]
        expected = [j not in self._schema.categories for j in range(self.n_features_in_)]
        self._require(are_binned == expected, "bin_edges_")

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        """Learn from codes whose last column is the class."""
        raise NotImplementedError

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Bin the numeric columns, and count."""
        self._check_rows(rows := self._learn_columns(X, self.categorical_features))
        self.classes_, labels = one_output(y, len(rows), type(self).__name__)
        weights, known = check_weights(sample_weight, len(rows)), self._schema.n_categories
        self.class_count_ = np.bincount(labels, weights).astype(float)
        self.bin_edges_ = learn_edges(rows, weights, known, int(self.n_bins), self.n_jobs)
        self._alpha, coding = float(self.alpha), self._coding()
        codes = all_codes(coding, rows, labels, self.n_jobs)
        self._count(codes, np.append(coding.sizes, len(self.classes_)), weights)
        return self

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        return Mixture(self._model.prior, self._model)


class _Tree(_OneDependence):
    """Each column has one parent, but for the root."""

    _state: ClassVar = {
        **_OneDependence._state,
        "_parents": Array("i", ("columns",)),
        "pair_count_": Each("columns", Array("f", ("classes", "parent's codes", "codes"))),
    }
    _derived: ClassVar[tuple[str, ...]] = (*_OneDependence._derived, "edges_")
    _parents: Ints
    pair_count_: list[Floats]

    def _place(self, column: Any, name: str) -> int:
        keys = range(self.n_features_in_) if isinstance(column, Integral) else self._schema.names
        if column not in (keys or ()):
            raise ValueError(f"{name} is {column!r}, which is not a column of X.")
        return list(keys or ()).index(column)

    def _verify(self) -> None:
        super()._verify()
        parents, sizes = self._parents, self._coding().sizes
        is_legal = parents.min() == -1 and parents.max() < len(parents)
        self._require(is_legal and is_acyclic([[i] * (i >= 0) for i in parents.tolist()]), "edges_")
        shapes = np.column_stack([np.append(sizes, 1)[parents], sizes]).tolist()
        self._require([list(own.shape[1:]) for own in self.pair_count_] == shapes, "pair_count_")

    def _derive(self) -> None:
        keys = self._schema.keys
        self.categories_ = self._schema.named_categories
        self.edges_ = [(keys[i], keys[j]) for j, i in enumerate(self._parents) if i >= 0]
        counts = self.class_count_, self.pair_count_
        self._model = dependence.Tree(self._coding(), *counts, self._parents, self._alpha)


class SPODE(_Tree):
    """The super-parent one-dependent estimator: P(class, xᵢ)·Π P(xⱼ | class, xᵢ), for one column i.

    A missing value or an unseen category is summed out.

    Parameters
    ----------
    super_parent : int or str, default=None
        Its number or name. By default, the column that is most accurate in cross-validation.
    n_folds : int, default=5
        The number of stratified folds for that choice.
    alpha : float, default=1.0
        Added to each count. 1 is Laplace's correction, and 0 is maximum likelihood.
    n_bins : int, default=10
        The most bins of a numeric column.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The category columns, by name, number or flag. By default, those of text or categories.
    random_state : int or RandomState, default=0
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
        "n_folds": params.integer(2),
        "random_state": params.RANDOM_STATE,
        **_Tree._rules,
    }
    _state: ClassVar = {**_Tree._state, "cv_scores_": Maybe(Array("f", ("columns",)))}
    _derived = (*_Tree._derived, "super_parent_")
    super_parent: Any
    n_folds: int
    random_state: Any

    def __init__(
        self,
        super_parent: int | str | None = None,
        *,
        n_folds: int = 5,
        alpha: float = 1.0,
        n_bins: int = 10,
        categorical_features: Any = "from_dtype",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _choose(self, codes: Ints, weights: Floats | None, advance: Advance) -> int:
        if self.super_parent is not None:
            return self._place(self.super_parent, "super_parent")
        weights = np.ones(len(codes)) if weights is None else weights
        rows = dealt(weights, codes[:, -1], params.draw_seed(self.random_state))
        if len(rows) < self.n_folds:
            raise ValueError(
                f"{self.n_folds} folds need as many rows, but there are {len(rows)} sample(s)."
            )
        folds = [np.sort(rows[fold :: self.n_folds]) for fold in range(self.n_folds)]
        data = self._coding(), codes, len(self.classes_), weights, folds
        self.cv_scores_ = dependence.judge_hubs(*data, self._alpha, self.n_jobs, advance)
        return int(self.cv_scores_.argmax())

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        n_passes = 1 + self.n_folds * (self.super_parent is None)
        with progress("SPODE", n_passes, self.verbose, "pass") as advance:
            hub = self._choose(codes, weights, advance)
            self._parents = np.where(np.arange(self.n_features_in_) == hub, -1, hub)
            counter = Counter(codes, sizes, weights, self.n_jobs)
            self.pair_count_ = dependence.tree_counts(counter, self._parents.tolist())
            advance(1)

    def _derive(self) -> None:
        super()._derive()
        self.super_parent_ = self._schema.keys[int(self._parents.argmin())]


class TAN(_Tree):
    """Tree-augmented naive Bayes: columns depend on each other along a maximum spanning tree.

    An edge weighs I(xᵢ; xⱼ | class). A missing value or an unseen category is summed out.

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
            self.mutual_information_ = dependence.mutual_information(counter, self.n_jobs, advance)
        self._parents = dependence.spanning_tree(self.mutual_information_, root)
        self.pair_count_ = dependence.tree_counts(counter, self._parents.tolist())


class AODE(_OneDependence):
    """The averaged one-dependent estimator: the mean of the SPODEs of all well-supported values.

    A missing value or an unseen category drops out. A row with no super-parent gets naive Bayes.

    Parameters
    ----------
    min_parent_count : float, default=1
        A value is a super-parent if rows of at least this weight have it.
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
    classes_, class_count_ : ndarray of shape (n_classes,)
    categories_ : dict
        Each category column's values, by its name or number.
    bin_edges_ : list of ndarray
        The upper ends of each numeric column's bins.
    pair_count_ : ndarray of shape (n_classes, n_values, n_values)
        Where the values of all the columns lie end to end.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.naive_bayes import AODE
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> AODE().fit(X, y).predict_proba([[0, 1]]).round(2).tolist()
    [[0.33, 0.67]]
    """

    _rules: ClassVar = {"min_parent_count": params.real(0), **_OneDependence._rules}
    _state: ClassVar = {
        **_OneDependence._state,
        "pair_count_": Array("f", ("classes", "codes", "codes")),
        "_least": Value(float),
    }
    min_parent_count: float
    pair_count_: Floats

    def __init__(
        self,
        min_parent_count: float = 1,
        *,
        alpha: float = 1.0,
        n_bins: int = 10,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _count(self, codes: Ints, sizes: Ints, weights: Floats | None) -> None:
        dependence.require_pairs(sizes[:-1], sizes[-1], 3)
        counter, self._least = Counter(codes, sizes, weights), float(self.min_parent_count)
        with progress("AODE", self.n_features_in_, self.verbose, "column") as advance:
            self.pair_count_ = dependence.all_pairs(counter, self.n_jobs, advance)

    def _verify(self) -> None:
        super()._verify()
        self._require(self.pair_count_.shape[1] == self._coding().sizes.sum(), "pair_count_")

    def _derive(self) -> None:
        self.categories_, counts = (
            self._schema.named_categories,
            (self.class_count_, self.pair_count_),
        )
        self._model = dependence.Average(self._coding(), *counts, self._alpha, self._least)
