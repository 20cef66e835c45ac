"""Fisher's discriminant in a kernel's feature space.

The directions w maximise wᵀ·S_between·w / wᵀ(S_within + λ·I)w. They span the same space as ridge
regression on the classes (Zhang, Dai, Xu and Jordan, 2010). So with K centred, and Y orthonormal
contrasts between the k classes,

    A = (K + λ·I)⁻¹·Y,      YᵀKA = V·diag(ρ)·Vᵀ,      w = Σᵢ (A·V)[i]·φ(xᵢ)

where each ρ is a direction's between-class share of its scatter. A comes from Cholesky's method
if K fits in the cache, and otherwise from conjugate gradients, which never hold K.

In so rich a space the training rows lie much closer to their classes' centres than new rows will.
Generalised cross-validation tells where those fall: a row that is left out has its residual
λ·A[i] divided by the mean of the diagonal of λ·(K + λ·I)⁻¹, which random probes estimate.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.linear.calibration import calibrate
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import checkpoint, spans
from fastml_kernels.svm.expansion import expand
from fastml_kernels.svm.gram import Gram, keeping

# Conjugate gradients end when each residual is this share of its contrast.
ACCURACY, MOST_STEPS = 1e-8, 1000
# Rows whose low-rank matrix guides them. More save steps, but take n·rows² to prepare.
MOST_LANDMARKS = 1000
# A direction with less than this between-class share is rounding.
LEAST_SHARE = 1e-9
ROWS_AT_ONCE = 256
# More probes estimate that mean more closely, but each costs as much as a class.
N_PROBES = 6
# Cross-validation needs so many more distinct rows than classes.
FEWEST_SPARE_ROWS = 8
# If the ridge is less than this fraction of the spread along every direction, it does not shape the
# answer, and the textbook's rule stands.
SLIGHT_RIDGE = 1e-3


class Discriminant(NamedTuple):
    """Coordinates K·coefficients + intercepts, in which each class spreads by about 1."""

    coefficients: Floats
    intercepts: Floats
    centres: Floats  # of the classes
    ratios: Floats  # between-class over within-class scatter, falling
    converged: bool
    held_out: Floats | None  # by direction: the factor on the centres for new rows; their variance


def _part(gram: Gram, rows: Ints, columns: Ints, n_threads: int) -> Floats:
    out = np.empty((len(rows), len(columns)))
    gram.columns(columns)(rows, keeping(out, len(columns)), n_threads)
    return out


def _times(gram: Gram, V: Floats, n_threads: int) -> Floats:
    return expand(gram, sparse.csr_array(V), None, n_jobs=n_threads)


def _centred(V: Floats) -> Floats:
    return V - V.mean(axis=0)


def _centred_matrix(gram: Gram, n_rows: int, n_threads: int) -> Floats:
    K = _part(gram, np.arange(n_rows), np.arange(n_rows), n_threads)
    K -= K.mean(axis=0)
    K -= K.mean(axis=1, keepdims=True)
    return K


def _ridge(alpha: float, trace: float) -> float:
    return alpha * abs(trace) or 1.0


def _solve_whole(gram: Gram, Y: Floats, alpha: float, n_threads: int) -> tuple[Floats, float]:
    K = _centred_matrix(gram, len(Y), n_threads)
    ridge = _ridge(alpha, K.trace())
    np.fill_diagonal(K, K.diagonal() + ridge)
    factor, failed = linalg.lapack.dpotrf(K.T, overwrite_a=True)
    if not failed:
        return linalg.lapack.dpotrs(factor, Y)[0], ridge
    # An indefinite kernel has a feature space only along its positive eigenvectors.
    values, vectors = linalg.eigh(_centred_matrix(gram, len(Y), n_threads), overwrite_a=True)
    return vectors @ (((values > 0) / (np.abs(values) + ridge))[:, None] * (vectors.T @ Y)), ridge


def _low_rank(gram: Gram, n_rows: int, rank: int, n_threads: int) -> Floats:
    """Return G with GᵀG near the centred K: Nyström's approximation, from random rows."""
    landmarks = stream(0).choice(n_rows, rank, replace=False)
    G = _part(gram, landmarks, np.arange(n_rows), n_threads)
    values, vectors = linalg.eigh(G[:, landmarks])
    is_sound = values > 1e-10 * np.abs(values).max()
    whitening = (vectors * is_sound / np.sqrt(np.where(is_sound, values, 1))).T
    for cut in spans(n_rows, 4 * ROWS_AT_ONCE):
        checkpoint()
        G[:, cut] = whitening @ G[:, cut]
    G -= G.mean(axis=1, keepdims=True)
    return G


