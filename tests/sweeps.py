"""Sweeps are tests of many cases. `make test` runs a sample, and `make test-sweeps` the rest."""

import zlib
from collections import defaultdict

import pytest

# `make test` runs one case in so many, but no fewer cases of a test than the second number.
SAMPLING_INTERVAL, MIN_SAMPLED = 6, 6


def mark_unsampled(items):
    """Mark the cases that are left out. A hash of their names chooses, so every run is the same."""
    cases_of_test = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep") and not item.get_closest_marker("full"):
            cases_of_test[item.path, item.originalname].append(item)
    for cases in cases_of_test.values():
        cases.sort(key=lambda case: zlib.crc32(case.name.encode()))
        for case in cases[max(MIN_SAMPLED, len(cases) // SAMPLING_INTERVAL) :]:
            case.add_marker(pytest.mark.unsampled)
