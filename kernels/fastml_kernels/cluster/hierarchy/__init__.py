"""Hierarchical clustering: trees of merges, built from below or from above."""
