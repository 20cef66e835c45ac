"""The semi-naive classifier that averages over all super-parents."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Each, Maybe, Value
from fastml.naive_bayes._dependent import OneDependence
from fastml_kernels.data.contingency import Counter
from fastml_kernels.naive_bayes import dependence, pairs
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress

# `pair_count_` holds each column against itself. It is kept while that takes so many entries.
MAX_WASTED_ENTRIES = 2**20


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
        Where the values of all the columns lie end to end. It is absent if the squares of the
        columns' numbers of values add up to more than 2**20.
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
        "pair_count_": Maybe(Array("f", ("classes", "codes", "codes"))),
        "_blocks": Maybe(Each("columns", Array("f", ("classes", "parent's codes", "others")))),
        "_least": Value(float),
    }
    min_parent_count: float
    pair_count_: Floats
    _blocks: list[Floats]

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
        pairs.require_blocks(sizes[:-1], sizes[-1], 4)
        counter, self._least = Counter(codes, sizes, weights), float(self.min_parent_count)
        with progress("AODE", self.n_features_in_, self.verbose, "column") as advance:
            blocks = pairs.all_blocks(counter, self.n_jobs, advance)
        if (sizes[:-1] ** 2).sum() <= MAX_WASTED_ENTRIES:
            self.pair_count_ = pairs.square_of(blocks)
        else:
            self._blocks = blocks

    def _verify(self) -> None:
        super()._verify()
        sizes = self._coding().sizes
        self._require(hasattr(self, "pair_count_") != hasattr(self, "_blocks"), "pair_count_")
        if hasattr(self, "pair_count_"):
            self._require(self.pair_count_.shape[1] == sizes.sum(), "pair_count_")
        else:
            shapes = [(size, sizes.sum() - size + 1) for size in sizes]
            self._require([block.shape[1:] for block in self._blocks] == shapes, "pair_count_")

    def _derive(self) -> None:
        self.categories_, coding = self._schema.named_categories, self._coding()
        is_square = hasattr(self, "pair_count_")
        blocks = pairs.blocks_of(self.pair_count_, coding.sizes) if is_square else self._blocks
        self._model = dependence.Average(
            coding, self.class_count_, blocks, self._alpha, self._least
        )
