"""Entries for kernel functions and the machines on them."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.labels import Labels
from fastml_kernels.distance.dot_products import dot_products
from fastml_kernels.linear.perceptron import Schedule
from fastml_kernels.reference import svm as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.svm.discriminant import discriminate
from fastml_kernels.svm.expansion import expand, gram_of
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.listed_gram import GivenGram
from fastml_kernels.svm.machines import classify, regress
from fastml_kernels.svm.matrix import kernel_matrix
from fastml_kernels.svm.perceptron import learn_dual
from fastml_kernels.svm.solver import Settings

N_COLUMNS, MOST_QUERIES, N_PASSES, EPSILON, RIDGE = 21, 500, 3, 0.1, 1e-3
# The references hold the whole Gram matrix, so samples stop at this many rows for each problem.
MOST_ROWS, MOST_ROWS_OF_FEATURES = 1101, 401
EXACT = Settings(tol=1e-9, cache_bytes=2**20)

RBF = KernelFunction("rbf", 0.03)
FUNCTIONS = {
    "rbf": RBF,
    "steep_rbf": KernelFunction("rbf", 1000.0),  # takes differences
    "laplacian": KernelFunction("laplacian", 0.05),
    "poly": KernelFunction("poly", 0.02, 1.0, 3),
    "sigmoid": KernelFunction("sigmoid", 0.02, -0.1),
    "linear": KernelFunction("linear"),
}


class _Form(NamedTuple):
    """A kernel function, and how its rows come."""

    name: str
    function: KernelFunction = RBF
    rows: Callable[..., Floats] = blobs
    convert: Callable[[Floats], Matrix] = np.asarray

    def matrix(self, X: Floats, Y: Floats | None = None) -> Floats:
        return reference.kernel_matrix(X, X if Y is None else Y, *self.function)

    def gram(self, X: Floats) -> Gram:
        if self.name == "precomputed":
            return GivenGram(kernel_matrix(self.function, X, X, X.dtype), 1.0)
        return gram_of(self.function, self.convert(X), centre=True)

    def own_matrix(self, X: Floats) -> Floats:
        K = self.matrix(X)
        return K.astype(X.dtype).astype(float) if self.name == "precomputed" else K

    def labelled(self, n_classes: int, most_rows: int) -> Callable[..., tuple[Floats, Ints]]:
        def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
            X = self.rows(random, min(max(size, 2 * n_classes), most_rows), N_COLUMNS, dtype)
            return X, labels_of(random, X, n_classes)

        return sample


DENSE = {name: _Form(name, function) for name, function in FUNCTIONS.items()}
SPARSE, PRECOMPUTED = _Form("sparse", RBF, mostly_zeros, sparse.csr_array), _Form("precomputed")
CHI2 = _Form("chi2", KernelFunction("chi2", 0.1), lambda *shape: np.abs(mostly_zeros(*shape)))


def _two_sets(form: _Form) -> Callable[..., tuple[Floats, Floats]]:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        X = form.rows(random, size + min(size, MOST_QUERIES), N_COLUMNS, dtype)
        return X[:size], X[size - 1 : -1]

    return sample


def _matrix_entry(form: _Form) -> Entry:
    def driver(X: Floats, Y: Floats) -> Floats:
        if form.name == "linear":
            return dot_products(X, Y, np.float64)
        return kernel_matrix(form.function, form.convert(X), form.convert(Y), X.dtype)

    is_variant = form.name in ("steep_rbf", "chi2")
    return Entry(f"kernel.{form.name}", _two_sets(form), driver, form.matrix, is_variant=is_variant)


def _expansion_entry(form: _Form) -> Entry:
    def coefficients(n_rows: int) -> Floats:
        return np.sin(np.arange(5 * n_rows)).reshape(n_rows, 5).clip(0)

    def driver(X: Floats, Y: Floats) -> tuple[Floats, ...]:
        gram = gram_of(form.function, form.convert(X))
        terms = sparse.csr_array(coefficients(len(X)))
        return tuple(expand(gram, part, form.convert(Y)) for part in (terms, terms[:, :1]))

    def by_matrix(X: Floats, Y: Floats) -> tuple[Floats, ...]:
        outputs = form.matrix(Y, X) @ coefficients(len(X))
        return outputs, outputs[:, :1]

    is_variant = form.name not in ("rbf", "sparse")
    return Entry(f"expansion.{form.name}", _two_sets(form), driver, by_matrix, 1e-11, is_variant)


def _costs(n_rows: int) -> Floats:
    return 1 + np.arange(n_rows) % 3 / 2


def _svc_entry(name: str, form: _Form, n_classes: int, is_variant: bool = False) -> Entry:
    """Compare each pair's objective, and its |w|², which is the same for any optimal α."""
    C = 0.01 if form.name == "linear" else 1.0

    def driver(X: Floats, labels: Ints) -> Floats:
        machines = classify(form.gram(X), labels, (C, _costs(len(X))), EXACT)
        return np.array([(m.solution.objective, m.solution.square_norm) for m in machines])

    def two_at_a_time(X: Floats, labels: Ints) -> Floats:
        found = []
        for first, second in itertools.combinations(range(n_classes), 2):
            rows = np.flatnonzero((labels == first) | (labels == second))
            K, y = form.own_matrix(X[rows]), np.where(labels[rows] == first, 1.0, -1.0)
            beta = y * reference.smo(K, y, C * _costs(len(X))[rows])
            found.append((beta @ K @ beta / 2 - beta @ y, beta @ K @ beta))
        return np.array(found)

    sample = form.labelled(n_classes, MOST_ROWS * n_classes // 2)
    return Entry(f"svc.{name}", sample, driver, two_at_a_time, 1e-7, is_variant)


def _svr_entry(form: _Form) -> Entry:
    def driver(X: Floats, labels: Ints) -> Floats:
        support, solution, _ = regress(
            form.gram(X), labels / 2, (1, _costs(len(X))), EPSILON, EXACT
        )
        return form.matrix(X, X[support]) @ solution.beta if len(support) else np.zeros(len(X))

    def doubled(X: Floats, labels: Ints) -> Floats:
        K = form.matrix(X)
        return K @ reference.regression(K, labels / 2, _costs(len(X)), EPSILON)

    return Entry("svr", form.labelled(4, MOST_ROWS), driver, doubled, 1e-7)


def _perceptron_entry(form: _Form) -> Entry:
    def driver(X: Floats, codes: Ints) -> tuple[Floats, Floats]:
        labels = Labels(codes, np.ones(len(X)), np.ones(2))
        found = learn_dual(form.gram(X), labels, 1.0, Schedule(N_PASSES), (2**20, 1))
        return found.counts[0], found.points[0, 0]

    def row_by_row(X: Floats, codes: Ints) -> tuple[Floats, float]:
        return reference.dual_perceptron(form.matrix(X), 2.0 * codes - 1, N_PASSES)

    return Entry("perceptron.dual", form.labelled(2, MOST_ROWS), driver, row_by_row)


def _discriminant_entry(name: str, form: _Form, cache_bytes: int) -> Entry:
    def driver(X: Floats, labels: Ints) -> tuple[Floats, Floats]:
        found = discriminate(form.gram(X), labels, RIDGE, (cache_bytes, 1))
        places = kernel_matrix(form.function, X, X) @ found.coefficients + found.intercepts
        return found.ratios, np.abs(places)

    def by_scatter(X: Floats, labels: Ints) -> tuple[Floats, Floats]:
        ratios, places = reference.discriminant(form.matrix(X), labels, RIDGE)
        return ratios, np.abs(places)

    sample = form.labelled(3, MOST_ROWS_OF_FEATURES)
    return Entry(f"discriminant.{name}", sample, driver, by_scatter, 1e-5)


ENTRIES = [
    *map(_matrix_entry, [*DENSE.values(), CHI2, SPARSE]),
    *map(_expansion_entry, [DENSE["rbf"], DENSE["steep_rbf"], DENSE["laplacian"], SPARSE]),
    *(
        _svc_entry(form.name, form, 2)
        for form in (DENSE["rbf"], DENSE["linear"], SPARSE, PRECOMPUTED)
    ),
    _svc_entry("many_classes", DENSE["rbf"], 7, is_variant=True),
    _svr_entry(DENSE["rbf"]),
    _perceptron_entry(DENSE["rbf"]),
    _discriminant_entry("whole", DENSE["rbf"], 2**30),
    _discriminant_entry("steps", DENSE["rbf"], 2**12),
]
