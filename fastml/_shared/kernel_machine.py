"""The base of kernel machines: the kernel function, the support vectors, and prediction."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.estimator import Estimator
from fastml._base.schema import Schema, for_users
from fastml._base.state import Array, Maybe, Rows, Value
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, variance
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.threads import spans, thread_count
from fastml_kernels.svm.expansion import Postprocess, gram_of, kernel_expansion, primal_coef
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram, check_kernel_magnitude
from fastml_kernels.svm.user_gram import CallableGram, PrecomputedGram

BUILT_IN_KERNELS = ("linear", "poly", "rbf", "laplacian", "sigmoid")
_FUNCTION_RULES = {
    "name": params.one_of(*BUILT_IN_KERNELS, "precomputed", "callable"),
    "gamma": params.real(0),
    "coef0": params.real(ends="()"),
    "degree": params.integer(0),
}


def _n_samples(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


class KernelMachine(Estimator):
    """A model whose outputs are Σᵢ dual_coef[i]·K(xᵢ, x) + intercept, over its support vectors."""

    _rules: ClassVar = {
        "kernel": params.one_of(*BUILT_IN_KERNELS, "precomputed") | params.CALLABLE,
        "degree": _FUNCTION_RULES["degree"],
        "gamma": params.one_of("scale", "auto") | _FUNCTION_RULES["gamma"],
        "coef0": _FUNCTION_RULES["coef0"],
        "cache_size": params.real(0, ends="()"),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "_function": Value(dict),
        "_n_rows": Value(int, length_of="rows"),
        "support_": Array("i", ("vectors",), into="rows"),
        "_vectors": Maybe(Rows(("vectors", "columns"))),
        "_training": Maybe(Value(object)),  # whatever a callable kernel was given
        "intercept_": Array("f", ("outputs",)),
    }
    _derived: ClassVar[tuple[str, ...]] = (
        "support_vectors_",
        "_gamma",
        "_expansion_coef",
        "_linear_coef",
        "_gram",
    )
    # If each output's dual coefficients sum to zero, the linear kernel may use centred data.
    _coef_sums_to_zero: ClassVar = True

    kernel: str | Callable[[Any, Any], Any]
    degree: int
    gamma: float | str
    coef0: float
    cache_size: float
    n_jobs: int | None
    intercept_: Floats
    _function: dict[str, Any]  # the fields of the fitted `KernelFunction`
    _vectors: Matrix  # the support vectors of a built-in kernel; during a fit, all of X
    # Prediction uses one of these two. The first multiplies X if the kernel is linear, and the
    # kernel values against all the training samples if it is precomputed or callable.
    _linear_coef: Matrix
    _gram: Gram | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @property
    def _cache_bytes(self) -> float:
        return self.cache_size * 2.0**20

    @property
    def _n_threads(self) -> int:
        return thread_count(self.n_jobs)

    def _call_kernel(self, A: Any, B: Any) -> Floats:
        """Return the user's kernel function of two sets of samples, after checking its values."""
        values = self.kernel(A, B)  # type: ignore[operator]
        values = np.asarray(dense(values) if sparse.issparse(values) else values, np.float64)
        expected = (_n_samples(A), _n_samples(B))
        if values.shape != expected:
            raise ValueError(f"The kernel returned the shape {values.shape}, but not {expected}.")
        largest = max_abs(values, 1)
        if np.isnan(largest):
            raise ValueError("The kernel returned NaN.")
        check_kernel_magnitude(largest)
        return values

    def _training_gram(self, X: Any) -> Gram:
        """Validate the training data, keep it for `_keep_support`, and return its Gram matrix."""
        name = "callable" if callable(self.kernel) else self.kernel
        self._function = KernelFunction(
            name=name, gamma=0.0, coef0=float(self.coef0), degree=int(self.degree)
        )._asdict()
        if name == "callable":
            return self._callable_gram(X.tocsr() if sparse.issparse(X) else X)
        if name == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Pass a dense matrix.")
        X = self._learn_columns(X)
        self._n_rows = X.shape[0]
        largest = check_finite(X, self._schema, self.n_jobs)
        if name == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed matrix must be a square matrix: it is {X.shape}.")
            return PrecomputedGram(X, largest)
        check_magnitude(Euclidean(), largest)
        self._function["gamma"] = self._resolve_gamma(X)
        self._vectors = X
        return gram_of(KernelFunction(**self._function), X, centre=self._coef_sums_to_zero)

    def _resolve_gamma(self, X: Matrix) -> float:
        if self.gamma == "scale":
            X_variance = variance(ArrayRows(X, n_jobs=self.n_jobs))
            return 1 / (X.shape[1] * X_variance) if X_variance else 1.0
        if self.gamma == "auto":
            return 1 / X.shape[1]
        return float(self.gamma)

    def _callable_gram(self, X: Any) -> Gram:
        """Return a callable kernel's Gram matrix. The samples may be anything, such as strings."""
        shape: Any = getattr(X, "shape", ())
        self._adopt(Schema(shape[1] if len(shape) == 2 else 0, None, {}))
        self._training = X
        self._n_rows = _n_samples(X)
        if not self._n_rows:
            raise ValueError("Found 0 samples, while a minimum of 1 is required.")
        if 8 * self._n_rows**2 <= self._cache_bytes:
            K = self._call_kernel(X, X)
            return PrecomputedGram(K, max_abs(K, 1))

        def kernel_block(rows: Ints, columns: Ints) -> Floats:
            return self._call_kernel(_safe_indexing(X, rows), _safe_indexing(X, columns))

        return CallableGram(kernel_block)

    def _keep_support(self, gram: Any, support: Ints) -> None:
        """Drop all training samples but these. The dual coefficients and intercepts must be set."""
        self.support_ = support.astype(np.int32)
        if not hasattr(self, "_vectors"):
            return
        X = self._vectors
        if sparse.issparse(X):
            self._vectors = X[support].astype(np.float64, copy=False)
        else:
            self._vectors = np.empty((len(support), X.shape[1]))
            for block in spans(len(support), CACHED_VALUES / X.shape[1]):
                self._vectors[block] = X[support[block]]
        if self._function["name"] == "linear" and self._coef_sums_to_zero:
            # The fit used X − origin. The origin may be huge, so undo that with the very same w
            # that prediction will use.
            dual_coef = sparse.csr_array(self._dual_coef_by_output())
            coef = sparse.csr_array(primal_coef(self._vectors, dual_coef, sums_to_zero=True))
            self.intercept_ = self.intercept_ - coef @ gram.origin

    def _dual_coef_by_output(self) -> Matrix:
        """Return the dual coefficients as (n_support_vectors, n_outputs), dense or sparse."""
        raise NotImplementedError

    def _derive(self) -> None:
        self._require(self._function.keys() == _FUNCTION_RULES.keys(), "kernel")
        params.check_params("the fitted kernel", _FUNCTION_RULES, self._function)
        function = KernelFunction(**self._function)
        is_built_in = function.name in BUILT_IN_KERNELS
        self._require(hasattr(self, "_vectors") == is_built_in, "kernel")
        self._gamma = function.gamma
        n_vectors = len(self.support_)
        dual_coef = sparse.csc_array(self._dual_coef_by_output())
        self._require(dual_coef.shape == (n_vectors, len(self.intercept_)), "dual_coef_")
        self._expansion_coef = dual_coef
        self.support_vectors_ = for_users(self._vectors if is_built_in else np.empty((0, 0)))
        self._linear_coef = None
        self._gram = None
        if not is_built_in:
            ones_at_support = (np.ones(n_vectors), (self.support_, np.arange(n_vectors)))
            scatter = sparse.csr_array(ones_at_support, (self._n_rows, n_vectors))
            self._linear_coef = (scatter @ dual_coef).T
        elif function.name == "linear" or n_vectors == 0:
            self._linear_coef = primal_coef(self._vectors, dual_coef, self._coef_sums_to_zero)
        else:
            self._gram = gram_of(function, self._vectors)

    @property
    def coef_(self) -> Matrix:
        """The coefficient of each feature in each output, if the kernel is linear."""
        if not hasattr(self, "_function") or self._function["name"] != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = for_users(self._linear_coef.copy())
        values = coef.data if sparse.issparse(coef) else coef
        values.setflags(write=False)
        return coef

    def _callable_kernel_blocks(self, X: Any) -> Iterable[Floats]:
        """Return K(X, training samples) in blocks of rows that each fit in the cache."""
        X = X.tocsr() if sparse.issparse(X) else X
        blocks = spans(_n_samples(X), self._cache_bytes / (8 * self._n_rows))
        if not blocks:
            raise ValueError("Found 0 samples, while a minimum of 1 is required.")
        if len(blocks) == 1:
            return [self._call_kernel(X, self._training)]
        return (self._call_kernel(_safe_indexing(X, block), self._training) for block in blocks)

    def _read(
        self, X: Any, reading: Postprocess = np.transpose, *, signs_only: bool = False
    ) -> np.ndarray:
        """Compute X's outputs in blocks of shape (n_outputs, n_samples), and apply `reading`.

        With `signs_only`, a lone output may be approximate, but its sign is exact.
        """

        def finish(sums: Floats) -> np.ndarray:
            if not np.isfinite(sums).all():
                check_kernel_magnitude(np.inf)
            return reading(sums + self.intercept_[:, None])

        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._function["name"] == "callable":
            blocks = self._callable_kernel_blocks(X)
            return np.concatenate([linear_outputs(K, self._linear_coef, finish, 1) for K in blocks])
        X = self._conform(X)
        check_products(check_finite(X, self._schema, self.n_jobs))
        if self._gram is None:
            return linear_outputs(X, self._linear_coef, finish, self.n_jobs)
        threshold = -float(self.intercept_[0]) if signs_only else None
        return kernel_expansion(self._gram, self._expansion_coef, X, finish, self.n_jobs, threshold)
