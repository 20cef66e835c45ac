"""Entries for kernel functions and the machines on them."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.labels import Labels
from fastml_kernels.distance.dot_products import dot_products
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.reference import svm as reference
from fastml_kernels.registry.entry import DTYPES, Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.svm.dense_gram import DenseGram
from fastml_kernels.svm.discriminant import fit_kernel_discriminant
from fastml_kernels.svm.dual import DualProblem
from fastml_kernels.svm.expansion import gram_of, kernel_expansion
from fastml_kernels.svm.face_newton import MIN_FREE_VARIABLES, new_face_workspace, newton_on_face
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram, padded_to_strips
from fastml_kernels.svm.machines import FittedMachine, fit_svr
from fastml_kernels.svm.matrix import kernel_matrix
from fastml_kernels.svm.nu import fit_nu_svr, fit_one_class
from fastml_kernels.svm.one_vs_one import OneVsOne
from fastml_kernels.svm.perceptron import fit_dual_perceptron
from fastml_kernels.svm.solver import SolverSettings
from fastml_kernels.svm.subproblem import load_subproblem, new_subproblem
from fastml_kernels.svm.user_gram import PrecomputedGram

N_FEATURES = 21
MAX_QUERIES = 500
N_EPOCHS = 3
EPSILON = 0.1
NU = 0.3
RIDGE = 1e-3
# The references hold the whole Gram matrix, which limits each problem's size. The first limit is
# above `MAX_SMALL_PROBLEM`, so the solver starts in float32 and may shrink.
MAX_SAMPLES = 1101
MAX_DISCRIMINANT_SAMPLES = 401
# Seven classes of so many samples make medium pairs, if the cache has room for them.
MAX_MEDIUM_SAMPLES = 1501
EXACT = SolverSettings(tol=1e-9, cache_bytes=2**20)

RBF = KernelFunction("rbf", 0.03)
FUNCTIONS = {
    "rbf": RBF,
    "steep_rbf": KernelFunction("rbf", 1000.0),  # takes differences
    "laplacian": KernelFunction("laplacian", 0.05),
    "poly": KernelFunction("poly", 0.02, 1.0, 3),
    "sigmoid": KernelFunction("sigmoid", 0.02, -0.1),
    "linear": KernelFunction("linear"),
}


class _KernelCase(NamedTuple):
    """A kernel function, the generator of its samples, and their container."""

    name: str
    function: KernelFunction = RBF
    generate: Callable[..., Floats] = blobs
    convert: Callable[[Floats], Matrix] = np.asarray

    def matrix(self, X: Floats, Y: Floats | None = None) -> Floats:
        return reference.kernel_matrix(X, X if Y is None else Y, *self.function)

    def gram(self, X: Floats) -> Gram:
        if self.name == "precomputed":
            return PrecomputedGram(kernel_matrix(self.function, X, X, X.dtype), 1.0)
        return gram_of(self.function, self.convert(X), centre=True)

    def training_matrix(self, X: Floats) -> Floats:
        K = self.matrix(X)
        return K.astype(X.dtype).astype(float) if self.name == "precomputed" else K

    def labelled(self, n_classes: int, max_samples: int) -> Callable[..., tuple[Floats, Ints]]:
        def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
            X = self.generate(rng, min(max(size, 2 * n_classes), max_samples), N_FEATURES, dtype)
            return X, labels_of(rng, X, n_classes)

        return sample


DENSE = {name: _KernelCase(name, function) for name, function in FUNCTIONS.items()}
SPARSE = _KernelCase("sparse", RBF, mostly_zeros, sparse.csr_array)
PRECOMPUTED = _KernelCase("precomputed")
CHI2 = _KernelCase("chi2", KernelFunction("chi2", 0.1), lambda *shape: np.abs(mostly_zeros(*shape)))


def _two_sets(case: _KernelCase) -> Callable[..., tuple[Floats, Floats]]:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        X = case.generate(rng, size + min(size, MAX_QUERIES), N_FEATURES, dtype)
        return X[:size], X[size - 1 : -1]

    return sample


def _matrix_entry(case: _KernelCase) -> Entry:
    def driver(X: Floats, Y: Floats) -> Floats:
        if case.name == "linear":
            return dot_products(X, Y, np.float64)
        return kernel_matrix(case.function, case.convert(X), case.convert(Y), X.dtype)

    is_variant = case.name in ("steep_rbf", "chi2")
    return Entry(f"kernel.{case.name}", _two_sets(case), driver, case.matrix, is_variant=is_variant)


def _expansion_entry(case: _KernelCase) -> Entry:
    def coefficients(n_samples: int) -> Floats:
        return np.sin(np.arange(5 * n_samples)).reshape(n_samples, 5).clip(0)

    def driver(X: Floats, Y: Floats) -> tuple[Floats, ...]:
        gram = gram_of(case.function, case.convert(X))
        dual_coef = sparse.csr_array(coefficients(len(X)))
        return tuple(
            kernel_expansion(gram, part, case.convert(Y)) for part in (dual_coef, dual_coef[:, :1])
        )

    def by_matrix(X: Floats, Y: Floats) -> tuple[Floats, ...]:
        outputs = case.matrix(Y, X) @ coefficients(len(X))
        return outputs, outputs[:, :1]

    is_variant = case.name not in ("rbf", "sparse")
    return Entry(f"expansion.{case.name}", _two_sets(case), driver, by_matrix, 1e-11, is_variant)


def _screened_entry(case: _KernelCase) -> Entry:
    """Compare the outputs' signs, which large samples find in float32."""

    def driver(X: Floats, Y: Floats) -> Floats:
        dual_coef = sparse.csr_array(np.cos(np.arange(len(X)))[:, None])
        return np.sign(kernel_expansion(case.gram(X), dual_coef, Y, threshold=0.0)[:, 0])

    def by_matrix(X: Floats, Y: Floats) -> Floats:
        return np.sign(case.matrix(Y, X) @ np.cos(np.arange(len(X))))

    return Entry("expansion.screened", _two_sets(case), driver, by_matrix, is_variant=True)


