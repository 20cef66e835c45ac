"""Inference on a CRF in matrix form, given the potentials Mᵢ(yᵢ₋₁, yᵢ) of each position."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml_kernels.chain import inference
from fastml_kernels.chain.matrix_form import MatrixPotentials
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.runtime.arrays import Floats

# Log-potentials within this bound can be summed along any path without overflow.
MAX_LOG_POTENTIAL = 1e290
_RULES = {
    "start": params.integer(0),
    "stop": params.integer(0) | params.NONE,
    "log": params.BOOLEAN,
}


def _check_potentials(
    potentials: ArrayLike, start: int, stop: int | None, log: bool
) -> tuple[Floats, Floats]:
    """Return the log-potentials of the positions, and those of ending in each label."""
    params.check_params("the matrix form", _RULES, locals())
    given = np.asarray(potentials, float)
    min_matrices = 1 if stop is None else 2
    if given.ndim != 3 or given.shape[1] != given.shape[2] or len(given) < min_matrices:
        raise ValueError(
            "potentials must be a square matrix for each position, and one more if there is a "
            f"stop. Their shape is {given.shape}."
        )
    n_labels = given.shape[1]
    if max(start, stop or 0) >= n_labels:
        raise ValueError(f"start and stop must be labels, from 0 to {n_labels - 1}.")
    if log and not ((abs(given) <= MAX_LOG_POTENTIAL) | (given == -np.inf)).all():
        raise ValueError(f"Log-potentials must be within ±{MAX_LOG_POTENTIAL}, or -inf.")
    if not log and not ((given >= 0) & (given < np.inf)).all():
        raise ValueError("Potentials must be finite and not negative. For scores, pass log=True.")
    log_potentials = given if log else safe_log(given)
    if stop is None:
        return log_potentials, np.zeros(n_labels)
    return log_potentials[:-1], log_potentials[-1, :, stop]


def _model(potentials: ArrayLike, start: int, stop: int | None, log: bool) -> MatrixPotentials:
    log_potentials, log_stop = _check_potentials(potentials, start, stop, log)
    return MatrixPotentials(log_potentials, start, log_stop)


def _require_a_path(log_weight: float) -> None:
    if log_weight == -np.inf:
        raise ValueError("Every path has a potential of zero.")


def path_score(
    potentials: ArrayLike,
    path: ArrayLike,
    *,
    start: int = 0,
    stop: int | None = None,
    log: bool = False,
) -> float:
    """Return the sum of a path's log-potentials. Subtracting `log_partition` gives ln P(path).

    Parameters
    ----------
    potentials : array-like of shape (n_positions, n_labels, n_labels)
        ``potentials[i, a, b]`` is the potential of label b at position i, after label a.
    path : array-like of shape (n_positions,)
        The label at each position, numbered from 0.
    start : int, default=0
        The label before the first position.
    stop : int, default=None
        The label after the last position. If it is given, one more matrix leads into it.
    log : bool, default=False
        Whether the potentials are given as their logarithms, which are sums of weighted features.

    Examples
    --------
    >>> from fastml import crf
    >>> crf.path_score([[[1, 2], [0, 0]], [[4, 0], [1, 2]]], [1, 0], log=True)
    3.0
    """
    log_potentials, log_stop = _check_potentials(potentials, start, stop, log)
    n_positions, n_labels, _ = log_potentials.shape
    labels = np.asarray(path)
    if (
        labels.shape != (n_positions,)
        or labels.dtype.kind not in "iuf"
        or not np.isin(labels, range(n_labels)).all()
    ):
        raise ValueError(f"path must be {n_positions} labels, each from 0 to {n_labels - 1}.")
    labels = np.append(start, labels).astype(int)
    terms = log_potentials[np.arange(n_positions), labels[:-1], labels[1:]]
    return float(terms.sum() + log_stop[labels[-1]])


def log_partition(
    potentials: ArrayLike, *, start: int = 0, stop: int | None = None, log: bool = False
) -> float:
    """Return ln Z, where the partition function Z sums the product of potentials of every path.

    Parameters
    ----------
    potentials : array-like of shape (n_positions, n_labels, n_labels)
        ``potentials[i, a, b]`` is the potential of label b at position i, after label a.
    start : int, default=0
        The label before the first position.
    stop : int, default=None
        The label after the last position. If it is given, one more matrix leads into it.
    log : bool, default=False
        Whether the potentials are given as their logarithms, which are sums of weighted features.

    Examples
    --------
    >>> import math
    >>> from fastml import crf
    >>> round(math.exp(crf.log_partition([[[1, 2], [0, 0]], [[4, 0], [1, 2]]])), 6)
    10.0
    """
    model = _model(potentials, start, stop, log)
    return inference.log_likelihood(model.chain, model, model.plan)


def marginals(
    potentials: ArrayLike,
    *,
    start: int = 0,
    stop: int | None = None,
    log: bool = False,
    pairs: bool = False,
) -> Floats:
    """Return the marginal probability of each label at each position, by forward-backward.

    Parameters
    ----------
    potentials : array-like of shape (n_positions, n_labels, n_labels)
        ``potentials[i, a, b]`` is the potential of label b at position i, after label a.
    start : int, default=0
        The label before the first position.
    stop : int, default=None
        The label after the last position. If it is given, one more matrix leads into it.
    log : bool, default=False
        Whether the potentials are given as their logarithms, which are sums of weighted features.
    pairs : bool, default=False
        Whether to return the marginals of pairs of neighbouring labels instead, indexed as the
        potentials are.

    Returns
    -------
    ndarray of shape (n_positions, n_labels)
        With `pairs`, the shape is (n_positions, n_labels, n_labels).

    Examples
    --------
    >>> from fastml import crf
    >>> crf.marginals([[[1, 2], [0, 0]], [[4, 0], [1, 2]]]).round(2).tolist()
    [[0.4, 0.6], [0.6, 0.4]]
    """
    model = _model(potentials, start, stop, log)
    if not pairs:
        log_z, label_marginals = inference.posteriors(model.chain, model, model.plan)
        _require_a_path(log_z)
        return label_marginals
    counts = inference.expected_counts(model.chain, model, model.plan)
    _require_a_path(counts.log_likelihood)
    pair_marginals = counts.statistics
    # Only the start can precede the first position.
    pair_marginals[0, np.arange(model.chain.n_states) != start] = 0
    return pair_marginals


def best_path(
    potentials: ArrayLike,
    *,
    start: int = 0,
    stop: int | None = None,
    log: bool = False,
    return_table: bool = False,
) -> tuple[Any, ...]:
    """Return the highest `path_score` and its path, by Viterbi. Ties go to the lowest labels.

    Parameters
    ----------
    potentials : array-like of shape (n_positions, n_labels, n_labels)
        ``potentials[i, a, b]`` is the potential of label b at position i, after label a.
    start : int, default=0
        The label before the first position.
    stop : int, default=None
        The label after the last position. If it is given, one more matrix leads into it.
    log : bool, default=False
        Whether the potentials are given as their logarithms, which are sums of weighted features.
    return_table : bool, default=False
        Whether also to return δ: the highest score of a path up to each label at each position.

    Returns
    -------
    score : float
        The sum of the best path's log-potentials.
    path : ndarray of shape (n_positions,)
        Its labels.
    table : ndarray of shape (n_positions, n_labels)
        δ, only with `return_table`.

    Examples
    --------
    >>> from fastml import crf
    >>> crf.best_path([[[1, 2], [0, 0]], [[4, 0], [1, 2]]], log=True)
    (5.0, array([0, 0]))
    """
    model = _model(potentials, start, stop, log)
    score, path = inference.viterbi_paths(model.chain, model, model.plan)
    _require_a_path(score)
    if not return_table:
        return score, path
    without_stop = MatrixPotentials(model.log_potentials, start, np.zeros_like(model.log_stop))
    return score, path, inference.log_delta(without_stop.chain, without_stop, without_stop.plan)
