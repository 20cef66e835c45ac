"""Scores of predictions and of clusterings."""