def _packing_entry() -> Entry:
    """Compare the rows of tiles in both precisions, which two threads pack if they are many."""

    def driver(X: Floats, _: Floats) -> tuple[Floats, ...]:
        gram, rows = DenseGram(FUNCTIONS["linear"], X), np.arange(len(X))[::-1]
        packed = []
        for dtype in DTYPES:
            gram.dtype = dtype
            packed.append(gram.pack_rows(rows, n_threads=2)[: len(X), :-1])
        return tuple(packed)

    return Entry(
        "kernel.packing", _two_sets(DENSE["linear"]), driver, lambda X, _: (X[::-1], X[::-1])
    )


def _sample_weight(n_samples: int) -> Floats:
    return 1 + np.arange(n_samples) % 3 / 2


def _svc_entry(
    name: str,
    case: _KernelCase,
    n_classes: int = 2,
    max_samples: int = MAX_SAMPLES,
    settings: SolverSettings = EXACT,
) -> Entry:
    """Compare each pair's objective, and its |w|², which is the same for any optimal α.

    The last C of a path is reached from a warm start.
    """
    C = 0.01 if case.name == "linear" else 1.0

    def driver(X: Floats, codes: Ints) -> Floats:
        labels = Labels(codes, _sample_weight(len(X)), np.ones(n_classes))
        _, fitted = OneVsOne(case.gram(X), labels, settings).fit([C / 2, C])
        return np.column_stack([fitted.solutions.objective, fitted.solutions.squared_norm])

    def plain_smo(X: Floats, labels: Ints) -> Floats:
        found = []
        for first, second in itertools.combinations(range(n_classes), 2):
            rows = np.flatnonzero((labels == first) | (labels == second))
            K = case.training_matrix(X[rows])
            y = np.where(labels[rows] == first, 1.0, -1.0)
            beta = y * reference.smo(K, y, C * _sample_weight(len(X))[rows])
            found.append((beta @ K @ beta / 2 - beta @ y, beta @ K @ beta))
        return np.array(found)

    sample = case.labelled(n_classes, max_samples)
    return Entry(f"svc.{name}", sample, driver, plain_smo, 1e-7, is_variant=n_classes > 2)


def _nu_svc_entry(case: _KernelCase) -> Entry:
    """Compare the decision values, without the intercept, as fractions of the largest."""

    def feasible_nu(codes: Ints) -> float:
        totals = np.bincount(codes, _sample_weight(len(codes)))
        return float(totals.min() / totals.sum())

    def outputs(X: Floats, beta: Floats) -> Floats:
        values = case.matrix(X) @ beta
        return values / np.abs(values).max()

    def driver(X: Floats, codes: Ints) -> Floats:
        labels = Labels(codes, _sample_weight(len(X)), np.ones(2))
        (fitted,) = OneVsOne(case.gram(X), labels, EXACT, is_nu=True).fit([feasible_nu(codes)])
        return outputs(X, fitted.solutions.dual_coef[0])

    def plain_smo(X: Floats, codes: Ints) -> Floats:
        y, weights = 1.0 - 2 * codes, _sample_weight(len(X))
        return outputs(
            X, reference.nu_classification(case.matrix(X), y, weights, feasible_nu(codes))
        )

    return Entry("nu_svc", case.labelled(2, MAX_SAMPLES), driver, plain_smo, 1e-6)


