"""Graphical models: factors, exact inference, sampling, and the Potts model of an image."""
