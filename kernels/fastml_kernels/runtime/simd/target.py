"""The vector width and tile shape of the instruction set that kernels are compiled for."""

from fastml_kernels.runtime.targets import TARGET, X86

VECTOR_BYTES = TARGET.vector_bytes

# A tile fills half of the registers with sums: 16 of AVX-512's or Arm's 32, else 8 of 16. Fewer
# would leave the multipliers waiting for results; more would spill the operands.
STRIP_BYTES = 2 * VECTOR_BYTES
TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4
# Only AVX-512 packs a vector's chosen lanes in one step. Elsewhere `append` is slow.
CAN_COMPRESS = VECTOR_BYTES == 64
# With it come masked loads, `pair_products` in one step, and a choice of lanes at run time.
HAS_AVX2 = TARGET.architecture == X86 and VECTOR_BYTES >= 32
