"""Any fitted tree as conditions on named features, ready to be printed or drawn."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.tree._model import TreeModel
from fastml.tree._multiway import MultiwayTreeModel
from fastml.tree._oblique import ObliqueTreeClassifier
from fastml_kernels.tree.structure import LEAF

NumberFormat: TypeAlias = Callable[[float], str]


def printable(value: Any) -> str:
    """Return a name or label as one line: characters that don't print are written as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class Condition(NamedTuple):
    """low < x ≤ high or, for a categorical feature, x is among some codes or is not."""

    feature: int
    low: float = -np.inf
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
            low=max(self.low, other.low),
            high=min(self.high, other.high),
            codes=codes,
            is_among=self.is_among or other.is_among,
            includes_missing=self.includes_missing and other.includes_missing,
        )

    @property
    def excludes_known_values(self) -> bool:
        """Whether only a missing value can meet the condition."""
        if self.codes is None:
            return self.low >= self.high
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


class Outline:
    """A fitted tree and its names. A feature with no name is `default_name.format(index)`."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any, default_name: str) -> None:
        if not isinstance(model, TreeModel):
            raise TypeError(f"decision_tree must be a tree of fastml.tree, not {type(model)}.")
        check_is_fitted(model)
        self.model: Any = model
        self.nodes = model._fitted_nodes()
        self.is_classifier = len(model._class_ends) > 0
        self.is_multiway = isinstance(model, MultiwayTreeModel)

        n_features = model.n_features_in_
        names = model._schema.names if feature_names is None else feature_names
        if names is None:
            names = [default_name.format(j) for j in range(n_features)]
        elif isinstance(names, str) or len(names) != n_features:
            raise ValueError(f"feature_names must contain {n_features} elements, got {len(names)}")
        self.feature_names = [printable(name) for name in names]

        self.classes: list[Any] = model._class_lists
        if self.is_classifier and class_names is not None and model.n_outputs_ == 1:
            if isinstance(class_names, str) or len(class_names) != len(self.classes[0]):
                raise ValueError(
                    f"class_names must contain {len(self.classes[0])} elements, "
                    f"got {len(class_names)}"
                )
            self.classes = [list(class_names)]

        self._tree = model._get_tree()
        self._features = model._split_features(self._tree).tolist()
        self._children: list[list[int]] = [[] for _ in self._features]
        for node, parent in enumerate(self.nodes.parents[1:].tolist(), 1):
            self._children[parent].append(node)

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

    def _feature_text(self, feature: int, format_number: NumberFormat) -> str:
        """Return a feature's name, or the formula of an oblique split's linear combination."""
        n_features = len(self.feature_names)
        if not isinstance(self.model, ObliqueTreeClassifier) or feature < n_features:
            return self.feature_names[feature]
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
            f"({self.feature_names[j]} {'+' if centre < 0 else '-'} {format_number(abs(centre))})"
            for j, centre, coef in terms
            if coef
        ]
        return " ".join(texts).removeprefix("+ ")

    def describe(
        self, condition: Condition, format_number: NumberFormat, greater_sign: str = ">"
    ) -> str:
        """Return a condition as text. Missing values are named if training had any."""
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
        elif np.isfinite(condition.high):
            text = f"{name} <= {format_number(condition.high)}"
            if np.isfinite(condition.low):
                text = f"{format_number(condition.low)} < {text}"
        elif np.isfinite(condition.low):
            text = f"{name} {greater_sign} {format_number(condition.low)}"
        else:
            return f"{name} is not missing"
        if condition.includes_missing and condition.feature in self.model._features_with_missing:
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
