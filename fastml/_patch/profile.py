"""`--profile`: the time of each estimator's methods, and the library that ran them."""

import atexit
import dataclasses
import functools
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from fastml._patch.hooks import after_import, replace
from fastml._patch.ownership import is_users

METHODS = frozenset(
    {
        *("fit", "partial_fit", "fit_predict", "fit_transform", "fit_resample"),
        *("predict", "predict_proba", "predict_log_proba", "decision_function"),
        *("transform", "inverse_transform", "score", "score_samples"),
        *("kneighbors", "kneighbors_graph", "radius_neighbors", "radius_neighbors_graph"),
        *("apply", "decision_path", "decode", "sample"),
    }
)


class Row(NamedTuple):
    """What is timed."""

    call: str
    library: str


@dataclasses.dataclass
class Totals:
    """A row's sums. `own_seconds` leaves out the estimator calls inside, on the same thread."""

    calls: int = 0
    seconds: float = 0.0
    own_seconds: float = 0.0


@functools.cache
def _library_of(cls: type) -> str:
    """Return the library of a class, or of the estimator that a user's class extends."""
    for base in cls.__mro__:
        home = sys.modules.get(base.__module__)
        is_estimator = hasattr(base, "get_params") and base.__module__ != "sklearn.base"
        if is_estimator and home and not is_users(vars(home)):
            package = base.__module__.partition(".")[0]
            return "scikit-learn" if package == "sklearn" else package
    return "your code"


class Profile:
    """The totals of one process."""

    def __init__(self) -> None:
        self.totals: dict[Row, Totals] = defaultdict(Totals)
        self._thread = threading.local()  # `seconds` is the time of its finished outermost calls

    def _timed(self, method: MethodType, row: Row) -> MethodType:
        function = method.__func__

        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            before, start = getattr(self._thread, "seconds", 0.0), time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                seconds = time.perf_counter() - start
                inside = getattr(self._thread, "seconds", 0.0) - before
                self._thread.seconds = before + seconds
                totals = self.totals[row]
                totals.calls += 1
                totals.seconds += seconds
                totals.own_seconds += seconds - inside

        return MethodType(timed, method.__self__)

    def watch(self, base: ModuleType, undo: ExitStack) -> None:
        """Time the methods of every subclass of the `BaseEstimator` in this module."""

        def get_attribute(estimator: Any, name: str) -> Any:
            found = object.__getattribute__(estimator, name)
            if name not in METHODS or not isinstance(found, MethodType):
                return found
            cls: type = type(estimator)
            return self._timed(found, Row(f"{cls.__name__}.{name}", _library_of(cls)))

        replace(base.BaseEstimator, "__getattribute__", get_attribute, undo)

    def table(self) -> str:
        """Return a line for each method of each class, with the slowest first."""
        if not self.totals:
            return "No estimator was called in this process."
        width = max(len(row.call) for row in self.totals) + 2
        lines = [f"{'call':{width}}{'library':14}{'calls':>7}{'total, s':>11}{'own, s':>11}"]
        for row, totals in sorted(self.totals.items(), key=lambda item: -item[1].own_seconds):
            times = f"{totals.seconds:11.3f}{totals.own_seconds:11.3f}"
            lines.append(f"{row.call:{width}}{row.library:14}{totals.calls:7}{times}")
        lines.append("Calls in worker processes are not listed. They count as their caller's own.")
        return "\n".join(lines)


def report_at_exit() -> None:
    """Time every estimator call from here on, and print the table when the process ends."""
    profile = Profile()
    after_import(lambda module: module == "sklearn.base", profile.watch, ExitStack())
    atexit.register(lambda: print(f"\n{profile.table()}", file=sys.stderr))
