"""Pruning any kind of tree: the validation set, the choice of α, and the choice of a rule."""

import abc
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml._base.checks import check_labels, check_sample_weight, check_values
from fastml._base.encoding import indices_of
from fastml._base.estimator import Estimator
from fastml._base.folds import CV, holdout_split, splits
from fastml._shared.tree_outputs import OutputsMixin
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.tree import pruning
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.pruning import ValidationLosses
from fastml_kernels.tree.structure import Nodes

VALIDATED_RULES = ("pre", "reduced_error", "cost_complexity")
PRUNING_RULES = {
    "pruning": params.one_of(*VALIDATED_RULES, "entropy", "mdl", "chi2") | params.NONE,
    "validation_fraction": params.real(0, 1, "()"),
    "cv": CV,
    "leaf_cost": params.real(0),
    "significance": params.real(0, 1, "(]"),
}
UNKNOWN_CLASS = -1


class TreeProblem(NamedTuple):
    """All that growing a tree needs, besides the sample weights."""

    encoded: Encoded
    targets: Targets
    limits: Limits
    seed: int


class PruningSet(NamedTuple):
    """The validation samples by which a tree is pruned. `y` is in the form of `Targets.y`."""

    X: Matrix
    y: Floats  # a class that the tree does not know is `UNKNOWN_CLASS`
    sample_weight: Floats


def _restricted_to(sample_weight: Floats, rows: Ints) -> Floats:
    """Return the weights of these rows, and zero for all the others."""
    return sample_weight * np.bincount(rows, minlength=len(sample_weight))


def _strata(targets: Targets) -> Floats | None:
    """Return the first output's classes, or None for regression."""
    return targets.y[:, 0] if len(targets.class_ends) else None


