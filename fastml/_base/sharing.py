"""How the candidates of a search share work on one fold. An estimator opts into either way.

- It subclasses `FitsPaths`, if one computation gives the models for many values of a parameter.
- It wraps a step in `kept`, if many candidates take the same step on the same rows.

Outside a search, neither changes anything.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

Result = TypeVar("Result")


class FitsPaths:
    """An estimator that fits candidates together, if they differ only in its path's parameters."""

    def _path_params(self) -> tuple[str, ...]:
        """Return the parameters that may vary along one path, given this candidate's others."""
        raise NotImplementedError

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        """Fit each candidate in place, in any order, and yield it.

        It is then the model that its own `fit` gives, exactly or within the solver's tolerance.
        The search scores it and makes it forget its fit, so nothing may be read from it later.
        After an exception, the search fits those that are left one by one.
        """
        raise NotImplementedError


@dataclass
class _Slot:
    """The latest result of one step on one table."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    is_filled: bool = False
    settings: Any = None
    result: Any = None


class FoldCache:
    """What is kept for some tables, such as a fold's training and test rows.

    It holds one result for each table and step, so it does not grow with the candidates.
    """

    def __init__(self, *tables: Any) -> None:
        self._tables = tables
        self._slots: dict[tuple[int, str], _Slot] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make `kept` use this cache on the calling thread, and `kept_on_path` an empty one."""
        token, path_token = _cache.set(self), _path_cache.set(FoldCache(*self._tables))
        try:
            yield
        finally:
            _cache.reset(token)
            _path_cache.reset(path_token)

    def slot(self, X: Any, step: str) -> _Slot | None:
        """Return the place of a step's result, if X itself is one of the tables."""
        if not any(X is table for table in self._tables):
            return None
        return self._slots.setdefault((id(X), step), _Slot())


_cache: ContextVar[FoldCache | None] = ContextVar("fold_cache", default=None)
_path_cache: ContextVar[FoldCache | None] = ContextVar("path_cache", default=None)
_turn = threading.RLock()


def is_searching() -> bool:
    """Return whether the caller is a fit that a search will score."""
    return _cache.get() is not None


def taking_turns() -> AbstractContextManager[Any]:
    """Return the guard that our code holds around scikit-learn's `Parallel`.

    That resets the process's warning filters, even for one job, so a search's threads take turns.
    """
    return _turn if is_searching() else nullcontext()


def kept(X: Any, step: str, settings: Any, compute: Callable[[], Result]) -> Result:
    """Return `compute()`, or what it gave another candidate with equal settings on this very X.

    `settings` holds all else that the result depends on. That includes any targets and weights,
    since an ensemble gives its members the same X with others. Threads share the result, so nothing
    may change it.
    """
    return _kept_in(_cache.get(), X, step, settings, compute)


def kept_on_path(X: Any, step: str, settings: Any, compute: Callable[[], Result]) -> Result:
    """Do as `kept`, for the models of one path. No other sees the result, and it ends with them."""
    return _kept_in(_path_cache.get(), X, step, settings, compute)


def _kept_in(
    cache: FoldCache | None, X: Any, step: str, settings: Any, compute: Callable[[], Result]
) -> Result:
    slot = cache.slot(X, step) if cache else None
    if slot is None:
        return compute()
    with slot.lock:
        if not slot.is_filled or slot.settings != settings:
            slot.result = compute()
            slot.settings, slot.is_filled = settings, True
        return cast(Result, slot.result)
