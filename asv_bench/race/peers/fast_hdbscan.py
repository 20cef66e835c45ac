"""fast-hdbscan, behind as much of scikit-learn's API as the jobs use."""

import fast_hdbscan


def HDBSCAN(min_cluster_size):
    # scikit-learn counts a row among its own neighbours, and fast-hdbscan does not.
    return fast_hdbscan.HDBSCAN(min_cluster_size=min_cluster_size, min_samples=min_cluster_size - 1)
