"""Sampling classes of unequal size."""
