"""The entries for dictionary encoding and target encoding."""

from typing import Any

import numpy as np

from fastml_kernels.data.dictionary import MISSING_LENGTH, ByteStrings, dictionary_encode
from fastml_kernels.encoding import target
from fastml_kernels.reference import encoding as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import spans

N_CATEGORIES = 23


def _strings(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return missing values, and short and long strings that differ only at their ends."""
    lengths, ends = rng.integers(45, size=size), rng.integers(1 + size // 99, size=size) % 256
    strings = [b"a" * n + bytes([end]) for n, end in zip(lengths, ends, strict=True)]
    return ([None, b"", *strings, b"", None],)


def _block(items: list[bytes | None]) -> ByteStrings:
    lengths = np.array([MISSING_LENGTH if item is None else len(item) for item in items])
    data, sizes = b"".join(filter(None, items)), lengths.clip(0)
    return ByteStrings(np.frombuffer(data, np.uint8), sizes.cumsum() - sizes, lengths)


def _encode_in_blocks(items: list[bytes | None]) -> tuple[Ints, Ints]:
    """Take blocks so short that the dictionary must grow."""
    blocks = (_block(items[span]) for span in spans(len(items), 1 + len(items) // 20))
    return dictionary_encode(blocks, len(items))


def _codes_and_targets(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    codes = rng.integers(N_CATEGORIES - 1, size=size)
    y = (codes + rng.normal(size=size)).astype(dtype).astype(np.float64)
    return codes, y, rng.permutation(size)[: 1 + size * 4 // 5]


def _target_encodings(codes: Ints, y: Floats, rows: Ints) -> Floats:
    moments = target.moments_of_values(codes[None], N_CATEGORIES, y, rows)
    return target.shrunk_means(moments, None)[0].ravel()


ENTRIES = [
    Entry("encoding.dictionary", _strings, _encode_in_blocks, reference.dictionary_encode),
    Entry(
        "encoding.target",
        _codes_and_targets,
        _target_encodings,
        lambda codes, y, rows: reference.target_encodings(codes[rows], N_CATEGORIES, y[rows], None),
    ),
]
