"""Linear discriminants where the rows are too few to show the spread in every direction.

Some directions then part the classes' means and show next to no spread, by chance. The textbook's
rule is sure of them, and wrong. So the covariance S of the standardised columns is shrunk to
(1 − λ)·S + λ·I (Friedman, 1989), and the outputs are multiplied by a confidence of at most 1. Both
are chosen by the log loss of rows that are left out one at a time, which Sherman and Morrison's
formula gives without a second fit. Call it inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.linear.calibration import calibrate
from fastml_kernels.projection.discriminant import (
    LEAST_SPREAD,
    Classes,
    Spectrum,
    column_spreads,
    is_still,
    spectrum,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt

# With so many more rows than classes for each column, a lack of spread is no chance.
ROWS_PER_COLUMN = 10
# With fewer than so many for each dimension, a covariance is nearly singular by chance: its inverse
# is on average over three times too large. Below the second number of dimensions, that is let be.
NEARLY_SQUARE, FEWEST_DIMENSIONS = 1.5, 10
# A column that varies in no class is believed if so many rows differ from its commonest value.
FEWEST_WITNESSES = 4
# The values of λ that are tried, falling, and the one for classes that have no row to spare.
SHRINKAGES = 1 / (1 + np.geomspace(0.01, 1e6, 17))
UNTESTED_SHRINKAGE = 0.5
# About so many outputs are tested, and at least one row of each class.
TESTED_OUTPUTS = 2**16


class Rule(NamedTuple):
    """The output of class c is ln prior − ½·confidence·(|(x − mean_c)·white|² − noise[c]).

    The `noise` is what the error of a class's mean adds to that squared distance.
    """

    white: Floats
    confidence: float
    noise: Floats


class _Trial(NamedTuple):
    shrinkage: float
    confidence: float
    noise: float  # in one row's squared distance from its class's true mean
    losses: Floats  # of the rows that were left out


class _LeftOut:
    """Rows that are left out, each with its copies, in a spectrum's coordinates."""

    def __init__(
        self, deviations: Floats, means: Floats, codes: Ints, rows: Ints, copies: Ints
    ) -> None:
        """`rows` are the distinct ones, and each occurs `copies` times."""
        self._n_rows, counts = len(codes), np.bincount(codes)
        self.mean_variances = np.bincount(codes[rows], copies**2) / counts**2
        can_be_spared = copies < counts[codes[rows]]
        rows, copies = rows[can_be_spared], copies[can_be_spared]
        count = max(TESTED_OUTPUTS // len(counts), len(counts))
        order = np.argsort(rows)  # the same in any units
        chosen = order[stream(0).permutation(len(rows))[:count]]
        self.codes, self._copies = codes[rows[chosen]], copies[chosen]
        self._deviations, self._means = deviations[rows[chosen]], means
        # Without a row, its class's mean recedes from it by this factor.
        self._recession = counts[self.codes] / (counts[self.codes] - self._copies)
        lost = (self._copies / counts[self.codes]) ** 2
        self._own_variances = (self.mean_variances[self.codes] - lost) * self._recession**2

    def distances(self, spreads: Floats, shrinkage: float) -> tuple[Floats, float]:
        """Return the squared distances to the classes, less their noise, and one row's noise."""
        inverse = 1 / ((1 - shrinkage) * spreads**2 + shrinkage)
        deviations, means, own = self._deviations, self._means, (range(len(self.codes)), self.codes)
        lengths, products = deviations**2 @ inverse, deviations * inverse @ means.T
        gram = means * inverse @ means.T
        apart = gram.diagonal()[self.codes, None] - 2 * gram[self.codes] + gram.diagonal()
        # With e a row's deviation and u its difference from a mean, these are e·A·u and u·A·u.
        along = lengths[:, None] + products[own][:, None] - products
        squares = 2 * along - lengths[:, None] + apart
        along[own], squares[own] = lengths * self._recession, lengths * self._recession**2
        downdate = (1 - shrinkage) * self._copies * self._recession / self._n_rows
        squares += along**2 * (downdate / np.maximum(1 - downdate * lengths, 1e-15))[:, None]
        noise = float(np.median(squares[own] / (1 + self._own_variances)))
        variances = np.tile(self.mean_variances, (len(squares), 1))
        variances[own] = self._own_variances
        return squares - noise * variances, noise


def _best_trial(left_out: _LeftOut, spreads: Floats, log_priors: Floats) -> _Trial:
    """Return the trial of most shrinkage among those within a standard error of the best."""
    if not len(left_out.codes):
        return _Trial(UNTESTED_SHRINKAGE, 1.0, 0.0, np.zeros(0))
    trials = []
    for shrinkage in SHRINKAGES:
        check_interrupt()
        distances, noise = left_out.distances(spreads, shrinkage)
        confidence, losses = calibrate(-distances / 2, left_out.codes, log_priors)
        trials.append(_Trial(shrinkage, confidence, noise, losses))
    excesses = np.array([trial.losses for trial in trials])
    excesses -= excesses[excesses.sum(axis=1).argmin()]
    errors = excesses.std(axis=1) / len(left_out.codes) ** 0.5
    return trials[np.argmax(excesses.mean(axis=1) <= errors)]


def _is_telling(classes: Classes, spreads: Floats, between: Floats) -> Floats:
    """Return the mask of the columns that vary in no class, and part enough rows to be believed."""
    is_telling = is_still(spreads, between) & between.any(axis=0)
    fewest = min(FEWEST_WITNESSES, classes.counts.sum() // 2)
    for j in np.flatnonzero(is_telling):
        values = np.round(between[:, j] / abs(between[:, j]).max() / LEAST_SPREAD)
        totals = np.bincount(np.unique(values, return_inverse=True)[1], classes.counts)
        is_telling[j] = totals.sum() - totals.max() >= fewest
    return is_telling


def shrunk_rule(
    classes: Classes, between: Floats, found: Spectrum, spreads: Floats, least: float
) -> Rule | None:
    """Return the rule, or None if the textbook's serves.

    `found` is the spectrum of all the columns, `spreads` their own, and `least` the spread that
    counts as none. Columns that give the class away keep their place ahead of all else.
    """
    (n_rows, d), k, least = classes.rows.source.shape, len(between), max(least, LEAST_SPREAD)
    if n_rows - k >= ROWS_PER_COLUMN * d:
        return None
    is_telling = _is_telling(classes, spreads, between)
    others = np.where(is_telling, 0, between)
    # Copies of a row have equal keys, and tell no more than one does.
    mixture = stream(0).normal(size=d) / np.where(is_still(spreads, between), np.inf, spreads)
    keys = np.column_stack([classes.codes, classes.projected(mixture)])
    _, distinct, copies = np.unique(keys, axis=0, return_index=True, return_counts=True)
    is_seen = found.spreads >= least
    rank, n_spare = is_seen.sum(), len(distinct) - k
    is_nearly_square = rank >= FEWEST_DIMENSIONS and n_spare < NEARLY_SQUARE * rank
    if not is_nearly_square and (abs(others @ found.directions[:, ~is_seen]) <= least).all():
        return None
    require_memory(40 * n_rows * d, f"Shrinking the covariance of {d:,} columns")
    deviations = classes.deviations()
    # The spectrum must be of these very rows, with no column that stands out for its stillness.
    if is_still(spreads, between)[between.any(axis=0)].any() or not np.allclose(
        column_spreads(deviations, True) / n_rows**0.5, spreads, atol=0
    ):
        deviations[:, is_telling] = 0
        found = spectrum(deviations / n_rows**0.5, others, True, still_unit=1)
    places, means = deviations @ found.directions, others @ found.directions
    left_out = _LeftOut(places, means, classes.codes, distinct, copies)
    log_priors = np.log(classes.counts / n_rows)
    shrinkage, confidence, noise, _ = _best_trial(left_out, found.spreads, log_priors)
    white = found.directions / np.sqrt((1 - shrinkage) * found.spreads**2 + shrinkage)
    if is_telling.any():
        white[is_telling] = 0
        reaches = abs(between[:, is_telling]).max(axis=0)
        telling = np.zeros((d, min(k, len(reaches))))
        lines = linalg.svd(between[:, is_telling] / reaches, full_matrices=False)[2]
        telling[is_telling] = lines.T / (reaches[:, None] * least * confidence**0.5)
        white = np.hstack([white, telling])
    return Rule(white, confidence, noise * left_out.mean_variances)
