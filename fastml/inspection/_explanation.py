"""The result of `shap_values` and `shap_interaction_values`."""

import dataclasses
from numbers import Real
from typing import Any

import numpy as np

from fastml._base.categories import is_missing
from fastml_kernels.runtime.arrays import Floats, dense


def _sortable(data: np.ndarray) -> np.ndarray:
    """Return rows in which a column holds only numbers or only text, since shap sorts columns."""
    if data.dtype != object:
        return data
    data = data.copy()
    for column in np.atleast_2d(data).T:
        if all(isinstance(item, Real) or is_missing(item) for item in column):
            column[:] = [np.nan if is_missing(item) else item for item in column]
        else:
            column[:] = ["missing" if is_missing(item) else str(item) for item in column]
    return data


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """SHAP values, with what is needed to read them. The shapes are those of `shap.Explanation`.

    A row's base value plus the sum of its values is the model's `output` for it. Index by rows to
    take some: ``explanation[:100]``. An integer takes one row, and drops the axis of rows.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        Each feature's contribution. Interaction values have a second axis of features. If there
        are several outputs, a last axis runs over them.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The expected output when no feature is known. It is the same for every row.
    data : ndarray or sparse matrix of shape (n_samples, n_features)
        The explained rows. An array of objects if some columns hold text.
    feature_names : list of str
        The names of the columns, or "x0", "x1" and so on.
    output : str
        What is explained, and so the unit of the values, such as "target", "probability" or
        "log-odds".
    output_names : list or None, default=None
        The class or target of each item of the last axis, or None if there is no such axis.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.inspection import Explanation
    >>> values, data = np.array([[0.5, -1.0], [2.0, 0.0]]), np.array([[30, 1], [60, 0]])
    >>> explanation = Explanation(values, np.full(2, 3.0), data, ["age", "smoker"], "target")
    >>> explanation[1].values
    array([2., 0.])
    """

    values: Floats
    base_values: Floats
    data: Any
    feature_names: list[str]
    output: str
    output_names: list[Any] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return self.values.shape

    @property
    def is_one_row(self) -> bool:
        """Whether there is no axis of rows, as after indexing by an integer."""
        return self.data.ndim == 1

    @property
    def has_interactions(self) -> bool:
        """Whether `values` has two axes of features."""
        return self.values.ndim == np.ndim(self.base_values) + 2

    def __repr__(self) -> str:
        return f"<Explanation of the {self.output}, with values of shape {self.shape}>"

    def __len__(self) -> int:
        if self.is_one_row:
            raise TypeError("This explanation is of one row, and has no axis of rows.")
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Explanation":
        numbers: Any = range(len(self)) if isinstance(rows, int) else np.arange(len(self))
        if isinstance(rows, tuple) or np.ndim(chosen := numbers[rows]) > 1:
            raise IndexError(
                "An Explanation is indexed by rows only. Take a class with for_output, or index "
                "its values, or the result of to_shap()."
            )
        data = self.data[np.atleast_1d(chosen)]
        if np.ndim(chosen) == 0:
            data = dense(data)[0]
        return dataclasses.replace(
            self, values=self.values[chosen], base_values=self.base_values[chosen], data=data
        )

    def for_output(self, name: Any) -> "Explanation":
        """Return the explanation of one output, without the axis of outputs.

        Parameters
        ----------
        name : label or int
            One of `output_names`: a class, or the number of a target.
        """
        if self.output_names is None:
            raise ValueError(f"This explanation has only one output, the {self.output}.")
        if name not in self.output_names:
            raise ValueError(f"No output is named {name!r}. The names are {self.output_names}.")
        index = self.output_names.index(name)
        return dataclasses.replace(
            self,
            values=self.values[..., index],
            base_values=np.take(self.base_values, index, axis=-1),
            output_names=None,
        )

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, for that library's plots.

        Sparse `data` becomes dense. In a column of text, a missing value becomes "missing".
        """
        import shap

        names = self.output_names
        return shap.Explanation(
            self.values,
            base_values=self.base_values,
            data=_sortable(dense(self.data)),
            feature_names=list(self.feature_names),
            output_names=None if names is None else [str(name) for name in names],
        )
