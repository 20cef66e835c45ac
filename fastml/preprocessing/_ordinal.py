"""Ordinal encoding."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import check_array

from fastml._base import params
from fastml._base.categories import UNSEEN, is_nan
from fastml._base.columns import Coded, Columns
from fastml._base.estimator import keep_params
from fastml.preprocessing._encoder import GroupingEncoder, ValueCounts, decoded_rows
from fastml.preprocessing._vocabulary import joined
from fastml_kernels.runtime.arrays import Floats, Ints

_CODE = params.instance(Integral | float, "an int or a float")


def _equals(codes: Floats, value: Any) -> Ints:
    return np.isnan(codes) if is_nan(value) else codes == value


class OrdinalEncoder(OneToOneFeatureMixin, GroupingEncoder):
    """Encode each column of categories as the numbers from 0 to n_categories − 1.

    A column may hold text, numbers or dates. NaN, NaT and pandas' NA stay missing, and None is a
    category like any other.

    Parameters
    ----------
    categories : "auto" or list of array-like, default="auto"
        Each column's categories, in the order of their codes. Numbers must be sorted, and NaN must
        come last. "auto" takes the sorted values of the training data.
    dtype : dtype, default=numpy.float64
        The type of the output. It must hold every code.
    handle_unknown : {"error", "use_encoded_value"}, default="error"
        Whether a value that is in no category raises an error, or gets `unknown_value`. A missing
        value is unknown in a column whose categories lack it.
    unknown_value : int, numpy.nan or None, default=None
        The code of unknown values, with "use_encoded_value". No frequent category may have it.
    encoded_missing_value : int or float, default=numpy.nan
        The code of missing values. No frequent category may have it.
    min_frequency : int, float or None, default=None
        A category with fewer rows, or a smaller fraction of them, is infrequent. A column's
        infrequent categories share one code, its last.
    max_categories : int or None, default=None
        The most codes of a column, with the infrequent one, and without those of missing and
        unknown values. The rarest categories become infrequent.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores.
    verbose : int, default=0
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    categories_ : list of ndarray
        Each column's categories, with the infrequent ones.
    infrequent_categories_ : list of ndarray or None
        Each column's infrequent categories. It needs `min_frequency` or `max_categories`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if they are all text.

    Examples
    --------
    >>> from fastml.preprocessing import OrdinalEncoder
    >>> encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    >>> encoder.fit([["red", 1], ["blue", 2]]).transform([["red", 2], ["green", 1]])
    array([[ 1.,  1.],
           [-1.,  0.]])
    """

    _rules: ClassVar = {
        **GroupingEncoder._rules,
        "handle_unknown": params.one_of("error", "use_encoded_value"),
        "unknown_value": _CODE | params.NONE,
        "encoded_missing_value": _CODE,
    }
    _derived: ClassVar = (*GroupingEncoder._derived, "_codes")

    unknown_value: Any
    encoded_missing_value: Any

    def __init__(
        self,
        *,
        categories: Any = "auto",
        dtype: Any = np.float64,
        handle_unknown: str = "error",
        unknown_value: float | None = None,
        encoded_missing_value: float = np.nan,
        min_frequency: float | None = None,
        max_categories: int | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _n_grouped(self, j: int) -> int:
        return len(self.categories_[j]) - is_nan(self.categories_[j][-1])

    @property
    def _missing_indices(self) -> dict[int, int]:
        """The position of NaN, for each column that has it among its categories."""
        return {j: len(own) - 1 for j, own in enumerate(self.categories_) if is_nan(own[-1])}

    def _check_unknown_value(self) -> None:
        value = self.unknown_value
        if self._refuses_unknown:
            if value is not None:
                raise TypeError(
                    "unknown_value should only be set when handle_unknown is "
                    f"'use_encoded_value', got {value}."
                )
        elif not is_nan(value) and not isinstance(value, Integral):
            raise TypeError(
                "unknown_value should be an integer or np.nan when handle_unknown is "
                f"'use_encoded_value', got {value}."
            )
        elif is_nan(value) and np.dtype(self.dtype).kind != "f":
            raise ValueError(
                "When unknown_value is np.nan, the dtype parameter should be a float dtype. "
                f"Got {self.dtype}."
            )

    def _check_codes(self) -> None:
        """Raise ValueError if two meanings would share a code, or the dtype would change one."""
        columns, with_missing = range(self.n_features_in_), list(self._missing_indices)
        n_frequent = [self._n_grouped(j) - len(self._infrequent(j)) for j in columns]
        if not self._refuses_unknown and 0 <= self.unknown_value < max(n_frequent):
            raise ValueError(
                f"The used value for unknown_value {self.unknown_value} is one of the values "
                "already used for encoding the seen categories."
            )
        missing = self.encoded_missing_value
        if with_missing and is_nan(missing) and np.dtype(self.dtype).kind != "f":
            raise ValueError(
                f"There are missing values in features {with_missing}. For OrdinalEncoder to "
                f"encode missing values with dtype: {self.dtype}, give encoded_missing_value a "
                "number."
            )
        if taken := [self._schema.keys[j] for j in with_missing if 0 <= missing < n_frequent[j]]:
            raise ValueError(
                f"encoded_missing_value ({missing}) is already used to encode a known category in "
                f"features: {taken}"
            )
        for j in columns:
            codes = np.arange(n_frequent[j] + bool(len(self._infrequent(j))))
            with np.errstate(over="ignore"):
                is_exact = np.array_equal(codes.astype(self.dtype).astype(float), codes)
            if not is_exact:
                raise ValueError(
                    f"The dtype {np.dtype(self.dtype)} cannot hold the {len(codes)} codes of "
                    f"{self._schema.column(j)}. Choose a wider one, or set max_categories."
                )

    def _learn(self, X: Any) -> list[ValueCounts]:
        self._check_unknown_value()
        value_counts = super()._learn(X)
        self._check_codes()
        return value_counts

    def _derive(self) -> None:
        """Give each category its code, and leave room for those of missing and unknown values."""
        super()._derive()
        self._codes = [np.append(self._groups(j), [0, 0]) for j in range(self.n_features_in_)]

    def _encode(self, located: Sequence[Coded], n_rows: int) -> Columns:
        columns = []
        for (positions, rows), codes, known in zip(
            located, self._codes, self.categories_, strict=True
        ):
            values = codes.take(positions).astype(self.dtype)
            if (n_grouped := len(codes) - 2) < len(known):
                values[positions == n_grouped] = self.encoded_missing_value
            if not self._refuses_unknown:
                values[positions == UNSEEN] = self.unknown_value
            columns.append(Coded(values, rows))
        return Columns(columns, None, n_rows)

    def _indices_of_codes(self, j: int, codes: Floats, n_groups: int) -> Ints:
        """Return each code's group, or `n_groups` if it is missing, or UNSEEN."""
        is_missing = _equals(codes, self.encoded_missing_value) & (j in self._missing_indices)
        is_unknown = _equals(codes, self.unknown_value) & (not self._refuses_unknown)
        is_valid = is_missing | is_unknown | ((codes > -1) & (codes < n_groups))
        if not is_valid.all():
            row = is_valid.argmin()
            raise ValueError(
                f"X holds {codes[row]} in row {row}, which is no code of {self._schema.column(j)}."
            )
        return np.select([is_missing, is_unknown], [np.intp(n_groups), np.intp(UNSEEN)], codes)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the categories of encoded rows.

        `unknown_value` gives None, and the code of the infrequent categories "infrequent_sklearn".
        """
        self._require_fitted()
        X = check_array(X, ensure_all_finite="allow-nan")
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"Shape of the passed X data is not correct. Expected {self.n_features_in_} "
                f"columns, got {X.shape[1]}."
            )
        names, indices = [], []
        for j, categories in enumerate(self.categories_):
            groups = self._group_names(j)
            names.append(joined([groups, categories[self._n_grouped(j) :]]))
            indices.append(self._indices_of_codes(j, X[:, j], len(groups)).astype(np.intp))
        return decoded_rows(names, indices, None if self._refuses_unknown else object)
