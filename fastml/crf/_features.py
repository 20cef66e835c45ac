"""The fitted state of a CRF: its features and their weights, and the views of them by name."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Bunch

from fastml._base.estimator import Estimator
from fastml._base.state import Array, Value
from fastml._shared.tokens import Closed
from fastml_kernels.chain.crf import CRFFeatures, FeatureLayout
from fastml_kernels.runtime.arrays import Floats, Ints


class FittedFeatures(Estimator):
    """The state, edge and transition features, whose weights are concatenated in that order."""

    _state: ClassVar = {
        "classes_": Value(list),
        "_names": Value(list | None),  # of the attributes, or None if they are a matrix's columns
        "_states": Array("i", None),
        "_edges": Array("i", None),
        "_transitions": Array("i", None),
        "_weights": Array("f", ("features",)),
        "_log": Value(list),
    }
    _derived: ClassVar = ("_layout", "_vocabulary", "training_log_")

    classes_: list[Any]
    _names: list[str] | None
    _states: Ints
    _edges: Ints
    _transitions: Ints
    _weights: Floats
    _log: list[dict[str, Any]]

    def _features(self) -> CRFFeatures:
        self._require_fitted()
        return CRFFeatures(states=self._states, edges=self._edges, transitions=self._transitions)

    def _verify_indices(self, indices: Ints, limits: list[int]) -> None:
        """Require the rows of indices to be within their limits, sorted and distinct."""
        has_shape = indices.shape[1:] == (len(limits),)
        self._require(has_shape and ((indices >= 0) & (indices < limits)).all(), "features")
        self._require((np.diff(np.ravel_multi_index(indices.T, limits)) > 0).all(), "features")

    def _verify(self) -> None:
        n_labels, n_attributes = len(self.classes_), self.n_features_in_
        features = self._features()
        self._verify_indices(features.states, [n_attributes, n_labels])
        self._verify_indices(features.edges, [n_attributes, n_labels, n_labels])
        self._verify_indices(features.transitions, [n_labels, n_labels])
        self._require(sum(map(len, features)) == len(self._weights), "weights")
        self._require(n_labels and np.isfinite(self._weights).all(), "weights")
        self._require(self._names is None or max(1, len(self._names)) == n_attributes, "attributes")

    def _derive(self) -> None:
        self._layout = FeatureLayout(self._features(), self.n_features_in_, len(self.classes_))
        self._vocabulary = Closed((name, j) for j, name in enumerate(self._names or ()))
        self.training_log_ = Bunch(
            iterations=self._log, last_iteration=self._log[-1] if self._log else None
        )

    def _store_nonzero(self, features: CRFFeatures, weights: Floats) -> None:
        """Store the features whose weights are not zero, and those weights."""
        is_nonzero = weights != 0
        keeps_state, keeps_edge, keeps_transition = features.split(is_nonzero)
        self._states = features.states[keeps_state]
        self._edges = features.edges[keeps_edge]
        self._transitions = features.transitions[keeps_transition]
        self._weights = weights[is_nonzero]

    def _attribute_names(self) -> Sequence[Any]:
        """Return the attributes' names. Unnamed columns go by their indices."""
        if self._names is not None:
            return self._names
        return self._schema.names or range(self.n_features_in_)

    @property
    def state_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights, keyed by (attribute, label)."""
        weights, _, _ = self._features().split(self._weights)
        names, labels = self._attribute_names(), self.classes_
        keys = ((names[a], labels[j]) for a, j in self._states.tolist())
        return dict(zip(keys, weights.tolist(), strict=True))

    @property
    def edge_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights, keyed by (attribute, previous label, label)."""
        _, weights, _ = self._features().split(self._weights)
        names, labels = self._attribute_names(), self.classes_
        keys = ((names[a], labels[i], labels[j]) for a, i, j in self._edges.tolist())
        return dict(zip(keys, weights.tolist(), strict=True))

    @property
    def transition_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights, keyed by (previous label, label)."""
        _, _, weights = self._features().split(self._weights)
        keys = ((self.classes_[i], self.classes_[j]) for i, j in self._transitions.tolist())
        return dict(zip(keys, weights.tolist(), strict=True))

    @property
    def attributes_(self) -> list[Any]:
        """The attributes that have a nonzero weight."""
        features = self._features()
        names = self._attribute_names()
        return [names[a] for a in np.union1d(features.states[:, 0], features.edges[:, 0]).tolist()]

    @property
    def num_attributes_(self) -> int:
        """The number of attributes that have a nonzero weight."""
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The size of the features and their weights, in bytes."""
        return sum(indices.nbytes for indices in self._features()) + self._weights.nbytes
