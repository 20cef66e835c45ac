"""Dictionary encoding: numbering the distinct byte strings of a column in order of appearance.

Text, fixed-width strings and numbers are all read as bytes, a block of rows at a time. The
dictionary is a hash table with linear probing. Its *pool* holds the entries end to end: a hash, a
code, a length, and the bytes as words padded with zeros. A *slot* holds an entry's place in the
pool, or 0. Keys are compared in full, so two values never share a code.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import check_interrupt, spans

# Longer blocks spend less in Python. Shorter ones need less room for keys that may all be new.
BLOCK_ROWS, BLOCK_BYTES = 2**16, 2**21
MISSING_LENGTH = -1
HASH, CODE, LENGTH, KEY = range(4)  # the words of an entry
# Every key has at least so many words, so that short keys take no branch on their length.
MIN_WORDS = 3
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, the multiplier of Fibonacci hashing
_ONE = np.uint64(1)


class ByteStrings(NamedTuple):
    """A block of rows: row i is `lengths[i]` bytes of `data` from `starts[i]`, or is missing."""

    data: Ints  # uint8
    starts: Ints
    lengths: Ints


@inline
def _n_words(length: int) -> int:
    return max(MIN_WORDS, (length + 7) >> 3)


@inline
def _word(words: Ints, start: int, length: int, k: int) -> Any:
    """Return bytes 8k to 8k + 7 of a string, with zeros past its end. No shift reaches 64."""
    at, shift = np.uint64((start >> 3) + k), np.uint64(8 * (start & 7))
    word = (words[at] >> shift) | (words[at + _ONE] << _ONE << (np.uint64(63) - shift))
    half_bits = np.uint64(4 * min(max(length - 8 * k, 0), 8))
    return word & ((_ONE << half_bits << half_bits) - _ONE)


@inline
def _mix(state: Any, word: Any) -> Any:
    product = (state ^ word) * _GOLDEN_RATIO
    return product ^ (product >> np.uint64(32))


@inline
def _write_entry(words: Ints, start: int, length: int, entry: Ints) -> None:
    """Write a string's length, words and hash."""
    state = entry[LENGTH] = np.uint64(length)
    state *= _GOLDEN_RATIO
    for k in range(MIN_WORDS):
        word = entry[KEY + k] = _word(words, start, length, k)
        state = _mix(state, word)
    for k in range(MIN_WORDS, _n_words(length)):
        word = entry[KEY + k] = _word(words, start, length, k)
        state = _mix(state, word)
    entry[HASH] = _mix(state, _ONE)


@inline
def _holds_key(pool: Ints, place: Any, entry: Ints, length: int) -> bool:
    """Return whether the entry at a place of the pool has the key of another."""
    difference = np.uint64(0)
    for k in range(LENGTH, KEY + MIN_WORDS):
        difference |= pool[place + np.uint64(k)] ^ entry[k]
    k = KEY + MIN_WORDS
    while not difference and k < KEY + _n_words(length):
        difference = pool[place + np.uint64(k)] ^ entry[k]
        k += 1
    return not difference


@kernel
def _encode_block(
    words: Ints,
    starts: Ints,
    lengths: Ints,
    slots: Ints,
    pool: Ints,
    end: int,
    n_known: int,
    codes: Ints,
    first_rows: Ints,
) -> tuple[int, int]:
    """Write each row's code, and the `first_rows` of the keys that join the `n_known` ones.

    Return the pool's new `end`, and the number of new keys. Each row is written at the end as an
    entry, which stays if no other has its key. The slots and the pool have room for all the rows.
    """
    last_slot, n_new, entry = np.uint64(len(slots) - 1), 0, pool[end:]
    for i in range(len(codes)):
        length = lengths[i]
        _write_entry(words, starts[i], length, entry)
        slot = entry[HASH] & last_slot
        while slots[slot] and not _holds_key(pool, slots[slot], entry, length):
            slot = (slot + _ONE) & last_slot
        if not slots[slot]:
            slots[slot], entry[CODE], first_rows[n_new] = end, n_known + n_new, i
            end += KEY + _n_words(length)
            entry = pool[end:]
            n_new += 1
        codes[i] = pool[slots[slot] + np.uint64(CODE)]
    return end, n_new


@kernel
def _rehash(pool: Ints, end: int, slots: Ints) -> None:
    """Give each entry of the pool one of the empty slots, whose number is a power of two."""
    last_slot, place = np.uint64(len(slots) - 1), 1
    while place < end:
        slot = pool[place + HASH] & last_slot
        while slots[slot]:
            slot = (slot + _ONE) & last_slot
        slots[slot] = place
        place += KEY + _n_words(np.int64(pool[place + LENGTH]))  # type: ignore[arg-type]


def _padded_words(data: Ints) -> Ints:
    """Return a copy of the bytes as words, with room to read a whole key from the last."""
    words = np.empty(len(data) // 8 + MIN_WORDS + 2, "<u8")
    words.view(np.uint8)[: len(data)] = data
    return words


def dictionary_encode(blocks: Iterable[ByteStrings], n_rows: int) -> tuple[Ints, Ints]:
    """Return the first row of each distinct value, and each row's int32 index among those."""
    codes, first_rows = np.empty(n_rows, np.int32), []
    slots, pool = np.zeros(0, np.uint64), np.zeros(1, np.uint64)
    end, n_known, row = 1, 0, 0
    for block in blocks:
        check_interrupt()
        size, words = len(block.starts), _padded_words(block.data)
        if (most_words := end + len(words) + size * (KEY + MIN_WORDS)) > len(pool):
            entries, pool = pool[:end], np.empty(most_words + end, np.uint64)
            pool[:end] = entries
        if (most_keys := n_known + size) > 0.75 * len(slots):
            slots = np.zeros(1 << int(1.5 * most_keys).bit_length(), np.uint64)
            _rehash(pool, end, slots)
        starts, lengths = frozen(block.starts, np.int64), frozen(block.lengths, np.int64)
        new_rows = np.empty(size, np.int64)
        end, n_new = _encode_block(
            words, starts, lengths, slots, pool, end, n_known, codes[row : row + size], new_rows
        )
        first_rows.append(row + new_rows[:n_new])
        n_known, row = n_known + n_new, row + size
    return np.concatenate(first_rows), codes


def fixed_width_blocks(vector: np.ndarray) -> Iterator[ByteStrings]:
    """Yield the bytes of a vector's items. Those of an object are its address."""
    width = vector.itemsize
    blocks = spans(len(vector), min(BLOCK_ROWS, BLOCK_BYTES // max(1, width)))
    starts, lengths = width * np.arange(blocks[0].stop), np.full(blocks[0].stop, width)
    for span in blocks:
        items = np.ascontiguousarray(vector[span])
        data = np.frombuffer(items.tobytes(), np.uint8)
        yield ByteStrings(data, starts[: len(items)], lengths[: len(items)])
