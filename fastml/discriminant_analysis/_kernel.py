"""Kernel discriminant analysis."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.classes import CLASSES, encode_labels, require_two
from fastml._base.estimator import fits, keep_params
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Maybe, Value
from fastml._shared.kernel_machine import KernelMachine
from fastml._shared.linear import require_memory_for_classes, warn_unconverged
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.svm.discriminant import fit_kernel_discriminant


class KernelDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, ScoredByAccuracy, TransformerMixin, KernelMachine
):
    """Fisher's discriminant in a kernel's feature space.

    `transform` projects onto the directions that maximise the between-class scatter relative to
    the within-class scatter. They are scaled so that the regularised within-class variance is 1.
    `predict` models the classes as Gaussians, with the centroids and variances that
    cross-validation expects of new samples. With the linear kernel and a tiny `alpha`, this is
    linear discriminant analysis.

    Parameters
    ----------
    n_components : int or None, default=None
        The number of directions that `transform` gives: at most, and by default, n_classes - 1.
        `predict` always uses them all.
    kernel : str or callable, default="rbf"
        "linear" is ``x @ y``, "poly" is ``(gamma * x @ y + coef0) ** degree``, "rbf" is
        ``exp(-gamma * sum((x - y) ** 2))``, "laplacian" is ``exp(-gamma * sum(abs(x - y)))``, and
        "sigmoid" is ``tanh(gamma * x @ y + coef0)``. With "precomputed", X holds the kernel's
        values against the training samples. A callable takes two sets of samples and returns their
        kernel matrix.
    degree : int, default=3
        The degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The kernel's coefficient. "scale" is ``1 / (n_features * X.var())``, and "auto" is
        ``1 / n_features``.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    alpha : float, default=1e-4
        The regularisation of the within-class scatter, as a fraction of the total scatter. Raise
        it if the model overfits.
    cache_size : float, default=200
        The memory limit, in MiB, for kernel values. A kernel matrix that does not fit is never
        formed: the fit uses conjugate gradients, which need a positive semi-definite kernel.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    priors_ : ndarray of shape (n_classes,)
        Each class's fraction of the samples.
    centroids_ : ndarray of shape (n_classes, n_classes - 1)
        Each class's mean along each direction.
    eigenvalues_ : ndarray of shape (n_classes - 1,)
        Each direction's between-class over within-class scatter, in decreasing order.
    dual_coef_ : ndarray of shape (n_classes - 1, n_samples)
        Each training sample's coefficient in each direction.
    intercept_ : ndarray of shape (n_classes - 1,)
        The offset that centres the training samples along each direction.
    support_ : ndarray of shape (n_samples,)
        The indices of the training samples: every one is a support vector.
    support_vectors_ : ndarray of shape (n_samples, n_features)
        Those samples: sparse if X was, and empty for a precomputed or callable kernel.
    coef_ : ndarray of shape (n_classes - 1, n_features)
        The directions, if the kernel is linear.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.discriminant_analysis import KernelDiscriminantAnalysis
    >>> X, y = [[-3], [-2], [-0.5], [0.5], [2], [3]], ["out", "out", "in", "in", "out", "out"]
    >>> model = KernelDiscriminantAnalysis().fit(X, y)
    >>> model.predict([[0], [-2.5]]).tolist(), model.transform(X).shape
    (['in', 'out'], (6, 1))
    """

    _rules: ClassVar = {
        **KernelMachine._rules,
        "n_components": params.integer(1) | params.NONE,
        "alpha": params.real(0, ends="()"),
    }
    _state: ClassVar = {
        **KernelMachine._state,
        "classes_": CLASSES,
        "priors_": Array("f", ("classes",)),
        "centroids_": Array("f", ("classes", "outputs")),
        "eigenvalues_": Array("f", ("outputs",)),
        "dual_coef_": Array("f", ("outputs", "vectors")),
        "_centroid_factors": Maybe(Array("f", ("outputs",))),
        "_variances": Maybe(Array("f", ("outputs",))),
        "_n_features_out": Value(int),
    }

    n_components: int | None
    alpha: float
    verbose: int

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        alpha: float = 1e-4,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the discriminant directions of dense or sparse data, or of a precomputed kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. For "precomputed", their dense (n_samples, n_samples) kernel
            matrix. For a callable kernel, any sequence of samples that it takes.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        gram = self._training_gram(X)
        self.classes_, labels = encode_labels(y, self._n_rows, type(self).__name__)
        require_two(self.classes_)
        require_memory_for_classes(len(self.classes_), self._n_rows, 64 * self._n_rows, 64)
        self._n_features_out = int(self.n_components or len(self.classes_) - 1)
        if self._n_features_out >= len(self.classes_):
            raise ValueError(
                f"n_components is {self.n_components}, but {len(self.classes_)} classes have only "
                f"{len(self.classes_) - 1} directions between them."
            )
        result = fit_kernel_discriminant(
            gram, labels, self.alpha, self._cache_bytes, self._n_threads, self.verbose
        )
        self.dual_coef_ = result.dual_coef.T.copy()
        self.intercept_ = result.intercept
        self.centroids_ = result.centroids
        self.eigenvalues_ = result.eigenvalues
        if result.held_out is not None:
            self._centroid_factors = result.held_out.centroid_factors
            self._variances = result.held_out.variances
        self.priors_ = np.bincount(labels) / len(labels)
        self._keep_support(gram, np.arange(self._n_rows))
        if not result.converged:
            warn_unconverged(
                "Conjugate gradients did not converge, and the kernel may be indefinite. "
                f"Raise alpha, or cache_size to {8 * self._n_rows**2 // 2**20 + 1}."
            )
        return self

    def _dual_coef_by_output(self) -> Matrix:
        return self.dual_coef_.T

    def _derive(self) -> None:
        self._require(0 < self._n_features_out <= len(self.intercept_), "n_components")
        super()._derive()

    def transform(self, X: ArrayLike) -> Floats:
        """Return each sample's projection onto the first `n_components` directions."""
        return self._read(X, lambda projections: projections[: self._n_features_out].T)

    def _scores(self, projections: Floats) -> Floats:
        """Return the log-posteriors, up to a term that is the same for all classes."""
        centroids = self.centroids_ * getattr(self, "_centroid_factors", 1)
        coef = centroids / getattr(self, "_variances", 1)
        scores = (np.log(self.priors_) - (coef * centroids).sum(axis=1) / 2)[None]
        for projection, direction_coef in zip(projections, coef.T, strict=True):
            scores = scores + np.outer(projection, direction_coef)
        return scores

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's score. With two classes, the log-odds of the second."""
        scores = self._read(X, self._scores)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class."""
        labels = self._read(X, lambda projections: self._scores(projections).argmax(axis=1))
        return self.classes_[labels]

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return log_softmax(self._read(X, self._scores), axis=1)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability."""
        return np.exp(self.predict_log_proba(X))
