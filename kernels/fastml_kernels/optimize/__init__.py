"""Optimisers of smooth functions, which any family may use."""
