"""Race fastml against the installed peers, each in a process of its own.

Each job goes into the record as it ends. The whole race, or a group, skips the jobs that the record
has from the same code, so it resumes where it stopped. A job that is named always runs. A whole
race with every peer and data set is published in docs/ and the README.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
from pathlib import Path

from asv_bench.race import publish, report, startup
from asv_bench.race.jobs import EVERY_JOB, ODD, OTHERS, TENFOLD
from asv_bench.race.record import ROOT, SOURCES, Machine, Record, Result, current_commit
from asv_bench.race.startup import STARTUP

GROUPS = {"start-up": STARTUP, "others": OTHERS, "odd": ODD, "tenfold": TENFOLD}


def prepare_environment():
    """Remove what would slow the peers, and give fastml the bytecode that pip wrote for them."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    for folder in SOURCES:  # under PYTHONDONTWRITEBYTECODE, each process would compile them anew
        compileall.compile_dir(ROOT / folder, quiet=1)


def enter(name, contestant):
    command = [sys.executable, "-m", "asv_bench.race.contestant", name, contestant]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def race(name):
    """Print each contestant's line, and return the seconds and the quality of those that ran."""
    job, seconds, quality = EVERY_JOB[name], {}, {}
    for contestant in job.contestants:
        found = enter(name, contestant)
        if "skipped" in found:
            print(f"  {contestant:20}skipped: {found['skipped']}")
            if contestant == "fastml":
                break
            continue
        seconds[contestant], quality[contestant] = found["seconds"], found["quality"]
        times = f"{found['seconds']:8.3f} s{found['seconds'] / seconds['fastml']:7.1f}x"
        print(f"  {contestant:20}{times}   {job.quality} {found['quality']:.7g}")
    return seconds, quality


def race_startup(name):
    seconds = startup.measure(name)
    for side, taken in seconds.items():
        print(f"  {side:20}{taken:8.3f} s{taken / seconds['scikit-learn']:7.2f}x")
    return seconds, {}


def run(names, record, path, commit):
    """Race the jobs into the record. Return those that failed, which do not stop the others."""
    failed = []
    for place, name in enumerate(names, 1):
        print(f"{name} ({place} of {len(names)})")
        record.results.pop(name, None)  # if it fails or is skipped, that result is stale
        try:
            seconds, quality = race_startup(name) if name in STARTUP else race(name)
        except subprocess.CalledProcessError:
            failed.append(name)
            continue
        if seconds:
            record.results[name] = Result.today(commit, seconds, quality)
            record.write(path)
    return failed


def print_tables(names, results):
    for jobs, table in (EVERY_JOB, report.jobs_table), (STARTUP, report.startup_table):
        if shown := [name for name in names if name in jobs and name in results]:
            print(f"\n{table(shown, results)}")


def main():
    known = [*GROUPS, *EVERY_JOB, *STARTUP]
    parser = argparse.ArgumentParser("make race", description=__doc__)
    about = f"by default, the whole race. The groups and jobs: {', '.join(known)}"
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=about)
    about = "the file that keeps the results (build/race/record.json)"
    parser.add_argument("--record", type=Path, default=ROOT / "build/race/record.json", help=about)
    options = parser.parse_args()
    given = " ".join(options.jobs).replace(",", " ").lower().split()
    if unknown := sorted(set(given) - set(known)):
        parser.error(f"no job is named {unknown[0]!r}. The jobs are: {', '.join(known)}")
    try:
        record = Record.resume(options.record, Machine.here())
    except ValueError as error:
        parser.exit(2, f"{error}\n")
    prepare_environment()
    sys.stdout.reconfigure(line_buffering=True)

    names = [name for word in given for name in GROUPS.get(word, [word])] or publish.WHOLE_RACE
    commit = current_commit()
    pending = [name for name in names if name in given or not record.has(name, commit)]
    failed = run(pending, record, options.record, commit)
    print_tables(names, record.results)
    if failed:
        parser.exit(1, f"\nThese jobs failed: {', '.join(failed)}\n")
    if not given and publish.lacking(record):
        print("\nSome peers or data sets are missing, so the pages are left as they are.")
    elif not given:
        publish.publish(record)
        print("\nThe results are in docs/speed.md and the README.")


if __name__ == "__main__":
    main()
