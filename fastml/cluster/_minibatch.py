"""Mini-batch k-means."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.estimator import fits, keep_params, updates
from fastml._base.state import Array, Maybe, Value
from fastml._warnings import warn
from fastml.cluster._centroids import BaseKMeans
from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.cluster.kmeans.minibatch import (
    MiniBatchSettings,
    MiniBatchState,
    mini_batch_kmeans,
    mini_batch_step,
)
from fastml_kernels.cluster.kmeans.restarts import best_initial_centres
from fastml_kernels.cluster.kmeans.sampling import coreset_sampler, weighted_sampler
from fastml_kernels.data.rows import RowSource, all_weights
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream


class MiniBatchKMeans(BaseKMeans):
    """k-means from small random batches: a little more inertia in much less time.

    Each centre is the running mean of all the sampled rows that were nearest to it.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, \
default="k-means++"
        The initial centres, from a sample of `init_size` rows. That of "k-means++" favours distant
        rows, and weights them less, so that it misses no small group. A callable is called as
        ``init(X, n_clusters, random_state=...)``.
    max_iter : int, default=100
        The maximum number of epochs.
    batch_size : int, default=1024
        Rows in each step, drawn in proportion to their weights.
    verbose : int, default=0
        1 shows progress bars.
    compute_labels : bool, default=True
        Whether to label all the rows at the end. If not, `inertia_` is an estimate.
    random_state : int, RandomState or None, default=None
        The seed of the initialisation and the batches.
    tol : float, default=0.0
        If positive, stop when the centres' squared shifts add up to at most `tol` times the mean
        variance of the features, which is lowered if outliers inflate it.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a better smoothed inertia.
    init_size : int or None, default=None
        The size of the sample for an initialisation. None is three batches.
    n_init : "auto" or int, default="auto"
        The number of initialisations, of which only the best is run. "auto" is 3 if `init` is
        "random" or a callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        A centre whose count is below this fraction of the largest count moves to a random row,
        unless its own rows would lose more than an average cluster's inertia.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres: in float32 if X is, and otherwise in float64.
    labels_ : ndarray of shape (n_samples,)
        The nearest centre of each row, if `compute_labels` is set.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        The epochs that `fit` began.
    n_steps_ : int
        The batches so far.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[0], [8]]).partial_fit([[2], [12]]).cluster_centers_
    array([[ 1.],
           [10.]])
    """

    _rules: ClassVar = {
        **BaseKMeans._rules,
        "batch_size": params.integer(1),
        "compute_labels": params.BOOLEAN,
        "max_no_improvement": params.integer(0) | params.NONE,
        "init_size": params.integer(1) | params.NONE,
        "reassignment_ratio": params.real(0),
    }
    _state: ClassVar = {
        "cluster_centers_": Array("f", ("clusters", "columns")),
        "labels_": Maybe(Array("i", ("rows",), into="clusters")),
        "inertia_": Maybe(Value(float)),
        "n_iter_": Maybe(Value(int)),
        "n_steps_": Value(int),
        "_remainders": Array("f", ("clusters", "columns")),  # what float32 centres round away
        "_counts": Array("f", ("clusters",)),
        "_n_since_reassignment": Value(int),
        "_seed": Value(int),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _initial_centres(self, source: RowSource) -> Floats:
        self._seed = params.draw_seed(self.random_state)
        size = self.init_size or 3 * self.batch_size
        if size < self.n_clusters:
            if self.init_size:
                warn(
                    f"init_size={size} should be larger than n_clusters={self.n_clusters}. "
                    "Setting it to min(3*n_clusters, n_samples)",
                    RuntimeWarning,
                )
            size = 3 * self.n_clusters
        initialise, n_init = self._initialiser(default_n_init=3)
        if size >= source.shape[0]:
            return best_initial_centres(lambda: source, initialise, n_init, self._seed)
        make_sampler = coreset_sampler if self._is_plusplus() else weighted_sampler
        draw = make_sampler(source, stream(self._seed), self.n_jobs)
        return best_initial_centres(lambda: draw(size), initialise, n_init, self._seed)

    def _is_plusplus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def _publish(self, state: MiniBatchState, source: RowSource, dtype: Any) -> None:
        self.cluster_centers_ = state.centres.astype(dtype)
        self._remainders = state.centres - self.cluster_centers_
        self._counts = state.counts
        self._n_since_reassignment = state.n_since_reassignment
        if self.compute_labels:
            self.labels_, self.inertia_ = labels_and_inertia(source, self.cluster_centers_)

    @fits
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres, from random batches of the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, which must be finite.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Rows are drawn in proportion to these, and `inertia_` is weighted by them.
        """
        source = self._training_source(X, sample_weight)
        n_samples = source.shape[0]
        centres = self._initial_centres(source)
        batch_size = min(int(self.batch_size), n_samples)
        settings = MiniBatchSettings(
            batch_size=batch_size,
            max_steps=int(self.max_iter) * n_samples // batch_size,
            tol=self.tol,
            max_no_improvement=self.max_no_improvement,
            reassignment_ratio=self.reassignment_ratio,
        )
        rng = stream(self._seed, 0, 0)
        # A seed is a row that its centre has seen, even if the first batches hold none like it.
        counts = np.ones(len(centres)) if self._is_plusplus() else np.zeros(len(centres))
        state = MiniBatchState(centres=centres.astype(np.float64), counts=counts)
        with progress("mini-batch k-means", settings.max_steps, self.verbose, "batch") as advance:
            result = mini_batch_kmeans(source, state, settings, rng, self.n_jobs, advance)
        self.n_steps_ = result.n_steps
        self.n_iter_ = -(-result.n_steps * batch_size // n_samples)
        self.inertia_ = float(result.mean_inertia * all_weights(source).sum())
        self._publish(result.state, source, source.dtype)
        if self.compute_labels:
            self._warn_if_few_clusters(self.labels_)
        if not result.converged and (self.tol or self.max_no_improvement is not None):
            self._warn_unconverged()
        return self

    @updates
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take one step, with these rows as the batch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch. The first gives the initial centres, and needs at least `n_clusters` rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which is not negative. None weighs them equally.
        """
        if self.__sklearn_is_fitted__():
            source = self._query_source(X, sample_weight)
            dtype = self.cluster_centers_.dtype
            state = MiniBatchState(
                centres=self.cluster_centers_ + self._remainders,
                counts=self._counts,
                n_since_reassignment=self._n_since_reassignment,
            )
        else:
            source = self._training_source(X, sample_weight)
            dtype = source.dtype
            centres = self._initial_centres(source).astype(np.float64)
            state = MiniBatchState(centres=centres, counts=np.zeros(len(centres)))
            self.n_steps_ = 0
        self.n_steps_ += 1
        rng = stream(self._seed, 0, self.n_steps_)
        state = mini_batch_step(source.astype(np.float64), state, self.reassignment_ratio, rng)
        self._publish(state, source, dtype)
        return self
