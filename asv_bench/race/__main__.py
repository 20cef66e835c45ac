"""Race fastml against the installed peers, each in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from asv_bench.benchmarks import startup
from asv_bench.race.chart import draw
from asv_bench.race.jobs import JOBS, LONG_JOBS


def enter(job, contestant):
    command = [sys.executable, "-m", "asv_bench.race.contestant", job, contestant]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def race(job):
    """Print each contestant's line, and return fastml's lead on the usual and the fastest peer."""
    print(job)
    seconds = {}
    for contestant in ["fastml", *JOBS[job].peers]:
        result = enter(job, contestant)
        if "skipped" in result:
            print(f"  {contestant:18}skipped: {result['skipped']}")
            if contestant == "fastml":
                return None
            continue
        seconds[contestant] = taken = result["seconds"]
        print(
            f"  {contestant:18}{taken:8.3f} s{taken / seconds['fastml']:7.1f}x"
            f"   {JOBS[job].quality} {result['quality']:.7g}",
            flush=True,
        )
    ours, *theirs = seconds.values()
    return (theirs[0] / ours, min(theirs) / ours) if theirs else None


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
    known = [*JOBS, "start-up"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(known))
    parser.add_argument("--chart", type=Path, help="where to draw the ratios")
    options = parser.parse_args()
    jobs = " ".join(options.jobs).replace(",", " ").lower().split()
    jobs = jobs or [job for job in known if job not in LONG_JOBS]
    if unknown := sorted(set(jobs) - set(known)):
        parser.error(f"no job is named {unknown[0]!r}. The jobs are: {', '.join(known)}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peers
        os.environ.pop(name, None)
    ratios = {job: pair for job in jobs if job in JOBS and (pair := race(job))}
    if "start-up" in jobs:
        race_startup()
    if options.chart and ratios:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        draw(ratios, options.chart)
        print(f"The chart is in {options.chart}.")


main()
