"""AODE, the semi-naive classifier that averages over all super-parents."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Each, Maybe, Value
from fastml.naive_bayes._one_dependence import OneDependence
from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.naive_bayes import pairs
from fastml_kernels.naive_bayes.one_dependence import AveragedModel
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress

# `pair_count_` holds each feature against itself too. It is kept only if that wastes at most so
# many entries for each class.
MAX_WASTED_ENTRIES = 2**20


class AODE(OneDependence):
    """The averaged one-dependence estimator: the mean of the SPODEs of all well-supported values.

    A missing value or an unseen category drops out. A row with no super-parent gets naive Bayes.

    Parameters
    ----------
    min_parent_count : float, default=1
        A value is a super-parent if rows of at least this weight have it.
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
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        The number of training samples in each class, or their total weight.
    categories_ : dict
        Each categorical feature's categories, by its name or index.
    bin_edges_ : list of ndarray
        The upper edges of each numeric feature's bins.
    pair_count_ : ndarray of shape (n_classes, n_values, n_values)
        The count of each pair of values, with the values of all the features end to end. It is
        absent if the squares of the features' numbers of values add up to more than 2²⁰.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.naive_bayes import AODE
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> AODE().fit(X, y).predict_proba([[0, 1]]).round(2).tolist()
    [[0.33, 0.67]]
    """

    _rules: ClassVar = {"min_parent_count": params.real(0), **OneDependence._rules}
    _state: ClassVar = {
        **OneDependence._state,
        "pair_count_": Maybe(Array("f", ("classes", "codes", "codes"))),
        "_blocks": Maybe(Each("columns", Array("f", ("classes", "parent's codes", "others")))),
        "_min_parent_count": Value(float),
    }
    min_parent_count: float
    pair_count_: Floats
    _blocks: list[Floats]  # the parent tables, in place of `pair_count_`
    _min_parent_count: float  # `min_parent_count`, as it was when fitted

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

    def _count(self, codes: Ints, cardinalities: Ints, sample_weight: Floats | None) -> None:
        feature_cardinalities = cardinalities[:-1]
        pairs.require_memory_for_pairs(feature_cardinalities, len(self.classes_), n_copies=4)
        self._min_parent_count = float(self.min_parent_count)
        counter = ContingencyCounter(codes, cardinalities, sample_weight, self.n_jobs)
        with progress("AODE", self.n_features_in_, self.verbose, "feature") as advance:
            parent_tables = pairs.count_parent_tables(counter, self.n_jobs, advance)
        if (feature_cardinalities**2).sum() <= MAX_WASTED_ENTRIES:
            self.pair_count_ = pairs.join_parent_tables(parent_tables)
        else:
            self._blocks = parent_tables

    def _verify(self) -> None:
        super()._verify()
        cardinalities = self._encoding().cardinalities
        n_values = cardinalities.sum()
        self._require(hasattr(self, "pair_count_") != hasattr(self, "_blocks"), "pair_count_")
        if hasattr(self, "pair_count_"):
            self._require(self.pair_count_.shape[1] == n_values, "pair_count_")
        else:
            shapes = [(n, n_values - n + 1) for n in cardinalities]
            self._require([table.shape[1:] for table in self._blocks] == shapes, "pair_count_")

    def _derive(self) -> None:
        self.categories_ = self._schema.named_categories
        encoding = self._encoding()
        if hasattr(self, "pair_count_"):
            parent_tables = pairs.split_pair_count(self.pair_count_, encoding.cardinalities)
        else:
            parent_tables = self._blocks
        self._model = AveragedModel(
            encoding,
            self.class_count_,
            parent_tables,
            self._alpha,
            min_parent_count=self._min_parent_count,
        )
