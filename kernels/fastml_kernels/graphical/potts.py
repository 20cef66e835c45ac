"""The hidden Potts model of an image: a Markov random field with a label for each pixel.

    energy = −Σ ln p(pixel | its label) + β · (the number of neighbouring pairs whose labels differ)

A *sweep* updates every pixel once, given its neighbours: to its best label in iterated conditional
modes (ICM; Besag, 1986), or to a random one in Gibbs sampling.

The image is divided into bands of rows. No two even bands touch, and no two odd ones, so threads
sweep all the even bands and then all the odd ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.graphical.categorical import sample_from_logits
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import spans, thread_count

# The (row, column) offsets of a pixel's neighbours: the four at its sides, and then the diagonals.
NEIGHBOURS = frozen(
    [(0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)], np.int64
)
# The values in a band's pixels, or in their log-likelihoods. Fewer stay in cache, and more spend
# less time in Python.
BAND_VALUES = 2**17
# Unused values after each thread's small workspace, so that no two are in the same cache line.
WORKSPACE_PADDING = 16


class PottsPrior(NamedTuple):
    """The prior on the labels."""

    beta: float  # the energy of a pair of neighbours whose labels differ
    connectivity: int  # a pixel's neighbours: 4 or 8


@inline
def _icm_label(logits: Floats, current: np.int32) -> np.int32:
    """Return the label with the highest logit. In a tie, the current label stays."""
    best = current
    max_logit = logits[current]
    for label in range(len(logits)):
        if logits[label] > max_logit:
            best = np.int32(label)
            max_logit = logits[label]
    return best


@inline
def _gibbs_label(logits: Floats, temperature: float, u: float) -> int:
    """Return a label drawn from softmax(logits / temperature). `logits` is overwritten."""
    max_logit = logits[0]
    for label in range(len(logits)):
        max_logit = max(max_logit, logits[label])
    for label in range(len(logits)):
        logits[label] = (logits[label] - max_logit) / temperature
    return sample_from_logits(logits, u)


@kernel
def _sweep_band(
    padded_labels: Ints,
    first_row: int,
    end_row: int,
    log_likelihood: Floats,
    neighbour_offsets: Ints,
    beta: float,
    temperature: float,
    seed: int,
    workspace: Floats,
) -> tuple[float, int]:
    """Update the labels of a band of rows in place: by ICM at temperature 0, else by sampling.

    logit(label) = ln p(pixel | label) + β · (the number of neighbours that have the label)

    `padded_labels` is (height + 2, width + 2), with a border of the value n_labels, which matches
    no label. `log_likelihood` is (n_labels, the band's pixels). Return the band's log-likelihood
    under its new labels, and how many of them changed.
    """
    labels = padded_labels.reshape(-1)
    row_stride = padded_labels.shape[1]
    n_labels = len(log_likelihood)
    logits = workspace[:n_labels]
    total = 0.0
    n_changed = 0
    pixel = 0
    for row in range(first_row + 1, end_row + 1):
        for site in range(row * row_stride + 1, (row + 1) * row_stride - 1):
            old_label = labels[np.uint64(site)]
            for label in range(n_labels):
                n_agreeing = 0
                for offset in neighbour_offsets:
                    if labels[np.uint64(site + offset)] == label:
                        n_agreeing += 1
                logits[label] = log_likelihood[label, np.uint64(pixel)] + beta * n_agreeing
            if temperature > 0:
                new_label = _gibbs_label(logits, temperature, uniform(seed, site))
            else:
                new_label = int(_icm_label(logits, old_label))
            labels[np.uint64(site)] = new_label
            total += log_likelihood[new_label, pixel]
            if new_label != old_label:
                n_changed += 1
            pixel += 1
    return total, n_changed


class LabelField:
    """The current labels of a (height, width, n_channels) image. They all start at 0."""

    def __init__(self, image: Floats, n_labels: int, prior: PottsPrior, n_jobs: int | None) -> None:
        height, width, n_channels = image.shape
        self._image = image
        self._prior = prior
        self._padded_labels = np.full((height + 2, width + 2), n_labels, np.int32)
        self.labels = self._padded_labels[1:-1, 1:-1]
        self.labels[:] = 0
        self.bands = spans(height, BAND_VALUES / max(n_labels, n_channels) / width)
        self._neighbour_offsets = frozen(NEIGHBOURS[: prior.connectivity] @ (width + 2, 1))
        self._n_threads = thread_count(n_jobs, 100 * n_labels * height * width)

    def _pixels(self, band: slice) -> Floats:
        return frozen(self._image[band], float).reshape(-1, self._image.shape[2])

    def sweep(
        self,
        log_likelihood_of: Callable[[Floats], Floats],
        temperature: float = 0,
        seed: int = 0,
        use_prior: bool = True,
    ) -> tuple[float, int]:
        """Update every label once. Return the new energy, and the number of labels that changed.

        `log_likelihood_of` takes (n_pixels, n_channels), and returns (n_labels, n_pixels or more).
        Without `use_prior`, β is 0, so each pixel is labelled independently of its neighbours.
        """
        beta = self._prior.beta if use_prior else 0.0

        def sweep_band(band: slice) -> tuple[float, int]:
            log_likelihood = frozen(log_likelihood_of(self._pixels(band)))
            return _sweep_band(
                self._padded_labels,
                band.start,
                band.stop,
                log_likelihood,
                self._neighbour_offsets,
                beta,
                float(temperature),
                seed,
                np.empty(len(log_likelihood) + WORKSPACE_PADDING),
            )

        total, n_changed = ordered_total(sweep_band, self.bands[::2], self._n_threads)
        if odd_bands := self.bands[1::2]:
            odd_total, odd_changed = ordered_total(sweep_band, odd_bands, self._n_threads)
            total += odd_total
            n_changed += odd_changed
        return beta * self._n_disagreeing_pairs() - total, n_changed

    def _n_disagreeing_pairs(self) -> int:
        labels = self.labels
        shifted = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
        if self._prior.connectivity == 8:
            shifted += [(labels[1:, 1:], labels[:-1, :-1]), (labels[1:, :-1], labels[:-1, 1:])]
        return sum(int(np.count_nonzero(first != second)) for first, second in shifted)

    def sum_over_bands(self, function: Callable[[Floats, Ints], Any]) -> Any:
        """Return the sum of `function(pixels, their labels)` over the bands, in order."""

        def band_sums(band: slice) -> Any:
            return function(self._pixels(band), self.labels[band].ravel())

        return ordered_total(band_sums, self.bands, self._n_threads)
