"""Any fitted tree as conditions on named features, ready to be printed or drawn."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

import fastml
from fastml.tree._boosted import count_trees, is_booster, shrunk_tree
from fastml.tree._model import TreeModel
from fastml.tree._multiway import MultiwayTreeModel
from fastml.tree._oblique import ObliqueTreeClassifier
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.tree.structure import LEAF, impurity_decreases

NumberFormat: TypeAlias = Callable[[float], str]
# The threshold with which a booster splits infinity from all other numbers.
LARGEST_FLOAT = float(np.finfo(float).max)
# The classes of scikit-learn that can be shown, and whose subclasses can.
SKLEARN_CLASS_PREFIXES = ("DecisionTree", "GradientBoosting", "HistGradientBoosting")


def as_ours(model: Any) -> Any:
    """Return scikit-learn's tree or gradient booster as ours, and any other model as it is."""
    for cls in type(model).__mro__:
        if cls.__module__.startswith("sklearn.") and cls.__name__.startswith(
            SKLEARN_CLASS_PREFIXES
        ):
            plain = copy.copy(model)
            plain.__class__ = cls  # a subclass, such as `ExtraTreeClassifier`, has no namesake
            return fastml.from_sklearn(plain)
    return model


def printable(value: Any) -> str:
    """Return a name or label as one line: characters that don't print are written as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class Condition(NamedTuple):
    """low < x ≤ high or, for a categorical feature, x is among some codes or is not."""

    feature: int
    low: float | None = None  # −∞ is a bound too, since X may hold it
    high: float = np.inf
    codes: frozenset[int] | None = None
    is_among: bool = True
    includes_missing: bool = False

    def __and__(self, other: "Condition") -> "Condition":
        """Return the condition that holds if two on the same feature both do."""
        if self.codes is None or other.codes is None:
            codes = None
        elif self.is_among:
            codes = self.codes & other.codes if other.is_among else self.codes - other.codes
        else:
            codes = other.codes - self.codes if other.is_among else self.codes | other.codes
        return Condition(
            feature=self.feature,
            low=max((low for low in (self.low, other.low) if low is not None), default=None),
            high=min(self.high, other.high),
            codes=codes,
            is_among=self.is_among or other.is_among,
            includes_missing=self.includes_missing and other.includes_missing,
        )

    @property
    def excludes_known_values(self) -> bool:
        """Whether only a missing value can meet the condition."""
        if self.codes is None:
            return self.low is not None and self.low >= self.high
        return self.is_among and not self.codes


class Visit(NamedTuple):
    """A node as a traversal meets it.

    A branch that no training sample took is *empty*: it has its parent's `node` and a new `number`.
    """

    number: int
    node: int
    parent: int
    depth: int
    condition: Any  # the `Condition` of the branch from the parent; None at the root
    is_leaf: bool
    is_empty: bool


def _checked_names(names: Any, count: int, parameter: str) -> list[Any]:
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"{parameter} must contain {count} elements, got {len(names)}")
    return list(names)


def _heading(booster: Any, tree_index: int, class_names: Any) -> str:
    """Return the line that names a booster's tree, and the class whose score it adds to."""
    if not hasattr(booster, "classes_"):
        return f"tree {tree_index}"
    classes = booster.classes_
    if class_names is not None:
        classes = _checked_names(class_names, len(classes), "class_names")
    n_outputs = booster.n_trees_per_iteration_
    label = classes[-1] if n_outputs == 1 else classes[tree_index % n_outputs]
    return f"tree {tree_index}, for class {printable(label)}"


def _interval_text(
    name: str, condition: Condition, format_number: NumberFormat, greater_sign: str
) -> str:
    """Return low < x ≤ high as text, for a condition that has at least one of the two bounds."""
    low, high = condition.low, condition.high
    if low == LARGEST_FLOAT:
        return f"{name} == inf"
    if low is not None and high == np.inf:
        return f"{name} {greater_sign} {format_number(low)}"
    text = f"{name} < inf" if high == LARGEST_FLOAT else f"{name} <= {format_number(high)}"
    return text if low is None else f"{format_number(low)} < {text}"


