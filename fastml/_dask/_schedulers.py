"""Running tasks on Dask's active scheduler. A *handle* stands for a task's result."""

import inspect
import itertools
import os
import pickle
import tempfile
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.base import get_scheduler

from fastml._dask._fingerprints import (
    ComputedChunk,
    RowsChangedError,
    Summary,
    summary_of,
    verified_chunk,
)
from fastml._dask._graphs import Plan
from fastml_kernels.runtime.capacity import memory_limit

Handles = list[Any]


def _grouped_like(groups: Sequence[Sequence[Any]], items: Sequence[Any]) -> list[list[Any]]:
    remaining = iter(items)
    return [list(itertools.islice(remaining, len(group))) for group in groups]


def _write(computed: ComputedChunk, path: str) -> Summary:
    with open(path, "wb") as file:
        pickle.dump(computed.chunk, file, pickle.HIGHEST_PROTOCOL)
    return computed.summary


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


class Local:
    """A scheduler with no cluster.

    X is computed again for each pass, so it need not fit in memory. If it is shuffled, or with
    `spills`, it is computed once, and each pass reads it from temporary files.
    """

    is_cluster = False

    def __init__(self, spills: bool = False) -> None:
        self._spills = spills
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def close(self) -> None:
        """Free what `hold` has taken."""
        if self._folder:
            self._folder.cleanup()

    def computed_chunks(self, plans: Sequence[Plan]) -> list[Handles]:
        """Return handles of each plan's chunks, as `ComputedChunk`."""
        return [Local.call(self, ComputedChunk, plan.chunks) for plan in plans]

    def fetch_first(self, groups: Sequence[Handles]) -> list[list[Any]]:
        """Return results that must come from one computation of the tasks that they share."""
        return _grouped_like(groups, self.fetch(list(itertools.chain(*groups))))

    def hold(self, plans: Sequence[Plan]) -> tuple[list[Handles], list[list[Summary]]]:
        """Compute the plans together, and return handles and summaries of their chunks.

        The first plan is X's. A handle gives the chunk of this computation, or else raises
        `RowsChangedError`.
        """
        computed, *others = self.computed_chunks(plans)
        if self._spills or plans[0].shuffles:
            parent = dask.config.get("temporary-directory", None)
            self._folder = tempfile.TemporaryDirectory(prefix="fastml-", dir=parent)
            paths = [os.path.join(self._folder.name, str(p)) for p in range(len(computed))]
            summaries, *kept = self.fetch_first([self.call(_write, computed, paths), *others])
            handles = self.call(_read, paths)
        else:
            summaries, *kept = self.fetch_first([self.call(summary_of, computed), *others])
            checked = self.call(verified_chunk, computed, [own.fingerprint for own in summaries])
            handles = plans[0].chunks if plans[0].is_stored else checked
        return (
            [handles, *([own.chunk for own in group] for group in kept)],
            [summaries, *([own.summary for own in group] for group in kept)],
        )

    def call(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """Return a handle of the function's result for each row of arguments."""
        task = dask.delayed(function, f"fastml-{uuid.uuid4().hex}", pure=False)
        return [task(*arguments) for arguments in zip(*columns, strict=True)]

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        """Return the results."""
        return list(dask.compute(*handles, optimize_graph=False))

    def keep(self, handles: Sequence[Any]) -> list[Any]:
        """Return handles that will not be computed again."""
        return self.fetch(handles)

    def workers(self) -> dict[Any, tuple[int | None, float]]:
        """Return each worker's threads and bytes of memory."""
        return {None: (None, memory_limit())}

    def call_on(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return a handle of one call, on this worker while it lives."""
        return self.call(function, *([argument] for argument in arguments))[0]


class Cluster(Local):
    """Results stay on the workers. Dask computes again those of a worker that is lost."""

    is_cluster = True

    def __init__(self, client: Any) -> None:
        self._client = client
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._first_workers: set[str] = set()

    def close(self) -> None:
        # A traceback may hold futures. `Client.cancel` would free them too, but the scheduler drops
        # the client's connection if a task that depends on one has just been released.
        for future in list(self._futures):
            future.release()

    def computed_chunks(self, plans: Sequence[Plan]) -> list[Handles]:
        groups = super().computed_chunks(plans)
        self._first_workers = set(self._client.nthreads())
        futures = self._client.compute(list(itertools.chain(*groups)), optimize_graph=False)
        self._futures.update(futures)
        return _grouped_like(groups, futures)

    def fetch_first(self, groups: Sequence[Handles]) -> list[list[Any]]:
        found = super().fetch_first(groups)
        if self._first_workers - set(self._client.nthreads()):
            raise RowsChangedError("A Dask worker was lost while the rows were being computed.")
        return found

    def hold(self, plans: Sequence[Plan]) -> tuple[list[Handles], list[list[Summary]]]:
        computed = self.computed_chunks(plans)
        summaries = self.fetch_first([self.call(summary_of, group) for group in computed])
        handles = [
            self.call(verified_chunk, group, [own.fingerprint for own in described])
            for group, described in zip(computed, summaries, strict=True)
        ]
        return handles, summaries

    def call(
        self, function: Callable[..., Any], *columns: Sequence[Any], worker: str | None = None
    ) -> list[Any]:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        futures = self._client.map(function, *map(list, columns), pure=False, **place)
        self._futures.update(futures)
        return futures

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        return self._client.gather(list(handles))

    def keep(self, handles: Sequence[Any]) -> list[Any]:
        return list(handles)

    def workers(self) -> dict[Any, tuple[int | None, float]]:
        self._client.wait_for_workers(1)
        describe = self._client.scheduler_info
        # Releases that take `n_workers` describe only five unless told.
        everyone = (
            {"n_workers": -1} if "n_workers" in inspect.signature(describe).parameters else {}
        )
        return {
            name: (own["nthreads"], own["memory_limit"] or memory_limit())
            for name, own in describe(**everyone)["workers"].items()
        }

    def call_on(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(
            function, *arguments, pure=False, workers=[worker], allow_other_workers=True
        )


def active_scheduler(spills: bool = False) -> Local:
    """Return the scheduler that `compute` would use."""
    client = getattr(get_scheduler(), "__self__", None)
    return Cluster(client) if hasattr(client, "gather") else Local(spills)