def _solve_by_steps(
    gram: Gram, Y: Floats, alpha: float, limits: tuple[float, int], verbose: int
) -> tuple[Floats, float, bool]:
    (cache_bytes, n_threads), n_rows = limits, len(Y)
    blocks = (np.arange(cut.start, cut.stop) for cut in spans(n_rows, ROWS_AT_ONCE // 4))
    trace = sum(_part(gram, rows, rows, 1).trace() for rows in blocks)
    ridge = _ridge(alpha, trace - _times(gram, np.ones((n_rows, 1)), n_threads).mean())
    G = _low_rank(
        gram, n_rows, int(np.clip(cache_bytes / 8 / n_rows, 1, MOST_LANDMARKS)), n_threads
    )
    small = ridge * np.eye(len(G))
    for cut in spans(n_rows, 4 * ROWS_AT_ONCE):
        small += G[:, cut] @ G[:, cut].T
    inverse = linalg.pinvh(small)

    A, residual, direction, size = np.zeros_like(Y), Y.copy(), np.zeros_like(Y), np.ones(Y.shape[1])
    with progress("KernelDiscriminantAnalysis", MOST_STEPS, verbose) as advance:
        for _ in range(MOST_STEPS):
            live = np.linalg.norm(residual, axis=0) > ACCURACY
            if not live.any():
                return A, ridge, True
            guess = residual - G.T @ (inverse @ (G @ residual))
            before, size = size, np.where(live, (residual * guess).sum(axis=0), 1)
            direction = _centred(guess + size / before * direction) * live
            change = _centred(_times(gram, direction, n_threads)) + ridge * direction
            curvature = np.where(live, (direction * change).sum(axis=0), 1)
            if not (curvature > 0).all():
                break
            A, residual = A + size / curvature * direction, residual - size / curvature * change
            advance(1)
    return A, ridge, False


def _probes(gram: Gram, codes: Ints, n_threads: int) -> Floats:
    """Return centred columns of random signs, or none if there are too few rows to leave out.

    Copies of a row share their signs, and so are left out with it.
    """
    n_rows, random = len(codes), stream(0)
    keys = _times(gram, _centred(random.normal(size=(n_rows, 1))), n_threads)[:, 0]
    keys = np.round(keys / (abs(keys).max() or 1), 10)
    pairs = np.column_stack([codes, keys])
    _, firsts, groups = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    n_spare = len(firsts) - len(np.unique(codes))
    signs = random.choice([-1.0, 1.0], (n_rows, N_PROBES if n_spare >= FEWEST_SPARE_ROWS else 0))
    return _centred(signs[firsts[groups.reshape(-1)]]) / n_rows**0.5


def _held_out(targets: Floats, places: Floats, codes: Ints, freedom: float) -> Floats:
    """Return the slope of left-out rows' places on their targets, and the variance about it.

    `targets` has a line for each class. `freedom` is the fraction of a left-out row's residual
    that remains when it takes part.
    """
    (n_rows, n_directions), own = places.shape, targets[codes]
    left_out, squares = own - (own - places) / freedom, np.square(own).sum(axis=0)
    is_used, squares = squares > 0, np.where(squares > 0, squares, 1)

    def variances_about(slopes: Floats) -> Floats:
        return np.square(left_out - slopes * own).sum(axis=0) / (n_rows - n_directions)

    # The directions were chosen by these same rows, so noise alone spreads their slopes, as it does
    # a random matrix's eigenvalues. That much of their spread is taken back.
    slopes = (left_out * own).sum(axis=0) / squares
    noise, mean = (variances_about(slopes) / squares).sum(), slopes[is_used].mean()
    slopes = mean + (slopes - mean) * (1 - noise / (max(noise, slopes[is_used].var()) or 1))
    variances = variances_about(slopes)
    # No direction is known to be useless: a slope counts as at least half its standard error.
    slopes = np.maximum(slopes, np.sqrt(variances / squares) / 2)
    # No class spreads less than in training, and the classes' tails may be heavier than normal.
    centres, variances = slopes * targets, np.maximum(variances, 1)
    outputs = left_out @ (centres / variances).T - (centres**2 / variances).sum(axis=1) / 2
    confidence, _ = calibrate(outputs, codes, np.log(np.bincount(codes) / n_rows))
    return np.array([slopes, variances / confidence])


def discriminate(
    gram: Gram, codes: Ints, alpha: float, limits: tuple[float, int], verbose: int = 0
) -> Discriminant:
    """Return the k − 1 directions. λ is `alpha` times the total scatter.

    `limits` is the cache's bytes and the threads.
    """
    (cache_bytes, n_threads), n_rows, counts = limits, len(codes), np.bincount(codes)
    with single_threaded_blas:
        roots = np.sqrt(counts)
        contrasts = linalg.null_space(roots[None]) / roots[:, None]
        Y, converged = contrasts[codes], True
        probes = _probes(gram, codes, n_threads)
        sides = np.hstack([Y, probes])
        if 8 * n_rows**2 <= cache_bytes:
            with progress("KernelDiscriminantAnalysis", 1, verbose) as advance:
                A, ridge = _solve_whole(gram, sides, alpha, n_threads)
                advance(1)
        else:
            A, ridge, converged = _solve_by_steps(gram, sides, alpha, limits, verbose)
        A, probed = np.hsplit(A, [Y.shape[1]])
        freedom = ridge * np.vdot(probes, probed) / (np.vdot(probes, probes) or 1)
        outputs = _times(gram, A := _centred(A), n_threads)
        mean, shared = outputs.mean(axis=0), Y.T @ _centred(outputs)
        shares, V = linalg.eigh((shared + shared.T) / -2)
        shares = np.clip(-shares, 0, 1 - 1e-15) * (-shares > LEAST_SHARE)
        V *= np.sqrt(n_rows * (shares > 0) / np.where(shares, shares * (1 - shares), 1))
        centres = contrasts @ shared @ V
        # Later classes lie on the positive side, by weights that no symmetry of the data will tie.
        signs = np.where(np.sqrt(np.arange(len(counts)) + 2) @ _centred(centres) < 0, -1, 1)
        places, held_out = _centred(outputs) @ V, None
        of_ridge = 1 - np.square(places - centres[codes]).mean(axis=0)
        if freedom > 0 and (of_ridge[shares > 0] > SLIGHT_RIDGE).any():
            freedom = max(freedom, float(np.finfo(float).eps))  # a smaller residual is rounding
            held_out = _held_out(contrasts @ V, places, codes, freedom)
            held_out[0] /= np.where(shares, shares, 1)  # centres are targets times shares
        A, mean = A @ V * signs, mean @ V * signs
    return Discriminant(A, -mean, centres * signs, shares / (1 - shares), converged, held_out)
