"""Random streams that don't depend on which thread draws from them, or when."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel


def stream(seed: int, *path: int) -> np.random.Generator:
    """Return the generator of one restart, tree or block: independent for each `path`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


@inline
def draw(seed: Any, index: Any) -> Any:
    """Return number `index` of the SplitMix64 sequence of this seed, as a uint64."""
    state = np.uint64(seed) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@inline
def uniform(seed: Any, index: Any) -> float:
    """Return `draw` as a number in [0, 1)."""
    return float(np.int64(draw(seed, index) >> np.uint64(12))) * 2.0**-52


@kernel
def shuffle(items: Ints, seed: int | np.integer) -> None:
    """Shuffle a vector in place (Fisher–Yates): for i from the end, swap i with a random j ≤ i."""
    for i in range(len(items) - 1, 0, -1):
        j = np.uint64(np.int64(uniform(seed, len(items) - i) * (i + 1)))
        items[i], items[j] = items[j], items[i]
