"""What every family of kernels stands on: compilation, SIMD, threads and random streams."""
