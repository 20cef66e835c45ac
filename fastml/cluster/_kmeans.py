"""k-means."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml.cluster._centroids import BaseKMeans
from fastml_kernels.cluster.kmeans.convergence import StoppingRule
from fastml_kernels.cluster.kmeans.restarts import best_run


class KMeans(BaseKMeans):
    """k-means clustering: centres that minimise the sum of squared distances to their rows.

    Each iteration of Lloyd's algorithm assigns every row to its nearest centre, and moves every
    centre to the mean of its rows. A cluster that is left empty takes the row that is farthest
    from its own centre.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, \
default="k-means++"
        The initial centres. A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default="auto"
        The number of runs, of which the one with the lowest inertia is kept. "auto" is 10 if
        `init` is "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The maximum number of iterations of one run.
    tol : float, default=1e-4
        A run ends when no label changes, or when the centres' squared shifts add up to at most
        `tol` times the mean variance of the features. If outliers or distant groups inflate that
        a hundredfold, the variance that the clusters would have side by side takes its place.
    verbose : int, default=0
        1 shows progress bars.
    random_state : int, RandomState or None, default=None
        The seed of the initialisation.
    copy_x : bool, default=True
        Either way, X is neither copied nor changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Both give Lloyd's result, and skip rows by Hamerly's triangle-inequality bounds.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres: in float32 if X is, and otherwise in float64.
    labels_ : ndarray of shape (n_samples,)
        The nearest centre of each row.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        The iterations of the run that was kept.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.cluster import KMeans
    >>> model = KMeans(2, init=[[0, 0], [9, 0]]).fit([[0, 0], [0, 2], [8, 0], [8, 4]])
    >>> model.cluster_centers_
    array([[0., 1.],
           [8., 2.]])
    >>> model.predict([[7, 7]]), model.inertia_
    (array([1], dtype=int32), 10.0)
    """

    _rules: ClassVar = {
        **BaseKMeans._rules,
        "copy_x": params.BOOLEAN,
        "algorithm": params.one_of("lloyd", "elkan"),
    }
    _fits_on_dask = True
    _state: ClassVar = {
        "cluster_centers_": Array("f", ("clusters", "columns")),
        "labels_": Array("i", ("rows",), into="clusters"),
        "inertia_": Value(float),
        "n_iter_": Value(int),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, which must be finite. A Dask collection is read a partition at a time.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which is not negative. None weighs them equally.
        """
        source = self._training_source(X, sample_weight)
        initialise, n_init = self._initialiser(default_n_init=10)
        seed = params.draw_seed(self.random_state)
        rule = StoppingRule(self.max_iter, self.tol)
        best = best_run(source, initialise, int(self.n_clusters), n_init, seed, rule, self.verbose)
        self.cluster_centers_ = best.centres
        self.labels_ = best.labels
        self.inertia_ = best.inertia
        self.n_iter_ = best.n_iter
        self._warn_if_few_clusters(self.labels_)
        if not best.converged:
            self._warn_unconverged()
        return self


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: int = False,
    tol: float = 1e-4,
    random_state: Any = None,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Find the k-means centres of the rows by Lloyd's algorithm: `KMeans` as a function.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of centres.
    sample_weight : array of shape (n_samples,), default=None
        The weight of each row.
    init : {"k-means++", "random"}, array-like or callable, default="k-means++"
        The initial centres. An array is (n_clusters, n_features), and a callable is called as
        ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default="auto"
        The number of runs, of which the one with the lowest inertia is kept. "auto" is 10 if `init`
        is "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The maximum number of iterations of one run.
    verbose : int, default=False
        1 shows progress bars.
    tol : float, default=1e-4
        A run ends when no label changes, or when the centres' squared shifts add up to at most
        `tol` times the features' mean variance, which is lowered if outliers inflate it.
    random_state : int, RandomState or None, default=None
        The seed of the initialisation.
    copy_x : bool, default=True
        Either way, X is neither copied nor changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Both give Lloyd's result, and skip rows by Hamerly's triangle-inequality bounds.
    return_n_iter : bool, default=False
        Whether to return the number of iterations too.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The centres.
    labels : ndarray of shape (n_samples,)
        The nearest centre of each row.
    inertia : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter : int
        The iterations of the run that was kept, if `return_n_iter` is set.

    Examples
    --------
    >>> from fastml.cluster import k_means
    >>> k_means([[0.0], [2.0], [9.0]], 2, init=[[0], [9]])[1:]
    (array([0, 0, 1], dtype=int32), 2.0)
    """
    params.check_params("k_means", {"return_n_iter": params.BOOLEAN}, locals())
    settings = {name: value for name, value in locals().items() if name in KMeans._rules}
    model = KMeans(**settings).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result
