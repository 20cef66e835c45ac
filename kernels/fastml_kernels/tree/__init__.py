"""Decision trees: growing, pruning and predicting."""
