"""Converting the labels of sequences to one array of codes, and predictions back to sequences."""

import itertools
from typing import Any

import numpy as np

from fastml._base.categories import items_of, native
from fastml_kernels.runtime.arrays import Ints


def flatten_labels(y: Any, lengths: Ints, may_be_flat: bool) -> list[Any]:
    """Return the label of every token. y has a list for each sequence, unless it `may_be_flat`."""
    if y is None:
        raise ValueError("CRF requires y to be passed, but the target y is None.")
    items = items_of(y) if isinstance(y, np.ndarray) else list(y)
    if may_be_flat and (not items or np.ndim(items[0]) == 0):
        items = [items]
        lengths = lengths.sum(keepdims=True)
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


def encode_labels(labels: list[Any]) -> tuple[list[Any], Ints]:
    """Return the classes in order of first appearance, and each label's code."""
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    classes = list(map(native, codes))
    for label in classes:
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"A label is a string or a number, but y holds {label!r}.")
    return classes, np.fromiter(map(codes.__getitem__, labels), int, len(labels))


def split_by_sequence(items: list[Any], lengths: Ints) -> np.ndarray:
    """Return an object array of the tokens' items, with a list for each sequence."""
    ends = lengths.cumsum().tolist()
    return np.array([items[a:b] for a, b in zip([0, *ends], ends, strict=False)], object)
