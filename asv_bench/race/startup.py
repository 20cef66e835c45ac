"""The start-up jobs: a new process that imports, fits and predicts, for each of some models."""

import tempfile

from asv_bench.benchmarks.startup import MODELS, seconds_to_run

STARTUP = {f"start-up-{model}": model for model in MODELS}
# The most that fastml should take, as a multiple of scikit-learn's time.
GOALS = {"warm cache": 1.25, "empty cache": 4}
N_RUNS = 3


def class_name(job):
    _, call = MODELS[STARTUP[job]]
    return call.partition("(")[0]


def measure(job):
    """Return the seconds of each side. The slow run, on an empty cache, is not repeated."""
    model, warm, usual = STARTUP[job], [], []
    with tempfile.TemporaryDirectory() as cache:
        empty = seconds_to_run(model, cache)
        for _ in range(N_RUNS):
            warm.append(seconds_to_run(model, cache))
            usual.append(seconds_to_run(model, cache, "sklearn"))
    return {"scikit-learn": min(usual), "warm cache": min(warm), "empty cache": empty}
