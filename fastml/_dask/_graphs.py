"""The chunks of several collections as one task graph, in which they share their common tasks.

Left to itself, Dask optimises `rows[columns]` and `rows["y"]` apart: each gets its own copy of a
shuffle or of a user's function, and the copies need not put the rows in the same order.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Task
from dask.utils import key_split

# The names of the tasks with which a frame's shuffles begin: on disk, in tasks, and peer to peer.
SHUFFLE_TASKS = (
    "shuffle-partition",
    "group-simpleshuffle",
    "group-taskshuffle",
    "group-stage",
    "shuffle-transfer",
    "hash-join-transfer",
)
SOURCE_COLUMN = "__fastml_source_partition"


class Plan(NamedTuple):
    """How one collection is computed."""

    chunks: list[Delayed]  # each of whole rows
    keys: frozenset[Any]  # of all the tasks that they need
    shuffles: frozenset[Any]  # the keys of the tasks that begin a shuffle
    is_stored: bool  # the chunks are data already, as after `persist`
    is_rechunked: bool  # an array was cut into other chunks on the way


def is_frame(collection: Any) -> bool:
    """Return whether a collection is a Dask frame, series or index."""
    return hasattr(type(collection), "map_partitions")


def _walk(roots: Sequence[Any], stop: Any = None) -> Iterator[Any]:
    """Yield each expression below the roots once, nearest first, but not `stop` or through it."""
    seen, queue = set() if stop is None else {stop._name}, list(roots)
    for node in queue:
        if node._name not in seen:
            seen.add(node._name)
            queue.extend(node.dependencies())
            yield node


def _names(roots: Sequence[Any], stop: Any = None) -> set[str]:
    return {node._name for node in _walk(roots, stop)}


def _optimised_together(frames: Sequence[Any]) -> list[Any]:
    """Return the frames with their common source simplified once, for the columns that any needs.

    Nothing is pushed from above into that source, so it stays one computation.
    """
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Drop, Projection

    roots = [frame.expr for frame in frames]
    below = [_names([root]) for root in roots]
    if sum(map(len, below)) == len(set.union(*below)):
        return [new_collection(root.simplify()) for root in roots]
    common = set.intersection(*below)
    for source in _walk(roots):
        if source._name in common and _names(roots, stop=source).isdisjoint(_names([source])):
            break
    else:
        return list(frames)
    readers = [
        node
        for node in _walk(roots, stop=source)
        if any(own._name == source._name for own in node.dependencies())
    ]
    is_read_whole = any(root._name == source._name for root in roots) or not all(
        type(node) in (Projection, Drop) for node in readers
    )
    if is_read_whole or source.ndim < 2:
        return [new_collection(root.substitute(source, source.simplify())) for root in roots]
    needed = {column for node in readers for column in node.columns}
    narrow = source[[column for column in source.columns if column in needed]].simplify()
    for node in readers:
        selected = narrow[node.columns if node.ndim == 2 else node.operand("columns")]
        roots = [root.substitute(node, selected) for root in roots]
    return [new_collection(root) for root in roots]


def _call_of(task: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a task's function and arguments, in either of Dask's notations. Data has neither."""
    if isinstance(task, Task):
        return task.func, task.args
    if type(task) is tuple and task and callable(task[0]):
        return task[0], task[1:]
    return None, ()


def _with_function(task: Any, function: Callable[..., Any]) -> Any:
    if isinstance(task, Task):
        return Task(task.key, function, *task.args, **task.kwargs)
    return (function, *task[1:])


def _is_dasks(function: Any, name: str) -> bool:
    is_named = getattr(function, "__qualname__", None) == name
    return is_named and function.__module__.startswith("dask.")


def _unfused(key: Any, task: Any) -> dict[Any, Any]:
    """Return the steps of a frame's fused task. Arrays that were made from frames have these."""
    function, arguments = _call_of(task)
    if not _is_dasks(function, "_execute_subgraph"):
        return {}
    steps, last, inputs = arguments[:3]
    # An array's own fused steps have names that repeat from chunk to chunk.
    if set(inputs) != task.dependencies or not all(type(name) is tuple for name in steps):
        return {}
    tasks = {key: last, **steps}  # a key that stands for a task is an alias
    for name, step in steps.items():
        tasks |= _unfused(name, step)
    return tasks


def _write_with_source(write: Callable[..., Any], source: int, frame: Any, *others: Any) -> Any:
    return write(frame.assign(**{SOURCE_COLUMN: np.int32(source)}), *others)


class _ReadInOrder:
    """Reads a partition of a shuffle on disk, whose pieces lie in the order that threads came."""

    def __init__(self, read: Callable[..., Any], is_reversed: bool) -> None:
        self.read, self.is_reversed = read, is_reversed

    def __call__(self, *arguments: Any) -> Any:
        frame = self.read(*arguments)
        if SOURCE_COLUMN not in frame.columns:
            return frame
        sources = frame.pop(SOURCE_COLUMN).to_numpy()
        return frame.take(np.argsort(-sources if self.is_reversed else sources, kind="stable"))


def _ordered(key: Any, task: Any, is_reversed: bool) -> dict[Any, Any]:
    """Return a task of a shuffle on disk, changed to keep the order of the input partitions."""
    function = _call_of(task)[0]
    if _is_dasks(function, "DiskShuffle._shuffle_group"):
        return {key: _with_function(task, functools.partial(_write_with_source, function, key[1]))}
    if isinstance(function, _ReadInOrder):
        return {key: _with_function(task, _ReadInOrder(function.read, is_reversed))}
    if _is_dasks(function, "collect") and function.__module__ == "dask.dataframe.shuffle":
        return {key: _with_function(task, _ReadInOrder(function, is_reversed))}
    return {}


def _plan(collection: Any, is_reversed: bool) -> Plan:
    if not is_frame(collection):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    delayed = collection.to_delayed(optimize_graph=False)
    chunks = list(delayed.ravel()) if isinstance(delayed, np.ndarray) else delayed
    keys = [chunk.key for chunk in chunks]
    graph: Mapping[Any, Any] = cull(dict(chunks[0].dask), keys)[0]
    changes: dict[Any, Any] = {}
    for key, task in graph.items():
        changes |= _unfused(key, task) or _ordered(key, task, is_reversed)
    if changes:
        graph, layer = {**graph, **changes}, f"fastml-{id(changes)}-{chunks[0].key[0]}"
        whole = HighLevelGraph.from_collections(layer, graph, dependencies=())
        chunks = [Delayed(key, whole, layer=layer) for key in keys]
    shuffles = frozenset(key for key in graph if key_split(key).startswith(SHUFFLE_TASKS))
    is_stored = all(_call_of(task)[0] is None for task in graph.values())
    is_rechunked = any(key_split(key).startswith("rechunk") for key in graph)
    return Plan(chunks, frozenset(graph), shuffles, is_stored, is_rechunked)


def plans_of(collections: Mapping[str, Any], is_reversed: bool = False) -> dict[str, Plan]:
    """Return a plan for each array or frame. Compute their chunks in one call, unoptimised.

    A shuffle on disk gives its rows in the order of its input. With `is_reversed` it gives another
    order, which Dask might have given as well.
    """
    frames = {name: own for name, own in collections.items() if is_frame(own)}
    if frames:
        frames = dict(zip(frames, _optimised_together(list(frames.values())), strict=True))
    return {name: _plan(frames.get(name, own), is_reversed) for name, own in collections.items()}
