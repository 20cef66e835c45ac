"""Error-correcting output codes (ECOC; Dietterich and Bakiri, 1995).

A code matrix has a row, or *codeword*, for each class. Each column is a binary *task*, or
dichotomy: +1 for its positive classes, −1 for its negative ones, and 0 for those that it ignores.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory

DECODING = params.one_of("hamming", "euclidean")
# The random codes to choose among, and the multiply-adds that scoring them all may take.
MAX_CANDIDATES = 300
MAX_SEARCH_WORK = 1e9


def check_code(code: Any) -> Ints:
    """Return a code matrix as int8, if it holds only +1, −1 and 0."""
    code_matrix = dense(finite_matrix(code, "code"))
    if not np.isin(code_matrix, (-1, 0, 1)).all():
        raise ValueError("A code may hold only +1, -1 and 0.")
    return np.array(code_matrix, np.int8)


def is_dichotomy(code: Ints) -> Ints:
    """Return the mask of the columns that have both signs."""
    return np.logical_and(code.max(axis=0) > 0, code.min(axis=0) < 0)


def _margins(code: Ints) -> tuple[float, float]:
    """Return the minimum and the mean Hamming margin of one class over another.

    That is its lead if its own tasks are all right, and those that ignore it favour the other.
    """
    signs = code.astype(float)
    is_used = abs(signs)
    margins = (is_used.sum(axis=1)[:, None] - signs @ signs.T - (1 - is_used) @ is_used.T) / 2
    off_diagonal = margins[~np.eye(len(code), dtype=bool)]
    return off_diagonal.min(), off_diagonal.mean()


def _distinct_dichotomies(code: Ints) -> Ints:
    """Return the columns that have both signs, once each, with +1 as their first nonzero entry."""
    code = code[:, is_dichotomy(code)]
    first_signs = code[(code != 0).argmax(axis=0), np.arange(code.shape[1])]
    canonical = code * first_signs
    _, first_occurrences = np.unique(canonical, axis=1, return_index=True)
    return canonical[:, np.sort(first_occurrences)]


def random_code(
    n_classes: int, is_ternary: bool, length: int | None, rng: np.random.Generator
) -> Ints:
    """Return the exhaustive code if it is short enough, and else the best of some random codes."""
    symbols = np.array([1, -1, 0] if is_ternary else [1, -1], np.int8)
    if length is None:  # the lengths of Allwein, Schapire and Singer (2000)
        length = math.ceil((15 if is_ternary else 10) * math.log2(n_classes))
    require_memory(
        32.0 * (n_classes + length) * n_classes,
        f"A code of {length:,} tasks for {n_classes:,} classes",
        "The labels may be ids, or code_length too long.",
    )
    exhaustive = None
    if len(symbols) ** n_classes <= 16 * length:
        all_columns = np.array(list(itertools.product(symbols, repeat=n_classes))).T
        exhaustive = _distinct_dichotomies(all_columns)

    def draw_candidate() -> Ints:
        if exhaustive is not None:
            return exhaustive[:, np.sort(rng.permutation(exhaustive.shape[1])[:length])]
        return _distinct_dichotomies(rng.choice(symbols, (n_classes, 2 * length + 8)))[:, :length]

    n_candidates = int(max(1, min(MAX_CANDIDATES, MAX_SEARCH_WORK / n_classes**2 / length)))
    with single_threaded_blas:
        return max((draw_candidate() for _ in range(n_candidates)), key=_margins)


def code_distances(outputs: ArrayLike, code: ArrayLike, *, decoding: str = "hamming") -> Floats:
    """Return the distance from the tasks' outputs to each class's codeword.

    Parameters
    ----------
    outputs : array-like of shape (n_samples, n_tasks) or (n_tasks,)
        Positive where a task says +1, and negative where it says −1.
    code : array-like of shape (n_classes, n_tasks)
        +1, −1, and 0 where a class takes no part.
    decoding : {"hamming", "euclidean"}, default="hamming"
        The distance between outputs and a codeword. "hamming" counts the signs that differ, and
        adds 0.5 for a zero.

    Returns
    -------
    ndarray of shape (n_samples, n_classes) or (n_classes,)
        The distances.

    Examples
    --------
    >>> from fastml.multiclass import code_distances
    >>> code_distances([1, -1, 1], [[1, 1, 0], [-1, 0, 1], [0, -1, -1]]).tolist()
    [1.5, 1.5, 1.5]
    """
    params.check_params("code_distances", {"decoding": DECODING}, locals())
    task_outputs = np.array(finite_matrix(np.atleast_2d(outputs), "outputs"), float)
    code_matrix = check_code(code).astype(float)
    if len(code_matrix) > 1 and code_matrix.min() == 0:  # the outputs' zeros would be ambiguous
        raise ValueError("The code has no -1. Write the two sides of a task as +1 and -1, not 0.")
    if task_outputs.shape[1] != code_matrix.shape[1]:
        raise ValueError(
            f"There are {task_outputs.shape[1]} outputs, but the code has "
            f"{code_matrix.shape[1]} tasks."
        )
    if decoding == "hamming":
        agreement = np.sign(task_outputs) @ code_matrix.T  # whole numbers, so exact
        distances = (code_matrix.shape[1] - agreement) / 2
    else:
        distances = pairwise(Euclidean(), task_outputs, code_matrix)
    return distances if np.ndim(outputs) == 2 else distances[0]
