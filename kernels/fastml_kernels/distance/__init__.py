"""Distances between points, and the nearest-neighbour searches that are built on them.

A search finds, for each *query* point, its neighbours among the *reference* points. As in
scikit-learn, the *reduced distance* (`rdist`) is a cheaper quantity in the same order as the
distance: for the Euclidean metric, it is the squared distance.
"""
