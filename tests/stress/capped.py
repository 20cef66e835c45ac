"""Running probes in a forked child, under caps on CPU time and memory.

The caps count CPU time, so a busy machine changes no verdict, and compiling is free. A probe that
kills the child is reported, and a new child goes on from the next.
"""

import multiprocessing
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from numba.core import event

from fastml_kernels.runtime import capacity

MEMORY = 2**30  # what the library is told that the machine has; the child may map twice as much
GRACE = 2.0  # CPU seconds from Ctrl-C until the child is killed
ASLEEP = 240  # seconds on the clock, after which a silent child counts as deadlocked


class Probe(NamedTuple):
    name: str
    run: Callable[[], object]
    seconds: float = 3.0  # of CPU time, after which it gets Ctrl-C
    is_endless: bool = False  # it may ask for years of work, and then need only stop


class _Clocks(event.Listener):
    """One timer sends Ctrl-C and a later one kills. Both stand still while Numba compiles."""

    def __init__(self):
        self.depth, self.left, self.has_rung = 0, (0, 0), False
        signal.signal(signal.SIGVTALRM, self.ring)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        event.register("numba:compiler_lock", self)

    def ring(self, *_):
        self.has_rung = True
        raise KeyboardInterrupt

    def set(self, soft, hard):
        timers = (signal.ITIMER_VIRTUAL, soft), (signal.ITIMER_PROF, hard)
        return [signal.setitimer(*timer)[0] for timer in timers]

    def on_start(self, _):
        self.depth += 1
        if self.depth == 1:
            self.left = self.set(0, 0)

    def on_end(self, _):
        self.depth -= 1
        if self.depth == 0:
            self.set(*self.left)


def mapped_bytes():
    """Return the size of this process's heap, stacks and other writable memory."""
    import resource

    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()


def _described(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [f for f in frames if {"fastml", "fastml_kernels"} & set(Path(f.filename).parts)]
    places = [f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno}" for f in ours[:-3:-1]]
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]} {places}"


def _verdict(probe, clocks):
    clocks.has_rung = False
    try:
        try:
            clocks.set(probe.seconds, probe.seconds + GRACE)
            probe.run()
        finally:
            clocks.set(0, 0)
    except (Exception, KeyboardInterrupt, pytest.fail.Exception) as error:
        if not (clocks.has_rung and probe.is_endless and isinstance(error, KeyboardInterrupt)):
            return _described(error)
    return "too slow" if clocks.has_rung and not probe.is_endless else None


def _serve(probes, sender):
    import resource

    os.setpgrp()  # so that its own children can be killed with it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (mapped_bytes() + 2 * MEMORY,) * 2)
    capacity.memory_limit = lambda: MEMORY
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", ".* encountered in")  # NumPy's words for an overflow or a NaN
    clocks = _Clocks()
    for probe in probes:
        sender.send(_verdict(probe, clocks))


def _verdicts(probes):
    """Yield what is wrong with each probe, or None, until the end or the child's death."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(probes, sender))
    child.start()
    sender.close()
    try:
        for _ in probes:
            if not receiver.poll(ASLEEP):
                yield "deadlocked"
                return
            yield receiver.recv()
    except EOFError:
        child.join()
        yield "deaf to Ctrl-C" if child.exitcode == -signal.SIGPROF else f"died ({child.exitcode})"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()


def faults(probes):
    """Return what went wrong, by the name of the probe."""
    if sys.platform != "linux":
        pytest.skip("The caps need Linux.")
    probes, verdicts = list(probes), []
    while len(verdicts) < len(probes):
        verdicts += _verdicts(probes[len(verdicts) :])
    return {probe.name: fault for probe, fault in zip(probes, verdicts, strict=True) if fault}


def assert_no_faults(probes):
    if found := faults(probes):
        pytest.fail("\n".join(f"{name}: {fault}" for name, fault in found.items()), pytrace=False)
