"""The terms of DBSCAN, and the form of its result.

A point's *neighbourhood* is the points within `eps` of it, itself included. A *core point* has a
neighbourhood whose weight is at least `min_samples`. Core points that are neighbours share a
cluster. A *border point* is not a core point, but is the neighbour of one. The rest are *noise*.

Clusters are numbered in the order of their first core point, and a border point joins the lowest
cluster that reaches it. These are the labels of the textbook's algorithm when it takes its seeds
in the order of the samples.
"""

from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints

NOISE = -1


class DBSCANSettings(NamedTuple):
    """What makes a core point."""

    eps: float
    min_samples: float
    sample_weight: Floats | None = None


class DBSCANResult(NamedTuple):
    """Each point's cluster or `NOISE`, and whether it is a core point."""

    labels: Ints
    is_core: Ints
