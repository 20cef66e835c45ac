"""Computing arguments that have an item for each row, so that each row meets its own items."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask

from fastml._dask._detection import has_rows, is_dask
from fastml._dask._fingerprints import ComputedChunk, Summary, summary_of
from fastml._dask._graphs import Plan, is_frame, plans_of
from fastml._dask._schedulers import Local, active_scheduler

ADVICE = "Take them from one Dask frame or array, and `persist` that first."


def is_chunked(value: Any) -> bool:
    """Return whether this is a Dask array, frame or series that has rows."""
    is_array = hasattr(type(value), "rechunk")  # a delayed value has every attribute
    return is_dask(value) and (is_array or is_frame(value)) and value.ndim > 0


def _n_rows(value: Any) -> int:
    return value.shape[0] if hasattr(value, "shape") else len(value)


def _lengths(summaries: Sequence[Summary]) -> list[int]:
    return [own.shape[0] for own in summaries]


def _check_order(plans: Mapping[str, Plan], summaries: Mapping[str, list[Summary]]) -> None:
    """Refuse collections whose partitions show that they are in different orders."""
    for first, second in itertools.combinations(plans, 2):
        left, right = summaries[first], summaries[second]
        if sum(_lengths(left)) != sum(_lengths(right)):
            continue  # which the caller refuses
        has_same_chunks = _lengths(left) == _lengths(right)
        is_misaligned = has_same_chunks and any(
            a.index_content == b.index_content and a.index_order != b.index_order
            for a, b in zip(left, right, strict=True)
        )
        ours, theirs = plans[first].shuffles, plans[second].shuffles
        if ours and theirs and ours.isdisjoint(theirs):
            # Two shuffles agree if they have the same partitions, whose lengths a new cut hides.
            is_rechunked = plans[first].is_rechunked or plans[second].is_rechunked
            is_misaligned |= len(ours) != len(theirs) if is_rechunked else not has_same_chunks
        if is_misaligned:
            raise ValueError(f"{first} and {second} have their rows in different orders. {ADVICE}")


def check_pairing(
    given: Mapping[str, Any],
    plans: Mapping[str, Plan],
    summaries: Mapping[str, list[Summary]],
    scheduler: Local,
) -> None:
    """Raise ValueError unless the n-th rows of the arguments belong together.

    Collections that share a source were computed together. Any other argument can only be matched
    by position, which means nothing unless a second computation gives the same order.
    """
    _check_order(plans, summaries)
    lead = next(iter(plans))
    n_rows = sum(_lengths(summaries[lead]))
    in_memory = [
        name
        for name, value in given.items()
        if name not in plans and has_rows(value) and _n_rows(value) == n_rows
    ]
    unrelated = [name for name in plans if plans[name].keys.isdisjoint(plans[lead].keys)]
    if not in_memory and not unrelated:
        return
    computed = {name: given[name] for name in plans if not plans[name].is_stored}
    # Arrays that were made from one frame each have their own shuffle, and we order those alike.
    are_all_shuffled = not in_memory and all(plan.shuffles for plan in plans.values())
    for name, plan in plans_of(computed, is_reversed=not are_all_shuffled).items():
        again = scheduler.fetch(scheduler.call(summary_of, scheduler.computed_chunks([plan])[0]))
        if [own.fingerprint for own in again] != [own.fingerprint for own in summaries[name]]:
            other = (in_memory or unrelated)[0] if name == lead else lead
            raise ValueError(
                f"The rows of {name} change, or change their order, each time that Dask computes "
                f"them, so they cannot be matched with those of {other} by position. {ADVICE}"
            )


def _joined(collection: Any, chunks: list[Any]) -> Any:
    if is_frame(collection):
        from dask.dataframe.dispatch import concat

        filled = [chunk for chunk in chunks if len(chunk)]
        return concat(filled, uniform=True) if filled else chunks[0]
    from dask.array.core import concatenate_lookup

    chunks = [chunk for chunk in chunks if chunk.shape[0]] or chunks[:1]
    preferred = max(chunks, key=lambda chunk: getattr(chunk, "__array_priority__", 0))
    return concatenate_lookup.dispatch(type(preferred))(chunks, axis=0)


class _ChunkResult(ComputedChunk):
    """A function's result for a chunk, with the summary of the chunk."""

    def __init__(self, computed: ComputedChunk, function: Callable[[Any], Any]) -> None:
        self.chunk, self.summary = function(computed.chunk), computed.summary


def computed_together(
    given: Mapping[str, Any], function: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    """Return the arguments in memory, from one computation.

    With `function`, X is not brought to the client: it becomes the list of its chunks' results.
    """
    others = {name: own for name, own in given.items() if is_dask(own) and not is_chunked(own)}
    found = {**given, **dict(zip(others, dask.compute(*others.values()), strict=True))}
    plans = plans_of({name: own for name, own in found.items() if is_chunked(own)})
    if not plans:
        return found
    scheduler = active_scheduler()
    handles = dict(zip(plans, scheduler.computed_chunks(list(plans.values())), strict=True))
    if function is not None:
        handles["X"] = scheduler.call(_ChunkResult, handles["X"], [function] * len(handles["X"]))
    computed = dict(zip(plans, scheduler.fetch_first(list(handles.values())), strict=True))
    del handles  # so that a cluster frees them
    summaries = {name: [own.summary for own in computed[name]] for name in plans}
    check_pairing(found, plans, summaries, scheduler)
    for name in plans:
        chunks = [own.chunk for own in computed.pop(name)]
        found[name] = chunks if function and name == "X" else _joined(given[name], chunks)
    return found
