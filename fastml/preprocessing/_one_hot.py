"""One-hot encoding."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils import check_array

from fastml._base import params
from fastml._base.categories import UNSEEN, native
from fastml._base.columns import Coded, Columns, OneHot
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Maybe
from fastml._warnings import warn
from fastml.preprocessing._encoder import GroupingEncoder, ValueCounts, decoded_rows, has_unknown
from fastml.preprocessing._vocabulary import Vocabulary
from fastml_kernels.runtime.arrays import Ints, Matrix

NOWHERE = -1  # the place of a category that has no column, and the group that none drops
_AS_INFREQUENT = ("infrequent_if_exist", "warn")


def _largest_and_empty(block: Matrix) -> tuple[Ints, Ints]:
    """Return the column of each row's largest value, and whether the row adds up to zero."""
    if sparse.issparse(block):
        counts = np.diff(block.indptr)
        if counts.max() <= 1 and (block.data > 0).all():  # SciPy's argmax loops in Python
            largest = np.zeros(len(counts), np.intp)
            largest[counts > 0] = block.indices
            return largest, counts == 0
    return block.argmax(axis=1), block.sum(axis=1) == 0


class OneHotEncoder(GroupingEncoder):
    """Encode each column of categories as one indicator column for each category.

    A column may hold text, numbers or dates. Missing values are categories too: None is one, and
    NaN, NaT and pandas' NA are another.

    Parameters
    ----------
    categories : "auto" or list of array-like, default="auto"
        Each column's categories, in the order of its indicators. Numbers must be sorted, and NaN
        must come last. "auto" takes the sorted values of the training data.
    drop : {"first", "if_binary"}, array-like of shape (n_features,) or None, default=None
        The category of each column that gets no indicator, so that the others are not collinear.
        "if_binary" drops the first only where there are two.
    sparse_output : bool, default=True
        Whether `transform` returns a CSR matrix, and not an array.
    dtype : dtype, default=numpy.float64
        The type of the output.
    handle_unknown : {"error", "ignore", "infrequent_if_exist", "warn"}, default="error"
        What a value that is in no category gets: an error; zeros; the indicator of the infrequent
        categories if the column has any, and else zeros; or that with a warning. With `drop`,
        zeros also stand for the dropped category, so an unknown value always warns.
    min_frequency : int, float or None, default=None
        A category with fewer rows, or a smaller fraction of them, is infrequent. A column's
        infrequent categories share one indicator, its last.
    max_categories : int or None, default=None
        The most indicators of a column, with the infrequent one and before `drop`. The rarest
        categories become infrequent.
    feature_name_combiner : "concat" or callable, default="concat"
        Makes an indicator's name from its column's name and its category. "concat" joins them with
        an underscore.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores.
    verbose : int, default=0
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    categories_ : list of ndarray
        Each column's categories, with the dropped and the infrequent ones.
    drop_idx_ : ndarray of shape (n_features,) or None
        The position in `categories_` of each column's dropped category, or None where none is.
    infrequent_categories_ : list of ndarray or None
        Each column's infrequent categories. It needs `min_frequency` or `max_categories`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if they are all text.

    Examples
    --------
    >>> from fastml.preprocessing import OneHotEncoder
    >>> encoder = OneHotEncoder(handle_unknown="ignore").fit([["red", 1], ["blue", 2]])
    >>> encoder.get_feature_names_out(["colour", "size"]).tolist()
    ['colour_blue', 'colour_red', 'size_1', 'size_2']
    >>> encoder.transform([["red", 2], ["green", 1]]).toarray()
    array([[0., 1., 0., 1.],
           [0., 0., 1., 0.]])
    """

    _rules: ClassVar = {
        **GroupingEncoder._rules,
        "drop": params.one_of("first", "if_binary") | params.ARRAY | params.NONE,
        "sparse_output": params.BOOLEAN,
        "handle_unknown": params.one_of("error", "ignore", *_AS_INFREQUENT),
        "feature_name_combiner": params.one_of("concat") | params.CALLABLE,
    }
    _state: ClassVar = {
        **GroupingEncoder._state,
        "_dropped_groups": Maybe(Array("i", ("columns",))),
    }
    _derived: ClassVar = (*GroupingEncoder._derived, "_places", "_widths")

    drop: Any
    sparse_output: bool
    feature_name_combiner: Any

    def __init__(
        self,
        *,
        categories: Any = "auto",
        drop: Any = None,
        sparse_output: bool = True,
        dtype: Any = np.float64,
        handle_unknown: str = "error",
        min_frequency: float | None = None,
        max_categories: int | None = None,
        feature_name_combiner: Any = "concat",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _dropped(self, j: int) -> int:
        return int(self._dropped_groups[j]) if "_dropped_groups" in vars(self) else NOWHERE

    @property
    def drop_idx_(self) -> np.ndarray | None:
        """The position in `categories_` of each column's dropped category."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("An unfitted OneHotEncoder has no drop_idx_.")
        if "_dropped_groups" not in vars(self):
            return None
        positions = [
            None if group == NOWHERE else int((self._groups(j) == group).argmax())
            for j, group in enumerate(self._dropped_groups)
        ]
        return np.array(positions, object)

    def _named_groups(self) -> list[int]:
        """Return the groups of the categories that `drop` lists."""
        named = np.asarray(self.drop, object)
        if len(named) != self.n_features_in_:
            raise ValueError(
                "`drop` should have length equal to the number of features "
                f"({self.n_features_in_}), got {len(named)}"
            )
        groups = []
        for j, categories in enumerate(self.categories_):
            value, place = named[j : j + 1].ravel()[:1], self._schema.column(j)
            if categories.dtype.kind == "f" and isinstance(value[0], float):
                value = value.astype(categories.dtype)
            position = Vocabulary(categories).find(value, place)[0]
            if position == UNSEEN:
                raise ValueError(
                    "The following categories were supposed to be dropped, but the training data "
                    f"lacks them: {native(value[0])!r} in {place}."
                )
            if position in self._infrequent(j):
                raise ValueError(
                    f"Unable to drop category {native(value[0])!r} from feature {j} because it is "
                    "infrequent."
                )
            groups.append(int(self._groups(j)[position]))
        return groups

    def _learn(self, X: Any) -> list[ValueCounts]:
        value_counts, columns = super()._learn(X), range(X.shape[1])
        if isinstance(self.drop, str):
            drops = [self.drop == "first" or self._groups(j).max() == 1 for j in columns]
            self._dropped_groups = np.where(drops, 0, NOWHERE)
        elif self.drop is not None:
            self._dropped_groups = np.array(self._named_groups())
        return value_counts

    def _verify(self) -> None:
        super()._verify()
        for j in range(self.n_features_in_):
            self._require(NOWHERE <= self._dropped(j) <= self._groups(j).max(), "drop_idx_")

    def _derive(self) -> None:
        """Give each category its indicator's place. A last place serves unknown values."""
        super()._derive()
        self._places, self._widths = [], []
        for j in range(self.n_features_in_):
            groups, dropped = self._groups(j), self._dropped(j)
            if dropped != NOWHERE:
                groups = np.where(groups == dropped, NOWHERE, groups - (groups > dropped))
            infrequent = self._infrequent(j)
            unknown = groups[infrequent[0]] if len(infrequent) else NOWHERE
            self._places.append(np.append(groups, unknown).astype(np.int32))
            self._widths.append(int(groups.max()) + 1)

    def _refuse_sparse_frames(self) -> None:
        own = getattr(self, "_sklearn_output_config", {})
        library = own.get("transform") or get_config()["transform_output"]
        if library != "default":
            raise ValueError(
                f"{library.capitalize()} output does not support sparse data. Set "
                f"sparse_output=False to output {library} dataframes or disable "
                f'{library.capitalize()} output with set_output(transform="default").'
            )

    def _warn_of_unknown(self, located: Sequence[Coded]) -> None:
        if columns := [j for j, column in enumerate(located) if has_unknown(column)]:
            code = "all zeros" if self.handle_unknown == "ignore" else "the infrequent category."
            warn(
                f"Found unknown categories in columns {columns} during transform. "
                f"These unknown categories will be encoded as {code}"
            )

    def _encode(self, located: Sequence[Coded], n_rows: int) -> Columns:
        if self.sparse_output:
            self._refuse_sparse_frames()
        if self.handle_unknown == "warn" or (self.drop is not None and not self._refuses_unknown):
            self._warn_of_unknown(located)
        columns, dtype = [], np.dtype(self.dtype)
        for (positions, codes), table, width in zip(
            located, self._places, self._widths, strict=True
        ):
            places = table.take(positions)
            if table[UNSEEN] != NOWHERE and self.handle_unknown not in _AS_INFREQUENT:
                places[positions == UNSEEN] = NOWHERE
            columns.append(OneHot(codes, places, width, dtype))
        return Columns(columns, None, n_rows, is_sparse=bool(self.sparse_output))

    def _groups_of_rows(self, j: int, block: Matrix) -> Ints:
        """Return the group that each row of a column's indicators stands for, or UNSEEN."""
        dropped = self._dropped(j)
        if block.shape[1] == 0:
            return np.full(block.shape[0], dropped)
        largest, is_empty = _largest_and_empty(block)
        if dropped != NOWHERE:
            return np.where(is_empty, dropped, largest + (largest >= dropped))
        unknown_gets_zeros = self.handle_unknown == "ignore" or (
            self.handle_unknown in _AS_INFREQUENT and not len(self._infrequent(j))
        )
        if is_empty.any() and not unknown_gets_zeros:
            raise ValueError(
                f"Samples {np.flatnonzero(is_empty)} can not be inverted when drop=None and "
                f"handle_unknown={self.handle_unknown!r} because they contain all zeros for "
                f"{self._schema.column(j)}."
            )
        return np.where(is_empty, UNSEEN, largest)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the categories of encoded rows.

        Zeros give the dropped category if there is one, and else None. The indicator of the
        infrequent categories gives "infrequent_sklearn".
        """
        self._require_fitted()
        X = check_array(X, accept_sparse="csr")
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        edges, columns = np.cumsum([0, *self._widths]), range(self.n_features_in_)
        if X.shape[1] != edges[-1]:
            raise ValueError(
                f"Shape of the passed X data is not correct. Expected {edges[-1]} columns, "
                f"got {X.shape[1]}."
            )
        groups = [self._groups_of_rows(j, X[:, edges[j] : edges[j + 1]]) for j in columns]
        return decoded_rows([self._group_names(j) for j in columns], groups)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the indicators' names.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), default=None
            The names of the input columns. None is `feature_names_in_`, or else "x0", "x1" and so
            on.
        """
        names: list[Any] = []
        for j, feature in enumerate(self._input_names(input_features)):
            groups = self._group_names(j)
            kept = groups if self._dropped(j) == NOWHERE else np.delete(groups, self._dropped(j))
            if callable(self.feature_name_combiner):
                names += [self.feature_name_combiner(feature, category) for category in kept]
            else:
                names += [f"{feature}_{category!s}" for category in kept]
        if others := [name for name in names if not isinstance(name, str)]:
            raise TypeError(
                "When `feature_name_combiner` is a callable, it should return a Python string. "
                f"Got {type(others[0])} instead."
            )
        return np.array(names, object)