def _single_output_entry(
    name: str,
    fit: Callable[[Gram, Floats, Floats], FittedMachine],
    plain_fit: Callable[[Floats, Floats, Floats], Floats],
) -> Entry:
    """Compare Kβ. Both fits take the kernel's matrix, the targets and the sample weights."""
    case = DENSE["rbf"]

    def driver(X: Floats, labels: Ints) -> Floats:
        svm = fit(case.gram(X), labels / 2, _sample_weight(len(X)))
        if not len(svm.support):
            return np.zeros(len(X))
        return case.matrix(X, X[svm.support]) @ svm.solution.beta

    def plain_smo(X: Floats, labels: Ints) -> Floats:
        K = case.matrix(X)
        return K @ plain_fit(K, labels / 2, _sample_weight(len(X)))

    return Entry(name, case.labelled(4, MAX_SAMPLES), driver, plain_smo, 1e-7)


def _face_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
    """Return K, β and a gradient so small that Newton's step meets no bound, nor zero."""
    X = blobs(rng, MIN_FREE_VARIABLES + size % 100, N_FEATURES, dtype)
    K = DENSE["rbf"].matrix(X) + np.eye(len(X))
    return K.astype(dtype), rng.uniform(2, 3, len(X)), rng.uniform(-0.1, 0.1, len(X))


def _newton_on_face(K: Floats, beta: Floats, gradient: Floats) -> Floats:
    size, n_columns = len(K), padded_to_strips(len(K))
    padded, variables = np.pad(K, ((0, 0), (0, n_columns - size))), np.arange(size)
    dual = DualProblem(variables, beta, gradient, np.zeros(size), np.full(size, 5.0), epsilon=0.0)
    problem = new_subproblem(n_columns)
    load_subproblem(problem, dual, variables, padded)
    newton_on_face(padded, problem, new_face_workspace(size), dual.epsilon)
    return problem.beta[:size]


def _perceptron_entry(case: _KernelCase) -> Entry:
    def driver(X: Floats, classes: Ints) -> tuple[Floats, Floats]:
        labels = Labels(classes, np.ones(len(X)), np.ones(2))
        found = fit_dual_perceptron(case.gram(X), labels, 1.0, EpochSchedule(N_EPOCHS), 2**20, 1)
        return found.update_counts[0], found.params[0, 0]

    def sample_by_sample(X: Floats, classes: Ints) -> tuple[Floats, float]:
        return reference.dual_perceptron(case.matrix(X), 2.0 * classes - 1, N_EPOCHS)

    return Entry("perceptron.dual", case.labelled(2, MAX_SAMPLES), driver, sample_by_sample)


def _discriminant_entry(name: str, case: _KernelCase, cache_bytes: int) -> Entry:
    def driver(X: Floats, labels: Ints) -> tuple[Floats, Floats]:
        found = fit_kernel_discriminant(case.gram(X), labels, RIDGE, cache_bytes, 1)
        projections = kernel_matrix(case.function, X, X) @ found.dual_coef + found.intercept
        return found.eigenvalues, np.abs(projections)

    def by_scatter(X: Floats, labels: Ints) -> tuple[Floats, Floats]:
        eigenvalues, projections = reference.discriminant(case.matrix(X), labels, RIDGE)
        return eigenvalues, np.abs(projections)

    sample = case.labelled(3, MAX_DISCRIMINANT_SAMPLES)
    return Entry(f"discriminant.{name}", sample, driver, by_scatter, 1e-5)


ENTRIES = [
    *map(_matrix_entry, [*DENSE.values(), CHI2, SPARSE]),
    *map(_expansion_entry, [DENSE["rbf"], DENSE["steep_rbf"], DENSE["laplacian"], SPARSE]),
    _screened_entry(DENSE["rbf"]),
    _packing_entry(),
    *(_svc_entry(case.name, case) for case in (DENSE["rbf"], DENSE["linear"], SPARSE, PRECOMPUTED)),
    _svc_entry("many_classes", DENSE["rbf"], 7, MAX_SAMPLES * 7 // 2),
    _svc_entry("medium_pairs", DENSE["rbf"], 7, MAX_MEDIUM_SAMPLES, SolverSettings(tol=1e-9)),
    Entry("svc.newton", _face_sample, _newton_on_face, reference.minimum_on_face, 1e-7),
    _nu_svc_entry(DENSE["rbf"]),
    _single_output_entry(
        "svr",
        lambda gram, y, weights: next(fit_svr(gram, y, [1], weights, EPSILON, EXACT)),
        lambda K, y, weights: reference.regression(K, y, weights, EPSILON),
    ),
    _single_output_entry(
        "nu_svr",
        lambda gram, y, weights: next(fit_nu_svr(gram, y, [1], weights, NU, EXACT)),
        lambda K, y, weights: reference.nu_regression(K, y, weights, NU),
    ),
    _single_output_entry(
        "one_class",
        lambda gram, _, weights: fit_one_class(gram, NU, weights, EXACT),
        lambda K, _, weights: reference.one_class(K, weights, NU),
    ),
    _perceptron_entry(DENSE["rbf"]),
    _discriminant_entry("whole", DENSE["rbf"], 2**30),
    _discriminant_entry("steps", DENSE["rbf"], 2**12),
]
