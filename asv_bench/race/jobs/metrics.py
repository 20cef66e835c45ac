"""Scores."""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import blobs, predictions
from asv_bench.race.job import Goal, Job
from asv_bench.race.peers import WITH_INTELEX


def scoring(n_rows, name, n_classes, find, n_calls=1):
    given, score = predictions(n_rows, n_classes), find(f"metrics.{name}")
    return lambda: [score(*given) for _ in range(n_calls)], lambda found: np.max(found[0])


def silhouette(find):
    (X, labels), score = blobs(50_000, 32), find("metrics.silhouette_score")
    return lambda: score(X, labels), float


REAL = {}
GENERATED = {
    "roc-auc": Job(
        "5M scores",
        partial(scoring, 5_000_000, "roc_auc_score", 0),
        "AUC",
        WITH_INTELEX,
        Goal(15, 4),
    ),
}
OTHERS = {
    "confusion": Job(
        "5M labels of 10 classes",
        partial(scoring, 5_000_000, "confusion_matrix", 10),
        "largest count",
    ),
    "confusion-small": Job(
        "1,000 calls on 100 labels",
        partial(scoring, 100, "confusion_matrix", 10, n_calls=1000),
        "largest count",
    ),
    "f1": Job("5M labels of 2 classes", partial(scoring, 5_000_000, "f1_score", 2), "F1"),
    "f1-small": Job(
        "1,000 calls on 100 labels", partial(scoring, 100, "f1_score", 2, n_calls=1000), "F1"
    ),
    "silhouette": Job("50k × 32", silhouette, "score"),
}
