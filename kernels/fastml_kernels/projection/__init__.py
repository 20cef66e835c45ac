"""Projections to a few dimensions: principal axes, discriminants and scaling."""
