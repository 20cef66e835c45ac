"""Gradient boosting: losses, bins, histograms, splits and growing, each a stage of its own."""
