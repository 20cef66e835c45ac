"""Kernel machines: support vectors, the dual perceptron and Fisher's discriminant."""