class Prunable(OutputsMixin, Estimator, abc.ABC):
    """Subclasses grow, traverse and collapse their own kind of tree, which is `Any` here."""

    pruning: str | None
    ccp_alpha: float
    validation_fraction: float
    cv: Any
    leaf_cost: float
    significance: float

    @abc.abstractmethod
    def _grow(self, problem: TreeProblem, sample_weight: Floats, report: Advance) -> Any:
        """Return the unpruned tree of the samples of positive weight."""

    @abc.abstractmethod
    def _unfold(self, tree: Any) -> Nodes:
        """Return the statistics of all the tree's nodes."""

    @abc.abstractmethod
    def _split_bits(self, tree: Any, nodes: Nodes) -> Floats:
        """Return the bits that describe each node's split, once its feature is known."""

    @abc.abstractmethod
    def _sum_by_final_node(self, tree: Any, X: Matrix, amounts: Floats) -> Floats:
        """Return, for each node, the sum of `amounts[i]` over the samples i that stop there."""

    @abc.abstractmethod
    def _collapse(self, tree: Any, nodes: Nodes, is_pruned: Ints) -> Any:
        """Return the tree in which the pruned nodes are leaves."""

    def _class_numbers(self, classes: list[np.ndarray], codes: Ints) -> Floats:
        """Return validation labels as the tree numbers its classes."""
        y = np.empty(codes.shape)
        outputs = zip(classes, self._class_lists, self._class_ends, strict=False)
        for output, (present, known, end) in enumerate(outputs):
            indices = indices_of(present, known)
            numbers = np.where(indices >= 0, end - len(known) + indices, UNKNOWN_CLASS)
            y[:, output] = numbers[codes[:, output]]
        if (y == UNKNOWN_CLASS).all():
            raise ValueError(
                f"y_val has none of the classes of y. One of its own is {classes[0][0]!r}."
            )
        return y

    def _check_validation_set(self, X: Any, y: Any, sample_weight: Any) -> PruningSet:
        if X is None or y is None:
            raise ValueError("X_val and y_val go together: pass both or neither.")
        if self.pruning not in VALIDATED_RULES:
            raise ValueError(f"X_val would be unused: pruning must be one of {VALIDATED_RULES}.")
        X = self._checked(self._conform(X))
        n_samples = X.shape[0]
        if len(self._class_ends):
            y = self._class_numbers(*check_labels(y, n_samples, type(self).__name__, True))
        else:
            y = check_values(y, n_samples, type(self).__name__).reshape(n_samples, -1)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y_val has {y.shape[1]} outputs, but y has {self.n_outputs_}.")
        sample_weight = check_sample_weight(sample_weight, n_samples)
        return PruningSet(X, y, np.ones(n_samples) if sample_weight is None else sample_weight)

    def _hold_out(self, problem: TreeProblem, sample_weight: Floats) -> tuple[PruningSet, Floats]:
        """Return `validation_fraction` of the samples, and the training weights without them."""
        strata = _strata(problem.targets)
        train, test = holdout_split(sample_weight, strata, self.validation_fraction, problem.seed)
        held_out = PruningSet(problem.encoded.X[test], problem.targets.y[test], sample_weight[test])
        return held_out, _restricted_to(sample_weight, train)

    def _validation_losses(
        self, tree: Any, nodes: Nodes, validation: PruningSet
    ) -> ValidationLosses:
        X, y, sample_weight = validation
        if len(self._class_ends):
            # The last column is for `UNKNOWN_CLASS`.
            amounts = np.zeros((len(y), self._class_ends[-1] + 1))
            np.put_along_axis(amounts, y.astype(int), sample_weight[:, None], axis=1)
            amounts = amounts[:, :-1]
        else:
            amounts = np.column_stack([np.ones(len(y)), y - nodes.values[0]])
            amounts *= sample_weight[:, None]
        stopped_sums = self._sum_by_final_node(tree, X, amounts)
        return pruning.validation_losses(nodes, stopped_sums, self._class_ends)

    def _cross_validated_alpha(
        self, problem: TreeProblem, sample_weight: Floats, path_alphas: Floats
    ) -> float:
        X, y = problem.encoded.X, problem.targets.y
        strata = _strata(problem.targets)
        folds = []
        for train, test in splits(self.cv, X, y[:, 0], sample_weight, strata, problem.seed):
            if sample_weight[train].any() and len(test):
                tree = self._grow(problem, _restricted_to(sample_weight, train), silent)
                nodes = self._unfold(tree)
                validation = PruningSet(X[test], y[test], sample_weight[test])
                folds.append((nodes, self._validation_losses(tree, nodes, validation)))
        return pruning.best_alpha(path_alphas, folds) if folds else 0.0

    def _best_alpha(
        self, tree: Any, problem: TreeProblem, sample_weight: Floats, validation: PruningSet | None
    ) -> float:
        """Return the best α of the tree's pruning path, by a validation set or else by `cv`."""
        nodes = self._unfold(tree)
        path_alphas = pruning.weakest_links(nodes).alphas
        if validation is None:
            return self._cross_validated_alpha(problem, sample_weight, path_alphas)
        losses = self._validation_losses(tree, nodes, validation)
        return pruning.best_alpha(path_alphas, [(nodes, losses)])

    def _prune_at_alpha(self, tree: Any, alpha: float) -> Any:
        """Return the tree after cost-complexity pruning at α."""
        if not alpha:
            return tree
        nodes = self._unfold(tree)
        return self._collapse(tree, nodes, pruning.weakest_links(nodes).node_alphas <= alpha)

    def _nodes_to_prune(self, tree: Any, nodes: Nodes, validation: PruningSet | None) -> Ints:
        """Return the mask of the nodes that the rule `pruning` turns into leaves."""
        if validation is not None:
            rule = pruning.pre_pruning if self.pruning == "pre" else pruning.reduced_error_pruning
            return rule(nodes, self._validation_losses(tree, nodes, validation))
        if self.pruning == "entropy":
            return pruning.entropy_pruning(nodes, self.leaf_cost)
        if self.pruning == "mdl":
            split_bits = np.log2(self.n_features_in_) + self._split_bits(tree, nodes)
            return pruning.description_length_pruning(nodes, self._class_ends, split_bits)
        return pruning.chi_squared_pruning(nodes, self._class_ends, self.significance)

    def _prune(
        self, tree: Any, problem: TreeProblem, sample_weight: Floats, validation: PruningSet | None
    ) -> Any:
        """Return the tree pruned at its α, which becomes `ccp_alpha_`, and then by `pruning`."""
        self.ccp_alpha_ = float(self.ccp_alpha)
        if self.pruning == "cost_complexity":
            best_alpha = self._best_alpha(tree, problem, sample_weight, validation)
            self.ccp_alpha_ = max(self.ccp_alpha_, best_alpha)
        tree = self._prune_at_alpha(tree, self.ccp_alpha_)
        if self.pruning in (None, "cost_complexity"):
            return tree
        nodes = self._unfold(tree)
        return self._collapse(tree, nodes, self._nodes_to_prune(tree, nodes, validation))
