"""One contestant on one job. Prints its best time and its quality, or why it can't run, as JSON."""

import json
import sys
import time
import warnings

from asv_bench.benchmarks._data import MissingDataError
from asv_bench.race.explaining import EXPLAINING
from asv_bench.race.exploring import EXPLORING
from asv_bench.race.jobs import JOBS
from asv_bench.race.odd import ODD
from asv_bench.race.tenfold import TENFOLD
from asv_bench.race.workflows import WORKFLOWS

EVERY_JOB = JOBS | EXPLAINING | WORKFLOWS | EXPLORING | ODD | TENFOLD
# Runs go on for about this many seconds. The best counts, which leaves compiling out.
MIN_RUNS, MAX_RUNS, SECONDS = 2, 7, 3
# A first run as long as this is not repeated, but for the contestants that compile in it.
LONG_RUN = 15
COMPILING = {"fastml", "fast-hdbscan", "pynndescent", "umap-learn"}


def measure(job, contestant):
    try:
        work, quality = EVERY_JOB[job].prepare(contestant)
    except (ModuleNotFoundError, MissingDataError) as error:
        return {"skipped": str(error)}
    times = []
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and sum(times[1:]) < SECONDS):
        result = None  # so that freeing the last one is not timed
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if contestant not in COMPILING and times[0] > LONG_RUN:
            break
    return {"seconds": min(times), "quality": float(quality(result))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(*sys.argv[1:])))
