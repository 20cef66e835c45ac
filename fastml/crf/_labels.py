"""The labels of sequences: from a list for each to one list of codes, and back."""

import itertools
from typing import Any

import numpy as np

from fastml._base.categories import items_of, native
from fastml_kernels.runtime.arrays import Ints


def flat_labels(y: Any, lengths: Ints, is_flat: bool) -> list[Any]:
    """Return each token's label, from a list for each sequence or, for a matrix, a flat one."""
    if y is None:
        raise ValueError("CRF requires y to be passed, but the target y is None.")
    items = items_of(y) if isinstance(y, np.ndarray) else list(y)
    if is_flat and (not items or np.ndim(items[0]) == 0):
        items, lengths = [items], lengths.sum(keepdims=True)
    if len(items) != len(lengths):
        raise ValueError(f"X has {len(lengths)} sequences, but y has {len(items)}.")
    for s, (labels, length) in enumerate(zip(items, lengths.tolist(), strict=True)):
        if isinstance(labels, str) or not hasattr(labels, "__len__"):
            raise ValueError(
                f"y must have a list of labels for each sequence, but item {s} is {labels!r}."
            )
        if len(labels) != length:
            raise ValueError(f"Sequence {s} has {length} tokens, but {len(labels)} labels.")
    return list(itertools.chain.from_iterable(items))


def coded(labels: list[Any]) -> tuple[list[Any], Ints]:
    """Return the classes in the order in which they first come, and each label's code."""
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    classes = list(map(native, codes))
    for label in classes:
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"A label is a string or a number, but y holds {label!r}.")
    return classes, np.fromiter(map(codes.__getitem__, labels), int, len(labels))


def by_sequence(items: list[Any], lengths: Ints) -> np.ndarray:
    ends = lengths.cumsum().tolist()
    return np.array([items[a:b] for a, b in zip([0, *ends], ends, strict=False)], object)
