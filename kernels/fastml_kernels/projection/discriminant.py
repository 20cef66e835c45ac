"""Fisher's discriminants: the directions of most scatter between classes for that within them.

Call it inside `single_threaded_blas`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CHUNK_VALUES, CentredRows, shifted_chunks
from fastml_kernels.data.rows import Block
from fastml_kernels.projection.principal import signed
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory

# The least spread within classes that a Gram matrix can tell from none, in standardised columns.
LEAST_SPREAD = 1e-7
# The unit of a column that varies in no class, as a share of its reach. This puts it ahead of
# mixtures of columns that do not vary either.
STILL = 0.01


class Classes:
    """Labelled rows. `means` are about the rows' origin."""

    def __init__(self, rows: CentredRows, codes: Ints) -> None:
        self.rows, self.codes, self.counts = rows, codes, np.bincount(codes)
        self._n_rows = max(len(rows.origin) // 2, CHUNK_VALUES // len(rows.origin))
        self.means = np.zeros((len(self.counts), len(rows.origin)))

        def sums(block: Block) -> Floats:
            total = np.zeros(self.means.shape)
            for own, away in self._deviations(block):
                parts = np.ones(len(own)), own, np.arange(len(own) + 1)
                total += sparse.csc_array(parts, (len(total), len(own))) @ away
            return total

        rows.check_finite()
        self.means = rows.source.total(sums, 16 * rows.source.size) / self.counts[:, None]

    def _deviations(self, block: Block) -> Iterator[tuple[Ints, Floats]]:
        for cut, rows in shifted_chunks(block, self.rows.origin, self._n_rows):
            own = self.codes[block.cut][cut]
            away = self.means[own]
            yield own, np.subtract(rows, away, away)

    def covariance(self, shares: Floats) -> Floats:
        """Return the classes' covariances, added up in these shares."""
        source, roots = self.rows.source, np.sqrt(shares / self.counts)[:, None]
        require_memory(80 * source.shape[1] ** 2, f"A covariance of {source.shape[1]:,} columns")

        def of_block(block: Block) -> Floats:
            self.rows.advance(len(block.weights))
            total = np.zeros((source.shape[1],) * 2)
            for own, away in self._deviations(block):
                away *= roots[own]
                total += away.T @ away
            return total

        return source.total(of_block, source.size * source.shape[1])

    def projected(self, direction: Floats) -> Floats:
        """Return each row's deviation along a direction. Equal rows give equal bits."""

        def of_block(block: Block) -> list[Floats]:
            return [(away * direction).sum(axis=1) for _, away in self._deviations(block)]

        return np.concatenate(self.rows.source.total(of_block, 16 * self.rows.source.size))

    def deviations(self, label: int | None = None) -> Floats:
        """Return a copy of the rows of one class, or of all, less their class's mean."""
        chosen = np.flatnonzero((self.codes == label) | (label is None))
        return self.rows.source.take(chosen) - self.rows.origin - self.means[self.codes[chosen]]


def shrunk(covariance: Floats, share: float) -> Floats:
    """Return a covariance, moved by this share towards a sphere of the same trace."""
    return (1 - share) * covariance + share * covariance.diagonal().mean() * np.eye(len(covariance))


def ledoit_wolf(deviations: Floats) -> Floats:
    """Return a covariance, shrunk in standardised columns as far as Ledoit and Wolf (2004) say."""
    n_rows, scales = len(deviations), deviations.std(axis=0)
    Z = deviations / np.where(scales > 0, scales, 1)
    S = Z.T @ Z / n_rows
    distance = np.square(S - shrunk(S, 1)).sum()
    error = (np.square(np.square(Z).sum(axis=1)).mean() - np.square(S).sum()) / n_rows
    return shrunk(S, np.clip(error / distance, 0, 1) if distance else 0) * np.outer(scales, scales)


class Spectrum(NamedTuple):
    """Directions that span all that counts, and the spread within classes along each.

    They are the columns of `directions`, and are orthonormal in standardised columns.
    """

    directions: Floats
    spreads: Floats

    def whitening(self, least: float) -> Floats:
        """Return the directions, scaled to a spread of 1. A spread is at least `least`.

        A direction that has none, yet parts the means, is then the best of all.
        """
        return self.directions / np.maximum(self.spreads, max(least, LEAST_SPREAD))


def column_spreads(within: Floats, is_root: bool) -> Floats:
    """Return each column's standard deviation within classes."""
    return np.linalg.norm(within, axis=0) if is_root else np.sqrt(within.diagonal())


def is_still(spreads: Floats, between: Floats) -> Floats:
    """Return the mask of the columns that vary in no class."""
    return spreads <= LEAST_SPREAD**2 * abs(between).max(axis=0)


def spectrum(within: Floats, between: Floats, is_root: bool, still_unit: float = STILL) -> Spectrum:
    """`within` is a covariance or, if `is_root`, lines whose Gram matrix is one.

    `between` is the classes' means about their centre.
    """
    spreads, reaches = column_spreads(within, is_root), abs(between).max(axis=0)
    scales = np.where(
        is_still(spreads, between), np.where(reaches > 0, reaches * still_unit, 1), spreads
    )
    if is_root:
        _, roots, lines = np.linalg.svd(within / scales, full_matrices=False)
        rest = between / scales - between / scales @ lines.T @ lines
        _, sizes, others = np.linalg.svd(rest, full_matrices=False)
        vectors = np.vstack([lines, others[sizes > LEAST_SPREAD]]).T
        roots = np.pad(roots, (0, vectors.shape[1] - len(roots)))
    else:
        values, vectors = np.linalg.eigh(within / scales / scales[:, None])
        roots = np.sqrt(values.clip(0))
    return Spectrum(vectors / scales[:, None], roots)


def discriminants(white: Floats, between: Floats, priors: Floats) -> tuple[Floats, Floats]:
    """Return the directions as columns, best first, and each one's ratio of the two scatters."""
    _, roots, lines = np.linalg.svd(np.sqrt(priors)[:, None] * between @ white, full_matrices=False)
    count = min(len(priors) - 1, len(white))
    return signed(lines[:count] @ white.T).T, roots[:count] ** 2
