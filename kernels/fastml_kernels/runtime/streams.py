"""Random streams that don't depend on which thread draws from them, or when."""

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import kernel


def stream(seed: int, *path: int) -> np.random.Generator:
    """Return the generator of one restart, tree or block: independent for each `path`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


@kernel
def shuffle(items: Ints, seed: int | np.integer) -> None:
    """Shuffle in place, by Fisher and Yates on the SplitMix64 sequence: quicker than NumPy."""
    state = np.uint64(seed)
    for i in range(len(items) - 1, 0, -1):
        state += np.uint64(0x9E3779B97F4A7C15)
        mixed = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        j = np.uint64(np.int64(np.int64(mixed >> np.uint64(12)) * 2.0**-52 * (i + 1)))
        items[i], items[j] = items[j], items[i]
