"""The training rows of histogram boosting, when they lie in parts on other machines.

Each part keeps its own binned rows, gradients and raw predictions, and only sums travel. Where the
coordinator needs quantiles, the parts send *sketches*: a few weighted values that stand for many.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.distributed_tree import HistogramServer
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.partition import add_leaf_values
from fastml_kernels.boosting.validation import ValidationSet
from fastml_kernels.data import bin_edges
from fastml_kernels.data.binning import Bins, bin_rows
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.streams import stream

# The values in a part's sketch of residuals, and in that of its targets, which is sent only once.
# More give more exact quantiles, and more traffic.
SKETCH_SIZE, TARGET_SKETCH_SIZE = 2**9, 2**13
# The sample that bins are learned from is fetched. It has at most this many values, unless it
# would then have too few rows for good quantiles.
MAX_SAMPLED_VALUES, MIN_SAMPLED_ROWS, MIN_SAMPLED_ROWS_PER_BIN = 2**24, 20_000, 20

# From a part's y, weights and first row, the indices of its training and validation rows.
TrainValidationSplit = Callable[[Floats, Floats, int], tuple[Ints, Ints]]


def sketch(values: Floats, sample_weight: Floats, size: float = SKETCH_SIZE) -> list[Floats]:
    """Return at most `size` weighted values with the same mean, and nearly the same quantiles.

    Each is the mean of a run of the sorted values. The (2, size) array of values and weights comes
    in a list, so that summing over the parts collects their sketches.
    """
    distinct, inverse = np.unique(values, return_inverse=True)
    weights = np.bincount(inverse, sample_weight)
    if len(distinct) > size:
        weight_below = weights.cumsum() - weights
        runs = (weight_below * (size / weights.sum())).astype(int)
        runs = np.unique(runs, return_inverse=True)[1]
        run_weights = np.bincount(runs, weights)
        distinct = np.bincount(runs, distinct * weights) / run_weights
        weights = run_weights
    return [np.array([distinct, weights])]


def merge_sketches(sketches: list[Floats]) -> tuple[Floats, Floats]:
    """Return the values and the weights of all the parts' sketches."""
    values, weights = np.hstack(sketches)
    return values, weights


