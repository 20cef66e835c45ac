"""Projections to a few dimensions: PCA, LDA and multidimensional scaling."""
