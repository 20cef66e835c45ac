"""What all ensembles share: their members, and how rows reach them."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import check_random_state, get_tags

from fastml._base import params
from fastml._base.checks import check_not_infinite
from fastml._base.estimator import Estimator
from fastml._base.schema import unconverted, widened
from fastml._base.state import Child, Each, Value
from fastml._shared.meta_estimators import MOST_SEEDS, require_room
from fastml._shared.tree_capacity import check_rows_fit
from fastml.ensemble._nursery import check_template, is_cart
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.predictor import Predictor


def votes_of(values: Floats, ends: Ints) -> Floats:
    """Return 1 for each output's most probable class, and 0 for the others."""
    parts = np.split(values, ends[:-1], axis=1)
    return frozen(
        np.hstack([np.arange(p.shape[1]) == p.argmax(axis=1)[:, None] for p in parts]), float
    )


class Linked:
    """Members that are our trees, in one predictor. They give up their own copies of its arrays."""

    def __init__(self, members: list[Any], columns: list[Ints] | None) -> None:
        trees, self.members = [member._kept() for member in members], list(members)
        self.predictor, self.votes = Predictor(trees, columns), np.empty(0)
        for t, (member, tree) in enumerate(zip(members, trees, strict=True)):
            member._keep(self.predictor.shared(t, tree))
            member._derive()

    def apply(self, X: Matrix, n_jobs: int | None) -> Ints:
        """Return each row's leaf in each tree, as the tree numbers its nodes."""
        leaves = self.predictor.leaves(X, n_jobs) - self.predictor.first_leaves[:-1]
        pairs = zip(self.members, leaves.T, strict=True)
        return np.column_stack([member.tree_._leaf_nodes(own) for member, own in pairs])


class ListsMembers:
    """An estimator that is also the list of its `estimators_`."""

    estimators_: Any

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)


class Ensemble(ListsMembers, MetaEstimatorMixin, Estimator):
    """`estimators_` are our trees on the fused path, or any estimators."""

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
    _derived: ClassVar = ("_linked",)
    estimator_params: tuple[str, ...] = ()  # those of its parameters that members take

    n_estimators: int
    random_state: Any
    n_jobs: int | None
    verbose: int
    estimators_: list[Any]
    _learn_targets: Any
    _with_class_weights: Any
    _output_state: Any
    _ends: Any

    def _template(self) -> Any:
        """Return the unfitted estimator that members copy."""
        raise NotImplementedError

    def _member_columns(self) -> list[Ints] | None:
        """Return each member's columns, if they are not all."""
        return None

    def __sklearn_tags__(self) -> Any:
        tags, theirs = super().__sklearn_tags__(), get_tags(self._template()).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = theirs.sparse, theirs.allow_nan
        return tags

    def _seeds(self) -> list[int]:
        if "_given_seeds" in vars(self):  # it grows one worker's share of a forest
            return vars(self)["_given_seeds"]
        require_room(self.n_estimators)
        random = check_random_state(self.random_state)
        return random.randint(MOST_SEEDS, size=self.n_estimators).tolist()

    def _learn_rows(self, X: Any) -> Any:
        """Return the training rows: as a matrix on the fused path, else as members read them."""
        self.estimator_ = self._template()
        self._is_fused = is_cart(self.estimator_) and is_classifier(
            self.estimator_
        ) == is_classifier(self)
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
        """Return a warm start's training rows. New categories join the schema."""
        if not self._is_fused:
            check_size(X)
            return self._rows(X)
        check_rows_fit(X)
        self._check_names(X)
        X, schema = widened(X, self._schema, type(self).__name__)
        if schema.n_categories != self._schema.n_categories:
            columns = self._member_columns()
            self.estimators_ = [
                member._recoded(schema.subset(columns[t].tolist()) if columns else schema)
                for t, member in enumerate(self.estimators_)
            ]
            self._adopt(schema)
        return check_not_infinite(X, self._schema, self.n_jobs)

    def _rows(self, X: Any) -> Any:
        """Return new rows in the same form."""
        if not self.__sklearn_is_fitted__() or self._is_fused:
            return check_not_infinite(self._conform(X), self._schema, self.n_jobs)
        self._check_names(X)
        return unconverted(X, self._schema, type(self).__name__)[0]

    def _outputs(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._output_state}

    def _verify(self) -> None:
        members, columns = self.estimators_, self._member_columns()
        self._require(members, "estimators_")
        widths = map(len, columns) if columns else [self.n_features_in_] * len(members)
        for member, width in zip(members, widths, strict=True) if self._is_fused else ():
            is_tree = is_cart(member) and getattr(member, "n_features_in_", None) == width
            self._require(is_tree and np.array_equal(member._ends, self._ends), "estimators_")
            self._require(member.n_outputs_ == vars(self)["n_outputs_"], "estimators_")

    def _derive(self) -> None:
        self._linked: Any = (
            Linked(self.estimators_, self._member_columns()) if self._is_fused else None
        )

    def _predictor(self) -> Predictor:
        if self._linked.members != self.estimators_:  # users shorten and join these lists
            self._verify()
            if any(
                m._schema.categories != self._schema.categories
                for m in self
                if not self._member_columns()
            ):
                raise ValueError("estimators_ holds trees that were fitted on other categories.")
            self._derive()
        return self._linked.predictor

    def _votes(self) -> Floats:
        """Return the predictor's table of the class that each leaf votes for."""
        values = self._predictor().values
        if not self._linked.votes.size:
            self._linked.votes = votes_of(values, self._ends)
        return self._linked.votes

    def _mean_importances(self, weights: Any) -> Floats:
        pairs = zip(weights, self.estimators_, strict=False)
        total = np.sum([weight * member.feature_importances_ for weight, member in pairs], axis=0)
        return total / (total.sum() or 1)
