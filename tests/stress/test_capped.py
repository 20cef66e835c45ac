"""The sweep is worth only as much as its child notices."""

import itertools
import os
import signal

import numpy as np

from tests.stress import capped
from tests.stress.capped import Probe, faults


def spin():
    while True:
        pass


def test_each_kind_of_fault_is_noticed(monkeypatch):
    monkeypatch.setattr(capped, "GRACE", 0.1)
    found = faults(
        [
            Probe("crash", lambda: os.kill(os.getpid(), signal.SIGKILL)),
            Probe("sound", lambda: None),
            Probe("deaf", lambda: sum(itertools.repeat(0)), 0.01, is_endless=True),
            Probe("long", spin, 0.01, is_endless=True),
            Probe("hang", spin, 0.01),
            Probe("greedy", lambda: np.empty(3 * capped.MEMORY, np.uint8)),
            Probe("overflow", lambda: np.exp(1000)),
        ]
    )
    assert {name: fault.split(":")[0] for name, fault in found.items()} == {
        "crash": "died (-9)",
        "deaf": "deaf to Ctrl-C",
        "hang": "KeyboardInterrupt",
        "greedy": "MemoryError",
        "overflow": "RuntimeWarning",
    }
