"""Main jobs at ten times the rows, named as in "kmeans-10x". Real data cannot grow.

The kNN jobs keep their queries, `manhattan` one of its sets, and the predicting jobs their models.
Average linkage is left out, since its distances would take tens of gigabytes.
"""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import blobs, split_table, table, towns
from asv_bench.race.job import NO_GOAL
from asv_bench.race.jobs.clustering import points

# What takes the place of each job's first arguments.
BESIDE_THE_USUAL_LIBRARY = {
    "kmeans": [partial(blobs, 10_000_000, 32, spread=1, dtype=np.float32)],
    "kmeans-seeding": [partial(blobs, 5_000_000, 32, spread=1)],
    "knn-wide": [1_000_000],
    "knn-narrow": [5_000_000],
    "manhattan": [80_000],
    "svc-predict": [40_000],
    "linear-svc": [partial(table, 5_000_000, 64)],
    "perceptron": [partial(table, 10_000_000, 32)],
    "forest-predict": [200_000],
    "boosting": [partial(split_table, 10_000_000, 100_000, 28)],
    "boosting-predict": [partial(split_table, 200_000, 1_000_000, 28)],
    "gmm-diag": [2_000_000],
    "viterbi": [40_000],
    "logistic": [partial(table, 10_000_000, 64)],
    "least-squares": [partial(table, 10_000_000, 64, classes=False)],
    "pca": [partial(blobs, 10_000_000, 64)],
    "gaussian-nb": [partial(table, 20_000_000, 32)],
    "mlp": [partial(split_table, 1_000_000)],
    "roc-auc": [50_000_000],
}
# Here the usual library would take minutes, or tens of gigabytes.
ALONE = {
    "svc": [partial(table, 200_000, 32)],
    "svr": [partial(table, 150_000, 16, classes=False)],
    "tree": [partial(split_table, 2_000_000)],
    "forest": [partial(split_table, 1_000_000)],
    "adaboost": [partial(split_table, 1_000_000)],
    "gmm-full": [2_000_000],
    "hmm-categorical": [10_000],
    "hmm-gaussian": [10_000],
    "dbscan": [partial(towns, 5_000_000)],
    "linkage-ward": [partial(points, 120_000)],
    "bayesnet": [1_000_000],
}


def variants(jobs):
    found = {}
    for name, first in (BESIDE_THE_USUAL_LIBRARY | ALONE).items():
        job = jobs[name].varied(f"`{name}` at ten times the rows", *first)
        peers = () if name in ALONE else job.peers[:1]
        found[f"{name}-10x"] = job._replace(peers=peers, goal=NO_GOAL)
    return found
