"""Histogram boosting on parts. Each keeps its own bins, derivatives and raw outputs."""

import copy
from numbers import Integral
from typing import Any

import numpy as np

from fastml._base.folds import holdout_split
from fastml.dask._arrays import Parts
from fastml.dask._passes import Passes
from fastml.ensemble._stopping import MANY_ROWS, HeldOut, Patience
from fastml_kernels.boosting.damping import damped, loss_changes
from fastml_kernels.boosting.distributed import ROOT_REQUEST, Follower, Leader
from fastml_kernels.boosting.losses import HessianScales, Huber, Loss, Rows, Slopes
from fastml_kernels.boosting.partition import add_steps
from fastml_kernels.boosting.splitter import Rules
from fastml_kernels.data.bin_edges import SAMPLE_ROWS, Population
from fastml_kernels.data.binning import Bins, binned
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.predictor import Predictor

# A part sums up many values by so many, each the weighted mean of a run of them in order.
SKETCH = 512
MOST_SAMPLED_VALUES, FEWEST_SAMPLED = 2**24, 20_000


def _sketch(values: Floats, weights: Floats, size: float = SKETCH) -> list[Floats]:
    """Return (values, weights) that have the same mean, and nearly the same quantiles."""
    distinct, places = np.unique(values, return_inverse=True)
    totals = np.bincount(places, weights)
    if len(distinct) > size:
        runs = np.unique(
            ((totals.cumsum() - totals) * (size / totals.sum())).astype(int), return_inverse=True
        )[1]
        distinct = np.bincount(runs, distinct * totals) / np.bincount(runs, totals)
        totals = np.bincount(runs, totals)
    return [np.array([distinct, totals])]


def _held_loss(held: HeldOut, raw: Floats, trees: list[Any], rate: float, loss: Loss) -> Floats:
    """Add the latest trees to the raw outputs, and return the summed loss and weight."""
    if not len(held.y):
        return np.zeros(2)
    for line, tree in zip(raw, trees, strict=False):
        line += rate * Predictor([tree]).sums(held.X)[:, 0]
    return np.array([loss.slopes(Rows(held.y, held.weights, raw)).loss, 1]) * held.weights.sum()


class _Share:
    """One part's training rows, and those that it holds out."""

    def __init__(
        self,
        model: Any,
        bins: Bins,
        share: float,
        start: int,
        X: Floats,
        y: Floats,
        weights: Floats,
    ) -> None:
        kept, out = np.flatnonzero(weights), np.arange(0)
        if share * len(kept) >= 2:
            kept, out = holdout_split(weights, model._strata(y), share, model._seed + start, False)
        raw = (
            model._raw_of(X, None).T
            if model._trees
            else np.zeros((model.n_trees_per_iteration_, len(y)))
        )
        self.rows = Rows(y[kept], weights[kept], raw.take(kept, axis=1))
        self.held = HeldOut(X[out], y[out], weights[out])
        self.held_raw, self.pairs = raw.take(out, axis=1), np.empty((*self.rows.raw.shape, 2))
        self.follower = Follower(bins, binned(bins, X, kept)) if len(kept) else None
        self.leaves = np.empty(0, np.uint32)

    def step(self, k: int, steps: Floats | None) -> None:
        if steps is not None:
            add_steps(self.leaves, steps, self.rows.raw[k])