class Outline:
    """A fitted tree, or one of a booster's, and its names.

    A feature with no name is `default_name.format(index)`.
    """

    def __init__(
        self, model: Any, tree_index: int, feature_names: Any, class_names: Any, default_name: str
    ) -> None:
        self.is_boosted = is_booster(model)
        if not (self.is_boosted or isinstance(model, TreeModel)):
            raise TypeError(
                "decision_tree must be a tree or a gradient booster, of fastml or scikit-learn, "
                f"not {type(model)}."
            )
        check_is_fitted(model)
        if tree_index >= count_trees(model):
            raise ValueError(
                f"tree_index must be below {count_trees(model)}, the model's number of trees. "
                f"Got {tree_index}."
            )
        self.model: Any = model._trees[tree_index] if self.is_boosted else model
        self._tree: Any = shrunk_tree(model, tree_index) if self.is_boosted else model._get_tree()
        self.nodes = self.model._unfold(self._tree)
        self.is_classifier = len(self.model._class_ends) > 0
        self.is_multiway = isinstance(model, MultiwayTreeModel)
        self.heading = _heading(model, tree_index, class_names) if self.is_boosted else ""

        self._default_name = default_name
        self._names = model._schema.names
        if feature_names is not None:
            self._names = _checked_names(feature_names, model.n_features_in_, "feature_names")
        self.classes: list[Any] = self.model._class_lists
        if self.is_classifier and class_names is not None and model.n_outputs_ == 1:
            self.classes = [_checked_names(class_names, len(self.classes[0]), "class_names")]

        self._features = self.model._split_features(self._tree).tolist()
        self._children: list[list[int]] = [[] for _ in self._features]
        for node, parent in enumerate(self.nodes.parents[1:].tolist(), 1):
            self._children[parent].append(node)

    @lazy
    def gains(self) -> Floats:
        """Each node's weight times its impurity, less its children's."""
        return self.nodes.weights[0] * impurity_decreases(self.nodes)

    def branches(self, node: int) -> list[tuple[Condition, int | None]]:
        """Return the condition of each of a split's branches, and its child if it has one."""
        feature = self._features[node]
        children = self._children[node]
        categories = self.model._schema.categories.get(feature)
        if self.is_multiway and categories is not None:
            child_of_code = dict(zip(self._tree.branches[children].tolist(), children, strict=True))
            return [
                (Condition(feature, codes=frozenset([code])), child_of_code.get(code))
                for code in range(len(categories))
            ]
        if self.is_multiway:
            threshold = float(self._tree.thresholds[node])
            missing_left = missing_right = False
        else:
            threshold = float(self.model._view.threshold[node])
            missing_left = bool(self.model._view.missing_go_to_left[node])
            missing_right = not missing_left
        left = Condition(feature, includes_missing=missing_left)
        right = Condition(feature, includes_missing=missing_right)
        if categories is None:
            left, right = left._replace(high=threshold), right._replace(low=threshold)
        else:  # the listed categories go the other way from missing values
            codes = frozenset(self.model._view._listed_categories(node).tolist())
            left = left._replace(codes=codes, is_among=missing_right)
            right = right._replace(codes=codes, is_among=missing_left)
        return [(left, children[0]), (right, children[1])]

    def preorder(self, max_depth: float = np.inf) -> Iterator[Visit]:
        """Yield the nodes down to this depth."""
        next_number = len(self._features)  # for empty branches
        is_leaf = [feature == LEAF for feature in self._features]
        root = Visit(
            number=0, node=0, parent=-1, depth=0, condition=None, is_leaf=is_leaf[0], is_empty=False
        )
        stack = [root]
        while stack:
            visit = stack.pop()
            yield visit
            if visit.is_leaf or visit.depth >= max_depth:
                continue
            for condition, child in reversed(self.branches(visit.node)):
                below = visit._replace(
                    parent=visit.node, depth=visit.depth + 1, condition=condition
                )
                if child is None:
                    stack.append(below._replace(number=next_number, is_leaf=True, is_empty=True))
                    next_number += 1
                else:
                    stack.append(below._replace(number=child, node=child, is_leaf=is_leaf[child]))

    def feature_name(self, feature: int) -> str:
        """Return the name of one of X's columns."""
        if self._names is None:
            return self._default_name.format(feature)
        return printable(self._names[feature])

    def _feature_text(self, feature: int, format_number: NumberFormat) -> str:
        """Return a feature's name, or the formula of an oblique split's linear combination."""
        n_features = self.model.n_features_in_
        if not isinstance(self.model, ObliqueTreeClassifier) or feature < n_features:
            return self.feature_name(feature)
        format_coef = repr if format_number is repr else "{:.4g}".format
        direction = self._tree.directions.select(feature - n_features)
        terms = zip(
            direction.features.tolist(),
            direction.centres.tolist(),
            direction.coef.tolist(),
            strict=True,
        )
        texts = [
            f"{'-' if coef < 0 else '+'} {format_coef(abs(coef))}*"
            f"({self.feature_name(j)} {'+' if centre < 0 else '-'} {format_number(abs(centre))})"
            for j, centre, coef in terms
            if coef
        ]
        return " ".join(texts).removeprefix("+ ")

    def describe(
        self, condition: Condition, format_number: NumberFormat, greater_sign: str = ">"
    ) -> str:
        """Return a condition as text. Missing values are named if training had any.

        A booster's trees always name them.
        """
        name = self._feature_text(condition.feature, format_number)
        if condition.excludes_known_values:
            return f"{name} is missing"
        if condition.codes:
            categories = self.model._schema.categories[condition.feature]
            values = [repr(categories[code]) for code in sorted(condition.codes)]
            if len(values) == 1:
                text = f"{name} {'==' if condition.is_among else '!='} {values[0]}"
            else:
                text = f"{name} {'in' if condition.is_among else 'not in'} {{{', '.join(values)}}}"
        elif condition.low is not None or condition.high < np.inf:
            text = _interval_text(name, condition, format_number, greater_sign)
        else:
            return f"{name} is not missing"
        names_missing = self.is_boosted or condition.feature in self.model._features_with_missing
        if condition.includes_missing and names_missing:
            return f"({text} or {name} is missing)"
        return text

    def label(self, node: int) -> str:
        """Return the class that a node predicts, or each output's."""
        outputs = np.split(self.nodes.values[node], self.model._class_ends[:-1])
        labels = [
            printable(classes[probabilities.argmax()])
            for classes, probabilities in zip(self.classes, outputs, strict=True)
        ]
        return labels[0] if len(labels) == 1 else f"[{', '.join(labels)}]"
