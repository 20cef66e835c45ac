"""Many CART estimators, grown from one encoding of X with no checks between them."""

from functools import partial
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.schema import Schema
from fastml._base.sharing import kept
from fastml._shared.tree_limits import limits_of, with_monotonic_cst
from fastml._shared.tree_tables import kept_ranks
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower, GrownTree
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.rounding import RoundingCheck
from fastml_kernels.tree.structure import Nodes, Tree


def is_cart(estimator: Any) -> bool:
    """Return whether this is one of fastml's CART estimators, and needs no validation rows."""
    is_ours = type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)
    return is_ours and estimator.pruning is None


def check_template(template: Any) -> None:
    """Raise the error that the tree's own `fit` would raise for its parameters."""
    params.check_params(type(template).__name__, template._rules, vars(template))


def new_member(tree_class: type, attributes: dict[str, Any], schema: Schema) -> Any:
    """Return a CART estimator with these parameters and fitted attributes, but no tree yet."""
    member = tree_class()
    vars(member).update(attributes)
    member.ccp_alpha_ = float(member.ccp_alpha)
    member._adopt(schema)
    return member


def seeded_copy(prototype: Any, seed: int) -> Any:
    """Return a `new_member` that shares the attributes of another, but for its `random_state`."""
    member = object.__new__(type(prototype))
    member.__dict__ = {**vars(prototype), "random_state": seed}
    return member


def set_tree(member: Any, tree: Tree) -> Any:
    """Complete a `new_member` with its tree, and return it. `PackedTrees` derives the rest."""
    member._n_rows = int(tree.sizes.sum())
    member._set_tree(tree)
    return member


class TreeFactory:
    """Makes fitted copies of the `template`, a CART estimator, from `data` = (X, schema, targets).

    `outputs` holds their `n_outputs_` and `classes_`, and each has `n_features` features. With
    `is_randomised`, the copies are meant to differ, so they break ties between splits at random.
    `X_given` is X as the user passed it.
    """

    def __init__(
        self,
        template: Any,
        data: tuple[Matrix, Schema, Targets],
        outputs: dict[str, Any],
        n_features: int,
        is_randomised: bool,
        n_jobs: int | None,
        X_given: Any,
    ) -> None:
        X, schema, targets = data
        limits = limits_of(template, X.shape[0], n_features, is_randomised)
        encoded = kept_ranks(X_given, X, schema, limits, n_jobs)
        self.grower = Grower(encoded, targets, limits)
        self._schema = schema
        self._rounding = kept(X_given, "rounding", schema, partial(RoundingCheck, X))
        self._columns = with_monotonic_cst(
            encoded.features, template.monotonic_cst, schema, targets
        )
        self._tree_class = type(template)
        self._attributes = {
            **template.get_params(deep=False),
            **outputs,
            "_features_with_missing": encoded.features_with_missing,
        }
        self._prototype = new_member(self._tree_class, self._attributes, schema)

    def prune(self, tree: Tree) -> Tree:
        """Return the tree after cost-complexity pruning at the template's `ccp_alpha`."""
        return self._prototype._prune_at_alpha(tree, self._prototype.ccp_alpha_)

    def wrap(self, tree: Tree, seed: int, features: Ints | None = None) -> Any:
        """Return the fitted estimator of a tree that was grown on these features, or on all."""
        member = self._new_member(seed, features)
        member._too_fine_features, member._chance_features = self._rounding.judge(tree, features)
        return set_tree(member, tree)

    def _new_member(self, seed: int, features: Ints | None) -> Any:
        if features is None:
            return seeded_copy(self._prototype, seed)
        has_missing = np.isin(features, self._attributes["_features_with_missing"])
        attributes = {
            **self._attributes,
            "random_state": seed,
            "_features_with_missing": np.flatnonzero(has_missing).tolist(),
        }
        return new_member(self._tree_class, attributes, self._schema.subset(features.tolist()))

    def grow(
        self,
        seed: int,
        sample_weight: Floats,
        features: Ints | None = None,
        n_threads: int | None = None,
    ) -> GrownTree:
        """Return the pruned tree of these features, and its training rows sorted by leaf."""
        columns = self._columns
        if features is not None:
            signs = frozen(columns.signs[features])
            columns = columns._replace(chosen=frozen(features, int), signs=signs)
        tree, rows_by_leaf, _ = self.grower.grow(sample_weight, seed, columns, n_threads)
        return GrownTree(self.prune(tree), rows_by_leaf)

    def grow_with_nodes(
        self, seed: int, sample_weight: Floats, limits: Limits
    ) -> tuple[Tree, Nodes]:
        """Return the unpruned tree under other limits, and the nodes by which it can be cut."""
        tree, _, nodes = self.grower.grow(
            sample_weight, seed, self._columns, limits=limits, with_nodes=True
        )
        assert nodes is not None
        return tree, nodes
