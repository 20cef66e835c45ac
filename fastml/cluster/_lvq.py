"""Learning vector quantisation: labelled prototypes."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.categories import items_of
from fastml._base.checks import check_dense, check_finite, finite_matrix
from fastml._base.classes import CLASSES, encode_labels, indices_among, require_two, sorted_classes
from fastml._base.encoding import indices_of
from fastml._base.estimator import Estimator, fits, keep_params, updates
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array
from fastml.cluster._centroids import checked_source
from fastml_kernels.cluster.kmeans.centres import distances_to, nearest_labels
from fastml_kernels.cluster.lvq import Prototypes, lvq_epoch
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, Ints, dense, working
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import shuffle, stream


class LVQ(ClassNamePrefixFeaturesOutMixin, ScoredByAccuracy, TransformerMixin, Estimator):
    """Learn labelled prototypes, and give each row the label of its nearest.

    Each row x in turn moves its nearest prototype: p ← p + η·(x − p) if their labels agree, and
    p ← p − η·(x − p) if not. Ties go to the first prototype.

    Parameters
    ----------
    n_prototypes_per_class : int, default=1
        How many of each class's rows are drawn as its initial prototypes, if it has so many.
    prototypes : array of shape (n_prototypes, n_features), default=None
        Initial prototypes, in place of drawn ones.
    prototype_labels : array of shape (n_prototypes,), default=None
        The labels of `prototypes`. Every class needs one.
    learning_rate : float, default=0.1
        The first η, between 0 and 1.
    schedule : {"decaying", "constant"}, default="decaying"
        "decaying" gives a prototype that has moved t times η = learning_rate / (1 +
        learning_rate·t), so that it converges as a running mean does. "constant" is the textbook's.
    n_epochs : int, default=10
        The number of epochs of `fit`.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order.
    random_state : int, RandomState or None, default=None
        The seed of the draws and the orders.
    n_jobs : int or None, default=None
        Threads of `predict` and `transform`. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_prototypes, n_features)
        The prototypes.
    prototype_labels_ : ndarray of shape (n_prototypes,)
        Their labels.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import LVQ
    >>> model = LVQ(prototypes=[[0], [10]], prototype_labels=["low", "high"])
    >>> model.partial_fit([[2], [8]], ["low", "low"]).prototypes_
    array([[ 0.2],
           [10.2]])
    >>> model.predict([[4], [6]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar = {
        "n_prototypes_per_class": params.integer(1),
        "prototypes": params.ARRAY | params.NONE,
        "prototype_labels": params.ARRAY | params.NONE,
        "learning_rate": params.real(0, 1, "(]"),
        "schedule": params.one_of("decaying", "constant"),
        "n_epochs": params.integer(0),
        "shuffle": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "classes_": CLASSES,
        "prototypes_": Array("f", ("prototypes", "columns")),
        "_codes": Array("i", ("prototypes",), into="classes"),
        "_win_counts": Array("f", ("prototypes",)),
    }
    _derived = ("prototype_labels_",)
    n_prototypes_per_class: int
    prototypes: Any
    prototype_labels: Any
    learning_rate: float
    schedule: str
    n_epochs: int
    shuffle: bool
    random_state: Any
    verbose: int

    def __init__(
        self,
        n_prototypes_per_class: int = 1,
        *,
        prototypes: ArrayLike | None = None,
        prototype_labels: ArrayLike | None = None,
        learning_rate: float = 0.1,
        schedule: str = "decaying",
        n_epochs: int = 10,
        shuffle: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @property
    def _n_features_out(self) -> int:
        return len(self.prototypes_)

    def _derive(self) -> None:
        self.prototype_labels_ = self.classes_[self._codes]

    def _verify(self) -> None:
        self._require(self.prototypes_.size and np.isfinite(self.prototypes_).all(), "prototypes_")

    def _initialise(self, classes: np.ndarray | None) -> None:
        """Take the given prototypes, or none yet. Without classes, their labels are the classes."""
        if (self.prototypes is None) != (self.prototype_labels is None):
            raise ValueError("Give both prototypes and prototype_labels, or neither.")
        points, codes = np.empty((0, self.n_features_in_)), np.empty(0, np.int64)
        if self.prototypes is not None:
            points = dense(finite_matrix(self.prototypes, "prototypes")).astype(np.float64)
            if points.shape != (shape := (len(self.prototype_labels), self.n_features_in_)):
                raise ValueError(
                    f"prototypes has the shape {points.shape}, but its labels and X need {shape}."
                )
            check_magnitude(Euclidean(), max(1.0, max_abs(points)))
            classes, codes = self._given_labels(classes)
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        require_two(classes)
        self.classes_, self.prototypes_, self._codes = classes, points, codes
        self._win_counts = np.zeros(len(codes))

    def _given_labels(self, classes: np.ndarray | None) -> tuple[np.ndarray, Ints]:
        labels, codes = encode_labels(self.prototype_labels, len(self.prototype_labels), "LVQ")
        if classes is not None and len(lacking := classes[indices_of(classes, labels) < 0]):
            raise ValueError(f"prototype_labels has none of the classes {items_of(lacking)}.")
        return labels, codes

    def _with_drawn_prototypes(
        self, X: Floats, codes: Ints, rng: np.random.Generator
    ) -> Prototypes:
        """Return a copy of the prototypes, with rows drawn for the classes that still lack some."""
        n_existing = np.bincount(self._codes, minlength=len(self.classes_))
        counts = np.bincount(codes, minlength=len(n_existing))
        n_wanted = np.clip(min(self.n_prototypes_per_class, 2**62) - n_existing, 0, counts)
        rows = np.empty(0, np.intp)
        if self.prototypes is None and n_wanted.any():
            order, starts = np.argsort(codes, kind="stable"), counts.cumsum() - counts
            draws = zip(starts, counts, n_wanted, strict=True)
            rows = order[np.concatenate([s + rng.choice(n, k, False) for s, n, k in draws])]
        return Prototypes(
            vectors=np.ascontiguousarray(np.concatenate([self.prototypes_, X[rows]])),
            labels=np.concatenate([self._codes, codes[rows]]).astype(np.int64),
            win_counts=np.concatenate([self._win_counts, np.zeros(len(rows))]),
        )

    def _train(self, X: Floats, codes: Ints, n_epochs: int, shuffles: bool) -> None:
        check_dense(X, "LVQ")
        check_magnitude(Euclidean(), check_finite(X, self._schema, self.n_jobs))
        X, order = working(X), np.arange(len(X))
        rng = stream(params.draw_seed(self.random_state))
        prototypes = self._with_drawn_prototypes(X, codes, rng)
        is_decaying = self.schedule == "decaying"
        with progress("LVQ", n_epochs, self.verbose, "epoch") as advance:
            for _ in range(n_epochs):
                if shuffles:
                    shuffle(order, rng.integers(2**63))
                lvq_epoch(X, codes, order, prototypes, self.learning_rate, is_decaying)
                advance(1)
        if not max_abs(prototypes.vectors) < 10.0 ** (MAX_DECIMAL_EXPONENT / 2):
            raise ValueError(
                "The prototypes were pushed away without limit, as the classes overlap too much. "
                "Use schedule='decaying', or a lower learning_rate."
            )
        self.prototypes_, self._codes, self._win_counts = prototypes

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the prototypes, in `n_epochs` passes over the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite rows.
        y : array-like of shape (n_samples,)
            Their classes, of which there are at least two.
        """
        matrix = self._learn_columns(X)
        labels, codes = encode_labels(y, matrix.shape[0], "LVQ")
        self._initialise(labels)
        self._train(
            matrix, indices_among(self.classes_, labels)[codes], self.n_epochs, self.shuffle
        )
        return self

    @updates
    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Make one pass over these rows, in their order.

        Each class's prototypes are drawn from the first rows that it has, unless they are given.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite rows.
        y : array-like of shape (n_samples,)
            Their classes.
        classes : array-like of shape (n_classes,), default=None
            All the classes. The first call needs them, unless `prototypes` are given.
        """
        if self.__sklearn_is_fitted__():
            matrix = self._conform(X)
            if classes is not None:
                indices_among(self.classes_, sorted_classes(classes))
        else:
            matrix = self._learn_columns(X)
            self._initialise(None if classes is None else sorted_classes(classes))
        labels, codes = encode_labels(y, matrix.shape[0], "LVQ")
        self._train(matrix, indices_among(self.classes_, labels)[codes], 1, False)
        return self

    def _query_source(self, X: ArrayLike) -> ArrayRows:
        check_dense(matrix := self._conform(X), "LVQ")
        return checked_source(matrix, self._schema, None, self.n_jobs, self.prototypes_)

    def apply(self, X: ArrayLike) -> Ints:
        """Return the index of each row's nearest prototype, which is its cluster."""
        return nearest_labels(self._query_source(X), self.prototypes_)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the label of each row's nearest prototype."""
        nearest = self.apply(X)
        return self.prototype_labels_[nearest]

    def transform(self, X: ArrayLike) -> Floats:
        """Return the Euclidean distance from each row to each prototype."""
        return distances_to(self._query_source(X), self.prototypes_)
