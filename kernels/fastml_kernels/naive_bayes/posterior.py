"""Bayes' rule, P(c | x) = P(c) · P(x | c) / Σₖ P(k) · P(x | k), for all the classifiers.

A *likelihood* is a strategy that writes ln P(x | c) for a strip of samples into a small *table*, of
shape (n_classes or more, STRIP). Bayes' rule then turns that table into the output while it is
still in cache. Each SIMD lane is one sample, so any number of classes fills the vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.naive_bayes.strips import STRIP, Strips, strips_of, transpose_strip
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    exp2_nonpositive,
    lanes,
    load,
    log,
    maximum,
    store,
    strip_lanes,
    where,
    zeros,
)

# The outputs: the most probable class, P(c | x), its logarithm, and ln P(c, x).
LABEL, PROBA, LOG_PROBA, JOINT_LOG_PROBA = range(4)
# The time of Bayes' rule for one sample and class, in multiply-adds.
BAYES_RULE_COST = 32


class Posterior(NamedTuple):
    """The class prior, the output that is wanted, and the arrays that receive it."""

    log_prior: Floats  # (n_classes,)
    output: int
    labels: Ints  # (n_samples,) for `LABEL`, and else empty
    values: Floats  # (n_samples, n_classes) for the other outputs, and else empty

    def of_rows(self, rows: slice) -> "Posterior":
        """Return the part that receives these samples."""
        return self._replace(labels=self.labels[rows], values=self.values[rows])


def allocate_posterior(class_prior: Floats, output: int, n_samples: int) -> Posterior:
    """Return a `Posterior` whose output is still to be written."""
    return Posterior(
        log_prior=frozen(safe_log(class_prior), float),
        output=output,
        labels=np.empty(n_samples if output == LABEL else 0, int),
        values=np.empty((0 if output == LABEL else n_samples, len(class_prior))),
    )


@inline
def _add_prior(log_prior: Floats, table: Floats) -> tuple[Vector, Vector]:
    """Turn the table into ln P(c, x) less a constant, and return its maximum and its argmax.

    The largest log-likelihood is subtracted first, or an outlier's would round the prior away. A
    sample that is impossible in every class gets the prior. Ties go to the lowest class.
    """
    width = strip_lanes(table)
    max_log_likelihood = zeros(table, width) - np.inf
    for c in range(len(log_prior)):
        if log_prior[c] > -np.inf:
            max_log_likelihood = maximum(load(table, (c, 0), width), max_log_likelihood)
    max_log_joint = zeros(table, width) - np.inf
    best_class = zeros(table, width)
    for c in range(len(log_prior)):
        relative = load(table, (c, 0), width) - max_log_likelihood
        log_joint = where(max_log_likelihood > -np.inf, relative, 0) + log_prior[c]
        store(table, (c, 0), log_joint)
        best_class = where(log_joint > max_log_joint, float(c), best_class)
        max_log_joint = maximum(log_joint, max_log_joint)
    return max_log_joint, best_class


@inline
def _softmax(table: Floats, n_classes: int, max_value: Vector, keep_logs: bool) -> None:
    """Replace each sample's values by their softmax, or by its logarithm."""
    width = strip_lanes(table)
    total = zeros(table, width)
    for c in range(n_classes):
        log_ratio = load(table, (c, 0), width) - max_value
        ratio = exp2_nonpositive(log_ratio * LOG2_E)
        store(table, (c, 0), log_ratio if keep_logs else ratio)
        total += ratio
    if keep_logs:
        log_total = log(total)
        for c in range(n_classes):
            store(table, (c, 0), load(table, (c, 0), width) - log_total)
    else:
        inverse_total = 1 / total
        for c in range(n_classes):
            store(table, (c, 0), load(table, (c, 0), width) * inverse_total)


