"""A pytest plugin that runs the peers' own tests, where they are installed, on fastml's classes.

A test counts only if it used one of ours and is not in `excluded.txt`. The run passes if just
those of `failing.txt` fail, which `--record` rewrites. Options that `main` does not know go to
pytest.
"""

import argparse
import functools
import importlib
import importlib.util
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.drop_in.suites import SUITES

FAILING = Path(__file__).with_name("failing.txt")
LINES = Path(__file__).with_name("excluded.txt").read_text("utf-8").splitlines()
EXCLUDED = [line.strip() for line in LINES if line.strip() and not line.startswith("#")]

options = argparse.Namespace()
uses = Counter()
outcomes = defaultdict(Counter)
failed, finished = set(), set()


def counted(function, suite):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        uses[suite.tests] += 1
        return function(*args, **kwargs)

    return wrapper


def pytest_configure(config):
    # The peers' modules read each other's private names, so all are imported before any changes.
    modules = [list(map(importlib.import_module, (suite.theirs, suite.ours))) for suite in SUITES]
    for suite, (theirs, ours) in zip(SUITES, modules, strict=True):
        for name in suite.names:
            thing = getattr(ours, name)
            if isinstance(thing, type):
                thing.__init__ = counted(thing.__init__, suite)
            setattr(theirs, name, thing if isinstance(thing, type) else counted(thing, suite))


def is_excluded(item):
    return any(
        name in EXCLUDED for name in (item.originalname, f"{item.path.name}::{item.originalname}")
    )


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if is_excluded(item) == options.excluded]


def pytest_runtest_setup():
    uses.clear()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    (suite,) = (suite.tests for suite in SUITES if item.module.__name__ in suite.tests)
    if report.failed or (report.when == "call" and uses[suite]):
        outcomes[suite][report.outcome] += 1
        finished.add(name := f"{item.module.__name__}::{item.name}")
        if report.failed:
            failed.add(name)
    return report


def chosen():
    return [s for s in SUITES if any(word in name for word in options.only for name in s.tests)]


def pass_rate(suite):
    counts = outcomes[suite.tests]
    return counts["passed"] / max(1, counts["passed"] + counts["failed"])


def pytest_terminal_summary(terminalreporter):
    for suite in chosen():
        counts = dict(outcomes[suite.tests])
        terminalreporter.line(f"{suite.tests[0]}: {counts}, {pass_rate(suite):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    about = "run the suites with one of these words in a module's name"
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help=about)
    parser.add_argument("--excluded", action="store_true", help="run the excluded tests instead")
    parser.add_argument("--record", action="store_true", help="take the failures as expected")
    _, others = parser.parse_known_args(namespace=options)
    if not chosen():
        parser.error(f"no suite matches {options.only}")
    files = [importlib.util.find_spec(name).origin for suite in chosen() for name in suite.tests]
    plain = ["-c", os.devnull, "-p", "no:cacheprovider", "-q", "--tb=no", "--disable-warnings"]
    status = pytest.main([*plain, *others, *files], [sys.modules[__name__]])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return 1
    expected = set(FAILING.read_text("utf-8").splitlines())
    if options.record:
        FAILING.write_text("".join(f"{n}\n" for n in sorted(expected - finished | failed)), "utf-8")
        return 0
    changes = [f"Fails, and is not listed: {name}" for name in sorted(failed - expected)]
    changes += [f"Is listed, and passes: {name}" for name in sorted(expected & finished - failed)]
    print(*changes, sep="\n")
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main())
