"""Resampling for imbalanced classes."""
