"""What all single trees share: the course of a fit, and pruning."""

import abc
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import (
    check_dense,
    check_labels,
    check_not_infinite,
    check_values,
    check_weights,
)
from fastml._base.estimator import Estimator, fits
from fastml._base.folds import dealt, held_out
from fastml._base.state import Field, Value
from fastml.tree._limits import limits_of
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance, progress, silent
from fastml_kernels.tree import pruning
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import encode
from fastml_kernels.tree.nodes import Nodes, depths, gains
from fastml_kernels.tree.ranks import Encoded
from fastml_kernels.tree.records import Limits

BY_HELD_OUT_ROWS = ("pre", "reduced_error", "cost_complexity")
PRUNING_RULES = {
    "pruning": params.one_of(*BY_HELD_OUT_ROWS, "entropy", "mdl", "chi2") | params.NONE,
    "validation_fraction": params.real(0, 1, "()"),
    "cv": params.integer(2)
    | params.Rule(
        "a splitter or splits",
        lambda v: not isinstance(v, str) and (hasattr(v, "split") or hasattr(v, "__iter__")),
    ),
    "leaf_cost": params.real(0),
    "significance": params.real(0, 1, "(]"),
}


class Training(NamedTuple):
    """The data of a fit."""

    encoded: Encoded
    targets: Targets
    limits: Limits
    seed: int


class HeldOut(NamedTuple):
    """Rows that judge a tree. A class that the tree does not know is −1."""

    X: Matrix
    y: Floats
    weights: Floats


def seed_of(random_state: Any) -> int:
    """Return a tree's seed. An ensemble's member has a number, and needs no generator."""
    return (
        int(random_state) if isinstance(random_state, Integral) else params.draw_seed(random_state)
    )


def _some(weights: Floats, rows: Ints) -> Floats:
    return weights * np.bincount(rows, minlength=len(weights))


class TreeModel(Estimator, abc.ABC):
    """A single tree. Subclasses grow, walk and cut their own kind, which is `Any` here."""

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    _state: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Value(int, "columns"),
        "ccp_alpha_": Value(float),
        "_n_rows": Value(int),
        "_gappy": Value(list),
    }
    _n_spare: ClassVar = 0  # columns that growing adds

    criterion: Any
    pruning: str | None
    ccp_alpha: float
    validation_fraction: float
    cv: Any
    leaf_cost: float
    significance: float
    categorical_features: Any
    random_state: Any
    n_jobs: int | None
    verbose: int
    _learn_targets: Any
    _with_class_weights: Any
    _class_lists: Any
    _ends: Any
    n_outputs_: int
    _n_rows: int

    @abc.abstractmethod
    def _grow(self, training: Training, weights: Floats, report: Advance) -> Any: ...

    @abc.abstractmethod
    def _unfold(self, tree: Any) -> Nodes: ...

    @abc.abstractmethod
    def _columns(self, tree: Any) -> Ints:
        """Return the column that each node tests. That of a leaf is negative."""

    @abc.abstractmethod
    def _test_bits(self, tree: Any, nodes: Nodes) -> Floats:
        """Return the bits that describe each node's test, once its column is known."""

    @abc.abstractmethod
    def _arrivals(self, tree: Any, X: Matrix, table: Floats) -> Floats:
        """Return, for each node, the sum of the table's lines over the rows that stop there."""

    @abc.abstractmethod
    def _collapse(self, tree: Any, nodes: Nodes, is_cut: Ints) -> Any: ...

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

    def _held_out(self, X: Any, y: Any, sample_weight: Any) -> HeldOut:
        if X is None or y is None:
            raise ValueError("X_val and y_val go together: pass both or neither.")
        if self.pruning not in BY_HELD_OUT_ROWS:
            raise ValueError(f"X_val would be unused: pruning must be one of {BY_HELD_OUT_ROWS}.")
        X, owner = self._checked(self._conform(X)), type(self).__name__
        if len(self._ends):
            classes, codes = check_labels(y, X.shape[0], owner, True)
            y = np.empty(codes.shape)
            for o, (present, known, end) in enumerate(
                zip(classes, self._class_lists, self._ends, strict=False)
            ):
                numbers = {name: end - len(known) + k for k, name in enumerate(known.tolist())}
                y[:, o] = np.array([numbers.get(name, -1) for name in present.tolist()])[
                    codes[:, o]
                ]
            if (y < 0).all():
                raise ValueError(
                    f"y_val has none of the classes of y, but such as {classes[0][0]!r}."
                )
        else:
            y = check_values(y, X.shape[0], owner).reshape(X.shape[0], -1)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y_val has {y.shape[1]} outputs, but y has {self.n_outputs_}.")
        weights = check_weights(sample_weight, len(y))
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
        if isinstance(self.cv, Integral):
            rows, n = dealt(weights, self._strata(training), training.seed), int(self.cv)
            hands = (np.arange(len(rows)) % n == k for k in range(min(n, len(rows))))
            splits: Any = ((rows[~hand], rows[hand]) for hand in hands)
        else:
            splits = check_cv(self.cv).split(X, y[:, 0])
        for train, test in splits:
            if weights[train].any() and len(test):
                tree = self._grow(training, _some(weights, np.arange(len(y))[train]), silent)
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

    def _fit(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> Self:
        X = self._checked(self._learn_columns(X, self.categorical_features))
        targets, n_rows = self._learn_targets(y, X.shape[0], self._criterion), X.shape[0]
        class_weight = getattr(self, "class_weight", None)
        weights = self._with_class_weights(
            class_weight, targets, check_weights(sample_weight, n_rows)
        )
        weights, limits = np.ones(n_rows) if weights is None else weights, limits_of(self, *X.shape)
        held = self._held_out(*validation) if any(v is not None for v in validation) else None
        encoded = encode(X, self._schema.n_categories, limits, self.n_jobs, self._n_spare)
        training = Training(encoded, targets, limits, seed_of(self.random_state))
        if held is None and self.pruning in ("pre", "reduced_error"):
            strata, share = self._strata(training), self.validation_fraction
            kept, rows = held_out(weights, strata, share, training.seed)
            held, weights = HeldOut(X[rows], targets.y[rows], weights[rows]), _some(weights, kept)
        self._gappy, self._n_rows = encoded.gappy, int(np.count_nonzero(weights))
        with progress(type(self).__name__, self._n_rows, self.verbose, "row") as report:
            tree, alpha = self._grow(training, weights, report), float(self.ccp_alpha)
        if self.pruning == "cost_complexity":
            nodes = self._unfold(tree)
            path = pruning.weakest_links(nodes)[1]
            if held is None:
                alpha = max(alpha, self._cross_validated_alpha(training, weights, path))
            else:
                alpha = max(
                    alpha, pruning.best_alpha(path, [(nodes, self._losses(tree, nodes, held))])
                )
        tree = self._at_alpha(tree, alpha)
        if self.pruning not in (None, "cost_complexity"):
            nodes = self._unfold(tree)
            tree = self._collapse(tree, nodes, self._cuts(tree, nodes, held))
        self.ccp_alpha_ = alpha
        self._keep(tree)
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
