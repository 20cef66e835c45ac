"""The predictions of a fitted mixture, or of a Bayes classifier, for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.mixture.passes import Mixture, piece_responsibilities, split_into_pieces
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch
from fastml_kernels.runtime.threads import check_interrupt


def _labels(mixture: Mixture, X: Matrix, scratch: Scratch) -> Floats:
    indicators, _ = piece_responsibilities(mixture, X, scratch, is_hard=True)
    # A product with one-hot columns is quicker than an argmax across the rows.
    return np.arange(len(indicators), dtype=float) @ indicators


def _log_likelihoods(mixture: Mixture, X: Matrix, scratch: Scratch) -> Floats:
    _, log_likelihoods = piece_responsibilities(mixture, X, scratch)
    return log_likelihoods


def _responsibilities(mixture: Mixture, X: Matrix, scratch: Scratch) -> Floats:
    resp, _ = piece_responsibilities(mixture, X, scratch)
    return resp.T


def _log_joint(mixture: Mixture, X: Matrix, scratch: Scratch) -> Floats:
    log_densities = mixture.components.weigh(X, scratch)[:, : X.shape[0]]
    with np.errstate(invalid="ignore"):
        return (log_densities + safe_log(mixture.weights)[:, None]).T


def _log_responsibilities(mixture: Mixture, X: Matrix, scratch: Scratch) -> Floats:
    """Follow the steps of `responsibilities`, but keep the logarithms, which do not underflow."""
    log_densities = mixture.components.weigh(X, scratch)[:, : X.shape[0]]
    with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
        log_weights = np.log(mixture.weights)[:, None]
        largest = log_densities.max(axis=0, where=log_weights > -np.inf, initial=-np.inf)
        log_joint = np.where(largest > -np.inf, log_densities - largest, 0) + log_weights
        log_joint -= log_joint.max(axis=0)
        return (log_joint - np.log(np.exp(log_joint).sum(axis=0))).T


# Each returns a row for each sample of a piece, perhaps followed by padding.
_EVALUATORS: dict[str, Callable[[Mixture, Matrix, Scratch], Floats]] = {
    "label": _labels,
    "log_likelihood": _log_likelihoods,
    "responsibilities": _responsibilities,
    "log_responsibilities": _log_responsibilities,
    "log_joint": _log_joint,
}


def evaluate_rows(source: RowSource, mixture: Mixture, output: str) -> Any:
    """Return one of these outputs for every sample.

    "label" (the most probable component) and "log_likelihood" have the shape (n_samples,).
    "responsibilities", "log_responsibilities" and "log_joint", which is ln πₖ + ln pₖ(x), have the
    shape (n_samples, n_components).
    """
    evaluate = _EVALUATORS[output]
    n_samples = source.shape[0]
    if output == "label":
        out = np.empty(n_samples, int)
    elif output == "log_likelihood":
        out = np.empty(n_samples)
    else:
        out = np.empty((n_samples, len(mixture.weights)))
    scratch = Scratch()

    def evaluate_block(block: Block) -> None:
        for piece in split_into_pieces(block, mixture.components):
            check_interrupt()
            values = evaluate(mixture, row_range(block.X, piece), scratch)
            out[block.cut][piece] = values[: piece.stop - piece.start]

    source.map(evaluate_block, n_samples * mixture.components.row_cost)
    return out
