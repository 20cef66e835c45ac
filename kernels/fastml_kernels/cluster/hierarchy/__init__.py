"""Hierarchical clustering: agglomerative (AGNES) and divisive (DIANA)."""
