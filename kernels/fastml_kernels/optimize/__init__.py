"""Optimisers, line searches and penalties, which any family of models may use."""
