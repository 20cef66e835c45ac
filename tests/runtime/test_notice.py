import contextlib
import io
import itertools
import sys
from types import SimpleNamespace

import pytest

from fastml_kernels.runtime.compiler import notice as module
from fastml_kernels.runtime.compiler.notice import MESSAGE, CompileNotice


@pytest.fixture
def lines_printed(monkeypatch, capsys):
    """Return a function that plays (pause, seconds of compiling) pairs on a clock of its own."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)

    def play(compiles, notice=None, is_terminal=True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        notice = notice or CompileNotice()
        for pause, seconds in compiles:
            clock.now += pause
            with notice.waiting():
                clock.now += seconds
        return capsys.readouterr().err.splitlines()

    return play


@pytest.mark.parametrize(
    ("compiles", "n_lines"),
    [
        ([(0, 1.9)], 0),
        ([(0, 2.1)], 1),
        ([(0.1, 0.9)] * 9, 1),
        ([(5, 0.9)] * 9, 0),
        ([(0, 3), (60, 3)], 2),
    ],
)
def test_one_line_for_each_long_wait(lines_printed, compiles, n_lines):
    assert lines_printed(compiles) == [MESSAGE] * n_lines


def test_only_where_someone_watches(lines_printed, monkeypatch):
    assert lines_printed([(0, 3)], is_terminal=False) == []
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    assert lines_printed([(0, 3)], is_terminal=False) == [MESSAGE]
    with (notice := CompileNotice()).silenced():
        assert lines_printed([(0, 3)], notice) == []


def test_an_unusual_standard_error_does_not_end_the_compile(monkeypatch):
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=itertools.count(0, 3).__next__))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    closed, logged = io.StringIO(), []
    closed.close()
    for stream in (None, closed, SimpleNamespace(write=logged.append)):
        with contextlib.redirect_stderr(stream), CompileNotice().waiting():
            pass
    assert logged == []
