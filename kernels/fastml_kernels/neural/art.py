"""Fuzzy adaptive resonance theory, or fuzzy ART (Carpenter, Grossberg and Rosen, 1991).

A sample x is complement coded as I = [x, 1 − x], and ∧ is the elementwise minimum. The category
with the template w *resonates* if it passes the vigilance test, |I ∧ w| ≥ ρ·|I|. The textbook tries
the categories by falling choice function, |I ∧ w| / (α + |w|). The first to resonate is the best of
those that do, which one pass finds.

The categories lie across the SIMD lanes, in `strips` of shape (n_strips, 2·n_features + 1, lanes).
A category's template is followed by its norm |w|.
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
# A match that falls short of the vigilance by a smaller fraction is rounding error.
ROUNDING = 1e-12
NO_CATEGORY = -1


class ArtSettings(NamedTuple):
    """The parameters ρ, α and β. At a learning rate of zero, no category is changed or added."""

    vigilance: float
    choice: float
    learning_rate: float


@inline
def _resonating_category(
    x: Floats, strips: Floats, n_categories: int, settings: ArtSettings
) -> int:
    """Return the best category that resonates, the first of equals, or `NO_CATEGORY`."""
    width, n_features = strip_lanes(strips), len(x)
    best, best_choice = NO_CATEGORY, -1.0
    for s in range((n_categories + width - 1) // width):
        direct, complement = zeros(strips, width), zeros(strips, width)
        for j in range(n_features):
            direct += minimum(load(strips, (s, j, 0), width), x[j])
            complement += minimum(load(strips, (s, n_features + j, 0), width), 1 - x[j])
        match = direct + complement
        choice = match / (load(strips, (s, 2 * n_features, 0), width) + settings.choice)
        choice = where(match >= settings.vigilance * n_features * (1 - ROUNDING), choice, -1)
        if lane_max(choice) > best_choice:
            best_choice = lane_max(choice)
            best = s * width + lowest_bit(bits(choice == best_choice))
    return best


@kernel
def fuzzy_art(
    X: Floats, strips: Floats, n_categories: int, settings: ArtSettings, labels: Ints
) -> tuple[int, int]:
    """Write each row's category to `labels`, and update its template: w ← β·(I ∧ w) + (1 − β)·w.

    A row that resonates with none starts a category, with w = I. This stops early if `strips` has
    no lane left for it. Return the number of rows done, and the number of categories.
    """
    width, n_features = strip_lanes(strips), X.shape[1]
    for i in range(len(X)):
        labels[i] = category = _resonating_category(X[i], strips, n_categories, settings)
        if settings.learning_rate == 0:
            continue
        is_new = category == NO_CATEGORY
        if is_new:
            if n_categories == len(strips) * width:
                return i, n_categories
            labels[i] = category = n_categories
            n_categories += 1
        w, norm = strips[category // width, :, category % width], 0.0
        for j in range(2 * n_features):
            code = X[i, j] if j < n_features else 1 - X[i, j - n_features]
            if is_new:
                w[j] = code
            elif code < w[j]:
                w[j] = code + (1 - settings.learning_rate) * (w[j] - code)
            norm += w[j]
        w[2 * n_features] = norm
    return len(X), n_categories


def _to_strips(templates: Floats, n_spare: int) -> Floats:
    """Return the templates as strips, with at least `n_spare` lanes that never resonate."""
    n_categories, n_columns = len(templates), templates.shape[1] + 1
    n_strips = -(-(n_categories + n_spare) // STRIP)
    n_bytes = 24.0 * n_strips * STRIP * n_columns
    require_memory(n_bytes, f"Growing past {n_categories:,} clusters", "Lower the vigilance.")
    padded = np.full((n_strips * STRIP, n_columns), -1.0)
    norms = templates.cumsum(axis=1)[:, -1]  # added in the kernel's order
    padded[:n_categories] = np.column_stack([templates, norms])
    return padded.reshape(n_strips, STRIP, n_columns).mT.copy()


def _to_templates(strips: Floats, n_categories: int) -> Floats:
    return strips.mT.reshape(-1, strips.shape[1])[:n_categories, :-1].copy()


def _rows_per_call(strips: Floats) -> int:
    return 1 + int(min(WORK_PER_CALL / (1 + strips.size), CACHED_VALUES / strips.shape[1]))


def train_epoch(X: Floats, templates: Floats, settings: ArtSettings) -> Floats:
    """Return the templates after one presentation of each row, in order."""
    n_categories, strips, start = len(templates), _to_strips(templates, STRIP), 0
    while start < len(X):
        check_interrupt()
        rows = frozen(X[start : start + _rows_per_call(strips)], float)
        labels = np.empty(len(rows), int)
        n_done, n_categories = fuzzy_art(rows, strips, n_categories, settings, labels)
        start += n_done
        if n_done < len(rows):
            strips = _to_strips(_to_templates(strips, n_categories), n_spare=n_categories)
    return _to_templates(strips, n_categories)


def train_until_stable(
    X: Floats, templates: Floats, settings: ArtSettings, tol: float
) -> Iterator[tuple[Floats, bool]]:
    """Yield the templates after each epoch, and whether it added none and moved none over `tol`."""
    is_stable = False
    while not is_stable:
        previous, templates = templates, train_epoch(X, templates, settings)
        is_stable = len(previous) == len(templates) and abs(previous - templates).max() <= tol
        yield templates, is_stable


def predict_categories(
    X: Floats, templates: Floats, settings: ArtSettings, n_jobs: int | None
) -> Ints:
    """Return each row's category, or `NO_CATEGORY`."""
    strips, labels = _to_strips(templates, n_spare=0), np.empty(len(X), int)
    settings = settings._replace(learning_rate=0.0)

    def predict_block(block: slice) -> None:
        fuzzy_art(frozen(X[block], float), strips, len(templates), settings, labels[block])

    n_threads = thread_count(n_jobs, len(X) * strips.size)
    parallel_map(predict_block, spans(len(X), _rows_per_call(strips)), n_threads)
    return labels
