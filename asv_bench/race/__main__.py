"""Race fastml against the installed peers, each in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from asv_bench.benchmarks import startup
from asv_bench.race import record
from asv_bench.race.chart import draw
from asv_bench.race.contestant import EVERY_JOB
from asv_bench.race.goals import GOALS
from asv_bench.race.odd import ODD
from asv_bench.race.tenfold import TENFOLD

GROUPS = {"odd": ODD, "tenfold": TENFOLD}


def enter(job, contestant):
    command = [sys.executable, "-m", "asv_bench.race.contestant", job, contestant]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def race(job):
    """Print each contestant's line, and return the results of those that could run."""
    print(job)
    results = {}
    for contestant in ["fastml", *EVERY_JOB[job].peers]:
        result = enter(job, contestant)
        if "skipped" in result:
            print(f"  {contestant:18}skipped: {result['skipped']}")
            if contestant == "fastml":
                break
            continue
        results[contestant] = result
        taken, ours = result["seconds"], results["fastml"]["seconds"]
        print(
            f"  {contestant:18}{taken:8.3f} s{taken / ours:7.1f}x"
            f"   {EVERY_JOB[job].quality} {result['quality']:.7g}",
            flush=True,
        )
    return results


def race_startup():
    print("start-up, as a multiple of scikit-learn's time")
    for name in startup.MODELS:
        runs = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache:
                order = ["fastml", "fastml", "sklearn"]
                runs.append([startup.seconds_to_run(name, cache, library) for library in order])
        cold, warm, theirs = map(min, zip(*runs, strict=True))
        print(
            f"  {name:18}warm {warm:.2f} s ({warm / theirs:.2f}x)"
            f"   cold {cold:.2f} s ({cold / theirs:.1f}x)   scikit-learn {theirs:.2f} s"
        )


def main():
    known = [*EVERY_JOB, "start-up", *GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    about = f"by default, the main ones. All: {', '.join(known)}"
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=about)
    about = "the file that keeps each job's last results"
    parser.add_argument("--record", type=Path, default=Path("build/race.json"), help=about)
    parser.add_argument("--chart", type=Path, help="where to draw the ratios")
    options = parser.parse_args()
    jobs = " ".join(options.jobs).replace(",", " ").lower().split() or [*GOALS, "start-up"]
    if unknown := sorted(set(jobs) - set(known)):
        parser.error(f"no job is named {unknown[0]!r}. The jobs are: {', '.join(known)}")
    jobs = [each for job in jobs for each in GROUPS.get(job, [job])]
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peers
        os.environ.pop(name, None)
    contests = {}
    for job in jobs:
        if job == "start-up":
            race_startup()
        elif len(results := race(job)) > 1:
            contests[job] = results
            record.add(options.record, job, results)
    if contests:
        print(f"\n{record.table(contests)}")
    if options.chart and contests:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        draw(contests, options.chart)
        print(f"The chart is in {options.chart}.")


main()
