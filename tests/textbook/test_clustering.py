from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastml.cluster import DBSCAN, LVQ, AgglomerativeClustering, KMeans, linkage
from fastml.metrics import pairwise_distances
from tests.textbook.facts import Example


def clusters(labels):
    return [(np.flatnonzero(labels == c) + 1).tolist() for c in range(labels.max() + 1)]


def start_of(example):
    return example.X.iloc[np.subtract(example.settings["initial_rows"], 1)]


@pytest.mark.parametrize("name", ["kmeans", "kmeans_early_printing"])
def test_rounds_of_k_means(name):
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


def test_result_of_k_means():
    example = Example("kmeans")
    model = KMeans(3, init=start_of(example)).fit(example.X)
    example.check("final_clusters", clusters(model.labels_))
    example.check("final_centres", model.cluster_centers_)
    example.check("final_squared_error", model.inertia_)


def test_dbscan():
    example = Example("dbscan")
    seeds = np.subtract(example.settings["expand_from_rows"], 1)
    order = np.r_[seeds, np.delete(np.arange(len(example.X)), seeds)]
    model = DBSCAN(example.settings["eps"], min_samples=example.settings["min_points"])
    labels = model.fit_predict(example.X.iloc[order])[order.argsort()]
    example.check("core_rows", sorted(order[model.core_sample_indices_] + 1))
    example.check("clusters", clusters(labels))
    example.check("noise_rows", (np.flatnonzero(labels == -1) + 1).tolist())


@pytest.mark.parametrize("count", [7, 6, 5, 4])
def test_agnes(count):
    example = Example("agnes")
    labels = AgglomerativeClustering(count, linkage="complete").fit_predict(example.X)
    example.check(f"clusters_{count}", sorted(clusters(labels)))
    example.check("last_six_merge_heights", linkage(example.X, "complete")[-6:, 2])


def test_a_step_of_lvq():
    example = Example("lvq_step")
    settings, X = example.settings, example.X
    start, row = X.iloc[np.subtract(settings["prototype_rows"], 1)], [settings["sample_row"] - 1]
    model = LVQ(
        prototypes=start,
        prototype_labels=settings["prototype_labels"],
        learning_rate=settings["learning_rate"],
        schedule="constant",
        n_epochs=0,
    ).fit(X, example.y)
    example.check("distances", model.transform(X.iloc[row])[0])
    example.check("winner", model.apply(X.iloc[row])[0] + 1)
    model.partial_fit(X.iloc[row], example.y.iloc[row])
    example.check("updated_prototype", model.prototypes_[4])
    np.testing.assert_array_equal(model.prototypes_[:4], start[:4])
