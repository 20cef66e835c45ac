"""Outlier detection: isolation trees, and local outlier factors."""
