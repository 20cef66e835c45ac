"""The chunks of X, and of the arrays that go with it, cut at the same rows."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastml._dask._fingerprints import layout_of
from fastml._dask._graphs import plans_of
from fastml._dask._packing import PackedFunction
from fastml._dask._pairing import check_pairing, is_chunked
from fastml._dask._schedulers import Local
from fastml._vectors import as_array, refuse_masked
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

Layout = tuple[tuple[int, ...], np.dtype[Any]]  # a part's shape and dtype


def _apply(packed: PackedFunction, start: int, *parts: Any) -> Any:
    return packed.run(start, (), *parts)


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the arrays end to end, with their masks if they have any."""
    is_masked = any(map(np.ma.isMaskedArray, arrays))
    return np.ma.concatenate(arrays) if is_masked else np.concatenate(arrays)


def _join(_beside: Any, name: str, cuts: Sequence[tuple[int, int]], parts: Sequence[Any]) -> Any:
    return joined([as_array(part, name)[a:b] for part, (a, b) in zip(parts, cuts, strict=True)])


def parts_of(given: Mapping[str, Any], scheduler: Local) -> dict[str, "Parts"]:
    """Return a Dask X, which comes first, and what goes with its rows, all in the same parts."""
    if (ndim := given["X"].ndim) != 2:
        raise ValueError(f"Expected a 2D Dask array or a frame, but X has {ndim} dimension(s).")
    plans = plans_of({name: own for name, own in given.items() if is_chunked(own)})
    handles, summaries = (
        dict(zip(plans, found, strict=True)) for found in scheduler.hold(list(plans.values()))
    )
    if any(own.is_sparse for group in summaries.values() for own in group):
        raise TypeError("The chunks of a Dask array must be dense.")
    check_pairing(given, plans, summaries, scheduler)
    held = {
        name: Parts(scheduler, handles[name], [(own.shape, own.dtype) for own in summaries[name]])
        for name in plans
    }
    X = held["X"]
    return {
        name: X if name == "X" else X.beside(held.get(name, value), name)
        for name, value in given.items()
    }


class Parts(DistributedArray):
    """Part p is the rows from `edges[p]` up to the next edge. None is empty."""

    def __init__(
        self, scheduler: Local, handles: list[Any], layouts: Sequence[Layout] | None = None
    ) -> None:
        found = layouts or scheduler.fetch(scheduler.call(layout_of, handles))
        kept = [p for p, (shape, _) in enumerate(found) if shape[0]]
        if not kept:
            raise ValueError(
                "Found a Dask collection with 0 sample(s), but at least 1 is required."
            )
        self.scheduler, self.handles = scheduler, [handles[p] for p in kept]
        self.edges = [0, *itertools.accumulate(found[p][0][0] for p in kept)]
        self.shape = (self.edges[-1], *found[kept[0]][0][1:])
        self.dtype = np.result_type(*{found[p][1] for p in kept})

    def beside(self, values: Any, name: str) -> "Parts":
        """Return an item for each row, from parts or from memory, in parts beside these."""
        if isinstance(values, Parts):
            pieces, edges = values.handles, values.edges
        else:
            refuse_masked(values, name)
            array = np.full(len(self), values) if np.isscalar(values) else as_array(values, name)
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
        handles = self.scheduler.call(_join, anchors, [name] * len(cuts), cuts, groups)
        return Parts(self.scheduler, self.scheduler.keep(handles))

    def columns_of(self, arrays: Sequence[Any]) -> list[list[Any]]:
        """Return each array's handles. Anything else is the same for every part."""
        return [
            own.handles if isinstance(own, Parts) else [own] * len(self.handles) for own in arrays
        ]

    def _call(self, function: Callable[..., Any], others: Sequence[Any]) -> list[Any]:
        return self.scheduler.call(
            _apply,
            *self.columns_of([PackedFunction(function, [])]),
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
        indices = [groups[p] - self.edges[p] for p in chosen]
        found = self.scheduler.fetch(
            self.scheduler.call(_take, [self.handles[p] for p in chosen], indices)
        )
        return np.concatenate(found)[order.argsort()]

    def sample(self, size: int, rng: np.random.Generator, weights: Any) -> tuple[Ints, Any]:
        """Return the numbers of at most about so many rows, in order, and weights for them.

        Half of the draws go by weight, so that a few heavy rows are not missed, and half evenly to
        the rows that have any. The weights make up for the rows' unequal probabilities.
        """
        n = len(self)
        if n <= size:
            return np.arange(n), None if weights is None else weights[:]
        if weights is not None:
            lows, highs, totals, counts = zip(*weights.each(_weight_statistics), strict=True)
        if weights is None or min(lows) == max(highs):
            rows = np.sort(rng.choice(n, size, False, shuffle=False))
            return rows, None if weights is None else np.full(size, lows[0])
        total, n_positive, seed = sum(totals), sum(counts), int(rng.integers(2**63))

        def draw(part: Floats, start: int) -> tuple[Ints, Floats]:
            if n_positive <= size:
                return start + np.flatnonzero(part), part[part > 0]
            probabilities = np.minimum(1, size / 2 * (part / total + (part > 0) / n_positive))
            own = np.flatnonzero(stream(seed, start).random(len(part)) < probabilities)
            return start + own, part[own] / probabilities[own] * (size / n_positive)

        packed = self.columns_of([PackedFunction(draw, [])])[0]
        starts = self.edges[:-1]
        drawn = self.scheduler.call(_apply, packed, starts, weights.handles, starts)
        chosen, sample_weight = zip(*self.scheduler.fetch(drawn), strict=True)
        return np.concatenate(chosen), np.concatenate(sample_weight)

    def passes(self) -> Any:
        from fastml._dask._passes import Passes

        return Passes(self)

    def workers(self) -> Any:
        from fastml._dask._workers import Workers

        return Workers(self)

    def source(self, weights: Any, dtype: Any) -> Any:
        from fastml._dask._rows import DaskRows

        return DaskRows(self, weights, dtype)


def _take(part: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return part[rows]


def _weight_statistics(part: Floats) -> tuple[float, float, float, int]:
    return part.min(), part.max(), part.sum(), int(np.count_nonzero(part))
