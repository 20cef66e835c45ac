"""What a fitted CRF is: features with weights, which users see by name."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Bunch

from fastml._base.estimator import Estimator
from fastml._base.state import Array, Value
from fastml._shared.tokens import Closed
from fastml_kernels.chain.crf import Features, Field
from fastml_kernels.runtime.arrays import Floats, Ints


class WeightedFeatures(Estimator):
    """The features of states, of edges and of moves. Their weights lie end to end in that order."""

    _state: ClassVar = {
        "classes_": Value(list),
        "_names": Value(list | None),  # of the attributes, unless they are a matrix's columns
        "_states": Array("i", None),
        "_edges": Array("i", None),
        "_moves": Array("i", None),
        "_weights": Array("f", ("features",)),
        "_log": Value(list),
    }
    _derived: ClassVar = ("_field", "_numbers", "training_log_")

    classes_: list[Any]
    _names: Any
    _states: Ints
    _edges: Ints
    _moves: Ints
    _weights: Floats
    _log: list[dict[str, Any]]

    def _features(self) -> Features:
        self._require_fitted()
        return Features(self._states, self._edges, self._moves)

    def _verify(self) -> None:
        n, d = len(self.classes_), self.n_features_in_
        for lines, limits in zip(self._features(), ([d, n], [d, n, n], [n, n]), strict=True):
            self._require(
                lines.shape[1:] == (len(limits),) and ((lines >= 0) & (lines < limits)).all(),
                "features",
            )
            self._require((np.diff(np.ravel_multi_index(lines.T, limits)) > 0).all(), "features")
        self._require(sum(map(len, self._features())) == len(self._weights), "weights")
        self._require(n and np.isfinite(self._weights).all(), "weights")
        self._require(self._names is None or max(1, len(self._names)) == d, "attributes")

    def _derive(self) -> None:
        self._field = Field(self._features(), self.n_features_in_, len(self.classes_))
        self._numbers = Closed((name, j) for j, name in enumerate(self._names or ()))
        self.training_log_ = Bunch(
            iterations=self._log, last_iteration=self._log[-1] if self._log else None
        )

    def _keep(self, features: Features, weights: Floats) -> None:
        """Keep the features whose weights are not zero."""
        masks = np.split(weights != 0, np.cumsum([len(lines) for lines in features[:2]]))
        kept = (lines[mask] for lines, mask in zip(features, masks, strict=True))
        self._states, self._edges, self._moves = kept
        self._weights = weights[weights != 0]

    def _attribute_names(self) -> Any:
        return (
            self._schema.names or range(self.n_features_in_) if self._names is None else self._names
        )

    def _by_name(self, kind: int) -> dict[tuple[Any, ...], float]:
        features, labels = self._features(), self.classes_
        first = sum(map(len, features[:kind]))
        names = labels if kind == 2 else self._attribute_names()
        keys: Iterable[Any] = (
            (names[a], *(labels[b] for b in rest)) for a, *rest in features[kind].tolist()
        )
        return dict(zip(keys, self._weights[first:].tolist(), strict=False))

    @property
    def state_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (attribute, label)."""
        return self._by_name(0)

    @property
    def edge_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (attribute, previous label, label)."""
        return self._by_name(1)

    @property
    def transition_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (previous label, label)."""
        return self._by_name(2)

    @property
    def attributes_(self) -> list[Any]:
        """The attributes that have a weight."""
        (states, edges, _), names = self._features(), self._attribute_names()
        return [names[j] for j in np.union1d(states[:, 0], edges[:, 0]).tolist()]

    @property
    def num_attributes_(self) -> int:
        """Their number."""
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The bytes of the features and their weights."""
        return sum(lines.nbytes for lines in self._features()) + self._weights.nbytes
