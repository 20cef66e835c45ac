"""The calls that only Windows and macOS have, against mocks of their documented interfaces."""

import ctypes
import functools
import struct
import threading
from types import SimpleNamespace

import psutil

from fastml_kernels.runtime import blas, capacity, cgroups
from fastml_kernels.runtime.blas import single_threaded_blas


def test_the_memory_limit_is_within_the_machines():
    assert 2**28 < capacity.memory_limit.__wrapped__() <= psutil.virtual_memory().total


def test_windows_is_asked_for_its_memory(monkeypatch):
    def fill_status(pointer):
        assert struct.unpack("I", ctypes.string_at(pointer, 4)) == (64,)
        ctypes.memmove(pointer, struct.pack("2I7Q", 64, 50, 2**35, *range(6)), 64)
        return 1

    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill_status))
    monkeypatch.setattr(capacity, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(cgroups, "memory_max", lambda: float("inf"))
    assert capacity.memory_limit.__wrapped__() == 2**35


class MockAccelerate(threading.local):
    is_single_threaded = 0

    def BLASGetThreading(self):
        return self.is_single_threaded

    def BLASSetThreading(self, is_single_threaded):
        self.is_single_threaded = is_single_threaded


def use_macos(monkeypatch, framework):
    monkeypatch.setattr(blas, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(blas, "ctypes", SimpleNamespace(CDLL=lambda _: framework))
    monkeypatch.setattr(blas, "_libraries", functools.cache(blas._libraries.__wrapped__))


def test_the_blas_guard_limits_accelerate(monkeypatch):
    use_macos(monkeypatch, framework := MockAccelerate())
    with single_threaded_blas:
        assert framework.is_single_threaded == 1
    assert framework.is_single_threaded == 0


def test_an_accelerate_without_the_setting_is_left_alone(monkeypatch):
    use_macos(monkeypatch, object())
    assert blas._accelerate() == []
