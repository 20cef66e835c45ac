"""Distances between rows, and the searches built on them."""
