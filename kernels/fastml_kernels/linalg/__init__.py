"""Linear algebra that families share: Gram matrices, small products, and transposition."""
