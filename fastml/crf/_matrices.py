"""The matrix form of a chain: given potentials Mᵢ(yᵢ₋₁, yᵢ) for each position."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml_kernels.chain import inference
from fastml_kernels.chain.matrices import Matrices
from fastml_kernels.mixture.probabilities import logs_of
from fastml_kernels.runtime.arrays import Floats

LARGEST_LOG = 1e290
_RULES = {
    "start": params.integer(0),
    "stop": params.integer(0) | params.NONE,
    "log": params.BOOLEAN,
}


def _checked(
    potentials: ArrayLike, start: int, stop: int | None, log: bool
) -> tuple[Floats, int, Floats]:
    """Return the positions' log-potentials, the start, and those of ending in each label."""
    params.check_params("the matrix form", _RULES, locals())
    given = np.asarray(potentials, float)
    if given.ndim != 3 or given.shape[1] != given.shape[2] or len(given) < 1 + (stop is not None):
        raise ValueError(
            "potentials must be a square matrix for each position, and one more if there is a "
            f"stop. Their shape is {given.shape}."
        )
    if max(start, stop or 0) >= given.shape[1]:
        raise ValueError(f"start and stop must be labels, from 0 to {given.shape[1] - 1}.")
    if log and not ((abs(given) <= LARGEST_LOG) | (given == -np.inf)).all():
        raise ValueError(f"Log-potentials must be within ±{LARGEST_LOG}, or -inf.")
    if not log and not ((given >= 0) & (given < np.inf)).all():
        raise ValueError("Potentials must be finite and not negative. For scores, pass log=True.")
    logs = given if log else logs_of(given)
    return (
        (logs, start, np.zeros(logs.shape[1]))
        if stop is None
        else (logs[:-1], start, logs[-1, :, stop])
    )


def _ask(question: Any, matrices: Matrices) -> Any:
    total, *found = question(matrices.chain, matrices, matrices.plan)
    if total == -np.inf:
        raise ValueError("Every path has a potential of zero.")
    return total, found[-1]


def path_score(
    potentials: ArrayLike,
    path: ArrayLike,
    *,
    start: int = 0,
    stop: int | None = None,
    log: bool = False,
) -> float:
    """Return ln of a path's product of potentials. Less `log_partition`, that is ln P(path).

    Parameters
    ----------
    potentials : array-like of shape (n_positions, n_labels, n_labels)
        `potentials[i, a, b]` is that of label b at position i, after label a.
    path : array-like of shape (n_positions,)
        The labels, from 0.
    start : int, default=0
        The label before the first position.
    stop : int, default=None
        The label after the last position. If it is given, there is one more matrix, into it.
    log : bool, default=False
        Whether the potentials are given as their logarithms, which are sums of weighted features.

    Examples
    --------
    >>> from fastml import crf
    >>> crf.path_score([[[1, 2], [0, 0]], [[4, 0], [1, 2]]], [1, 0], log=True)
    3.0
    """
    logs, start, ends = _checked(potentials, start, stop, log)
    labels = np.asarray(path)
    if (
        labels.shape != logs.shape[:1]
        or labels.dtype.kind not in "iuf"
        or not np.isin(labels, range(len(ends))).all()
    ):
        raise ValueError(f"path must be {len(logs)} labels, each from 0 to {len(ends) - 1}.")
    labels = np.append(start, labels).astype(int)
    return float(logs[np.arange(len(logs)), labels[:-1], labels[1:]].sum() + ends[labels[-1]])


def log_partition(
    potentials: ArrayLike, *, start: int = 0, stop: int | None = None, log: bool = False
) -> float:
    """Return ln Z, where Z is the sum over all paths of their products of potentials.

    Parameters
    ----------
    potentials, start, stop, log
        As in `path_score`.

    Examples
    --------
    >>> import math
    >>> from fastml import crf
    >>> round(math.exp(crf.log_partition([[[1, 2], [0, 0]], [[4, 0], [1, 2]]])), 6)
    10.0
    """
    matrices = Matrices(*_checked(potentials, start, stop, log))
    return inference.log_total(matrices.chain, matrices, matrices.plan)


def marginals(
    potentials: ArrayLike,
    *,
    start: int = 0,
    stop: int | None = None,
    log: bool = False,
    pairs: bool = False,
) -> Floats:
    """Return the probability of each label at each position.

    Parameters
    ----------
    potentials, start, stop, log
        As in `path_score`.
    pairs : bool, default=False
        Return that of each previous label and label instead, indexed as the potentials are.

    Examples
    --------
    >>> from fastml import crf
    >>> crf.marginals([[[1, 2], [0, 0]], [[4, 0], [1, 2]]]).round(2).tolist()
    [[0.4, 0.6], [0.6, 0.4]]
    """
    matrices = Matrices(*_checked(potentials, start, stop, log))
    found = _ask(inference.expect if pairs else inference.posteriors, matrices)[1]
    if pairs:
        found[0, np.arange(found.shape[1]) != start] = 0
    return found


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
    potentials, start, stop, log
        As in `path_score`.
    return_table : bool, default=False
        Also return δ: the highest score of a path up to each label at each position.

    Examples
    --------
    >>> from fastml import crf
    >>> crf.best_path([[[1, 2], [0, 0]], [[4, 0], [1, 2]]], log=True)
    (5.0, array([0, 0]))
    """
    logs, start, ends = _checked(potentials, start, stop, log)
    found = _ask(inference.best_paths, Matrices(logs, start, ends))
    endless = Matrices(logs, start, np.zeros(len(ends)))
    return (
        (*found, inference.log_table(endless.chain, endless, endless.plan, True))
        if return_table
        else found
    )
