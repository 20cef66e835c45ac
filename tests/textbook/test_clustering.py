import numpy as np
import pytest

from fastml.cluster import DBSCAN, LVQ, AgglomerativeClustering, linkage
from tests.textbook.facts import Example


def clusters(labels):
    return [(np.flatnonzero(labels == c) + 1).tolist() for c in range(labels.max() + 1)]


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
