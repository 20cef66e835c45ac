"""The forward product of a dense layer or a convolution, z = Wᵀ·x + b, in register tiles.

The intercepts and ReLU are applied while a tile is in registers, which spares two passes over z.
"""

from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    fold_rows,
    full_like,
    lanes,
    load,
    load_column,
    load_spaced,
    maximum,
    store,
    strip_lanes,
    zeros,
)


class AffineBlock(NamedTuple):
    """The terms of z for some consecutive inputs."""

    W: Floats  # (at least n_inputs, n_units)
    x: Floats  # (n_inputs, padded n_rows)
    b: Floats  # (n_units,) for the first block. If it is empty, the terms are added to z.
    z: Floats  # (n_units, padded n_rows)
    floor: float  # z is raised to this: 0 for the last block of a ReLU layer, and otherwise −∞


@inline
def _store_unit(first_unit: int, total: Vector, r: int, target: tuple[AffineBlock, int]) -> int:
    block, j = target
    unit = first_unit + r
    if len(block.b):
        total = total + load(block.b, unit, 1)
    else:
        total = total + load(block.z, (unit, j), lanes(total))
    store(block.z, (unit, j), maximum(block.floor, total))
    return first_unit


@inline
def _write_strip(block: AffineBlock, unit: int, j: int, zero: Vector) -> None:
    """Write the tile of z at (unit, j), or its last few units one by one."""
    W, x = block.W, block.x
    if unit + TILE_ROWS <= len(block.z):
        flat = W.reshape(W.size)
        tile = full_like(load_column(block.z, unit, j) * zero, 0)
        for k in range(len(x)):
            coefs = load_spaced(flat, k * W.shape[1] + unit, 1)
            tile = fma(coefs, load(x, (k, j), lanes(zero)), tile)
        fold_rows(_store_unit, unit, tile, (block, j))
        return
    for last in range(unit, len(block.z)):
        total = zero
        for k in range(len(x)):
            total = fma(load(W, (k, last), 1), load(x, (k, j), lanes(zero)), total)
        _store_unit(last, total, 0, (block, j))


@subroutine
def write_affine_block(block: AffineBlock, n_rows: int) -> None:
    """Write z ← max(floor, Wᵀ·x + (b, or else z)) in the first `n_rows` columns, padded."""
    x = block.x
    for unit in range(0, len(block.z), TILE_ROWS):
        for j in range(0, n_rows, strip_lanes(x)):
            if n_rows - j > lanes(x):
                _write_strip(block, unit, j, zeros(x, strip_lanes(x)))
            else:
                _write_strip(block, unit, j, zeros(x, lanes(x)))
