"""The main jobs at odd shapes, named as in "kmeans-odd", with the same goals.

No width is a multiple of a vector, the rows are other draws, and a real table gives way to another.
"""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import blobs, real_frame, real_table, table, towns
from asv_bench.race.jobs import JOBS
from asv_bench.race.work import split_table, with_codes


def _diamonds_as_codes():
    X, y, X_test, y_test = real_frame("diamonds")
    return with_codes(X).to_numpy(), y, with_codes(X_test).to_numpy(), y_test


def _odd(name, *first, **settings):
    return f"{name}-odd", JOBS[name].varied(*first, **settings)


ODD = dict(
    [
        _odd("svc-real", partial(real_table, "shuttle")),
        _odd("forest-real", _diamonds_as_codes),
        ("boosting-real-odd", JOBS["boosting-diamonds"]),
        _odd("logistic-real", partial(real_table, "shuttle")),
        _odd("kmeans", partial(blobs, 870_001, 37, spread=1, dtype=np.float32), 53),
        _odd("kmeans-seeding", 430_007, n_columns=27, k=53),
        _odd("knn-wide", 93_001, 9_001, 59),
        _odd("knn-narrow", 310_003, 290_011, 5),
        _odd("manhattan", 7_001, n_columns=53),
        _odd("svc", partial(table, 17_011, 27)),
        _odd("svc-predict", 3_701, n_columns=27),
        _odd("svr", partial(table, 13_001, 19, classes=False)),
        _odd("linear-svc", partial(table, 430_007, 53)),
        _odd("perceptron", partial(table, 870_001, 37)),
        _odd("tree", partial(split_table, 170_003, n_columns=27)),
        _odd("forest", partial(split_table, 87_011, n_columns=27)),
        _odd("forest-predict", 23_003, n_columns=27),
        _odd("forest-one-row", n_columns=27),
        _odd("adaboost", partial(split_table, 87_011, n_columns=27)),
        _odd("boosting", partial(split_table, 730_003, 100_000, 23)),
        _odd("boosting-predict", partial(split_table, 170_003, 110_017, 23)),
        _odd("gmm-full", 170_003, n_columns=19, k=13),
        _odd("gmm-diag", 170_003, n_columns=19, k=13),
        _odd("hmm-categorical", 701, n_states=13),
        _odd("hmm-gaussian", 701, n_states=13, n_columns=7),
        _odd("viterbi", 3_701, n_states=13),
        _odd("logistic", partial(table, 870_001, 53)),
        _odd("least-squares", partial(table, 870_001, 53, classes=False)),
        _odd("pca", 870_001, n_columns=53),
        _odd("dbscan", partial(towns, 430_007, 170)),
        _odd("linkage-average", lambda: blobs(11_003, 19)[0]),
        _odd("linkage-ward", lambda: blobs(11_003, 19)[0]),
        _odd("gaussian-nb", partial(table, 1_700_003, 37)),
        _odd("bayesnet", 87_011),
        _odd("mlp", partial(split_table, 87_011, n_columns=27), hidden_layer_sizes=(93,)),
        _odd("roc-auc", "roc_auc_score", 4_300_007),
    ]
)
