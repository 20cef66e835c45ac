"""Holding rows out, with each class in proportion."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream


def dealt(weights: Floats, labels: Floats | None, seed: int) -> Ints:
    """Return the rows of any weight, shuffled and then sorted by class, to be dealt out."""
    rows = stream(seed).permutation(np.flatnonzero(weights))
    if labels is None:
        return rows
    return rows[labels[rows].astype(np.min_scalar_type(int(labels.max()))).argsort(kind="stable")]


def held_out(
    weights: Floats, labels: Floats | None, share: float, seed: int, must_hold: bool = True
) -> tuple[Ints, Ints]:
    """Return the training rows, which have every class, and about this share held out."""
    rows = dealt(weights, labels, seed)
    is_held = np.diff(np.floor(np.arange(len(rows) + 1) * share + 1e-9)) > 0
    is_held[0 if labels is None else np.flatnonzero(np.diff(labels[rows], prepend=-1))] = False
    if must_hold and not is_held.any():
        raise ValueError(f"validation_fraction holds out none of {len(rows)} sample(s).")
    return np.sort(rows[~is_held]), np.sort(rows[is_held])
