"""The lowest eigenvectors of a graph's Laplacian, and the layouts and clusters that they give."""
