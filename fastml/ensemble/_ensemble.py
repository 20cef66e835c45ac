"""What all ensembles have in common: their members, and how X reaches those."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import check_random_state, get_tags

from fastml._base import params
from fastml._base.checks import check_not_infinite
from fastml._base.schema import unconverted, widened
from fastml._base.state import Child, Each, Field, Value
from fastml._shared.meta_estimators import MAX_SEED, require_memory_for_members
from fastml._shared.tree_capacity import check_rows_fit
from fastml._shared.tree_tables import KeepsTables
from fastml.ensemble._paths import FitsSizes
from fastml.ensemble._tree_factory import check_template, is_cart
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.predictor import Predictor


def _hard_votes(probabilities: Floats, class_ends: Ints) -> Floats:
    """Return 1 for each output's most probable class, and 0 for the others."""
    votes = []
    for output in np.split(probabilities, class_ends[:-1], axis=1):
        votes.append(np.arange(output.shape[1]) == output.argmax(axis=1)[:, None])
    return frozen(np.hstack(votes), float)


class PackedTrees:
    """CART members packed in one predictor. They then view its arrays, and keep no copies."""

    def __init__(
        self, members: list[Any], member_features: list[Ints] | None, n_jobs: int | None = 1
    ) -> None:
        trees = [member._get_tree() for member in members]
        self.members = list(members)
        self.predictor = Predictor(trees, member_features, n_jobs)
        self.hard_votes: Floats | None = None  # of each leaf, once they are needed
        for t, (member, tree) in enumerate(zip(members, trees, strict=True)):
            member._set_tree(self.predictor.shared(t, tree))
            member._derive()

    def apply(self, X: Matrix, n_jobs: int | None) -> Ints:
        """Return each row's leaf in each tree, by the tree's own numbers for its nodes."""
        leaves = self.predictor.leaves(X, n_jobs) - self.predictor.first_leaves[:-1]
        pairs = zip(self.members, leaves.T, strict=True)
        return np.column_stack([member.tree_._leaf_nodes(column) for member, column in pairs])


class MemberSequenceMixin:
    """Makes an estimator a sequence of its `estimators_`."""

    estimators_: list[Any] | np.ndarray

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)


class WarmStartable(KeepsTables):
    """An estimator of CART members, to which a warm start may bring new categories."""

    def _learn_new_categories(
        self, X: Any, members: list[Any], member_features: list[Ints] | None = None
    ) -> tuple[Matrix, list[Any]]:
        """Add the new categories of X to the schema. Return X as a matrix, and the members.

        If the categories' codes change, the members are recoded copies with the same predictions.
        Otherwise they are the list that was given.
        """
        if not self._schema.categories:
            return self._conform(X), members
        self._check_names(X)
        X, schema = widened(X, self._schema, type(self).__name__)
        if schema.n_categories == self._schema.n_categories:
            return X, members
        recoded = []
        for t, member in enumerate(members):
            own_schema = schema.subset(member_features[t].tolist()) if member_features else schema
            recoded.append(member._recoded(own_schema))
        self._adopt(schema)
        return X, recoded


