"""Run scikit-learn's example gallery unchanged, with `python` and with `python -m fastml`.

A script counts if it runs on scikit-learn. The exit status is 1 if such a script fails on fastml,
and `failing.txt` does not list it. Each result goes into the record as soon as it is known, and
each script's output into the folder of the same name.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from asv_bench.gallery.scripts import FOLDER, offline_scripts

COMMANDS = {"sklearn": [sys.executable], "fastml": [sys.executable, "-m", "fastml"]}
THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
LINES = Path(__file__).with_name("failing.txt").read_text("utf-8").splitlines()
FAILING = dict(line.split(": ", 1) for line in LINES if line and not line.startswith("#"))


def run_script(path, library, log, options):
    """Return the script's outcome and time. It runs in an empty folder, and shows no window."""
    environment = os.environ | {"MPLBACKEND": "Agg"}
    if options.jobs:
        environment |= dict.fromkeys(THREAD_LIMITS, "1")
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, log.open("wb") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            [*COMMANDS[library], path.absolute()],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            outcome = "failed" if process.wait(options.limit) else "passed"
        except psutil.TimeoutExpired:
            outcome = "too slow"
            for member in [*process.children(recursive=True), process]:
                member.kill()
            process.wait()
        return {"outcome": outcome, "seconds": round(time.perf_counter() - start, 2)}


class Record:
    """The last result of each script on each library, kept in a file."""

    def __init__(self, file):
        self.file, self._lock = file, threading.Lock()
        self.results = json.loads(file.read_text("utf-8")) if file.exists() else {}

    def outcome(self, name, library):
        return self.results.get(name, {}).get(library, {}).get("outcome")

    def add(self, name, library, result):
        with self._lock:
            self.results.setdefault(name, {})[library] = result
            self.file.write_text(json.dumps(self.results, indent=1, sort_keys=True), "utf-8")
            outcome, seconds = result["outcome"], result["seconds"]
            print(f"{name:70}{library:9}{seconds:7.1f} s  {outcome}", flush=True)


def run_each_way(name, path, record, options):
    for library in [options.library] if options.library else COMMANDS:
        if not (options.resume and record.outcome(name, library)):
            log = record.file.with_suffix("") / library / f"{name}.txt"
            record.add(name, library, run_script(path, library, log, options))
        if record.outcome(name, library) != "passed":
            return


def summarise(names, record):
    """Print the counts and the total times, and return the exit status."""
    counted = [name for name in names if record.outcome(name, "sklearn") == "passed"]
    passed = [name for name in counted if record.outcome(name, "fastml") == "passed"]
    failed = [name for name in counted if record.outcome(name, "fastml") not in ("passed", None)]
    for library in COMMANDS:
        outcomes = Counter(record.outcome(name, library) or "not run" for name in names)
        print(f"{library:9}" + ", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()))
    print(f"Of the {len(counted)} that passed on scikit-learn, {len(passed)} did on fastml.")
    for library in COMMANDS:
        seconds = sum(record.results[name][library]["seconds"] for name in passed)
        print(f"{library:9}{seconds:.1f} s for those {len(passed)}")
    for name in failed:
        print(f"{name}: {FAILING.get(name, 'NOT EXPECTED')}")
    return 1 if set(failed) - FAILING.keys() else 0


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    about = "run only the scripts with one of these words in their name, such as svm/"
    parser.add_argument("words", nargs="*", default=[""], metavar="WORD", help=about)
    parser.add_argument("--library", choices=COMMANDS, help="run only one way")
    parser.add_argument("--failed", action="store_true", help="run only what last failed on fastml")
    parser.add_argument("--resume", action="store_true", help="skip what the record has")
    about = "run this many scripts at once, each on one thread (default: one, on all the cores)"
    parser.add_argument("--jobs", type=int, help=about)
    parser.add_argument("--limit", type=float, default=300, help="seconds for each script (300)")
    parser.add_argument("--folder", type=Path, default=FOLDER, help=f"the gallery ({FOLDER})")
    about = "the file that keeps the results (build/gallery.json)"
    parser.add_argument("--record", type=Path, default=Path("build/gallery.json"), help=about)
    return parser.parse_args()


def main():
    options = parse_options()
    scripts, record = offline_scripts(options.folder), Record(options.record)
    if not scripts:
        sys.exit(f"{options.folder} has no scripts. Install python-sklearn-doc, or pass --folder.")
    names = [name for name in scripts if any(word in name for word in options.words)]
    if options.failed:
        names = [name for name in names if record.outcome(name, "fastml") not in ("passed", None)]
    if not names:
        sys.exit("No offline script matches.")
    with ThreadPoolExecutor(options.jobs or 1) as pool:
        list(pool.map(lambda name: run_each_way(name, scripts[name], record, options), names))
    return summarise(names, record)


if __name__ == "__main__":
    sys.exit(main())
