"""SPODE and TAN: semi-naive classifiers in which the features form a tree."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.folds import CV, splits
from fastml._base.state import Array, Each, Maybe
from fastml.naive_bayes._one_dependence import OneDependence
from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.graphical.dags import is_acyclic
from fastml_kernels.naive_bayes import chow_liu, pairs
from fastml_kernels.naive_bayes.lookup import NO_PARENT
from fastml_kernels.naive_bayes.one_dependence import TreeAugmentedModel
from fastml_kernels.naive_bayes.smoothing import TYPICAL_CARDINALITY
from fastml_kernels.naive_bayes.super_parent import choose_super_parent
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress

_COLUMN = params.integer(0) | params.instance(str, "a column's name")


class _TreeAugmented(OneDependence):
    """Each feature has at most one parent, besides the class."""

    _state: ClassVar = {
        **OneDependence._state,
        "_parents": Array("i", ("columns",)),
        "pair_count_": Each("columns", Array("f", ("classes", "parent's codes", "codes"))),
        # Each feature's marginal counts, if a parent is missing in some rows.
        "_marginal_counts": Maybe(Each("columns", Array("f", ("classes", "codes")))),
    }
    _derived: ClassVar[tuple[str, ...]] = (*OneDependence._derived, "edges_")
    _parents: Ints
    pair_count_: list[Floats]
    _marginal_counts: list[Floats]

    def _feature_index(self, column: Any, parameter: str) -> int:
        """Return the index of the column that a parameter names or numbers."""
        if isinstance(column, Integral):
            keys: list[Any] = list(range(self.n_features_in_))
        else:
            keys = list(self._schema.names or ())
        if column not in keys:
            raise ValueError(f"{parameter} is {column!r}, which is not a column of X.")
        return keys.index(column)

    def _count_edges(self, counter: ContingencyCounter, parents: Ints) -> None:
        self._parents = parents
        self.pair_count_ = pairs.count_tree_edges(counter, parents)
        if counter.has_missing[parents[parents != NO_PARENT]].any():
            n_features = class_column = len(parents)
            self._marginal_counts = [counter.table([class_column, j]) for j in range(n_features)]

    def _verify(self) -> None:
        super()._verify()
        parents = self._parents
        cardinalities = self._encoding().cardinalities
        is_in_range = parents.min() == NO_PARENT and parents.max() < len(parents)
        parent_lists = [[] if i == NO_PARENT else [i] for i in parents.tolist()]
        self._require(is_in_range and is_acyclic(parent_lists), "edges_")
        parent_cardinalities = np.where(parents == NO_PARENT, 1, cardinalities[parents])
        shapes = list(zip(parent_cardinalities.tolist(), cardinalities.tolist(), strict=True))
        self._require([counts.shape[1:] for counts in self.pair_count_] == shapes, "pair_count_")
        if hasattr(self, "_marginal_counts"):
            widths = [counts.shape[1] for counts in self._marginal_counts]
            self._require(widths == cardinalities.tolist(), "pair_count_")

    def _derive(self) -> None:
        keys = self._schema.keys
        self.categories_ = self._schema.named_categories
        self.edges_ = [(keys[i], keys[j]) for j, i in enumerate(self._parents) if i != NO_PARENT]
        if hasattr(self, "_marginal_counts"):
            marginal_counts = self._marginal_counts
        else:
            marginal_counts = [counts.sum(axis=1) for counts in self.pair_count_]
        self._model = TreeAugmentedModel(
            self._encoding(),
            class_count=self.class_count_,
            pair_counts=self.pair_count_,
            marginal_counts=marginal_counts,
            parents=self._parents,
            alpha=self._alpha,
        )


class SPODE(_TreeAugmented):
    """The super-parent one-dependence estimator: P(class, xᵢ)·Π P(xⱼ | class, xᵢ), for one i.

    A missing value or an unseen category is summed out.

    Parameters
    ----------
    super_parent : int or str, default=None
        The index or name of the feature that all others depend on. None takes the one that is most
        accurate in cross-validation. One that is mostly missing, or spread over more than 20
        categories, must also clearly beat naive Bayes.
    cv : int, splitter or splits, default=5
        The number of stratified folds for that choice, or other folds.
    alpha : float, default=1.0
        Added to each count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    n_bins : int, default=10
        The maximum number of bins of a numeric feature.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The categorical features, by name, index or mask. By default, those of text or categories.
    random_state : int or RandomState, default=None
        Shuffles the rows into folds.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    super_parent_ : int or str
        The name or index of the super-parent.
    cv_scores_ : ndarray of shape (n_features,)
        Each candidate's accuracy, if the super-parent was not given.
    edges_ : list of (parent, child)
        The dependences between features, by name or index.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The number of training samples in each class, or their total weight.
    categories_ : dict
        Each categorical feature's categories, by its name or index.
    bin_edges_ : list of ndarray
        The upper edges of each numeric feature's bins.
    pair_count_ : list of ndarray of shape (n_classes, n_parent_values, n_values)
        Each feature's counts, beside the values of its parent. Without a parent, n_parent_values is
        1.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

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
        **_TreeAugmented._rules,
    }
    _state: ClassVar = {**_TreeAugmented._state, "cv_scores_": Maybe(Array("f", ("columns",)))}
    _derived = (*_TreeAugmented._derived, "super_parent_")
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

    def _test_folds(self, codes: Ints, sample_weight: Floats) -> list[Ints]:
        """Return the test rows of each split, whose training rows must be the other folds."""
        y = codes[:, -1]
        seed = params.draw_seed(self.random_state)
        n_samples = np.count_nonzero(sample_weight)
        if isinstance(self.cv, Integral) and n_samples < int(self.cv):
            raise ValueError(
                f"{self.cv} folds need as many rows, but there are {n_samples} sample(s)."
            )
        folds = []
        split_sizes = set()
        for train, test in splits(self.cv, codes, y, sample_weight, y, seed):
            folds.append(np.sort(test))
            split_sizes.add(len(train) + len(test))
        times_tested = np.bincount(np.concatenate([np.empty(0, int), *folds]))
        is_partition = times_tested.max(initial=0) <= 1 and split_sizes == {sum(map(len, folds))}
        if len(folds) < 2 or not is_partition:
            raise ValueError("cv must test each row once, and train on the rest, as KFold does.")
        return folds

    def _choose_super_parent(self, codes: Ints, sample_weight: Floats | None) -> int:
        if self.super_parent is not None:
            return self._feature_index(self.super_parent, "super_parent")
        if sample_weight is None:
            sample_weight = np.ones(len(codes))
        folds = self._test_folds(codes, sample_weight)
        with progress("Choosing the super-parent", len(folds), self.verbose, "fold") as advance:
            choice = choose_super_parent(
                self._encoding(),
                codes,
                n_classes=len(self.classes_),
                sample_weight=sample_weight,
                folds=folds,
                alpha=self._alpha,
                n_jobs=self.n_jobs,
                advance=advance,
            )
        self.cv_scores_ = choice.accuracies
        return choice.best

    def _count(self, codes: Ints, cardinalities: Ints, sample_weight: Floats | None) -> None:
        super_parent = self._choose_super_parent(codes, sample_weight)
        parents = np.full(self.n_features_in_, super_parent)
        parents[super_parent] = NO_PARENT
        with progress("SPODE", 1, self.verbose, "pass") as advance:
            counter = ContingencyCounter(codes, cardinalities, sample_weight, self.n_jobs)
            self._count_edges(counter, parents)
            advance(1)

    def _derive(self) -> None:
        super()._derive()
        self.super_parent_ = self._schema.keys[int(self._parents.argmin())]


