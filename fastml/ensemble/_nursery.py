"""The fused path: many CART members grown from one encoding, with no check between them."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.schema import Schema
from fastml._shared.tree_limits import constrained, limits_of
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower, encode
from fastml_kernels.tree.structure import Tree


def is_cart(estimator: Any) -> bool:
    """Return whether this is one of our trees, which needs no rows held out."""
    is_ours = type(estimator) in (DecisionTreeClassifier, DecisionTreeRegressor)
    return is_ours and estimator.pruning is None


def check_template(template: Any) -> None:
    """Raise the error that the tree's own `fit` would for its parameters."""
    params.check_params(type(template).__name__, template._rules, vars(template))


def planted(kind: type, attributes: dict[str, Any], schema: Schema, tree: Tree) -> Any:
    """Return a fitted CART estimator of these parameters and outputs that holds this tree."""
    member: Any = object.__new__(kind)
    vars(member).update(
        attributes, ccp_alpha_=float(attributes["ccp_alpha"]), _n_rows=int(tree.sizes.sum())
    )
    member._adopt(schema)
    member._keep(member._at_alpha(tree, member.ccp_alpha_))
    member._derive()
    return member


class Nursery:
    """Makes fitted copies of a tree. `outputs` is their `n_outputs_` and `classes_`."""

    def __init__(
        self,
        template: Any,
        data: tuple[Matrix, Schema, Targets],
        outputs: dict[str, Any],
        n_columns: int,
        is_varied: bool,
        n_jobs: int | None,
    ) -> None:
        X, self._schema, targets = data
        limits = limits_of(template, X.shape[0], n_columns, is_varied)
        encoded = encode(X, self._schema.n_categories, limits, n_jobs)
        self._columns = constrained(encoded.columns, template.monotonic_cst, self._schema, targets)
        self.grower, self._kind = Grower(encoded, targets, limits), type(template)
        self._common = {**template.get_params(deep=False), **outputs, "_gappy": encoded.gappy}

    def grow(
        self, seed: int, weights: Floats, chosen: Ints | None = None, n_threads: int | None = None
    ) -> tuple[Any, Ints]:
        """Return a member on the chosen columns, and the training rows of its leaves in turn."""
        columns = self._columns
        schema = self._schema
        attributes = {**self._common, "random_state": seed}
        if chosen is not None:
            columns = columns._replace(
                chosen=frozen(chosen, int), signs=frozen(columns.signs[chosen])
            )
            schema = schema.subset(chosen.tolist())
            attributes["_gappy"] = np.flatnonzero(np.isin(chosen, attributes["_gappy"])).tolist()
        tree, rows = self.grower.grow(weights, seed, columns, n_threads)
        return planted(self._kind, attributes, schema, tree), rows
