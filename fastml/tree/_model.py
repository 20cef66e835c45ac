"""The base of all single trees: the steps of a fit, and the methods that describe a fitted tree."""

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

from fastml._base.checks import check_dense, check_not_infinite, check_sample_weight
from fastml._base.estimator import fits
from fastml._base.state import Field, Value
from fastml._shared.tree_capacity import check_classes_fit, check_rows_fit
from fastml._shared.tree_limits import limits_of, seed_of
from fastml._shared.tree_tables import KeepsTables, kept_ranks
from fastml.tree._pruning import Prunable, TreeProblem
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.tree import pruning
from fastml_kernels.tree.structure import Nodes, depths, impurity_decreases


class TreeModel(Prunable, KeepsTables):
    """An estimator that is a single tree."""

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    _state: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Value(int, "columns"),
        "ccp_alpha_": Value(float),
        "_n_rows": Value(int),  # the training samples of positive weight
        "_features_with_missing": Value(list),  # the features that had missing values in training
    }
    _n_extra_features: ClassVar = 0  # columns of ranks that the grower writes itself

    criterion: str
    categorical_features: Any
    random_state: Any
    n_jobs: int | None
    verbose: int
    _n_rows: int
    _features_with_missing: list[int]

    @abc.abstractmethod
    def _split_features(self, tree: Any) -> Ints:
        """Return the feature that each node splits on, or `LEAF`."""

    @abc.abstractmethod
    def _set_tree(self, tree: Any) -> None:
        """Make the tree the fitted state."""

    @abc.abstractmethod
    def _get_tree(self) -> Any:
        """Return the tree of the fitted state."""

    def _record_rounding(self, X: Matrix) -> None:
        """If the tree has a namesake, note what rounding the training rows to float32 changes."""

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
        return self._unfold(self._get_tree())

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
        """Grow the tree, and prune it.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers, text or categories, with any missing values, but no infinity. Only CART trees
            take a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels for a classifier, or numbers for a regressor. Only CART trees take several
            outputs.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. One of weight zero is left out.
        check_input : bool, default=True
            Has no effect: X is always checked.
        X_val : array-like of shape (n_val, n_features), default=None
            A validation set, for a `pruning` of "pre", "reduced_error" or "cost_complexity". None
            holds out a part of X, or cross-validates.
        y_val : array-like of shape (n_val,) or (n_val, n_outputs), default=None
            The targets of the validation set.
        sample_weight_val : array-like of shape (n_val,), default=None
            The weights of the validation set.
        """
        check_rows_fit(X)
        matrix = self._checked(self._learn_columns(X, self.categorical_features))
        n_samples, n_features = matrix.shape
        targets = self._learn_targets(y, n_samples, self._criterion)
        row_weight = self._with_class_weights(
            getattr(self, "class_weight", None),
            targets,
            check_sample_weight(sample_weight, n_samples),
        )
        if row_weight is None:
            row_weight = np.ones(n_samples)
        validation = None
        if X_val is not None or y_val is not None or sample_weight_val is not None:
            validation = self._check_validation_set(X_val, y_val, sample_weight_val)

        limits = limits_of(self, n_samples, n_features)
        encoded = kept_ranks(X, matrix, self._schema, limits, self.n_jobs, self._n_extra_features)
        check_classes_fit(encoded, targets, limits, int(np.count_nonzero(row_weight)))
        problem = TreeProblem(
            encoded=encoded, targets=targets, limits=limits, seed=seed_of(self.random_state)
        )
        if validation is None and self.pruning in ("pre", "reduced_error"):
            validation, row_weight = self._hold_out(problem, row_weight)
        self._features_with_missing = encoded.features_with_missing
        self._n_rows = int(np.count_nonzero(row_weight))
        with progress(type(self).__name__, self._n_rows, self.verbose, "row") as report:
            tree = self._grow(problem, row_weight, report)
        self._set_tree(self._prune(tree, problem, row_weight, validation))
        self._record_rounding(matrix)
        return self

    def get_depth(self) -> int:
        """Return the greatest number of splits between the root and a leaf."""
        return int(depths(self._fitted_nodes().parents).max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves. A branch that no training sample took counts as one."""
        return int(1 + np.maximum(0, self._fitted_nodes().n_branches - 1).sum())

    def _decrease_by_feature(self) -> Floats:
        """Return the total impurity decrease of each feature's splits."""
        decreases = impurity_decreases(self._fitted_nodes())
        features = np.maximum(0, self._split_features(self._get_tree()))  # a leaf's decrease is 0
        return np.bincount(features, decreases, self.n_features_in_)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's fraction of the total decrease in impurity."""
        decreases = self._decrease_by_feature()
        return decreases / (decreases.sum() or 1)

    def cost_complexity_pruning_path(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """Return the steps of cost-complexity pruning, from the full tree to its root.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples to grow an unpruned tree on. The estimator itself is not changed.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. One of weight zero is left out.

        Returns
        -------
        Bunch
            `ccp_alphas` has the values of α at which the tree loses a subtree, in ascending order,
            and `impurities` the total impurity of its leaves at each.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0, pruning=None).fit(X, y, sample_weight)
        path = pruning.weakest_links(unpruned._fitted_nodes())
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities)
