"""The vector width and tile shape of the CPU that Numba compiles for."""

from numba.core import codegen, config


def _vector_bytes() -> int:
    chosen = config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


VECTOR_BYTES = _vector_bytes()

# A tile fills half of the registers (32 with AVX-512, else 16) with sums. Fewer would leave the
# multipliers waiting for results; more would spill the operands.
STRIP_BYTES = 2 * VECTOR_BYTES
TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4
# Only AVX-512 packs a vector's chosen lanes in one step. Elsewhere `append` is slow.
CAN_COMPRESS = VECTOR_BYTES == 64
