"""Main jobs at odd shapes, named as in "kmeans-odd", with the same goals.

No width is a multiple of a vector, the rows are other draws, and a real table gives way to another.
"""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import blobs, split_table, table, towns
from asv_bench.benchmarks._real_data import real_frame, real_table
from asv_bench.race.jobs.clustering import points
from asv_bench.race.jobs.trees import with_codes


def _diamonds_as_codes():
    X, y, X_test, y_test = real_frame("diamonds")
    return with_codes(X).to_numpy(), y, with_codes(X_test).to_numpy(), y_test


def variants(jobs):
    found = {}

    def odd(name, *first, **settings):
        found[f"{name}-odd"] = jobs[name].varied(f"`{name}` on other data", *first, **settings)

    odd("svc-real", partial(real_table, "shuttle"))
    odd("forest-real", _diamonds_as_codes)
    odd("boosting-real", partial(real_frame, "diamonds"), "Regressor")
    odd("logistic-real", partial(real_table, "shuttle"))
    odd("kmeans", partial(blobs, 870_001, 37, spread=1, dtype=np.float32), 53)
    odd("kmeans-seeding", partial(blobs, 430_007, 27, spread=1), 53)
    odd("knn-wide", 93_001, 9_001, 59)
    odd("knn-narrow", 310_003, 290_011, 5)
    odd("manhattan", 7_001, n_columns=53)
    odd("svc", partial(table, 17_011, 27))
    odd("svc-predict", 3_701, n_columns=27)
    odd("svr", partial(table, 13_001, 19, classes=False))
    odd("linear-svc", partial(table, 430_007, 53))
    odd("perceptron", partial(table, 870_001, 37))
    odd("tree", partial(split_table, 170_003, n_columns=27))
    odd("forest", partial(split_table, 87_011, n_columns=27))
    odd("forest-predict", 23_003, n_columns=27)
    odd("forest-one-row", n_columns=27)
    odd("adaboost", partial(split_table, 87_011, n_columns=27))
    odd("boosting", partial(split_table, 730_003, 100_000, 23))
    odd("boosting-predict", partial(split_table, 170_003, 110_017, 23))
    odd("gmm-full", 170_003, n_columns=19, k=13)
    odd("gmm-diag", 170_003, n_columns=19, k=13)
    odd("hmm-categorical", 701, n_states=13)
    odd("hmm-gaussian", 701, n_states=13, n_columns=7)
    odd("viterbi", 3_701, n_states=13)
    odd("logistic", partial(table, 870_001, 53))
    odd("least-squares", partial(table, 870_001, 53, classes=False))
    odd("pca", partial(blobs, 870_001, 53))
    odd("dbscan", partial(towns, 430_007, 170))
    odd("linkage-average", partial(points, 11_003, 19))
    odd("linkage-ward", partial(points, 11_003, 19))
    odd("gaussian-nb", partial(table, 1_700_003, 37))
    odd("bayesnet", 87_011)
    odd("mlp", partial(split_table, 87_011, n_columns=27), hidden_layer_sizes=(93,))
    odd("roc-auc", 4_300_007)
    found["boosting-real-odd"] = found["boosting-real-odd"]._replace(quality="RMSE")
    return found
