"""Random streams that don't depend on which thread draws from them, or when."""

import numpy as np


def stream(seed: int, *path: int) -> np.random.Generator:
    """Return the generator of one restart, tree or block: independent for each `path`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))
