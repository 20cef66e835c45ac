"""The engines behind fastml: arrays in, arrays out.

A *driver* is plain Python that allocates, iterates and hands blocks to threads. A *kernel* is a
compiled function that works on one block. This package is private: import from `fastml`.
"""
