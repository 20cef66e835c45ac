"""Sharing the cores among fits: side by side on one thread each, or in turn on all of them.

The two give the same bits, so the clock may choose between them.
"""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from fastml_kernels.runtime.thread_limits import default_threads
from fastml_kernels.runtime.threads import check_interrupt, parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# A fit's threads also count as busy while they wait for each other, so it must keep so many times
# as many cores busy as the fits that would run side by side in its place.
BUSY_MARGIN = 1.5


def balanced_map(
    function: Callable[[Item], Result], items: Sequence[Item], n_at_once: int
) -> list[Result]:
    """Return `[function(item) for item in items]`, with up to `n_at_once` side by side.

    Those that would leave cores idle in a last round go first, in turn, for as long as one of them
    keeps more cores busy than that round would. Of five on two cores, one runs alone.
    """
    results: list[Result] = []
    busy_cores = float(default_threads())
    for index, item in enumerate(items):
        n_in_last_round = (len(items) - index) % n_at_once or n_at_once
        if n_in_last_round > 1 and busy_cores < BUSY_MARGIN * n_in_last_round:
            # scikit-learn's checks of input save and restore the filters, which threads mix up.
            with warnings.catch_warnings():
                return results + parallel_map(function, items[index:], n_at_once)
        check_interrupt()
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        results.append(function(item))
        busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start + 1e-9)
    return results
