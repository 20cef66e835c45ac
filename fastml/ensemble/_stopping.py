"""Early stopping for histogram boosting."""

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from fastml._base.folds import holdout_split
from fastml._base.schema import decoded
from fastml._shared.tree_outputs import HeldOut
from fastml_kernels.boosting.losses import Loss, Rows
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.predictor import Predictor

# A scorer sees no more of the training rows than this.
MOST_SCORED = 10_000
# With more rows than this, `early_stopping="auto"` is on.
MANY_ROWS = 10_000
# If the first loss is below this, as for a target in small units, `tol` shrinks in proportion.
SMALL_LOSS = 1e-2


class Patience:
    """Records a booster's scores, and says when they have stalled."""

    def __init__(self, model: Any) -> None:
        self._model, self._scores = model, np.empty(0)

    def has_stalled(self, training_score: float, validation_score: float | None) -> bool:
        """Take the scores before the first round, and then those after each."""
        model, is_first = self._model, not len(self._scores)
        score = training_score if validation_score is None else validation_score
        if is_first and len(model.train_score_):
            # A warm start has scored these trees. Its record counts only if the rows are the same.
            recorded = model.train_score_ if validation_score is None else model.validation_score_
            is_same = len(recorded) and np.isclose(recorded[-1], score, rtol=1e-9, atol=0)
            self._scores = recorded if is_same else np.array([score])
            return False
        model.train_score_ = np.append(model.train_score_, training_score)
        if validation_score is not None:
            model.validation_score_ = np.append(model.validation_score_, validation_score)
        scores = self._scores = np.append(self._scores, score)
        n, tol = model.n_iter_no_change, model.tol
        if model.scoring == "loss":
            tol *= min(1.0, abs(scores[0]) / SMALL_LOSS)
        return len(scores) > n and not (scores[-n:] > scores[-n - 1] + tol).any()


def with_every_class_held(labels: Floats, kept: Ints, held: Ints) -> tuple[Ints, Ints]:
    """Hold out a row of each class that has none, as scorers need. A lone row is trained on too."""
    lacking = kept[~np.isin(labels[kept], labels[held])]
    _, firsts, counts = np.unique(labels[lacking], return_index=True, return_counts=True)
    return kept[~np.isin(kept, lacking[firsts[counts > 1]])], np.union1d(held, lacking[firsts])


def _scored_rows(weights: Floats, labels: Floats | None, seed: int) -> Ints:
    """Return the training rows that a scorer sees. They have every class."""
    if len(weights) <= MOST_SCORED:
        return np.arange(len(weights))
    rows = holdout_split(weights, labels, MOST_SCORED / len(weights), seed)[1]
    if labels is None:
        return rows
    return np.union1d(rows, np.flatnonzero(~np.isin(labels, labels[rows])))


class Judge:
    """Scores a booster before each round, and says when to stop."""

    def __init__(
        self, model: Any, loss: Loss, training: tuple[Matrix, Ints, Rows], held: HeldOut | None
    ) -> None:
        self._model, self._loss, self._held, (X, kept, self._rows) = model, loss, held, training
        self._patience = Patience(model)
        if held is not None:
            self._held_rows = Rows(held.y, held.weights, model._raw_of(held.X, None).T.copy())
        self._scorer = None if model.scoring == "loss" else check_scoring(model, model.scoring)
        if self._scorer is not None:
            self._sample = _scored_rows(
                self._rows.weights, model._strata(self._rows.y), model._seed
            )
            self._shown = [decoded(X[kept[self._sample]], model._schema)]
            self._shown += [] if held is None else [decoded(held.X, model._schema)]

    def _scored(self, X: Any, rows: Rows) -> float:
        """Ask the scorer about a copy of the model that knows these rows' raw outputs already."""
        model = self._model
        stand_in = object.__new__(type(model))
        vars(stand_in).update(vars(model), _link=self._loss, n_iter_=len(model._rates))
        stand_in._schema = model._schema._replace(names=None)  # the scorer gets an array
        vars(stand_in).pop("feature_names_in_", None)

        def raw(given: Any) -> Floats:
            if given is X:
                return rows.raw.T.copy()
            if stand_in._trees:
                stand_in._derive()
            return type(model)._raw(stand_in, given)

        stand_in._raw = raw
        y = model.classes_[rows.y.astype(int)] if hasattr(model, "classes_") else rows.y
        extra = {"sample_weight": rows.weights} if np.ptp(rows.weights) else {}
        return float(self._scorer(stand_in, X, y, **extra))  # type: ignore[misc]

    def is_done(self, training_loss: float, latest: list[Any]) -> bool:
        """Note the scores after the latest round's trees, and return whether they have stalled."""
        model, held = self._model, self._held
        score, validation_score = -training_loss, None
        if self._scorer is not None:
            score = self._scored(self._shown[0], Rows(*(a[..., self._sample] for a in self._rows)))
        if held is not None:
            rows = self._held_rows
            for raw, tree in zip(rows.raw, latest, strict=False):
                steps = Predictor([tree._kept()]).sums(held.X, n_jobs=model.n_jobs)
                raw += model.learning_rate * steps[:, 0]
            if self._scorer is None:
                validation_score = -self._loss.slopes(rows, n_jobs=model.n_jobs).loss
            else:
                validation_score = self._scored(self._shown[1], rows)
        return self._patience.has_stalled(score, validation_score)
