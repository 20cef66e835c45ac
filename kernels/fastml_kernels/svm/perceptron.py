"""The perceptron's dual form: f(x) = Σ αᵢ·yᵢ·K(xᵢ, x) + b, and each mistake adds η to its row's α.

Every row's f is kept. A block of rows is learned on its own Gram matrix, and then its mistakes
update the rest together.
"""

import numpy as np

from fastml_kernels.data.labels import Labels
from fastml_kernels.linear.perceptron import Learned, Schedule, joined
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.row_cache import Changes, add_changes, new_cache, new_changes, new_memory
from fastml_kernels.svm.square import Square

# Rows in a block. More batch the updates better; fewer make the block's own matrix cheaper.
BLOCK = 128


@kernel
def _learn(K: Floats, members: Ints, steps: Floats, f: Floats, changes: Changes) -> int:
    """List the members that are wrong in their turn, and return how many. `f` is of the members."""
    count = 0
    for t, member in enumerate(members):
        if not np.sign(steps[member]) * f[t] > 0:
            changes.which[count], changes.amounts[count], count = member, steps[member], count + 1
            for later in range(t + 1, len(members)):
                f[later] += steps[member] * (K[t, later] + 1)
    return count


def _train(
    square: Square, memory: Floats, steps: Floats, schedule: Schedule, advance: Advance
) -> Learned:
    """Learn one problem. `steps` is η·y times each row's weight."""
    n_rows, signs, order = len(steps), np.sign(steps), np.flatnonzero(steps)
    cache = new_cache(memory, n_rows, float)
    changes = new_changes(BLOCK)
    K = np.empty((BLOCK, BLOCK))
    changes.keep[:] = True  # a row that was wrong once tends to be wrong again
    sums, b, counts = np.zeros(n_rows), 0.0, np.zeros(n_rows, np.int64)
    random, n_passes, before = None if schedule.seed is None else stream(schedule.seed), 0, -1
    while n_passes < schedule.max_iter and counts.sum() > before:
        n_passes, before = n_passes + 1, counts.sum()
        if random is not None:
            shuffle(order, random.integers(2**63))
        for cut in spans(len(order), BLOCK):
            members = order[cut]
            f = sums[members] + b
            if (signs[members] * f > 0).all():
                continue
            square.block(members, K[: len(members)])
            count = _learn(K, members, steps, f, changes)
            add_changes(square, cache, changes, count, sums)
            counts[changes.which[:count]] += 1
            b += changes.amounts[:count].sum()
        advance(1)
    is_right = ((sums + b > 0) == (signs > 0))[order].all()
    return Learned(np.array([b]), n_passes, int(counts.sum()), bool(is_right), counts)


def learn_dual(
    gram: Gram,
    labels: Labels,
    rate: float,
    schedule: Schedule,
    limits: tuple[float, int],
    verbose: int = 0,
) -> Learned:
    """Learn each class against the rest. `limits` is the cache's bytes and the threads.

    The `points` of the result hold b alone.
    """
    (cache_bytes, n_threads), n_rows = limits, len(labels.codes)
    square = Square(gram, np.arange(n_rows), n_threads)
    memory = new_memory(gram, n_rows, cache_bytes)
    problems = (rate * np.multiply(*labels.against_rest(k)) for k in labels.positives)
    with progress(
        "KernelPerceptron", schedule.max_iter * len(labels.positives), verbose
    ) as advance:
        return joined([_train(square, memory, steps, schedule, advance) for steps in problems])
