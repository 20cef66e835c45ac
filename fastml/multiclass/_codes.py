"""Error-correcting output codes: a row for each class, and a column of +1, −1 and 0 for each
task.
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
# Random codes to choose among, and the multiply-adds that judging them may take.
MOST_DRAWS, DRAWING_WORK = 300, 1e9


def as_code(code: Any) -> Ints:
    """Return a matrix of +1, −1 and 0."""
    table = dense(finite_matrix(code, "code"))
    if not np.isin(table, (-1, 0, 1)).all():
        raise ValueError("A code may hold only +1, -1 and 0.")
    return np.array(table, np.int8)


def is_task(code: Ints) -> Ints:
    """Return the mask of the columns that have both signs."""
    return np.logical_and(code.max(axis=0) > 0, code.min(axis=0) < 0)


def _margins(code: Ints) -> tuple[float, float]:
    """Return the least and the mean Hamming lead of a class whose own tasks are all right."""
    signs, sizes = code.astype(float), abs(code).astype(float)
    leads = (sizes.sum(axis=1)[:, None] - signs @ signs.T - (1 - sizes) @ sizes.T) / 2
    return (others := leads[~np.eye(len(code), dtype=bool)]).min(), others.mean()


def _distinct_tasks(code: Ints) -> Ints:
    code = code[:, is_task(code)]
    turned = code * code[(code != 0).argmax(axis=0), np.arange(code.shape[1])]
    return turned[:, np.sort(np.unique(turned, axis=1, return_index=True)[1])]


def random_code(k: int, is_ternary: bool, length: int | None, random: np.random.Generator) -> Ints:
    """Return all the distinct tasks if they are few enough, else the best of some random
    choices.
    """
    values = np.array([1, -1, 0][: 2 + is_ternary], np.int8)
    length = length or math.ceil((15 if is_ternary else 10) * math.log2(k))  # Allwein's lengths
    require_memory(
        32.0 * (k + length) * k,
        f"A code of {length:,} tasks for {k:,} classes",
        "The labels may be ids, or code_length too long.",
    )
    n_draws = int(max(1, min(MOST_DRAWS, DRAWING_WORK / k / k / length)))
    if len(values) ** k <= 16 * length:
        every = _distinct_tasks(np.array(list(itertools.product(values, repeat=k))).T)
        draws = (
            every[:, np.sort(random.permutation(every.shape[1])[:length])] for _ in range(n_draws)
        )
    else:
        draws = (
            _distinct_tasks(random.choice(values, (k, 2 * length + 8)))[:, :length]
            for _ in range(n_draws)
        )
    with single_threaded_blas:
        return max(draws, key=_margins)


def code_distances(outputs: ArrayLike, code: ArrayLike, *, decoding: str = "hamming") -> Floats:
    """Return the distance from the tasks' outputs to each class's row of a code.

    Parameters
    ----------
    outputs : array-like of shape (n_samples, n_tasks) or (n_tasks,)
        Positive where a task says +1, and negative where it says −1.
    code : array-like of shape (n_classes, n_tasks)
        +1, −1, and 0 where a class takes no part.
    decoding : {"hamming", "euclidean"}, default="hamming"
        The first counts the signs that differ, and adds 0.5 for a zero.

    Examples
    --------
    >>> from fastml.multiclass import code_distances
    >>> code_distances([1, -1, 1], [[1, 1, 0], [-1, 0, 1], [0, -1, -1]]).tolist()
    [1.5, 1.5, 1.5]
    """
    params.check_params("code_distances", {"decoding": DECODING}, locals())
    found = np.array(finite_matrix(np.atleast_2d(outputs), "outputs"), float)
    table = as_code(code).astype(float)
    if len(table) > 1 and table.min() == 0:  # the outputs' zeros would then be ambiguous
        raise ValueError("The code has no -1. Write the two sides of a task as +1 and -1, not 0.")
    if found.shape[1] != table.shape[1]:
        raise ValueError(
            f"There are {found.shape[1]} outputs, but the code has {table.shape[1]} tasks."
        )
    if decoding == "hamming":
        distances = (table.shape[1] - np.sign(found) @ table.T) / 2  # whole numbers, so exact
    else:
        distances = pairwise(Euclidean(), found, table)
    return distances if np.ndim(outputs) == 2 else distances[0]
