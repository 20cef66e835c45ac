"""k-means: k-means++ seeding, Lloyd's algorithm, mini-batches and restarts."""
