"""What all kernel machines share: the kernel, the support vectors, and their expansion."""

from collections.abc import Iterable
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
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, magnitude, variance
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.linear.prediction import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.threads import spans, thread_count
from fastml_kernels.svm.expansion import Reading, expand, gram_of, linear_weights
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram, check_size
from fastml_kernels.svm.listed_gram import CalledGram, GivenGram

COMPUTED = ("linear", "poly", "rbf", "laplacian", "sigmoid")
_FUNCTION_RULES = {
    "name": params.one_of(*COMPUTED, "precomputed", "callable"),
    "gamma": params.real(0),
    "coef0": params.real(ends="()"),
    "degree": params.integer(0),
}


def _length(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


class KernelMachine(Estimator):
    """A model whose outputs are Σᵢ coefficient[i]·K(xᵢ, x) + intercept, over some training rows."""

    _rules: ClassVar = {
        "kernel": params.one_of(*COMPUTED, "precomputed") | params.CALLABLE,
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
        "_terms",
        "_weights",
        "_gram",
    )
    # Whether each output's coefficients add up to zero, so that the linear kernel may be centred.
    _is_balanced: ClassVar = True

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    cache_size: float
    n_jobs: int | None
    intercept_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _call(self, A: Any, B: Any) -> Floats:
        values = self.kernel(A, B)
        values = np.asarray(dense(values) if sparse.issparse(values) else values, np.float64)
        if values.shape != (expected := (_length(A), _length(B))):
            raise ValueError(f"The kernel returned the shape {values.shape}, but not {expected}.")
        if np.isnan(largest := magnitude(values, 1)):
            raise ValueError("The kernel returned NaN.")
        check_size(largest)
        return values

    def _learn_gram(self, X: Any) -> Gram:
        """Return the Gram matrix of the training rows, and keep them for `_keep_support`."""
        name = "callable" if callable(self.kernel) else self.kernel
        self._function = KernelFunction(name, 0.0, float(self.coef0), int(self.degree))._asdict()
        if name == "callable":
            return self._learn_called(X.tocsr() if sparse.issparse(X) else X)
        if name == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Pass a dense matrix.")
        X = self._learn_columns(X)
        self._n_rows, largest = X.shape[0], check_finite(X, self._schema, self.n_jobs)
        if name == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed matrix must be a square matrix: it is {X.shape}.")
            return GivenGram(X, largest)
        check_magnitude(Euclidean(), largest)
        spread = variance(ArrayRows(X, n_jobs=self.n_jobs)) if self.gamma == "scale" else 1.0
        gamma = 1 / (X.shape[1] * spread) if spread else 1.0
        self._function["gamma"] = gamma if isinstance(self.gamma, str) else float(self.gamma)
        self._vectors = X
        return gram_of(KernelFunction(**self._function), X, self._is_balanced)

    def _learn_called(self, X: Any) -> Gram:
        """The rows may be anything, such as words, and go to the callable as they are."""
        shape: Any = getattr(X, "shape", ())
        self._adopt(Schema(shape[1] if len(shape) == 2 else 0, None, {}))
        self._training, self._n_rows = X, _length(X)
        if not self._n_rows:
            raise ValueError("Found 0 samples, while a minimum of 1 is required.")
        if 8 * self._n_rows**2 <= self._cache_bytes:
            K = self._call(X, X)
            return GivenGram(K, magnitude(K, 1))
        return CalledGram(lambda *sides: self._call(*(_safe_indexing(X, side) for side in sides)))

    @property
    def _cache_bytes(self) -> float:
        return self.cache_size * 2.0**20

    @property
    def _limits(self) -> tuple[float, int]:
        return self._cache_bytes, thread_count(self.n_jobs)

    def _keep_support(self, gram: Any, support: Ints) -> None:
        """Keep only these training rows. The coefficients and intercepts must be set."""
        self.support_ = support.astype(np.int32)
        X = vars(self).get("_vectors")
        if sparse.issparse(X):
            self._vectors = self._vectors[support].astype(np.float64, copy=False)
        elif X is not None:
            self._vectors = np.empty((len(support), X.shape[1]))
            for cut in spans(len(support), CACHED_VALUES / X.shape[1]):
                self._vectors[cut] = X[support[cut]]
        if self._function["name"] == "linear" and self._is_balanced:
            # The fit was about an origin. That may be huge, so take it off with the very same w.
            terms = sparse.csr_array(self._coefficients())
            weights = sparse.csr_array(linear_weights(self._vectors, terms, is_balanced=True))
            self.intercept_ = self.intercept_ - weights @ gram.origin

    def _coefficients(self) -> Matrix:
        """Return the coefficients as (n_vectors, n_outputs), dense or sparse."""
        raise NotImplementedError

    def _derive(self) -> None:
        self._require(self._function.keys() == _FUNCTION_RULES.keys(), "kernel")
        params.check_params("the fitted kernel", _FUNCTION_RULES, self._function)
        function = KernelFunction(**self._function)
        self._require(("_vectors" in vars(self)) == (function.name in COMPUTED), "kernel")
        self._gamma, self._terms = function.gamma, sparse.csr_array(self._coefficients())
        self._require(self._terms.shape == (len(self.support_), len(self.intercept_)), "dual_coef_")
        self.support_vectors_ = for_users(vars(self).get("_vectors", np.empty((0, 0))))
        self._weights = self._gram = None
        if function.name not in COMPUTED:
            spread = (np.ones(len(self.support_)), (self.support_, np.arange(len(self.support_))))
            self._weights = (
                sparse.csr_array(spread, (self._n_rows, len(spread[0]))) @ self._terms
            ).T
        elif function.name == "linear" or not len(self.support_):
            self._weights = linear_weights(self._vectors, self._terms, self._is_balanced)
        else:
            self._gram = gram_of(function, self._vectors)

    @property
    def coef_(self) -> Matrix:
        """The weight of each column in each output, if the kernel is linear."""
        if vars(self).get("_function", {}).get("name") != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights: Any = self._weights
        weights = for_users(weights.copy())
        (weights.data if sparse.issparse(weights) else weights).setflags(write=False)
        return weights

    def _called_pieces(self, X: Any) -> Iterable[Floats]:
        X = X.tocsr() if sparse.issparse(X) else X
        cuts = spans(_length(X), self._cache_bytes / (8 * self._n_rows))
        if not cuts:
            raise ValueError("Found 0 samples, while a minimum of 1 is required.")
        pieces = (_safe_indexing(X, cut) for cut in cuts) if len(cuts) > 1 else [X]
        return (self._call(piece, self._training) for piece in pieces)

    def _read(self, X: Any, reading: Reading = np.transpose) -> np.ndarray:
        """Return the reading of each row's outputs."""

        def read(outputs: Floats) -> np.ndarray:
            if not np.isfinite(outputs).all():
                check_size(np.inf)
            return reading(outputs + self.intercept_[:, None])

        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._function["name"] == "callable":
            pieces = self._called_pieces(X)
            return np.concatenate([linear_outputs(K, self._weights, read, 1) for K in pieces])
        X = self._conform(X)
        largest = check_finite(X, self._schema, self.n_jobs)
        check_products(largest)
        if self._gram is None:
            return linear_outputs(X, self._weights, read, self.n_jobs)
        return expand(self._gram, self._terms, X, read, self.n_jobs)
