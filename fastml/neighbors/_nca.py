"""Neighbourhood components analysis."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_dense, check_labels, finite_matrix
from fastml._base.estimator import Estimator, keep_params, updates
from fastml._base.state import Array, Value
from fastml._shared.linear import checked_outputs
from fastml._warnings import warn
from fastml.decomposition import PCA
from fastml.discriminant_analysis import LinearDiscriminantAnalysis
from fastml_kernels.projection.nca import NCALoss, nca_steps
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

# L-BFGS and its line search hold about this many arrays of the transformation's size.
N_TRANSFORMATIONS = 30


class NeighborhoodComponentsAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A linear transformation under which each row's nearest neighbours are of its own class.

    Each row picks a neighbour by the softmax of the negative squared distances, and L-BFGS raises
    the expected number that pick their own class. An iteration's time is quadratic in the rows,
    and the memory is linear. The start depends on the columns' units, so standardise them first.

    Parameters
    ----------
    n_components : int, default=None
        The dimensions of the output. None is the number of features.
    init : {"auto", "pca", "lda", "identity", "random"} or ndarray, default="auto"
        The first transformation: the principal axes, Fisher's discriminants, the first rows of the
        identity, standard normal values, or an array of shape (n_components, n_features). "auto" is
        "lda" for fewer components than classes, else "pca" for fewer than the features and the
        rows, and else "identity".
    warm_start : bool, default=False
        Start from the last fit's `components_`, in place of `init` and `n_components`.
    max_iter : int, default=50
        The maximum number of iterations of L-BFGS. Reaching it warns only with `verbose`.
    tol : float, default=1e-5
        Stop when the objective's relative gain, or every entry of its gradient, is at most this.
    callback : callable, default=None
        Called after each iteration, with the flattened transformation and the iteration's number.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int or RandomState, default=None
        Seeds ``init="random"``.
    n_jobs : int, default=None
        Threads. None is all the cores that the process may use. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The transformation.
    n_iter_ : int
        The number of iterations plus one for the start, as scikit-learn counts.
    random_state_ : RandomState
        The generator that `random_state` stands for.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    The second column tells the classes apart, so it is stretched, and the first is shrunk.

    >>> from fastml.neighbors import NeighborhoodComponentsAnalysis
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["low", "high", "low", "high"]
    >>> Z = NeighborhoodComponentsAnalysis().fit_transform(X, y)
    >>> bool(abs(Z[0] - Z[2]).max() < abs(Z[0] - Z[1]).max())
    True
    """

    _rules: ClassVar = {
        "n_components": params.integer(1) | params.NONE,
        "init": params.one_of("auto", "pca", "lda", "identity", "random")
        | params.instance(np.ndarray, "a numpy.ndarray"),
        "warm_start": params.BOOLEAN,
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "callback": params.CALLABLE | params.NONE,
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {"components_": Array("f", ("components", "columns")), "n_iter_": Value(int)}
    _derived: ClassVar = ("random_state_",)
    n_components: int | None
    init: Any
    warm_start: bool
    max_iter: int
    tol: float
    callback: Callable[[Floats, int], object] | None
    verbose: int
    random_state: Any
    components_: Floats

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        warm_start: bool = False,
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Floats, int], object] | None = None,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _derive(self) -> None:
        self.random_state_ = check_random_state(self.random_state)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _given_start(self, n_features: int) -> Floats:
        start = np.asarray(finite_matrix(self.init, "init"), np.float64)
        n_outputs, n_inputs = start.shape
        if n_inputs != n_features:
            raise ValueError(
                f"The input dimensionality ({n_inputs}) of the given linear transformation `init` "
                f"must match the dimensionality of the given inputs `X` ({n_features})."
            )
        if n_outputs > n_inputs:
            raise ValueError(
                f"The output dimensionality ({n_outputs}) of the given linear transformation "
                f"`init` cannot be greater than its input dimensionality ({n_inputs})."
            )
        if self.n_components not in (None, n_outputs):
            raise ValueError(
                "The preferred dimensionality of the projected space `n_components` "
                f"({self.n_components}) does not match the output dimensionality of the given "
                f"linear transformation `init` ({n_outputs})!"
            )
        return start

    def _start(self, X: Floats, labels: Ints) -> Floats:
        """Return the first transformation of a cold fit."""
        n_features = X.shape[1]
        n_components = int(self.n_components or n_features)
        if n_components > n_features:
            raise ValueError(
                "The preferred dimensionality of the projected space `n_components` "
                f"({n_components}) cannot be greater than the given data dimensionality "
                f"({n_features})!"
            )
        if isinstance(self.init, np.ndarray):
            return self._given_start(n_features)
        require_memory(
            8 * N_TRANSFORMATIONS * n_components * n_features,
            f"Learning {n_components:,} components of {n_features:,} features",
            "Lower n_components.",
        )
        n_classes = labels.max() + 1
        is_auto = self.init == "auto"
        if self.init == "lda" or (is_auto and n_components < n_classes):
            lda = LinearDiscriminantAnalysis(n_components=self.n_components, n_jobs=self.n_jobs)
            if n_components >= n_classes:
                raise ValueError(
                    f"init='lda' gives at most {n_classes - 1} components, one fewer than the "
                    f"classes, but {n_components} are wanted. Lower n_components, or use 'pca'."
                )
            return lda.fit(X, labels).scalings_.T[:n_components]
        if self.init == "pca" or (is_auto and n_components < min(X.shape)):
            return PCA(n_components, n_jobs=self.n_jobs).fit(X).components_
        if self.init == "random":
            return check_random_state(self.random_state).standard_normal((n_components, n_features))
        return np.eye(n_components, n_features)

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the transformation.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense rows.
        y : array-like of shape (n_samples,)
            Their classes.
        """
        name = type(self).__name__
        start = self.components_ if self.warm_start and self.__sklearn_is_fitted__() else None
        self._forget()
        rows = self._learn_columns(X)
        check_dense(rows, name)
        self._checked(rows)
        if len(rows) < 2:
            raise ValueError(f"{name} needs a neighbour for each row, but X has only 1 sample.")
        _, codes = check_labels(y, len(rows), name)
        if codes.shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got an array of shape {codes.shape} instead."
            )
        labels = codes[:, 0]
        if start is None:
            start = self._start(rows, labels)
        elif start.shape[1] != rows.shape[1]:
            raise ValueError(
                f"The new inputs dimensionality ({rows.shape[1]}) does not match the input "
                f"dimensionality of the previously learned transformation ({start.shape[1]})."
            )

        self.components_ = np.array(start, order="C")
        self.n_iter_ = 1
        with single_threaded_blas, progress(name, self.max_iter, self.verbose) as advance:
            loss = NCALoss(rows, labels, len(start), self.n_jobs)
            for step in nca_steps(loss, start, self.tol):
                self.components_ = step.x.reshape(start.shape)
                if self.callback is not None:
                    self.callback(step.x.copy(), self.n_iter_)
                advance(1)
                self.n_iter_ += 1
                if self.n_iter_ > self.max_iter:
                    break
        if self.verbose and self.n_iter_ > self.max_iter:
            message = f"[{name}] NCA did not converge in max_iter={self.max_iter} iterations."
            warn(message, ConvergenceWarning)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return ``X @ components_.T``, in which Euclidean distance is the learned metric."""
        rows = self._conform(X)
        check_dense(rows, type(self).__name__)
        return checked_outputs(self, rows, self.components_)
