"""The passes that fit a Gaussian mixture, each in one kernel call that threads share.

A thread takes a chunk of samples, one batch at a time. The batch's responsibilities stay in cache,
go into the moments at once, and are discarded.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.mixture.batches import (
    GaussianWorkspace,
    batch_size,
    gaussian_workspace,
    whole_strips,
)
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.m_step import NO_M_STEP, MStep, new_m_step, try_m_step
from fastml_kernels.mixture.moments import BATCH_ROWS, GaussianMoments
from fastml_kernels.mixture.passes import Mixture, accumulate_statistics, e_step, one_hot
from fastml_kernels.mixture.responsibilities import responsibilities
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import WORK_PER_CALL

# Chunks are planned for this fraction of the multiply-adds, since these run at the full rate of the
# SIMD units, and adding up the chunks' sums does not.
PLANNED_WORK_FRACTION = 1 / 4
# With more features than this, LAPACK factorises full covariances faster than the compiled M-step,
# each of whose scalar operations takes as long as so many of the multiply-adds above.
MAX_COMPILED_FEATURES, M_STEP_COST = 32, 8
_NO_LABELS, _NO_WEIGHTS = frozen(np.empty(0, int)), frozen(np.empty(0))
_NO_DOUBLES, _NO_SINGLES = frozen(np.empty((0, 0))), frozen(np.empty(0, np.float32))


class _MixtureWorkspace(NamedTuple):
    """Each thread has a row of each array."""

    gaussians: GaussianWorkspace
    converted: Floats  # flat: a float32 batch, in float64
    samples: Floats  # (n_threads, BATCH_ROWS, n_features): a read-only view of `converted`
    log_likelihoods: Floats  # (n_threads, BATCH_ROWS)


def _pass_workspace(scratch: Scratch, chunks: Chunks, gaussians: Gaussians) -> _MixtureWorkspace:
    n_threads = chunks.team.n_threads
    n_components, n_features = gaussians.means.shape
    samples = scratch("batch_samples", n_threads, BATCH_ROWS, n_features)
    return _MixtureWorkspace(
        gaussians=gaussian_workspace(scratch, n_threads, n_components, n_features),
        converted=samples.reshape(n_threads, -1),
        samples=frozen(samples),
        log_likelihoods=scratch("batch_log_likelihoods", n_threads, BATCH_ROWS),
    )


class _EitherDtype(NamedTuple):
    """X in one of two dtypes, so that one compiled pass serves both. The other field is empty."""

    double: Floats
    single: Floats  # flat


def _either_dtype(X: Floats) -> _EitherDtype:
    if X.dtype == np.float64:
        return _EitherDtype(double=X, single=_NO_SINGLES)
    return _EitherDtype(double=_NO_DOUBLES, single=X.reshape(-1))


@inline
def _load_batch(
    X: _EitherDtype,
    first: int,
    end: int,
    n_components: int,
    workspace: _MixtureWorkspace,
    thread: int,
) -> tuple[Floats, Floats]:
    """Return X[first:end] in float64, and an unfilled (n_components, padded n_samples) table."""
    if len(X.double):
        batch = X.double[first:end]
    else:
        n_features = workspace.samples.shape[2]
        values = X.single[first * n_features : end * n_features]
        converted = workspace.converted[thread]
        for i in range(len(values)):
            converted[i] = values[i]
        batch = workspace.samples[thread][: end - first]
    n_padded = whole_strips(end - first)
    table = workspace.gaussians.tables[thread][: n_components * n_padded]
    return batch, table.reshape(n_components, n_padded)


@inline
def _write_one_hot(labels: Ints, table: Floats) -> None:
    """Write the responsibilities of samples whose components are known."""
    for k in range(len(table)):
        for i in range(len(labels)):
            table[k, i] = 0.0
    for i in range(len(labels)):
        table[labels[i], i] = 1.0


@inline
def _e_step_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    X: _EitherDtype,
    gaussians: Any,
    log_weights: Floats,
    labels: Ints,
    workspace: _MixtureWorkspace,
) -> None:
    moments = gaussians.moments_in(sums)
    log_likelihoods = workspace.log_likelihoods[thread]
    is_hard = False
    size = batch_size(stop - start)
    for first in range(start, stop, size):
        end = min(first + size, stop)
        batch, table = _load_batch(X, first, end, len(gaussians.means), workspace, thread)
        if len(labels):
            _write_one_hot(labels[first:end], table)
        else:
            gaussians.write_log_densities(batch, table, workspace.gaussians, thread)
            responsibilities(table, log_weights, is_hard, log_likelihoods)
            log_likelihood = 0.0
            for i in range(len(batch)):
                log_likelihood += log_likelihoods[i]
            sums[-1] += log_likelihood
        gaussians.add_moments(batch, table, moments, workspace.gaussians, thread)


class _Iterations(NamedTuple):
    """The iterations of EM that one call may make."""

    m_step: MStep
    objectives: Floats  # it writes the mean log-likelihood of each
    last_objective: float  # of the iteration before them
    tol: float


_NO_ITERATIONS = _Iterations(NO_M_STEP, np.empty(0), 0.0, 0.0)


@kernel
def _em_steps(
    chunks: Chunks,
    X: _EitherDtype,
    gaussians: Any,
    log_weights: Floats,
    labels: Ints,
    workspace: _MixtureWorkspace,
    iterations: _Iterations,
) -> int:
    """Add the E-step's moments Σ r, Σ r·d and Σ r·d·dᵀ, and then Σ ln p(x), to `chunks.total`.

    If there are `labels`, sample i belongs wholly to the component labels[i], and only the moments
    are added. That pass starts a fit, and shares this kernel so that it need not be compiled too.

    Unless `iterations.objectives` is empty, it goes on with M-steps and E-steps, until the
    objective changes by less than `tol` or the M-step declines. It returns how many it made.
    """
    objectives, last_objective = iterations.objectives, iterations.last_objective
    n_iter = 0
    while True:
        sum_over_chunks(chunks, _e_step_chunk, (X, gaussians, log_weights, labels, workspace))
        if len(objectives) == 0:
            return n_iter
        if not try_m_step(iterations.m_step, gaussians.moments_in(chunks.total)):
            return n_iter
        objectives[n_iter] = objective = chunks.total[-1] / chunks.n_rows
        n_iter += 1
        if n_iter == len(objectives) or abs(objective - last_objective) < iterations.tol:
            return n_iter
        last_objective = objective
        for i in range(len(chunks.total)):
            chunks.total[i] = 0


def _e_step_work(source: RowSource, gaussians: Gaussians) -> float:
    return PLANNED_WORK_FRACTION * source.shape[0] * gaussians.row_cost


def gaussian_e_step(
    source: RowSource, mixture: Mixture, scratch: Scratch
) -> tuple[float, GaussianMoments]:
    """Return the log-likelihood, and the moments under the responsibilities."""
    gaussians = mixture.components
    if not gaussians.fits_compiled_pass:
        return e_step(source, mixture, scratch)
    log_weights = frozen(safe_log(mixture.weights))

    def run(block: Block, chunks: Chunks) -> None:
        workspace = _pass_workspace(scratch, chunks, gaussians)
        X = _either_dtype(block.X)
        _em_steps(chunks, X, gaussians.packed, log_weights, _NO_LABELS, workspace, _NO_ITERATIONS)

    sums = source.sum_chunks(run, gaussians.n_sums + 1, _e_step_work(source, gaussians))
    return float(sums[-1]), gaussians.packed.moments_in(sums)


def gaussian_em_burst(
    source: RowSource,
    covariance_type: str,
    reg_covar: Any,
    tol: float,
    mixture: Mixture,
    last_objective: float,
    max_iter: int,
) -> tuple[list[float], Mixture]:
    """Make iterations of EM in one call, and return their objectives and the updated mixture.

    It makes none if the samples are not at hand, if one would be too long, or in a hard case.
    """
    gaussians = mixture.components
    work = _e_step_work(source, gaussians)
    m_step_work = M_STEP_COST * gaussians.covariances.size
    if gaussians.is_full:
        m_step_work *= source.shape[1]
    max_iter = min(max_iter, int(WORK_PER_CALL / (work + m_step_work)))
    is_wide = gaussians.is_full and source.shape[1] > MAX_COMPILED_FEATURES
    if max_iter == 0 or is_wide or not gaussians.fits_compiled_pass:
        return [], mixture
    if (whole := source.in_one_block(gaussians.n_sums + 1, work)) is None:
        return [], mixture
    block, chunks = whole
    step, packed = new_m_step(mixture.weights, gaussians, covariance_type, reg_covar)
    iterations = _Iterations(step, np.empty(max_iter), float(last_objective), float(tol))
    workspace = _pass_workspace(Scratch(), chunks, gaussians)
    X = _either_dtype(block.X)
    log_weights = frozen(step.log_weights)
    n_iter = _em_steps(chunks, X, packed, log_weights, _NO_LABELS, workspace, iterations)
    if n_iter == 0:
        return [], mixture
    shape = gaussians.covariances.shape
    factors = step.factors[:, : step.covariances.shape[1]]
    updated = Gaussians(
        step.means, step.covariances.reshape(shape), precision_cholesky=factors.reshape(shape)
    )
    return iterations.objectives[:n_iter].tolist(), Mixture(step.weights, updated)


def labelled_moments(source: RowSource, gaussians: Gaussians, labels: Any) -> GaussianMoments:
    """Return the moments of samples of known components. `labels` is from `source.beside`."""
    scratch = Scratch()

    def labels_of(first_row: int, n_rows: int) -> Ints:
        return frozen(labels[first_row : first_row + n_rows], int)

    def assign(first_row: int, X: Floats) -> tuple[Floats, float]:
        return one_hot(labels_of(first_row, len(X)), gaussians.n_components), 0.0

    def run(block: Block, chunks: Chunks) -> None:
        workspace = _pass_workspace(scratch, chunks, gaussians)
        known = labels_of(block.start, len(block.X))
        X = _either_dtype(block.X)
        _em_steps(chunks, X, gaussians.packed, _NO_WEIGHTS, known, workspace, _NO_ITERATIONS)

    if not gaussians.fits_compiled_pass:
        _, moments = accumulate_statistics(source, gaussians, assign, scratch)
        return moments
    # A sample adds to one component only, but costs each of them a test.
    row_cost = gaussians.row_cost / gaussians.n_components + 8 * gaussians.n_components
    work = source.shape[0] * row_cost
    return gaussians.packed.moments_in(source.sum_chunks(run, gaussians.n_sums, work))
