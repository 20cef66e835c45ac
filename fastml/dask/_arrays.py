"""The chunks of X, and of the arrays that go with it, cut at the same rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.dask_input import is_dask
from fastml.dask._parcels import Parcel
from fastml.dask._schedulers import Local, active_scheduler
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.spread import Spread


def _apply(parcel: Parcel, start: int, *parts: Any) -> Any:
    return parcel.run(start, (), *parts)


def _describe(part: Any) -> tuple[tuple[int, ...], Any]:
    if sparse.issparse(part):
        raise TypeError("The chunks of a Dask array must be dense.")
    return part.shape, part.dtype if isinstance(part, np.ndarray) else np.dtype(object)


def _unmasked(part: np.ndarray) -> np.ndarray:
    return np.ma.filled(part.astype(float), np.nan)


def _join(_beside: Any, cuts: Sequence[tuple[int, int]], parts: Sequence[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(part)[a:b] for part, (a, b) in zip(parts, cuts, strict=True)])


def _chunks(collection: Any, scheduler: Local) -> list[Any]:
    """Return handles of chunks of whole rows."""
    if hasattr(collection, "rechunk"):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return scheduler.adopt(
        list(np.ravel(delayed))
        if isinstance(delayed := collection.to_delayed(), np.ndarray)
        else delayed
    )


class Parts(Spread):
    """Part p is the rows from `edges[p]` up to the next edge. None is empty."""

    def __init__(self, scheduler: Local, handles: list[Any]) -> None:
        found = scheduler.fetch(scheduler.call(_describe, handles))
        kept = [p for p, (shape, _) in enumerate(found) if shape[0]]
        if not kept:
            raise ValueError(
                "Found a Dask collection with 0 sample(s), but at least 1 is required."
            )
        self.scheduler, self.handles = scheduler, [handles[p] for p in kept]
        self.edges = [0, *itertools.accumulate(found[p][0][0] for p in kept)]
        self.shape = (self.edges[-1], *found[kept[0]][0][1:])
        self.dtype = np.result_type(*{found[p][1] for p in kept})

    @classmethod
    def of(cls, X: Any) -> "Parts":
        """Return the chunks of a Dask array or frame."""
        if X.ndim != 2:
            raise ValueError(
                f"Expected a 2D Dask array or a frame, but X has {X.ndim} dimension(s)."
            )
        if isinstance(X._meta, np.ma.MaskedArray):  # a masked value is a gap, as it is in memory
            X = X.map_blocks(_unmasked, meta=np.empty((0, 0)))
        return cls(scheduler := active_scheduler(), _chunks(X, scheduler))

    def beside(self, values: Any, name: str) -> "Parts":
        """Return an item for each row, from Dask or from memory, in parts that lie beside these."""
        if is_dask(values):
            handles = _chunks(values, self.scheduler)
            given = Parts(
                self.scheduler, self.scheduler.keep(self.scheduler.call(np.asarray, handles))
            )
            pieces, edges = given.handles, given.edges
        else:
            array = np.full(len(self), values) if np.isscalar(values) else np.asarray(values)
            pieces, edges = np.split(array, self.edges[1:-1]), [*self.edges[:-1], len(array)]
        if edges[-1] != len(self):
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {len(self)} and {name} has "
                f"{edges[-1]}."
            )
        cuts, groups = [], []
        for start, end in itertools.pairwise(self.edges):
            own = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, end))
            cuts.append([(max(0, start - edges[p]), end - edges[p]) for p in own])
            groups.append([pieces[p] for p in own])
        anchors = self.handles if self.scheduler.is_cluster else [None] * len(cuts)
        return Parts(
            self.scheduler, self.scheduler.keep(self.scheduler.call(_join, anchors, cuts, groups))
        )

    def columns_of(self, arrays: Sequence[Any]) -> list[list[Any]]:
        """Return each array's handles. Anything else is the same for every part."""
        return [
            own.handles if isinstance(own, Parts) else [own] * len(self.handles) for own in arrays
        ]

    def _call(self, function: Callable[..., Any], others: Sequence[Any]) -> list[Any]:
        return self.scheduler.call(
            _apply,
            *self.columns_of([Parcel(function, [])]),
            self.edges[:-1],
            *self.columns_of([self, *others]),
        )

    def each(self, function: Callable[..., Any], *others: Any) -> list[Any]:
        return self.scheduler.fetch(self._call(function, others))

    def mapped(self, function: Callable[..., Any], *others: Any) -> "Parts":
        handles = self._call(function, others)
        return Parts(self.scheduler, self.scheduler.keep(handles) if self.ndim == 1 else handles)

    def __getitem__(self, rows: Any) -> Any:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        order = rows.argsort(kind="stable")
        groups = np.split(rows[order], rows[order].searchsorted(self.edges[1:-1]))
        chosen = [p for p, group in enumerate(groups) if len(group)]
        places = [groups[p] - self.edges[p] for p in chosen]
        found = self.scheduler.fetch(
            self.scheduler.call(_take, [self.handles[p] for p in chosen], places)
        )
        return np.concatenate(found)[order.argsort()]

    def sample(self, size: int, random: np.random.Generator, weights: Any) -> tuple[Ints, Any]:
        """Return the numbers of at most so many rows, in order, and their weights."""
        n = len(self)
        rows = np.arange(n) if n <= size else np.sort(random.choice(n, size, False, shuffle=False))
        if weights is not None and not (weights := weights[rows]).any():
            raise ValueError("A sample of the rows has no weight. Drop the rows of weight zero.")
        return rows, weights

    def source(self, weights: Any, dtype: Any) -> Any:
        from fastml.dask._rows import DaskRows

        return DaskRows(self, weights, dtype)


def _take(part: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return part[rows]
