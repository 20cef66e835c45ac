"""The Potts model of an image's hidden labels.

    energy = −Σ ln p(pixel | its label) + β · (pairs of neighbours whose labels differ)

The image is cut into bands of rows. Even bands do not touch each other, nor odd ones, so a sweep is
two rounds on threads.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import ordered_total
from fastml_kernels.graphical.gibbs import draw_state
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.passes import PIECE_VALUES, one_hot
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import spans, thread_count

# (down, right). The first four are the sides.
NEIGHBOURS = frozen(
    [(0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)], np.int64
)


class Prior(NamedTuple):
    """What a pair of unlike neighbours costs, and whether a pixel has 4 neighbours or 8."""

    beta: float
    connectivity: int


@kernel
def _sweep(
    framed: Ints,
    top: int,
    bottom: int,
    table: Floats,
    offsets: Ints,
    beta: float,
    temperature: float,
    seed: int,
    room: Floats,
) -> tuple[float, int]:
    """Give each pixel of a band its best label at no temperature, or else draw one.

    `framed` has a border of the label k. Return the pixels' log-likelihood, and how many changed.
    """
    labels, stride, k = framed.reshape(-1), framed.shape[1], len(table)
    total, n_changed, pixel, logs = 0.0, 0, 0, room[: len(table)]
    for row in range(top + 1, bottom + 1):
        for place in range(row * stride + 1, (row + 1) * stride - 1):
            old = best = labels[np.uint64(place)]
            for s in range(k):
                n_alike = 0
                for offset in offsets:
                    n_alike += labels[np.uint64(place + offset)] == s
                logs[s] = table[s, np.uint64(pixel)] + beta * n_alike
            if temperature > 0:
                peak = logs[best]
                for s in range(k):
                    peak = max(peak, logs[s])
                for s in range(k):
                    logs[s] = (logs[s] - peak) / temperature
                best = draw_state(logs, uniform(seed, place))
            else:
                peak = logs[best]
                for s in range(k):
                    best, peak = (np.int32(s), logs[s]) if logs[s] > peak else (best, peak)
            labels[np.uint64(place)] = best
            total = total + table[best, pixel]
            n_changed = n_changed + (best != old)
            pixel = pixel + 1
    return total, n_changed


class Labelling:
    """The labels of an image of (rows, columns, channels), which sweeps improve."""

    def __init__(self, image: Floats, k: int, prior: Prior, n_jobs: int | None) -> None:
        (height, width, n_channels), self._image, self._prior = image.shape, image, prior
        self._framed = np.full((height + 2, width + 2), k, np.int32)
        self.labels = self._framed[1:-1, 1:-1]
        self.labels[:] = 0
        self._bands = spans(height, PIECE_VALUES / max(k, n_channels) / width)
        self._offsets = frozen(NEIGHBOURS[: prior.connectivity] @ (width + 2, 1))
        self._n_threads, self._scratch = thread_count(n_jobs, 100 * k * height * width), Scratch()

    def _pixels(self, band: slice) -> Floats:
        return frozen(self._image[band], float).reshape(-1, self._image.shape[2])

    def sweep(
        self, gaussians: Gaussians, temperature: float = 0, seed: int = 0, is_alone: bool = False
    ) -> tuple[float, int]:
        """Return the energy after a sweep, and the labels that changed. Alone, β is ignored."""
        beta = 0.0 if is_alone else self._prior.beta

        def of_band(band: slice) -> tuple[float, int]:
            table = frozen(gaussians.weigh(self._pixels(band), self._scratch))
            settings = self._offsets, beta, float(temperature), seed, np.empty(len(table) + 16)
            return _sweep(self._framed, band.start, band.stop, table, *settings)

        halves = [bands for bands in (self._bands[::2], self._bands[1::2]) if bands]
        total, n_changed = ordered_total(
            lambda half: ordered_total(of_band, half, self._n_threads), halves, 1
        )
        return beta * self._n_unlike() - total, n_changed

    def _n_unlike(self) -> int:
        a = self.labels
        pairs = (
            (a[1:], a[:-1]),
            (a[:, 1:], a[:, :-1]),
            (a[1:, 1:], a[:-1, :-1]),
            (a[1:, :-1], a[:-1, 1:]),
        )
        return sum(int(np.count_nonzero(p != q)) for p, q in pairs[: self._prior.connectivity // 2])

    def tally(self, gaussians: Gaussians) -> tuple[None, Any]:
        """Return the sums of each label's pixels, as `Gaussians.measure` asks for them."""

        def of_band(band: slice) -> Any:
            shares = one_hot(self.labels[band].ravel(), gaussians.n_components)
            sums = gaussians.new_sums()
            gaussians.absorb(self._pixels(band), shares, sums, self._scratch)
            return sums

        return None, ordered_total(of_band, self._bands, self._n_threads)
