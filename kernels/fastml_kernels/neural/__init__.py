"""Neural networks.

A mini-batch lies across the SIMD lanes: activations and deltas have the shape (n_units, n_rows).
"""
