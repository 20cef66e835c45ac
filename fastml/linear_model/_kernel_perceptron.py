"""The perceptron, in its dual form."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_products
from fastml._base.classes import CLASS_WEIGHT, CLASSES, weighted_labels
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Value
from fastml._shared.kernel_machine import KernelMachine
from fastml._shared.linear import OneVsRestMixin, require_memory_for_classes, warn_unconverged
from fastml.linear_model._perceptron import UNSEPARATED
from fastml_kernels.linear.perceptron import PerceptronRule, fit_perceptron
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.runtime.arrays import Matrix
from fastml_kernels.svm.perceptron import fit_dual_perceptron


class KernelPerceptron(OneVsRestMixin, KernelMachine):
    """The perceptron's dual form: ``f(x) = sum(alpha * y * K(X, x)) + b``.

    A sample with ``y * f(x) <= 0`` is a mistake, and adds ``eta0`` to its own alpha and
    ``eta0 * y`` to b. Training ends with the first epoch that has no mistake. With the linear
    kernel, the updates are those of `Perceptron`. Each class is fitted against the rest, and a
    class with zero weight is left out.

    Parameters
    ----------
    kernel : str or callable, default="linear"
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
    eta0 : float, default=1.0
        The learning rate.
    max_iter : int, default=1000
        The maximum number of epochs.
    shuffle : bool, default=True
        Whether each epoch takes the samples in a new random order, rather than as given.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the learning rate for each class's samples.
    cache_size : float, default=200
        The size, in MiB, of the cache of kernel rows.
    random_state : int, RandomState or None, default=0
        Seeds the orders.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    alpha_ : ndarray of shape (1, n_samples) for two classes, else (n_classes, n_samples)
        Each training sample's alpha: its mistakes times the learning rate and its weight.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Each b.
    support_ : ndarray of shape (n_SV,)
        The indices of the training samples that were ever a mistake.
    support_vectors_ : ndarray of shape (n_SV, n_features)
        Those samples: sparse if X was, and empty for a precomputed or callable kernel.
    dual_coef_ : ndarray of shape (1, n_SV) or (n_classes, n_SV)
        Their ``alpha * y``.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Each w, if the kernel is linear.
    n_updates_ : int
        The number of mistakes, over all classes.
    n_iter_ : int
        The largest number of epochs that any class took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import KernelPerceptron
    >>> model = KernelPerceptron(shuffle=False).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.alpha_, model.intercept_
    (array([[2., 0., 5.]]), array([-3.]))
    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> KernelPerceptron(kernel="rbf").fit(xor, [0, 1, 1, 0]).predict(xor)
    array([0, 1, 1, 0])
    """

    _rules: ClassVar = {
        **KernelMachine._rules,
        "eta0": params.real(0, ends="()"),
        "max_iter": params.integer(1),
        "shuffle": params.BOOLEAN,
        "class_weight": CLASS_WEIGHT,
        "random_state": params.RANDOM_STATE,
    }
    _state: ClassVar = {
        **KernelMachine._state,
        "classes_": CLASSES,
        "dual_coef_": Array("f", ("outputs", "vectors")),
        "n_updates_": Value(int),
        "n_iter_": Value(int),
    }
    _derived: ClassVar = (*KernelMachine._derived, "alpha_")
    _coef_sums_to_zero: ClassVar = False

    eta0: float
    max_iter: int
    shuffle: bool
    random_state: Any
    verbose: int

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        eta0: float = 1.0,
        max_iter: int = 1000,
        shuffle: bool = True,
        class_weight: Any = None,
        cache_size: float = 200,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse data, or a precomputed kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. For "precomputed", their dense (n_samples, n_samples) kernel
            matrix. For a callable kernel, any sequence of samples that it takes.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's step. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        gram = self._training_gram(X)
        learning_rate = float(self.eta0)
        self.classes_, labels = weighted_labels(self, y, self._n_rows, sample_weight)
        n_coef = self.n_features_in_ if self.kernel == "linear" else 0
        bytes_per_class = 40 * self._n_rows + 24 * n_coef
        require_memory_for_classes(len(self.classes_), self._n_rows, bytes_per_class)
        check_products(learning_rate * float(labels.row_weights().max()), "eta0 times the weights")
        seed = params.draw_seed(self.random_state) if self.shuffle else None
        schedule = EpochSchedule(self.max_iter, seed=seed, is_dual=True)
        if self.kernel == "linear":  # w = Σ α·y·x gives f without a Gram matrix
            zeros = np.zeros((len(labels.positives), self.n_features_in_ + 1))
            rule = PerceptronRule(learning_rate, learning_rate)
            result = fit_perceptron(
                self._vectors, labels, zeros, rule, schedule, None, self.n_jobs, self.verbose
            )
        else:
            result = fit_dual_perceptron(
                gram,
                labels,
                learning_rate,
                schedule,
                self._cache_bytes,
                self._n_threads,
                self.verbose,
            )
        support = np.flatnonzero(result.update_counts.any(axis=0))
        signed_weights = [np.multiply(*labels.against_rest(k))[support] for k in labels.positives]
        self.dual_coef_ = learning_rate * result.update_counts[:, support] * signed_weights
        self.intercept_ = result.params[:, -1].copy()
        self.n_updates_ = result.n_updates
        self.n_iter_ = result.n_iter
        self._keep_support(gram, support)
        if not result.converged:
            warn_unconverged(f"{UNSEPARATED.format(self.n_iter_)} Raise max_iter.")
        return self

    def _dual_coef_by_output(self) -> Matrix:
        return self.dual_coef_.T

    def _derive(self) -> None:
        self._require(len(self.intercept_) == self._n_outputs > 0, "classes_")
        self.alpha_ = np.zeros((len(self.intercept_), self._n_rows))
        self.alpha_[:, self.support_] = np.abs(self.dual_coef_)
        super()._derive()
