"""The semi-naive classifier that averages over all super-parents."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Value
from fastml.naive_bayes._dependent import OneDependence
from fastml_kernels.bayes import dependence
from fastml_kernels.bayes.counts import Counter
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress


class AODE(OneDependence):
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

    _rules: ClassVar = {"min_parent_count": params.real(0), **OneDependence._rules}
    _state: ClassVar = {
        **OneDependence._state,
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
        self.categories_ = self._schema.named_categories
        counts = self.class_count_, self.pair_count_
        self._model = dependence.Average(self._coding(), *counts, self._alpha, self._least)
