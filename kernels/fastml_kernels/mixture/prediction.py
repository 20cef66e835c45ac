"""The predictions of a fitted mixture for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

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


# Each returns a row for each sample of a piece, perhaps followed by padding.
_EVALUATORS: dict[str, Callable[[Mixture, Matrix, Scratch], Floats]] = {
    "label": _labels,
    "log_likelihood": _log_likelihoods,
    "responsibilities": _responsibilities,
}


def evaluate_rows(source: RowSource, mixture: Mixture, output: str) -> Any:
    """Return one of these outputs for every sample.

    "label" (the most probable component) and "log_likelihood" have the shape (n_samples,).
    "responsibilities" has the shape (n_samples, n_components).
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
            out[block.span][piece] = values[: piece.stop - piece.start]

    source.map(evaluate_block, n_samples * mixture.components.row_cost)
    return out
