"""Running tasks on Dask's active scheduler. A *handle* stands for a task's result."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from fastml_kernels.runtime.capacity import memory_limit


class Local:
    """A scheduler with no cluster.

    X is computed again for each pass, so it need not fit in memory.
    """

    is_cluster = False

    def adopt(self, parts: Sequence[Any]) -> list[Any]:
        """Return handles of delayed values."""
        return list(parts)

    def call(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        """Return a handle of the function's result for each row of arguments."""
        import dask

        task = dask.delayed(function, f"fastml-{uuid.uuid4().hex}", pure=False)
        return [task(*arguments) for arguments in zip(*columns, strict=True)]

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        """Return the results."""
        import dask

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

    def adopt(self, parts: Sequence[Any]) -> list[Any]:
        return self._client.compute(list(parts))

    def call(self, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        return self._client.map(function, *map(list, columns), pure=False)

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        return self._client.gather(list(handles))

    def keep(self, handles: Sequence[Any]) -> list[Any]:
        return list(handles)

    def workers(self) -> dict[Any, tuple[int | None, float]]:
        self._client.wait_for_workers(1)
        found = self._client.scheduler_info(-1)["workers"]
        return {
            name: (own["nthreads"], own["memory_limit"] or memory_limit())
            for name, own in found.items()
        }

    def call_on(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(
            function, *arguments, pure=False, workers=[worker], allow_other_workers=True
        )


def active_scheduler() -> Local:
    """Return the scheduler that `compute` would use."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return Cluster(client) if hasattr(client, "gather") else Local()
