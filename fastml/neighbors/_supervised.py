"""What the supervised neighbour estimators share: parameters, and the neighbours' weights."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_labels
from fastml._base.estimator import keep_params
from fastml._base.sharing import FitsPaths, kept_on_path
from fastml.metrics import ValueDifferenceMetric
from fastml.neighbors._search import NeighborsBase
from fastml_kernels.distance.search import Neighbours
from fastml_kernels.distance.votes import inverse_distance_weights
from fastml_kernels.runtime.arrays import Floats, Ints


class SupervisedNeighbors(FitsPaths, NeighborsBase):
    """A neighbour search whose training rows have targets."""

    _rules: ClassVar = {
        **NeighborsBase._rules,
        "weights": params.one_of("uniform", "distance") | params.CALLABLE | params.NONE,
    }
    _derived: ClassVar[tuple[str, ...]] = (*NeighborsBase._derived, "_path_n_neighbors")
    _path_n_neighbors = 0  # in a search, the most of any candidate that shares the index

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _store_labelled_samples(self, X: Any, y: Any) -> None:
        """Keep the rows. A metric learns from y's classes, or from each row's set of them."""
        if isinstance(self.metric, ValueDifferenceMetric) and np.ndim(y) == 2:
            codes = check_labels(y, len(y), type(self).__name__, takes_column=True)[1]
            y = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        self._store_samples(X, y, is_supervised=True)

    def _path_params(self) -> tuple[str, ...]:
        if self.metric == "precomputed":  # a sparse graph may be too short for the largest k only
            return ("weights",)
        return "n_neighbors", "weights"

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        first = candidates[0].fit(X, y, **fit_params)
        fitted = {name: vars(first)[name] for name in first._fitted_names() if name in vars(first)}
        counts = [candidate.n_neighbors or 0 for candidate in candidates]
        most = max((k for k in counts if k <= first.n_samples_fit_), default=0)
        for candidate in candidates:
            params.check_params(cls.__name__, cls._rules, vars(candidate))
            candidate.__dict__.update(fitted, _path_n_neighbors=most)
            yield candidate

    def _shared_nearest(self, X: ArrayLike | None) -> Neighbours:
        """Return `_nearest(X)`. On a search's path, it is the start of one query for the most."""
        k, most = self.n_neighbors, self._path_n_neighbors
        if X is None or not (isinstance(k, Integral) and 0 < int(k) <= most):
            return self._nearest(X)
        found = kept_on_path(X, "neighbours", (self._index, most), partial(self._nearest, X, most))
        return Neighbours(found.distances[:, :k].copy(), found.rows[:, :k].copy())

    def _neighbours_and_weights(self, X: ArrayLike | None) -> tuple[Ints, Floats]:
        """Return each query's neighbours and their weights."""
        params.check_params(type(self).__name__, self._rules, {"weights": self.weights})
        distances, indices = self._shared_nearest(X)
        if self.weights == "distance":
            return indices, inverse_distance_weights(distances)
        if not callable(self.weights):
            return indices, np.ones(indices.shape)
        weights = np.asarray(self.weights(distances), np.float64)
        if weights.shape != indices.shape or np.isnan(weights).any():
            raise ValueError(
                f"The weights function must return numbers of shape {indices.shape}, and no NaN."
            )
        infinite = np.isinf(weights)  # such as 1 / distance, at a training row
        weights = np.where(infinite.any(axis=1, keepdims=True), infinite, weights)
        if not weights.sum(axis=1).all():
            raise ValueError(
                "All neighbors of some sample is getting zero weights. "
                "Change the weights function so that some neighbour counts."
            )
        return indices, weights
