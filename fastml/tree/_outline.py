"""Any tree as conditions and figures in the user's own words, ready to be printed or drawn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.tree._model import TreeModel
from fastml.tree._multiway import Multiway
from fastml.tree._oblique import ObliqueTreeClassifier


def plain(value: Any) -> str:
    """Return a name or label as one line: characters that don't print are written as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class Condition(NamedTuple):
    """low < x ≤ high or, on a category column, x is (or is not) among some codes."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    codes: frozenset[int] | None = None
    is_among: bool = True
    takes_gaps: bool = False

    def __and__(self, other: "Condition") -> "Condition":
        codes, a, b = None, self.codes, other.codes
        if a is not None and b is not None:
            codes = [[a | b, b - a], [a - b, a & b]][self.is_among][other.is_among]
        low, high = max(self.low, other.low), min(self.high, other.high)
        is_among, takes_gaps = self.is_among or other.is_among, self.takes_gaps and other.takes_gaps
        return Condition(self.column, low, high, codes, is_among, takes_gaps)


class Step(NamedTuple):
    """A node as a walk meets it. An empty branch has its parent's `node`, but a new `number`."""

    number: int
    node: int
    parent: int
    depth: int
    condition: Any  # None at the root
    is_leaf: bool
    is_empty: bool


class Outline:
    """A fitted tree. Columns with no name are `unnamed.format(number)`."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any, unnamed: str) -> None:
        if not isinstance(model, TreeModel):
            raise TypeError(f"decision_tree must be a tree of fastml.tree, not {type(model)}.")
        check_is_fitted(model)
        self.model, self.nodes, n = model, model._fitted_nodes(), model.n_features_in_
        self.is_classifier, self.is_multiway = bool(len(model._ends)), isinstance(model, Multiway)
        names = model._schema.names if feature_names is None else feature_names
        if names is not None and (isinstance(names, str) or len(names) != n):
            raise ValueError(f"feature_names must contain {n} elements, got {len(names)}")
        self.names = [plain(x) for x in (map(unnamed.format, range(n)) if names is None else names)]
        self.classes: list[Any] = model._class_lists if self.is_classifier else []
        if self.is_classifier and class_names is not None and model.n_outputs_ == 1:
            if isinstance(class_names, str) or len(class_names) != len(self.classes[0]):
                raise ValueError(
                    f"class_names must contain {len(self.classes[0])} elements, "
                    f"got {len(class_names)}"
                )
            self.classes = [list(class_names)]
        self._tree = model._kept()
        self._columns = model._columns(self._tree).tolist()
        self._children: list[list[int]] = [[] for _ in self._columns]
        for node, parent in enumerate(self.nodes.parents[1:].tolist(), 1):
            self._children[parent].append(node)

    def branches(self, node: int) -> list[tuple[Condition, int | None]]:
        """Return the condition of each of a split's branches, and its child if it has one."""
        column, children = self._columns[node], self._children[node]
        categories = self.model._schema.categories.get(column)
        if self.is_multiway and categories is not None:
            found = dict(zip(self._tree.branches[children].tolist(), children, strict=True))
            return [
                (Condition(column, codes=frozenset([c])), found.get(c))
                for c in range(len(categories))
            ]
        if self.is_multiway:
            threshold, gap_side = self._tree.thresholds[node], None
        else:
            view = self.model._view
            threshold, gap_side = view.threshold[node], 1 - int(view.missing_go_to_left[node])
        if categories is None:
            sides = [Condition(column, high=float(threshold)), Condition(column, float(threshold))]
        else:
            codes = frozenset(view._members(node).tolist())
            sides = [Condition(column, codes=codes, is_among=side != gap_side) for side in (0, 1)]
        return [(c._replace(takes_gaps=s == gap_side), children[s]) for s, c in enumerate(sides)]

    def walk(self, max_depth: float = np.inf) -> Iterator[Step]:
        """Yield the nodes in preorder, down to this depth."""
        spare, waiting = len(self._columns), [Step(0, 0, -1, 0, None, self._columns[0] < 0, False)]
        while waiting:
            yield (step := waiting.pop())
            if step.is_leaf or step.depth >= max_depth:
                continue
            for condition, child in reversed(self.branches(step.node)):
                number, node = (spare, step.node) if child is None else (child, child)
                is_leaf, spare = child is None or self._columns[child] < 0, spare + (child is None)
                waiting.append(
                    Step(number, node, step.node, step.depth + 1, condition, is_leaf, child is None)
                )

    def subject(self, column: int, number: Any) -> str:
        """Return a column's name, or the formula of a combination."""
        if not isinstance(self.model, ObliqueTreeClassifier) or column < len(self.names):
            return self.names[column]
        digits = repr if number is repr else "{:.4g}".format
        terms = zip(*(a[column - len(self.names)].tolist() for a in self._tree[1][:3]), strict=True)
        words = [
            f"{'-' if w < 0 else '+'} {digits(abs(w))}*"
            f"({self.names[j]} {'+' if c < 0 else '-'} {number(abs(c))})"
            for j, c, w in terms
            if w
        ]
        return " ".join(words).removeprefix("+ ")

    def words(self, condition: Condition, number: Any, above: str = ">") -> str:
        """Return a condition. Gaps are spoken of in the columns that had some in training."""
        column, low, high, codes, is_among, takes_gaps = condition
        name, has_gaps = self.subject(column, number), column in self.model._gappy
        if (not codes and is_among) if codes is not None else low >= high:
            return f"{name} is missing"
        if codes:
            values = [repr(self.model._schema.categories[column][c]) for c in sorted(codes)]
            signs = ("!=", "==") if len(codes) == 1 else ("not in", "in")
            listed = values[0] if len(codes) == 1 else f"{{{', '.join(values)}}}"
            text = f"{name} {signs[is_among]} {listed}"
        elif np.isfinite(high):
            text = f"{number(low)} < " * bool(np.isfinite(low)) + f"{name} <= {number(high)}"
        elif np.isfinite(low):
            text = f"{name} {above} {number(low)}"
        else:
            return f"{name} is not missing"
        return f"({text} or {name} is missing)" if has_gaps and takes_gaps else text

    def label(self, node: int) -> str:
        """Return the class that a node predicts, or each output's."""
        parts = np.split(self.nodes.values[node], self.model._ends[:-1])
        labels = [
            plain(names[part.argmax()]) for names, part in zip(self.classes, parts, strict=True)
        ]
        return labels[0] if len(labels) == 1 else f"[{', '.join(labels)}]"
