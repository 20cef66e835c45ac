"""Early stopping for histogram boosting."""

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from fastml._base.folds import held_out
from fastml._base.schema import decoded
from fastml.tree._model import HeldOut
from fastml_kernels.boosting.losses import Loss, Rows
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.tree.predictor import Predictor

# A scorer sees no more of the training rows than this.
MOST_SCORED = 10_000
# With more rows than this, `early_stopping="auto"` is on.
MANY_ROWS = 10_000


class Judge:
    """Scores a booster before each round, and says when to stop."""

    def __init__(
        self, model: Any, loss: Loss, training: tuple[Matrix, Ints, Rows], held: HeldOut | None
    ) -> None:
        self._model, self._loss, self._held, (X, kept, self._rows) = model, loss, held, training
        if held is not None:
            self._held_rows = Rows(held.y, held.weights, model._raw_of(held.X, None).T.copy())
        self._scorer = None if model.scoring == "loss" else check_scoring(model, model.scoring)
        if self._scorer is not None:
            y, weights, self._sample = self._rows.y, self._rows.weights, np.arange(len(kept))
            if len(y) > MOST_SCORED:
                self._sample = held_out(
                    weights, model._strata(y), MOST_SCORED / len(y), model._seed
                )[1]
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
        if not latest and len(model.train_score_):  # a warm start has scored these trees
            return False
        score = -training_loss
        if self._scorer is not None:
            score = self._scored(self._shown[0], Rows(*(a[..., self._sample] for a in self._rows)))
        scores = model.train_score_ = np.append(model.train_score_, score)
        if held is not None:
            rows = self._held_rows
            for raw, tree in zip(rows.raw, latest, strict=False):
                steps = Predictor([tree._kept()]).sums(held.X, n_jobs=model.n_jobs)
                raw += model.learning_rate * steps[:, 0]
            if self._scorer is None:
                score = -self._loss.slopes(rows, n_jobs=model.n_jobs).loss
            else:
                score = self._scored(self._shown[1], rows)
            scores = model.validation_score_ = np.append(model.validation_score_, score)
        return has_stalled(model, scores)


def has_stalled(model: Any, scores: Floats) -> bool:
    """Return whether none of the last few scores beats the one before them."""
    n = model.n_iter_no_change
    return len(scores) > n and not (scores[-n:] > scores[-n - 1] + model.tol).any()