class _Rounds:
    """The leader's side. A tree's steps go out with the next pass."""

    def __init__(self, model: Any, data: tuple[Parts, Any, Any], bins: Bins, share: float) -> None:
        twin = copy.copy(model) if model._trees else _unplanted(model)

        def divide(state: dict[str, Any], start: int, *parts: Floats) -> tuple[Any, ...]:
            state["share"] = own = _Share(twin, bins, share, start, *parts)
            y, weights = own.rows[:2]
            sketch = _sketch(y, weights, np.inf if hasattr(twin, "classes_") else 16 * SKETCH)
            least = weights.min(initial=np.inf), y.min(where=y > 0, initial=np.inf)
            return len(y), [least], sketch

        self._passes, self._pending = Passes(data[0]), (0, None)
        self.n_rows, least, sketches = self._passes.total(divide, *data)
        self._min_weight, self._min_positive_y = np.min(least, axis=0)
        self.y, self.weights = np.hstack(sketches)

    def hessian_scales(self, loss: Loss, start: Floats) -> HessianScales:
        y, weights = self.y, self.weights
        if np.isfinite(self._min_positive_y):  # a sketch may have averaged it away
            y, weights = np.append(y, self._min_positive_y), np.append(weights, 0)
        return loss.hessian_scales(y, weights, start, self._min_weight, weights.sum() / self.n_rows)

    def total(self, function: Any) -> Any:
        """Return the sum of the function's results for the parts that have any training rows."""
        pending, self._pending = self._pending, (0, None)

        def of_part(state: dict[str, Any], _: int) -> Any:
            if state["share"].follower is None:
                return None
            state["share"].step(*pending)
            return function(state["share"])

        return self._passes.total(of_part)

    def start_from(self, start: Floats) -> None:
        def begin(own: _Share) -> int:
            own.rows.raw[:], own.held_raw[:] = start[:, None], start[:, None]
            return 0

        self.total(begin)

    def slopes(
        self, loss: Loss, trees: list[Any], rate: float, is_judged: bool
    ) -> tuple[Slopes, Floats]:
        """Return the derivatives' sizes, and the held-out rows' summed loss and weight."""
        if isinstance(loss, Huber):
            errors, weights = np.hstack(
                self.total(lambda own: _sketch(abs(own.rows.y - own.rows.raw[0]), own.rows.weights))
            )
            loss.adapt(Rows(errors, weights, np.zeros((1, len(errors)))))

        def derive(own: _Share) -> tuple[Any, ...]:
            own.pairs, totals, peaks, mean = loss.slopes(own.rows, own.pairs, is_judged)
            return (
                totals,
                [peaks],
                mean * own.rows.weights.sum(),
                _held_loss(own.held, own.held_raw, trees, rate, loss),
            )

        totals, peaks, summed, held = self.total(derive)
        return Slopes(
            np.empty((len(totals), 0, 2)),
            totals,
            np.max(peaks, axis=0),
            summed / self.weights.sum(),
        ), held

    def boost(
        self, leader: Leader, loss: Loss, slopes: Slopes, k: int, rate: float, seed: int
    ) -> Any:
        """Grow a round's tree k."""
        rules, source = leader.prepared(slopes, k)
        scales = source.count_bits, *source[-3:]

        def begin(own: Any) -> Ints:
            own.follower.begin(own.pairs[k], scales)
            return own.follower.serve([ROOT_REQUEST])

        nodes, numbers, n = leader.lead(
            rules,
            source,
            seed,
            self.total(begin),
            lambda asked: self.total(lambda own: own.follower.serve(asked)),
        )
        if leader.stops_packing(loss, source, nodes):
            return self.boost(leader, loss, slopes, k, rate, seed)
        leaves, steps = numbers[nodes["left"] == 0], np.zeros(n)

        def settle(own: Any) -> Any:
            own.leaves, sums = own.follower.leaves(np.isin(np.arange(n), leaves))
            if not loss.is_searched:
                return sums
            residuals, weights = own.rows.y - own.rows.raw[0], own.rows.weights
            return tuple(
                _sketch(residuals[rows], weights[rows])
                for rows in (own.leaves == leaf for leaf in leaves)
            )

        def changes_of(shifts: Floats) -> Floats:
            return self.total(
                lambda own: loss_changes(own.pairs[k, :, 0], own.rows.weights, own.leaves, shifts)
            )

        found = self.total(settle)
        if loss.is_searched:
            steps[leaves] = [loss.search(*np.hstack(sketches)) for sketches in found]
        else:
            steps = damped(loss, leader.newton_steps(loss, found), rate, changes_of)
        steps[numbers], tree = leader.finished(nodes, steps[numbers], source)
        self._pending = k, rate * steps  # type: ignore[assignment]
        return tree


def _unplanted(model: Any) -> Any:
    """Return a model that knows its classes and seed. With no trees yet, it has no whole state."""
    twin = object.__new__(type(model))
    vars(twin).update({name: value for name, value in vars(model).items() if name != "_schema"})
    return twin


def _bins(model: Any, X: Parts, weights: Any) -> Bins:
    size = min(SAMPLE_ROWS, max(FEWEST_SAMPLED, MOST_SAMPLED_VALUES // X.shape[1]))
    rows, masses = X.sample(size, stream(0), weights)
    kept, population = np.flatnonzero(masses), None
    if len(X) > size:
        population = Population(len(X), lambda function: X.each(function, weights))
    return model._learn_bins(X[rows], kept, masses[kept], population)


def boost_on_parts(
    model: Any,
    data: tuple[Any, Any, Any],
    held: HeldOut | None,
    loss: Loss,
    rules: Rules,
    numbers: range,
) -> None:
    """Add these rounds to the model. `data` is X, y and the weights."""
    n, share = len(data[0]), model.validation_fraction or 0
    is_wanted = n > MANY_ROWS or held is not None
    model.do_early_stopping_ = is_judged = bool(
        is_wanted if model.early_stopping == "auto" else model.early_stopping
    )
    if is_judged and model.scoring != "loss":
        raise ValueError("On Dask, early stopping follows the loss. Leave scoring at its default.")
    if (
        share := (share / n if isinstance(model.validation_fraction, Integral) else share)
        * (is_judged and held is None)
    ) >= 1:
        raise ValueError("validation_fraction leaves no rows to train on.")
    rounds = _Rounds(model, data, bins := _bins(model, data[0], data[2]), share)
    if not model._trees:
        model._start = loss.start(rounds.y, rounds.weights)
        model.train_score_, model.validation_score_ = np.empty((2, 0))
        rounds.start_from(model._start)
    scales = model._allowing_for_costs(data[1], rounds.hessian_scales(loss, model._start))
    leader, patience = Leader(bins, rules, scales, rounds.n_rows), Patience(model)
    held_raw: Any = held and model._raw_of(held.X, None).T.copy()
    rate = model.learning_rate
    trees: list[Any] = []
    with progress(type(model).__name__, len(numbers), model.verbose, "round") as advance:
        for m in range(numbers.start, numbers.stop + is_judged):
            slopes, judged = rounds.slopes(loss, trees * is_judged, rate, is_judged)
            if is_judged:
                total, weight = _held_loss(held, held_raw, trees, rate, loss) if held else judged
                if patience.has_stalled(-slopes.loss, -total / weight if weight else None):
                    break
            if m < numbers.stop:
                trees = [
                    rounds.boost(leader, loss, slopes, k, rate, model._round_seed(m, k))
                    for k in range(loss.n_trees)
                ]
                model._plant(trees)
                advance(1)
