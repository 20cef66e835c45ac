from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastml.cluster import KMeans
from fastml.metrics import pairwise_distances
from tests.textbook.facts import Example


def clusters(labels):
    return [(np.flatnonzero(labels == c) + 1).tolist() for c in range(3)]


def start_of(example):
    return example.X.iloc[np.subtract(example.settings["initial_rows"], 1)]


@pytest.mark.parametrize("name", ["kmeans", "kmeans_early_printing"])
def test_rounds(name):
    example = Example(name)
    X, start = example.X, start_of(example)
    distances = pairwise_distances(X, start)
    example.check("row_1_distances", distances[0])
    example.check("clusters_after_round_1", clusters(distances.argmin(axis=1)))
    example.check("first_unchanged_round", KMeans(3, init=start, tol=0).fit(X).n_iter_)
    with pytest.warns(ConvergenceWarning) if name == "kmeans" else nullcontext():
        example.check(
            "centres_after_round_1", KMeans(3, init=start, max_iter=1).fit(X).cluster_centers_
        )


def test_result():
    example = Example("kmeans")
    model = KMeans(3, init=start_of(example)).fit(example.X)
    example.check("final_clusters", clusters(model.labels_))
    example.check("final_centres", model.cluster_centers_)
    example.check("final_squared_error", model.inertia_)
