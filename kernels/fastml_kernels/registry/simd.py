"""Entries for the vector `exp` and `log`."""

from typing import Any

import numpy as np

from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import exp, load_some, log, store_some, strip_lanes


@kernel
def _map(values: Floats, take_log: bool, out: Floats) -> None:
    width = strip_lanes(values)
    for i in range(0, len(values), width):
        x = load_some(values, i, width, len(values) - i)
        store_some(out, i, log(x) if take_log else exp(x), len(values) - i)


def vector_exp(values: Floats) -> Floats:
    """Return eˣ of each value."""
    out = np.empty_like(values)
    _map(frozen(values), False, out)
    return out


def vector_log(values: Floats) -> Floats:
    """Return ln x of each value."""
    out = np.empty_like(values)
    _map(frozen(values), True, out)
    return out


def _sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    return (random.uniform(0.01, 3, 33 * size).astype(dtype),)


ENTRIES = [
    Entry("simd.exp", _sample, vector_exp, lambda x: np.exp(x, dtype=np.float64), 1e-15),
    Entry("simd.log", _sample, vector_log, lambda x: np.log(x, dtype=np.float64), 1e-15),
]