class Ensemble(MemberSequenceMixin, MetaEstimatorMixin, FitsSizes, WarmStartable):
    """An ensemble of copies of one estimator.

    If that is one of fastml's CART estimators, the ensemble is *fused*: X is checked and encoded
    once for all the members, and one predictor serves them all. Any other estimator is used through
    its public methods.
    """

    _rules: ClassVar = {
        "n_estimators": params.integer(1),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "n_features_in_": Value(int, "columns"),
        "estimator_": Child(),
        "estimators_": Each("members", Child()),
        "_is_fused": Value(bool),
    }
    _derived: ClassVar[tuple[str, ...]] = ("_packed_trees",)
    estimator_params: tuple[str, ...] = ()  # the ensemble's parameters that its members take

    n_estimators: int
    random_state: Any
    n_jobs: int | None
    verbose: int
    estimators_: list[Any]
    # These come from the mixin for classification or regression.
    n_outputs_: int
    _learn_targets: Callable[..., Targets]
    _with_class_weights: Callable[..., Any]
    _output_state: ClassVar[dict[str, Field]]
    _class_ends: Any  # where each output's classes end: an array, or a property that returns one

    def _template(self) -> Any:
        """Return the unfitted estimator that the members copy."""
        raise NotImplementedError

    def _member_columns(self) -> list[Ints] | None:
        """Return the features of each member, or None if every member has them all."""
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        member_tags = get_tags(self._template()).input_tags
        tags.input_tags.sparse = member_tags.sparse
        tags.input_tags.allow_nan = member_tags.allow_nan
        return tags

    def _seeds(self) -> list[int]:
        """Return a seed for each of the `n_estimators` members."""
        require_memory_for_members(self.n_estimators)
        random_state = check_random_state(self.random_state)
        return random_state.randint(MAX_SEED, size=self.n_estimators).tolist()

    def _learn_rows(self, X: Any) -> Any:
        """Learn the schema of a first fit, and return X: a matrix if fused, else unconverted."""
        self.estimator_ = self._template()
        is_same_task = is_classifier(self.estimator_) == is_classifier(self)
        self._is_fused = is_cart(self.estimator_) and is_same_task
        if not self._is_fused:
            check_size(X)
            X, schema = unconverted(X)
            self._adopt(schema)
            return X
        check_template(self.estimator_)
        check_rows_fit(X)
        X = self._learn_columns(X, self.estimator_.categorical_features)
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _learn_more_rows(self, X: Any) -> Any:
        """Return the X of a warm start in the same form. Fused members learn new categories."""
        if not self._is_fused:
            check_size(X)
            return self._rows(X)
        check_rows_fit(X)
        X, self.estimators_ = self._learn_new_categories(
            X, self.estimators_, self._member_columns()
        )
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _rows(self, X: Any) -> Any:
        """Return the X of a prediction in the same form."""
        if not self.__sklearn_is_fitted__() or self._is_fused:
            return check_not_infinite(self._conform(X), self._schema, self.n_jobs)
        self._check_names(X)
        X, _ = unconverted(X, self._schema, type(self).__name__)
        return X

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        self.estimator_ = self._template()
        self.estimators_ = self.estimators_[:size]

    def _outputs(self) -> dict[str, Any]:
        """Return the fitted attributes that describe y, such as `classes_`."""
        return {name: getattr(self, name) for name in self._output_state}

    def _verify(self) -> None:
        self._require(self.estimators_, "estimators_")
        if not self._is_fused:
            return
        member_features = self._member_columns()
        widths = [self.n_features_in_] * len(self.estimators_)
        if member_features:
            widths = [len(features) for features in member_features]
        for member, width in zip(self.estimators_, widths, strict=True):
            is_tree = is_cart(member) and getattr(member, "n_features_in_", None) == width
            self._require(
                is_tree and np.array_equal(member._class_ends, self._class_ends), "estimators_"
            )
            self._require(member.n_outputs_ == self.n_outputs_, "estimators_")

    def _derive(self) -> None:
        self._packed_trees: Any = None  # unless the ensemble is fused
        if self._is_fused:
            self._packed_trees = PackedTrees(self.estimators_, self._member_columns(), self.n_jobs)

    def _predictor(self) -> Predictor:
        """Return the predictor of a fused ensemble, rebuilt if `estimators_` has been changed."""
        if self._packed_trees.members != self.estimators_:  # users shorten and join these lists
            self._verify()
            if not self._member_columns() and any(
                member._schema.categories != self._schema.categories for member in self
            ):
                raise ValueError("estimators_ holds trees that were fitted on other categories.")
            self._derive()
        return self._packed_trees.predictor

    def _votes(self) -> Floats:
        """Return, for each leaf of the predictor, 1 for the class it votes for and 0 for others."""
        probabilities = self._predictor().values
        if self._packed_trees.hard_votes is None:
            self._packed_trees.hard_votes = _hard_votes(probabilities, self._class_ends)
        return self._packed_trees.hard_votes

    def _mean_importances(self, member_weights: Floats) -> Floats:
        """Return the weighted mean of the members' feature importances, normalised to sum to 1."""
        pairs = zip(member_weights, self.estimators_, strict=False)
        total = np.sum([weight * member.feature_importances_ for weight, member in pairs], axis=0)
        return total / (total.sum() or 1)