@subroutine
def _bayes_rule(posterior: Posterior, table: Floats, first: int, count: int) -> None:
    """Write the output of `count` samples from `first` on. Their table is overwritten."""
    n_classes = len(posterior.log_prior)
    if posterior.output == JOINT_LOG_PROBA:
        for c in range(n_classes):
            store(table, (c, 0), load(table, (c, 0), strip_lanes(table)) + posterior.log_prior[c])
    else:
        max_log_joint, best_class = _add_prior(posterior.log_prior, table)
        if posterior.output == LABEL:
            store(table, (0, 0), best_class)
            for r in range(count):
                posterior.labels[first + r] = int(table[0, r])
            return
        _softmax(table, n_classes, max_log_joint, posterior.output == LOG_PROBA)
    for c in range(n_classes):
        for r in range(count):
            posterior.values[np.uint64(first + r), c] = table[c, r]


@inline
def add_to_sample(table: Floats, r: int, first_class: int, terms: Vector, buffer: Floats) -> None:
    """Add a vector whose lanes are classes to sample r's column of the table, through a buffer."""
    store(buffer, 0, terms)
    for lane in range(lanes(terms)):
        table[np.uint64(first_class + lane), r] += buffer[lane]


@inline
def _predict_chunk(
    start: int,
    stop: int,
    thread: int,
    _sums: Floats,
    likelihood: Any,
    X: Strips,
    posterior: Posterior,
    tables: Floats,
    workspaces: Floats,
) -> None:
    table = tables[thread]
    for first in range(start, stop, STRIP):
        count = min(STRIP, stop - first)
        likelihood.strip_log_likelihood(X, first, count, thread, table, workspaces[thread])
        _bayes_rule(posterior, table, first, count)


@kernel
def _predict(
    chunks: Chunks,
    likelihood: Any,
    X: Strips,
    posterior: Posterior,
    tables: Floats,
    workspaces: Floats,
) -> None:
    """Classify samples by Bayes' rule, P(c | x) ∝ P(c) · P(x | c), into `posterior`'s arrays.

    Each thread has a table and a workspace: both arrays are (n_threads, some rows, STRIP).
    """
    sum_over_chunks(chunks, _predict_chunk, (likelihood, X, posterior, tables, workspaces))


def predict(
    source: RowSource,
    likelihood: Any,
    posterior: Posterior,
    *,
    work: float,
    n_table_rows: int,
    reads_csr: bool = False,
) -> None:
    """Write the posterior of all the samples. `work` is the likelihood's multiply-adds for them.

    The likelihood's workspace holds a transposed strip and one more row. If it `reads_csr`, it has
    only that one row, and no strip can be staged.
    """
    n_samples, n_features = source.shape
    n_workspace_rows = 1 if reads_csr else round_up(n_features, STRIP) + 1

    def predict_block(block: Block, chunks: Chunks) -> None:
        n_threads = chunks.team.n_threads
        tables = aligned_empty((n_threads, round_up(n_table_rows, STRIP), STRIP), float)
        tables[:] = 0
        workspaces = aligned_empty((n_threads, round_up(n_workspace_rows, STRIP), STRIP), float)
        X = strips_of(block.X, 0 if reads_csr else n_threads)
        _predict(chunks, likelihood, X, posterior.of_rows(block.span), tables, workspaces)

    source.sum_chunks(predict_block, 0, work + BAYES_RULE_COST * n_samples * n_table_rows)


@kernel
def _predict_from_matrix(log_likelihood: Floats, posterior: Posterior, table: Floats) -> None:
    """Apply Bayes' rule to (n_samples, n_classes) values of ln P(x | c), in a workspace `table`."""
    for first in range(0, len(log_likelihood), STRIP):
        count = min(STRIP, len(log_likelihood) - first)
        transpose_strip(log_likelihood, first, count, table)
        _bayes_rule(posterior, table, first, count)


def predict_from_matrix(log_likelihood: Floats, posterior: Posterior) -> None:
    """Write the posterior of a few samples, whose log-likelihoods are (n_samples, n_classes)."""
    table = aligned_empty((round_up(log_likelihood.shape[1], STRIP), STRIP), float)
    _predict_from_matrix(frozen(log_likelihood), posterior, table)
