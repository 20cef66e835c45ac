"""Projections to a few dimensions: PCA, kernel PCA, LDA, NCA and multidimensional scaling."""
