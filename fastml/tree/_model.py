"""What all single trees share: the course of a fit, and what a fitted tree tells."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from fastml._base.checks import (
    check_dense,
    check_not_infinite,
    check_sample_weight,
)
from fastml._base.estimator import fits
from fastml._base.state import Field, Value
from fastml._shared.tree_capacity import check_classes_fit, check_rows_fit
from fastml._shared.tree_limits import limits_of, seed_of
from fastml._shared.tree_outputs import HeldOut
from fastml.tree._pruning import Prunable, Training
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.tree import pruning
from fastml_kernels.tree.grower import encode
from fastml_kernels.tree.structure import Nodes, depths, gains


class TreeModel(Prunable):
    """A single tree."""

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    _state: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Value(int, "columns"),
        "ccp_alpha_": Value(float),
        "_n_rows": Value(int),
        "_gappy": Value(list),
    }
    _n_spare: ClassVar = 0  # columns that growing adds

    criterion: Any
    categorical_features: Any
    random_state: Any
    n_jobs: int | None
    verbose: int
    _learn_targets: Any
    _with_class_weights: Any
    _n_rows: int

    @abc.abstractmethod
    def _columns(self, tree: Any) -> Ints:
        """Return the column that each node tests. That of a leaf is negative."""

    @abc.abstractmethod
    def _keep(self, tree: Any) -> None:
        """Make the tree the fitted state."""

    @abc.abstractmethod
    def _kept(self) -> Any: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _criterion(self) -> str:
        return self.criterion

    def _checked(self, X: Matrix) -> Matrix:
        if sparse.issparse(X) and not self.__sklearn_tags__().input_tags.sparse:
            check_dense(X, type(self).__name__)
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _fitted_nodes(self) -> Nodes:
        check_is_fitted(self)
        return self._unfold(self._kept())

    def _fit(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> Self:
        check_rows_fit(X)
        X = self._checked(self._learn_columns(X, self.categorical_features))
        targets, n_rows = self._learn_targets(y, X.shape[0], self._criterion), X.shape[0]
        class_weight = getattr(self, "class_weight", None)
        weights = self._with_class_weights(
            class_weight, targets, check_sample_weight(sample_weight, n_rows)
        )
        weights, limits = np.ones(n_rows) if weights is None else weights, limits_of(self, *X.shape)
        held: HeldOut | None = None
        if any(part is not None for part in validation):
            held = self._held_out(*validation)
        encoded = encode(X, self._schema.n_categories, limits, self.n_jobs, self._n_spare)
        check_classes_fit(encoded, targets, limits, int(np.count_nonzero(weights)))
        training = Training(encoded, targets, limits, seed_of(self.random_state))
        if held is None and self.pruning in ("pre", "reduced_error"):
            held, weights = self._set_aside(training, weights)
        self._gappy, self._n_rows = encoded.gappy, int(np.count_nonzero(weights))
        with progress(type(self).__name__, self._n_rows, self.verbose, "row") as report:
            tree = self._grow(training, weights, report)
        self._keep(self._pruned(tree, training, weights, held))
        return self

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Grow the tree and prune it. `X_val` and `y_val` are held-out rows for `pruning`.

        Input is always checked, whatever `check_input` says.
        """
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val))

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        return int(depths(self._fitted_nodes().parents).max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves. A branch that no training row took is one."""
        return int(1 + np.maximum(0, self._fitted_nodes().n_branches - 1).sum())

    def _credits(self) -> Floats:
        """Return the gain of each column's splits."""
        amounts, columns = gains(self._fitted_nodes()), self._columns(self._kept())
        return np.bincount(np.maximum(0, columns), amounts, self.n_features_in_)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the fall in impurity."""
        credits = self._credits()
        return credits / (credits.sum() or 1)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """Return each `ccp_alphas` at which the whole tree loses a branch, and its `impurities`."""
        whole = clone(self).set_params(ccp_alpha=0.0, pruning=None).fit(X, y, sample_weight)
        _, alphas, impurities = pruning.weakest_links(whole._fitted_nodes())
        return Bunch(ccp_alphas=alphas, impurities=impurities)
