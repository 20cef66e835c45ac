"""How the main jobs gain from threads: `python -m asv_bench.scaling [--parts] [JOB ...]`.

The speed-up from one thread to all of this machine's is measured. That on 32 cores is an estimate
(see `tracing.py`), unless the machine has them.
"""

import argparse
import functools
import math
import time
import warnings

import numpy as np

import fastml
from asv_bench.benchmarks._data import table
from asv_bench.race.jobs import EVERY_JOB
from asv_bench.race.peers import FASTML
from asv_bench.scaling.tracing import estimate
from fastml_kernels.runtime.thread_limits import default_threads

MANY_CORES = 32
# Runs of one kind go on for about this many seconds.
SECONDS = 1.5


def fitting(path, n_samples, n_features, *arguments, **settings):
    def prepare():
        X, y = table(n_samples, n_features)
        model = functools.reduce(getattr, path.split("."), fastml)(*arguments, **settings)
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        return functools.partial(model.fit, X, y)

    return prepare


def racing(name):
    return lambda: EVERY_JOB[name].prepare(FASTML.find)[0]


JOBS = {
    "kmeans": fitting("cluster.KMeans", 1_000_000, 32, 64, max_iter=20),
    "mixture": fitting("mixture.GaussianMixture", 200_000, 16, 16, max_iter=10, tol=0),
    "logistic": fitting("linear_model.LogisticRegression", 1_000_000, 64),
    "pca": fitting("decomposition.PCA", 1_000_000, 64, 10),
    "svc": fitting("svm.SVC", 30_000, 32),
    "tree": fitting("tree.DecisionTreeClassifier", 200_000, 32),
    "forest": fitting("ensemble.RandomForestClassifier", 50_000, 32, 100),
    "adaboost": fitting("ensemble.AdaBoostClassifier", 100_000, 32),
    "ward": fitting("cluster.AgglomerativeClustering", 20_000, 16),
    "dbscan": fitting("cluster.DBSCAN", 1_000_000, 3, 0.02),
    "boosting-10x": racing("boosting-10x"),
    **{
        name: racing(name)
        for name in ("boosting", "mlp", "least-squares", "gaussian-nb", "hmm-gaussian", "crf")
    },
}
# The speed-up that each should reach on `MANY_CORES`.
GOALS = {
    **dict.fromkeys(["kmeans", "mixture", "logistic", "pca", "forest", "ward", "dbscan"], 16),
    "svc": 12,
    "tree": 12,
    "adaboost": 8,
    "boosting-10x": 16,
}
# These take minutes on two cores, so they run only when they are named, and are not repeated.
LONG_JOBS = {"boosting-10x"}


def seconds_on(n_threads, work):
    with fastml.thread_limit(n_threads):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def report(name, shows_parts):
    work, n_threads = JOBS[name](), default_threads()
    work()  # compiles
    pairs = [(seconds_on(1, work), seconds_on(n_threads, work))]
    n_runs = 1 if name in LONG_JOBS else np.clip(math.ceil(SECONDS / pairs[0][0]), 2, 10)
    pairs += [(seconds_on(1, work), seconds_on(n_threads, work)) for _ in range(n_runs - 1)]
    alone, together = map(min, zip(*pairs, strict=True))
    traces = [estimate(work, MANY_CORES) for _ in range(n_runs)]
    traced = min(traces, key=lambda trace: trace.seconds)
    gil_fraction = np.mean([trace.gil_fraction for trace in traces])
    if n_threads >= MANY_CORES:
        many = f"{alone / min(seconds_on(MANY_CORES, work) for _ in pairs):.1f} (measured)"
    else:
        # Work that is added for the sake of many threads counts against the speed-up.
        many = f"{min(alone, traced.in_turn) / traced.seconds:.1f} (estimate)"
    measured = f"{alone:12.3f}{alone / together:12.2f}{gil_fraction:10.1%}"
    print(f"{name:16}{measured}{many:>20}{GOALS.get(name, ''):>6}", flush=True)
    if shows_parts:
        for part, (in_turn, shared) in sorted(traced.parts.items(), key=lambda item: -item[1][1]):
            print(f"    {1e3 * in_turn:9.1f} ms in turn, {1e3 * shared:8.1f} ms estimated: {part}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--parts", action="store_true", help="show where the estimated time goes")
    options = parser.parse_args()
    if unknown := sorted(set(options.jobs) - set(JOBS)):
        parser.error(f"No job is named {unknown[0]}.")
    here, many = f"{default_threads()} threads", f"{MANY_CORES} cores"
    print(f"{'job':16}{'1 thread, s':>12}{here:>12}{'GIL':>10}{many:>20}{'goal':>6}")
    for name in options.jobs or [name for name in JOBS if name not in LONG_JOBS]:
        report(name, options.parts)
