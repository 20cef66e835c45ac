"""Pruning any kind of tree: the rows that judge it, and the choice of a rule."""

import abc
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml._base.checks import (
    check_labels,
    check_sample_weight,
    check_values,
)
from fastml._base.encoding import indices_of
from fastml._base.estimator import Estimator
from fastml._base.folds import CV, holdout_split, splits
from fastml._shared.tree_outputs import HeldOut
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.tree import pruning
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower_records import Limits
from fastml_kernels.tree.ranks import Encoded
from fastml_kernels.tree.structure import Nodes

BY_HELD_OUT_ROWS = ("pre", "reduced_error", "cost_complexity")
PRUNING_RULES = {
    "pruning": params.one_of(*BY_HELD_OUT_ROWS, "entropy", "mdl", "chi2") | params.NONE,
    "validation_fraction": params.real(0, 1, "()"),
    "cv": CV,
    "leaf_cost": params.real(0),
    "significance": params.real(0, 1, "(]"),
}


class Training(NamedTuple):
    """The data of a fit."""

    encoded: Encoded
    targets: Targets
    limits: Limits
    seed: int


def _some(weights: Floats, rows: Ints) -> Floats:
    return weights * np.bincount(rows, minlength=len(weights))


class Prunable(Estimator, abc.ABC):
    """Subclasses grow, walk and cut their own kind of tree, which is `Any` here."""

    pruning: str | None
    ccp_alpha: float
    validation_fraction: float
    cv: Any
    leaf_cost: float
    significance: float
    _class_lists: Any
    _ends: Any
    n_outputs_: int

    @abc.abstractmethod
    def _grow(self, training: Training, weights: Floats, report: Advance) -> Any: ...

    @abc.abstractmethod
    def _unfold(self, tree: Any) -> Nodes: ...

    @abc.abstractmethod
    def _test_bits(self, tree: Any, nodes: Nodes) -> Floats:
        """Return the bits that describe each node's test, once its column is known."""

    @abc.abstractmethod
    def _arrivals(self, tree: Any, X: Matrix, table: Floats) -> Floats:
        """Return, for each node, the sum of the table's lines over the rows that stop there."""

    @abc.abstractmethod
    def _collapse(self, tree: Any, nodes: Nodes, is_cut: Ints) -> Any: ...

    def _class_numbers(self, classes: list[np.ndarray], codes: Ints) -> Floats:
        """Return held-out labels as the tree numbers its classes."""
        y = np.empty(codes.shape)
        outputs = zip(classes, self._class_lists, self._ends, strict=False)
        for o, (present, known, end) in enumerate(outputs):
            places = indices_of(present, known)
            y[:, o] = np.where(places >= 0, end - len(known) + places, -1)[codes[:, o]]
        if (y < 0).all():
            raise ValueError(f"y_val has none of the classes of y, but such as {classes[0][0]!r}.")
        return y

    def _held_out(self, X: Any, y: Any, sample_weight: Any) -> HeldOut:
        if X is None or y is None:
            raise ValueError("X_val and y_val go together: pass both or neither.")
        if self.pruning not in BY_HELD_OUT_ROWS:
            raise ValueError(f"X_val would be unused: pruning must be one of {BY_HELD_OUT_ROWS}.")
        X, owner = self._checked(self._conform(X)), type(self).__name__
        if len(self._ends):
            y = self._class_numbers(*check_labels(y, X.shape[0], owner, True))
        else:
            y = check_values(y, X.shape[0], owner).reshape(X.shape[0], -1)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y_val has {y.shape[1]} outputs, but y has {self.n_outputs_}.")
        weights = check_sample_weight(sample_weight, len(y))
        return HeldOut(X, y, np.ones(len(y)) if weights is None else weights)

    def _losses(self, tree: Any, nodes: Nodes, held: HeldOut) -> tuple[Floats, Floats]:
        if len(self._ends):
            table = np.zeros((len(held.y), self._ends[-1] + 1))
            np.put_along_axis(table, held.y.astype(int), held.weights[:, None], axis=1)
            table = table[:, :-1]
        else:
            table = np.column_stack([np.ones(len(held.y)), held.y - nodes.values[0]])
            table *= held.weights[:, None]
        return pruning.held_out_losses(nodes, self._arrivals(tree, held.X, table), self._ends)

    def _strata(self, training: Training) -> Floats | None:
        return training.targets.y[:, 0] if len(self._ends) else None

    def _cross_validated_alpha(self, training: Training, weights: Floats, path: Floats) -> float:
        X, y, folds = training.encoded.X, training.targets.y, []
        strata = self._strata(training)
        for train, test in splits(self.cv, X, y[:, 0], weights, strata, training.seed):
            if weights[train].any() and len(test):
                tree = self._grow(training, _some(weights, train), silent)
                nodes, held = self._unfold(tree), HeldOut(X[test], y[test], weights[test])
                folds.append((nodes, self._losses(tree, nodes, held)))
        return pruning.best_alpha(path, folds) if folds else 0.0

    def _cuts(self, tree: Any, nodes: Nodes, held: Any) -> Ints:
        if self.pruning == "entropy":
            return pruning.by_entropy(nodes, self.leaf_cost)
        if self.pruning == "mdl":
            bits = np.log2(self.n_features_in_) + self._test_bits(tree, nodes)
            return pruning.by_description_length(nodes, self._ends, bits)
        if self.pruning == "chi2":
            return pruning.unless_significant(nodes, self._ends, self.significance)
        rule = pruning.unless_better if self.pruning == "pre" else pruning.reduced_error
        return rule(nodes, self._losses(tree, nodes, held))

    def _at_alpha(self, tree: Any, alpha: float) -> Any:
        if not alpha:
            return tree
        nodes = self._unfold(tree)
        return self._collapse(tree, nodes, pruning.weakest_links(nodes)[0] <= alpha)

    def _set_aside(self, training: Training, weights: Floats) -> tuple[HeldOut, Floats]:
        """Return `validation_fraction` of the rows, and the weights without them."""
        strata, share = self._strata(training), self.validation_fraction
        kept, rows = holdout_split(weights, strata, share, training.seed)
        held = HeldOut(training.encoded.X[rows], training.targets.y[rows], weights[rows])
        return held, _some(weights, kept)

    def _best_alpha(self, tree: Any, training: Training, weights: Floats, held: Any) -> float:
        nodes = self._unfold(tree)
        path = pruning.weakest_links(nodes)[1]
        if held is None:
            return self._cross_validated_alpha(training, weights, path)
        return pruning.best_alpha(path, [(nodes, self._losses(tree, nodes, held))])

    def _pruned(self, tree: Any, training: Training, weights: Floats, held: Any) -> Any:
        """Return the tree cut at its α, which becomes `ccp_alpha_`, and then by any other rule."""
        self.ccp_alpha_ = float(self.ccp_alpha)
        if self.pruning == "cost_complexity":
            self.ccp_alpha_ = max(self.ccp_alpha_, self._best_alpha(tree, training, weights, held))
        tree = self._at_alpha(tree, self.ccp_alpha_)
        if self.pruning in (None, "cost_complexity"):
            return tree
        nodes = self._unfold(tree)
        return self._collapse(tree, nodes, self._cuts(tree, nodes, held))
