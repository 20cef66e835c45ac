"""One contestant on one job. Prints its best time and its quality, or why it can't run, as JSON."""

import json
import sys
import time
import warnings

from asv_bench.benchmarks._real_data import MissingDataError
from asv_bench.race.jobs import EVERY_JOB

# Runs after the first go on for about this many seconds. The best counts.
MIN_RUNS, MAX_RUNS, SECONDS = 2, 7, 3
# A first run of so many seconds is not repeated, unless the contestant compiles in it.
LONG_RUN = 15


def measure(job, contestant):
    try:
        work, quality = job.prepare(contestant.find)
    except (ModuleNotFoundError, MissingDataError) as error:
        return {"skipped": str(error)}
    times = []
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and sum(times[1:]) < SECONDS):
        result = None  # so that freeing the last one is not timed
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if not contestant.compiles and times[0] > LONG_RUN:
            break
    return {"seconds": min(times), "quality": float(quality(result))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job_name, contestant_name = sys.argv[1:]
    job = EVERY_JOB[job_name]
    print(json.dumps(measure(job, job.contestants[contestant_name])))
