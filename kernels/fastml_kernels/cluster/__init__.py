"""Clustering: k-means, learning vector quantisation, DBSCAN and hierarchies."""