def sample_for_binning(
    X: DistributedArray, sample_weight: DistributedArray, max_bins: int
) -> tuple[Floats, Floats, bin_edges.Population | None]:
    """Fetch a sample of the rows. Return it, its weights, and the population if that is larger."""
    min_size = max(MIN_SAMPLED_ROWS, MIN_SAMPLED_ROWS_PER_BIN * max_bins)
    size = min(bin_edges.sample_size(max_bins), max(min_size, MAX_SAMPLED_VALUES // X.shape[1]))
    rows, weights = X.sample(size, stream(0), sample_weight)
    population = None
    if len(X) > size:
        population = bin_edges.Population(len(X), lambda function: X.each(function, sample_weight))
    return X[rows], weights, population


class TrainingPart:
    """The state of one part, which stays on its worker from one pass to the next."""

    def __init__(
        self, bins: Bins, X: Floats, samples: Samples, training_rows: Ints, validation_rows: Ints
    ) -> None:
        self.samples = samples.take(training_rows)
        self.validation = ValidationSet(X[validation_rows], samples.take(validation_rows))
        self.first_row = 0  # the number of training rows in the earlier parts
        self.server = HistogramServer(bins, bin_rows(bins, X, training_rows))
        self.gradient_pairs = np.empty((*self.samples.raw.shape, 2))
        self.leaf_of_row = np.empty(0, np.uint32)  # in the latest tree, by the server's numbers


class _PendingUpdate(NamedTuple):
    """What the latest tree adds to the raw predictions. It is sent with the next pass."""

    output: int
    shrunk_values: Floats  # by the servers' numbers of the nodes


class DistributedSamples:
    """The coordinator's handle on all the parts, and a summary of their training rows.

    A warm start gives `initial_raw`, a function of a part's X. Any other fit must then call
    `start_from_baseline`. The functions run on the workers, so they should refer to little.
    """

    def __init__(
        self,
        X: DistributedArray,
        y: DistributedArray,
        sample_weight: DistributedArray,
        bins: Bins,
        *,
        n_outputs: int,
        has_classes: bool,
        split: TrainValidationSplit,
        initial_raw: Callable[[Floats], Floats] | None,
    ) -> None:
        sketch_size = np.inf if has_classes else TARGET_SKETCH_SIZE  # classes must not be averaged

        def set_up(
            state: dict[str, Any], first_row: int, X: Floats, y: Floats, sample_weight: Floats
        ) -> tuple[Any, ...] | None:
            training_rows, validation_rows = split(y, sample_weight, first_row)
            if not len(training_rows):
                return None
            raw = np.zeros((n_outputs, len(y))) if initial_raw is None else initial_raw(X).T
            samples = Samples(y, sample_weight, raw)
            state["part"] = TrainingPart(bins, X, samples, training_rows, validation_rows)
            y = y[training_rows]
            sample_weight = sample_weight[training_rows]
            minima = (sample_weight.min(), y.min(where=y > 0, initial=np.inf))
            y_sketch = sketch(y, sample_weight, sketch_size)
            return [(first_row, len(y))], len(validation_rows), [minima], y_sketch

        self._passes = X.passes()
        self._pending: _PendingUpdate | None = None
        sizes, n_validation, minima, sketches = self._passes.total(set_up, X, y, sample_weight)
        self.n_samples = 0
        self._first_training_rows = {}  # by each part's first row among all
        for first_row, n_training_rows in sorted(sizes):
            self._first_training_rows[first_row] = self.n_samples
            self.n_samples += n_training_rows
        self.has_validation_rows: bool = n_validation > 0
        self._min_weight, self._min_positive_y = np.min(minima, axis=0)
        self._y_sketch, self._sketch_weights = merge_sketches(sketches)
        self.total_weight: float = self._sketch_weights.sum()

    def total(self, function: Callable[[TrainingPart], Any]) -> Any:
        """Return the sum of the function's results over the parts that have training rows."""
        pending = self._pending
        self._pending = None
        first_training_rows = self._first_training_rows

        def on_part(state: dict[str, Any], first_row: int) -> Any:
            part = state.get("part")
            if part is None:
                return None
            part.first_row = first_training_rows[first_row]
            if pending is not None:
                raw = part.samples.raw[pending.output]
                add_leaf_values(team_of(1), part.leaf_of_row, pending.shrunk_values, raw)
            return function(part)

        return self._passes.total(on_part)

    def add_to_raw(self, output: int, shrunk_values: Floats) -> None:
        """Add the value of each row's leaf to its raw prediction, at the start of the next pass."""
        self._pending = _PendingUpdate(output, shrunk_values)

    def start_from_baseline(self, loss: BoostingLoss) -> Floats:
        """Set all the raw predictions to the loss's baseline, and return that."""
        baseline = loss.baseline(self._y_sketch, self._sketch_weights)

        def fill(part: TrainingPart) -> None:
            part.samples.raw[:] = baseline[:, None]
            part.validation.samples.raw[:] = baseline[:, None]

        self.total(fill)
        return baseline

    def hessian_scales(self, loss: BoostingLoss, baseline: Floats) -> HessianScales:
        """Return the loss's scales of hessians for all the training rows."""
        y = self._y_sketch
        weights = self._sketch_weights
        if np.isfinite(self._min_positive_y):  # a sketch may have averaged it away
            y = np.append(y, self._min_positive_y)
            weights = np.append(weights, 0)
        mean_weight = weights.sum() / self.n_samples
        return loss.hessian_scales(y, weights, baseline, self._min_weight, mean_weight)
