"""What the linear regressors of one target share, whose intercept is an array of one item."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base.checks import check_one_value, check_products, check_sample_weight
from fastml._base.estimator import Estimator
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Array, Lengths, Rows, Value
from fastml._shared.linear import checked_outputs
from fastml_kernels.runtime.arrays import Floats, Matrix


class _Coefficients(NamedTuple):
    """A vector, or the sparse matrix of one row that `sparsify` makes of it."""

    def check(self, value: Any, lengths: Lengths) -> None:
        if sparse.issparse(value):
            Rows(("outputs", "columns")).check(value, lengths)
        else:
            Array("f", ("columns",)).check(value, lengths)


class SingleOutputRegressor(ScoredByR2, Estimator):
    """A regressor whose one output is X @ coef_ + intercept_[0]."""

    _state: ClassVar = {
        "coef_": _Coefficients(),
        "intercept_": Array("f", ("outputs",)),
        "n_iter_": Value(int),
    }

    coef_: Matrix
    intercept_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, sample_weight: Any, n_samples: int) -> tuple[Floats, Floats | None]:
        # The general checks would be a third of the time of a small batch.
        is_plain = type(y) is np.ndarray and y.shape == (n_samples,) and y.dtype == np.float64
        is_ready = is_plain and np.isfinite(y).all()
        targets = y if is_ready else check_one_value(y, n_samples, type(self).__name__)
        check_products(max(targets.max(), -targets.min()), "y")
        return targets, check_sample_weight(sample_weight, n_samples)

    def _verify(self) -> None:
        self._require(len(self.intercept_) == 1, "intercept_")

    def predict(self, X: ArrayLike) -> Floats:
        """Return each sample's predicted target, ``X @ coef_ + intercept_``."""
        rows = self._conform(X)
        return checked_outputs(self, rows, self.coef_.reshape(1, -1))[:, 0] + self.intercept_
