"""Uniform manifold approximation and projection (McInnes, Healy and Melville).

`memberships` and `fuzzy_graph` turn nearest neighbours into a weighted graph, which `targets`
reweights by labels. `layout` draws that graph, and `epoch` is its compiled loop. `duplicates` finds
the rows that are equal, and so share one vertex.
"""
