"""Running code in a process of its own."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CAN_FORK = sys.platform not in ("win32", "darwin")
NO_FORK = "Windows has no fork, and macOS's own libraries may crash after one."
needs_fork = pytest.mark.skipif(not CAN_FORK, reason=NO_FORK)


def start_python(code, cwd=None, **environment):
    """Start a new interpreter. A variable set to None is removed."""
    variables = {**os.environ, "PYTHONIOENCODING": "utf-8", **environment}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def printed_by(process):
    output, errors = process.communicate(timeout=1400)
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, cwd=None, **environment):
    return printed_by(start_python(code, cwd, **environment))


def in_fork(function):
    """Return the function's result from a forked child."""
    if not CAN_FORK:
        pytest.skip(NO_FORK)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()), daemon=True)
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@contextlib.contextmanager
def interrupted(estimator):
    """Expect Ctrl-C. A network that has finished an epoch keeps it, and warns instead."""
    is_network = "neural_network" in type(estimator).__module__
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training interrupted")
        with pytest.raises((KeyboardInterrupt, *[UserWarning] * is_network)):
            yield
