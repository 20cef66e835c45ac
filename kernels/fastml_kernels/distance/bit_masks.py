"""Sets of vector lanes, held as the bits of an integer. Bit i is set if lane i is in the set."""

from fastml_kernels.runtime.compilation import inline


@inline
def first_bits(count: int) -> int:
    """Return the mask of the lanes from 0 to `count` − 1."""
    return (1 << count) - 1


@inline
def has_bit(mask: int, lane: int) -> bool:
    """Return whether the lane is in the mask."""
    return (mask >> lane) & 1 != 0


@inline
def without_lowest_bit(mask: int) -> int:
    """Return the mask with its lowest set bit cleared."""
    return mask & (mask - 1)
