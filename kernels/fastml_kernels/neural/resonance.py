"""Fuzzy ART (Carpenter, Grossberg and Rosen, 1991), with the classes across the lanes.

A row x is coded as I = [x, 1 − x], and ∧ is the minimum. Class w *resonates* if |I ∧ w| ≥ ρ·|I|.
The textbook tries classes by falling |I ∧ w| / (α + |w|): the first to resonate is the best of
those that do, which one pass finds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    bits,
    lane_max,
    load,
    lowest_bit,
    minimum,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)

STRIP = STRIP_BYTES // 8
# A match that falls short by a smaller share is rounding.
ROUNDING = 1e-12


class Vigilance(NamedTuple):
    """ρ, α, and the rate β. At a rate of zero, nothing is learned."""

    least: float
    choice: float
    rate: float


@inline
def _winner(x: Floats, strips: Floats, n_classes: int, how: Vigilance) -> int:
    """Return the best class that resonates, the first of equals, or −1."""
    width, d, best, record = strip_lanes(strips), len(x), -1, -1.0
    for s in range((n_classes + width - 1) // width):
        lows, highs = zeros(strips, width), zeros(strips, width)
        for j in range(d):
            lows += minimum(load(strips, (s, j, 0), width), x[j])
            highs += minimum(load(strips, (s, d + j, 0), width), 1 - x[j])
        match = lows + highs
        choice = match / (load(strips, (s, 2 * d, 0), width) + how.choice)
        choice = where(match >= how.least * d * (1 - ROUNDING), choice, -1)
        if lane_max(choice) > record:
            record = lane_max(choice)
            best = s * width + lowest_bit(bits(choice == record))
    return best


@kernel
def _present(
    X: Floats, strips: Floats, n_classes: int, how: Vigilance, labels: Ints
) -> tuple[int, int]:
    """Label rows and learn from them, until one needs more room. Return the rows and classes."""
    width, d = strip_lanes(strips), X.shape[1]
    for i in range(len(X)):
        labels[i] = best = _winner(X[i], strips, n_classes, how)
        if how.rate == 0:
            continue
        is_new = best < 0
        if is_new:
            if n_classes == len(strips) * width:
                return i, n_classes
            labels[i] = best = n_classes
            n_classes += 1
        w, size = strips[best // width, :, best % width], 0.0
        for j in range(2 * d):
            code = X[i, j] if j < d else 1 - X[i, j - d]
            if is_new or code < w[j]:
                w[j] = code if is_new else code + (1 - how.rate) * (w[j] - code)
            size += w[j]
        w[2 * d] = size
    return len(X), n_classes


def _strips(templates: Floats, n_spare: int) -> Floats:
    """Return the classes as (strips, codes and then |w|, lanes). Spare lanes never resonate."""
    n = len(templates)
    shape = -(-(n + n_spare) // STRIP), STRIP, templates.shape[1] + 1
    n_bytes = 24 * np.prod(shape, dtype=float)
    require_memory(n_bytes, f"Growing past {n:,} classes", "Lower the vigilance.")
    table = np.full((shape[0] * STRIP, shape[2]), -1.0)
    table[:n] = np.column_stack([templates, templates.cumsum(axis=1)[:, -1]])
    return table.reshape(shape).mT.copy()


def _templates(strips: Floats, n: int) -> Floats:
    return strips.mT.reshape(-1, strips.shape[1])[:n, :-1].copy()


def _rows_at_once(strips: Floats) -> int:
    return 1 + int(min(WORK_PER_CALL / (1 + strips.size), CACHED_VALUES / strips.shape[1]))


def learn_pass(X: Floats, templates: Floats, how: Vigilance) -> Floats:
    """Return the classes' templates after they have met each row, in order."""
    n, strips, done = len(templates), _strips(templates, STRIP), 0
    while done < len(X):
        check_interrupt()
        rows = frozen(X[done : done + _rows_at_once(strips)], float)
        count, n = _present(rows, strips, n, how, np.empty(len(rows), int))
        done += count
        if count < len(rows):
            strips = _strips(_templates(strips, n), n)
    return _templates(strips, n)


def passes(
    X: Floats, templates: Floats, how: Vigilance, tol: float
) -> Iterator[tuple[Floats, bool]]:
    """Yield the templates after each pass, until one adds none and moves none by over `tol`."""
    is_stable = False
    while not is_stable:
        old, templates = templates, learn_pass(X, templates, how)
        is_stable = len(old) == len(templates) and abs(old - templates).max() <= tol
        yield templates, is_stable


def recognise(X: Floats, templates: Floats, how: Vigilance, n_jobs: int | None) -> Ints:
    """Return each row's class, or −1."""
    strips, labels, how = _strips(templates, 0), np.empty(len(X), int), how._replace(rate=0.0)
    parallel_map(
        lambda cut: _present(frozen(X[cut], float), strips, len(templates), how, labels[cut]),
        spans(len(X), _rows_at_once(strips)),
        thread_count(n_jobs, len(X) * strips.size),
    )
    return labels
