"""HDBSCAN (Campello, Moulavi and Sander, 2013): the clusters of DBSCAN at every radius, as a tree.

The *hierarchy* is single linkage under mutual reachability. Going down it, the density
λ = 1 / distance rises, and clusters lose points and split. The *condensed tree* keeps only the
splits into parts of `min_cluster_size` points or more. The labels are a selection of its clusters.
"""
