"""Entries for the vector `exp`, `exp2_nonpositive` and `log`."""

from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    exp,
    exp2_nonpositive,
    load_masked,
    log,
    store_masked,
    strip_lanes,
)

EXP, EXP2, LOG = range(3)


@kernel
def _map(values: Floats, function: int, out: Floats) -> None:
    """Write eˣ, 2ˣ or ln x of each of the values to `out`, a vector at a time."""
    width = strip_lanes(values)
    for i in range(0, len(values), width):
        x = load_masked(values, i, width, len(values) - i)
        if function == EXP:
            y = exp(x)
        elif function == EXP2:
            y = exp2_nonpositive(x)
        else:
            y = log(x)
        store_masked(out, i, y, len(values) - i)


def _mapped(function: int, values: Floats) -> Floats:
    out = np.empty_like(values)
    _map(frozen(values), function, out)
    return out


vector_exp, vector_exp2, vector_log = (partial(_mapped, name) for name in (EXP, EXP2, LOG))


def _sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    return (random.uniform(0.01, 3, 33 * size).astype(dtype),)


ENTRIES = [
    Entry("simd.exp", _sample, vector_exp, lambda x: np.exp(x, dtype=np.float64), 1e-15),
    Entry(
        "simd.exp2", _sample, lambda x: vector_exp2(-x), lambda x: np.exp2(-x, dtype=float), 1e-15
    ),
    Entry("simd.log", _sample, vector_log, lambda x: np.log(x, dtype=np.float64), 1e-15),
]
