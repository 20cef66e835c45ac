"""Passes over parts that each remember something from one pass to the next."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastml._dask._arrays import Parts
from fastml._dask._packing import PackedFunction
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.data.ordered_sums import add_results
from fastml_kernels.runtime.threads import spans

# Results that one task adds up. The client adds no more than so many.
FAN_IN = 16
# A guess at what a part remembers of each row, which keeps Dask from moving it lightly.
ROW_BYTES = 64
# Tries at one pass. Another is needed only if a part's state was lost or moved during the last.
MAX_ATTEMPTS = 10


class _PartState:
    """A part's state, which each pass changes in place, and the last pass's result."""

    def __init__(self, start: int, end: int, _beside: Any = None) -> None:
        self.start, self.n_rows = start, end - start
        self.clear()

    def clear(self) -> None:
        self.state: dict[str, Any] = {}
        self.n_passes, self.result = 0, None

    def __sizeof__(self) -> int:
        return ROW_BYTES * self.n_rows


def _pass(packed: PackedFunction, n_given: int, part_state: _PartState, *parts: Any) -> _PartState:
    number, part_state.n_passes = part_state.n_passes, -1  # in case it fails half done
    start = part_state.start
    part_state.result = packed.run(
        start, parts[n_given:], part_state.state, start, *parts[:n_given]
    )
    part_state.n_passes = number + 1
    return part_state


class _PartialSum:
    """Some parts' results added up, and each one's worker and count of passes.

    It is no tuple, which Dask would take apart.
    """

    def __init__(self, value: Any, workers: list[str], n_passes: list[int]) -> None:
        self.value, self.workers, self.n_passes = value, workers, n_passes


def _replay(part_state: _PartState, first: int, passes: Sequence[Sequence[Any]]) -> _PartialSum:
    """Run those of the passes, numbered from `first`, that follow on from the part's last."""
    from distributed import get_worker

    if part_state.n_passes < 0:
        part_state.clear()
    for number, (packed, n_given, *parts) in enumerate(passes, first):
        if part_state.n_passes == number:
            _pass(packed, n_given, part_state, *parts)
    result = part_state.result if part_state.n_passes == first + len(passes) else None
    return _PartialSum(result, [get_worker().address], [part_state.n_passes])


def _total(values: Sequence[Any]) -> Any:
    values = [value for value in values if value is not None]
    return functools.reduce(add_results, values) if values else None


def _add_partial_sums(sums: Sequence[_PartialSum]) -> _PartialSum:
    return _PartialSum(
        _total([own.value for own in sums]),
        [worker for own in sums for worker in own.workers],
        [n for own in sums for n in own.n_passes],
    )


class _Pass(NamedTuple):
    packed: PackedFunction
    n_given: int  # of the arrays, which are arguments. The function refers to the rest.
    columns: list[list[Any]]  # each array's handles

    def of_part(self, p: int) -> list[Any]:
        return [self.packed, self.n_given, *(column[p] for column in self.columns)]


class Passes:
    """Runs `function(state, first row, *parts)` on each part. The state is the part's own dict.

    On a cluster, every pass's task depends on the part's one state and not on the pass before, so
    the scheduler forgets it. The client keeps the passes instead, and sends them again to a part
    whose state is behind: one that was lost with its worker, or an old copy on another.
    """

    def __init__(self, X: Parts) -> None:
        self._X = X
        anchors = X.handles if X.scheduler.is_cluster else [None] * len(X.handles)
        self._part_states = X.scheduler.keep(
            X.scheduler.call(_PartState, X.edges[:-1], X.edges[1:], anchors)
        )
        self._history: list[_Pass] = []
        self._workers: list[str] = []  # where each part's last pass ran
        self._moved: set[int] = set()  # the parts that may have copies on several workers

    def total(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Return the sum of the results, in order.

        Lists join, tuples add by field, None is nothing.
        """
        X, scheduler = self._X, self._X.scheduler
        needed: list[DistributedArray] = []
        packed = PackedFunction(function, needed)
        columns = X.columns_of([*arrays, *needed])
        if not scheduler.is_cluster:
            shared = X.columns_of([packed, len(arrays)])
            handles = scheduler.call(_pass, *shared, self._part_states, *columns)
            self._part_states = scheduler.keep(handles)
            return _total([part_state.result for part_state in self._part_states])
        firsts = [len(self._history)] * len(self._part_states)
        self._history.append(_Pass(packed, len(arrays), columns))
        for _ in range(MAX_ATTEMPTS):
            found = self._run_from(firsts)
            if min(found.n_passes) == len(self._history):
                return found.value
            firsts = list(map(min, firsts, found.n_passes))
        raise RuntimeError("Dask workers were lost again and again during one pass of the fit.")

    def _run_from(self, firsts: Sequence[int]) -> _PartialSum:
        """Send each part the passes from its own first on, and add up the last one's results."""
        scheduler: Any = self._X.scheduler
        groups = defaultdict(list)
        for p in range(len(firsts)):
            groups[self._workers[p] if p in self._moved else None].append(p)
        sums: list[Any] = [None] * len(firsts)
        for worker, parts in groups.items():
            handles = scheduler.call(
                _replay,
                [self._part_states[p] for p in parts],
                [firsts[p] for p in parts],
                [[own.of_part(p) for own in self._history[firsts[p] :]] for p in parts],
                worker=worker,
            )
            for p, handle in zip(parts, handles, strict=True):
                sums[p] = handle
        while len(sums) > FAN_IN:
            sums = scheduler.call(
                _add_partial_sums, [sums[cut] for cut in spans(len(sums), FAN_IN)]
            )
        found = _add_partial_sums(scheduler.fetch(sums))
        self._moved.update(p for p, last in enumerate(self._workers) if last != found.workers[p])
        self._workers = found.workers
        return found
