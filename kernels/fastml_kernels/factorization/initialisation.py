"""NMF's initial factors. The draws are scikit-learn's, so a seed gives the same local minimum."""

import numpy as np

from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.subspace import subspace_iteration
from fastml_kernels.runtime.arrays import Floats

N_OVERSAMPLES = 10
# Iterations of the randomised SVD: the first number for fewer components than this fraction of
# X's shorter side, and else the second.
MANY_ITERATIONS, FEW_ITERATIONS, FEW_COMPONENTS = 7, 4, 0.1
# NNDSVD's entries below this are zeros.
NEGLIGIBLE = 1e-6
# An X whose largest value is below this starts as it would if it were scaled up to that.
SMALL_MAX_ABS = 1e-3
# X's mean fills the zeros, although the factors are of the size of its root. It may be at most so
# many times that, or the first iterations would be spent on undoing it.
MAX_FILL_RATIO = 1e3


def _mean(data: Products) -> float:
    return data.sum_of_powers(1) / data.shape[0] / data.shape[1]


def _factor_unit(data: Products) -> float:
    """Return how much smaller the factors are than those of an X that reaches `SMALL_MAX_ABS`."""
    return min(1.0, data.max_abs / SMALL_MAX_ABS) ** 0.5 or 1.0


def random_factors(data: Products, k: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
    """Return W and H of half-normal entries, whose product is of about X's size."""
    n_samples, n_features = data.shape
    scale = np.sqrt(_mean(data) / k)
    H = scale * abs(rng.standard_normal((k, n_features)))
    return scale * abs(rng.standard_normal((n_samples, k))), H


def _norms(columns: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))


def nndsvd(data: Products, k: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
    """Return W and H by the non-negative double SVD (Boutsidis and Gallopoulos, 2008).

    Of each pair of singular vectors, a component keeps the positive or the negative parts,
    whichever have the greater product of norms.
    """
    order = min(data.shape)
    n_iter = MANY_ITERATIONS if k < FEW_COMPONENTS * order else FEW_ITERATIONS
    found = subspace_iteration(data, rng.normal(size=(order, k + N_OVERSAMPLES)), k, n_iter)
    U, V = found.left.formed(data.n_jobs), found.right.formed(data.n_jobs)
    U[:, 0], V[:, 0] = abs(U[:, 0]), abs(V[:, 0])
    of_positive = _norms(np.maximum(U, 0)) * _norms(np.maximum(V, 0))
    of_negative = _norms(np.minimum(U, 0)) * _norms(np.minimum(V, 0))
    signs = np.where(of_positive > of_negative, 1, -1)
    lengths = np.sqrt(found.singular_values * np.maximum(of_positive, of_negative))
    negligible = NEGLIGIBLE * _factor_unit(data)
    for vectors in (U, V):
        np.maximum(vectors * signs, 0, out=vectors)
        norms = _norms(vectors)
        vectors *= lengths / np.where(norms > 0, norms, 1)
        vectors *= vectors >= negligible
    return U, V.T


def fill_zeros(
    data: Products, factors: tuple[Floats, Floats], rng: np.random.RandomState | None
) -> None:
    """Put X's mean in place of the zeros or, given `rng`, random numbers of a hundredth of it."""
    mean = _mean(data)
    fill = min(mean / _factor_unit(data), MAX_FILL_RATIO * mean**0.5)
    for factor in factors:
        is_zero = factor == 0
        if rng is None:
            factor += fill * is_zero
        else:
            factor[is_zero] = abs(fill * rng.standard_normal(np.count_nonzero(is_zero)) / 100)