class TAN(_TreeAugmented):
    """Tree-augmented naive Bayes: features depend on each other along a maximum spanning tree.

    An edge's weight is the conditional mutual information I(xᵢ; xⱼ | class). Missing values and
    many categories inflate that, so such an edge has a penalty for its excess parameters, and is
    left out if that exceeds its weight. A missing value or an unseen category is summed out.

    Parameters
    ----------
    root : int or str, default=0
        The index or name of the feature that the edges point away from.
    alpha : float, default=1.0
        Added to each count. 1 is Laplace smoothing, and 0 is maximum likelihood.
    n_bins : int, default=10
        The maximum number of bins of a numeric feature.
    categorical_features : "from_dtype", "all", list or None, default="from_dtype"
        The categorical features, by name, index or mask. By default, those of text or categories.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    edges_ : list of (parent, child)
        The dependences between features, by name or index.
    mutual_information_ : ndarray of shape (n_features, n_features)
        The mutual information of each pair of features given the class, in nats.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The number of training samples in each class, or their total weight.
    categories_ : dict
        Each categorical feature's categories, by its name or index.
    bin_edges_ : list of ndarray
        The upper edges of each numeric feature's bins.
    pair_count_ : list of ndarray of shape (n_classes, n_parent_values, n_values)
        Each feature's counts, beside the values of its parent. Without a parent, n_parent_values is
        1.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import TAN
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = TAN().fit(X, y)
    >>> model.edges_, model.predict(X).tolist()
    ([(0, 1)], [0, 1, 1, 0])
    """

    _rules: ClassVar = {"root": _COLUMN, **_TreeAugmented._rules}
    _state: ClassVar = {
        **_TreeAugmented._state,
        "mutual_information_": Array("f", ("columns", "columns")),
    }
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

    def _count(self, codes: Ints, cardinalities: Ints, sample_weight: Floats | None) -> None:
        root = self._feature_index(self.root, "root")
        counter = ContingencyCounter(codes, cardinalities, sample_weight, self.n_jobs)
        with progress("TAN", self.n_features_in_, self.verbose, "feature") as advance:
            information = chow_liu.conditional_mutual_information(counter, self.n_jobs, advance)
        self.mutual_information_ = information.mutual_information
        typical_cardinality = max(TYPICAL_CARDINALITY, int(self.n_bins))
        edge_weights = chow_liu.penalised_edge_weights(information, counter, typical_cardinality)
        self._count_edges(counter, chow_liu.maximum_spanning_forest(edge_weights, root))
