"""The scores that histogram boosting keeps of its rounds, and how it stops early on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring

from fastml._base import params
from fastml._base.schema import decoded
from fastml._base.state import Array, Each, Value
from fastml.ensemble._booster import TRAINING, VALIDATION, Booster
from fastml.ensemble._raw_metrics import RawMetric
from fastml.ensemble._validation import Dataset
from fastml_kernels.boosting.early_stopping import EarlyStopping
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.boosting.rounds import BoostingHistory, Evaluation
from fastml_kernels.boosting.validation import ValidationSet
from fastml_kernels.runtime.arrays import Floats, Matrix, frozen


class _ScoredRows(NamedTuple):
    """The X that a scorer was given during a fit, and the running raw predictions for it."""

    X: Matrix
    raw: Floats  # (n_outputs, n_samples)


def _other_set_name(index: int) -> str:
    """Return the name, in a `BoostingHistory`, of a validation set that is not the last."""
    return f"{VALIDATION} {index}"


class ScoredBooster(Booster):
    """A booster that scores its training rows and its validation sets after each round.

    Early stopping follows the last validation set or, if there is none, the training rows.
    """

    _rules: ClassVar = {
        **Booster._rules,
        "early_stopping": params.one_of("auto") | params.BOOLEAN,
        "scoring": params.instance(str, "a str") | params.CALLABLE | params.NONE,
        "validation_fraction": params.fraction("()") | params.integer(1) | params.NONE,
        "n_iter_no_change": params.integer(1),
        "restore_best": params.BOOLEAN,
    }
    _state: ClassVar = {
        **Booster._state,
        "do_early_stopping_": Value(bool),
        "train_score_": Array("f", ("training scores",)),
        "validation_score_": Array("f", ("validation scores",)),
        "_other_validation_scores": Each("other sets", Array("f", ("scores",))),
        "_n_rounds_on_other_rows": Value(int),
    }
    _derived: ClassVar = (*Booster._derived, "n_iter_", "best_iteration_", "validation_scores_")

    early_stopping: bool | str
    scoring: Any
    validation_fraction: float | None
    n_iter_no_change: int
    restore_best: bool
    do_early_stopping_: bool
    train_score_: Floats
    validation_score_: Floats
    _other_validation_scores: list[Floats]  # of all the sets but the last
    _n_rounds_on_other_rows: int  # as in `BoostingHistory`
    # These two are set only during a fit.
    _scored_rows: _ScoredRows | None = None  # while a scorer runs
    _has_unpacked_trees = False  # whether rounds were published since `_derive`

    def _loss_on(self, loss: BoostingLoss, data: Dataset) -> BoostingLoss:
        """Return the loss for these rows. A loss over queries depends on them."""
        return loss

    def _raw_metric(self, data: Dataset) -> RawMetric | None:
        """Return `scoring` as a function of these rows' raw predictions, or None for a scorer."""
        return None

    def _derive(self) -> None:
        super()._derive()
        self._derive_from_scores()
        self.__dict__.pop("_has_unpacked_trees", None)

    def _derive_from_scores(self) -> None:
        self.n_iter_ = len(self._learning_rates)
        self.validation_scores_ = []
        scores = self.train_score_
        if len(self.validation_score_):
            self.validation_scores_ = [*self._other_validation_scores, self.validation_score_]
            scores = self.validation_score_
        self.best_iteration_ = self.n_iter_
        n_compared = min(len(scores), self.n_iter_ - self._n_rounds_on_other_rows)
        if self.do_early_stopping_ and n_compared > 0:
            compared = np.fmax(scores[-n_compared:], -np.inf)  # a scorer may return NaN
            self.best_iteration_ = self.n_iter_ - n_compared + 1 + int(compared.argmax())

    def _verify(self) -> None:
        super()._verify()
        n_rounds = len(self._learning_rates)
        self._require(0 <= self._n_rounds_on_other_rows <= n_rounds, "best iteration")

    def _earlier_history(self, n_validation_sets: int) -> BoostingHistory:
        """Return the history that a fit starts from. A warm start's has the earlier scores."""
        if not self._trees:
            return BoostingHistory()
        scores = {TRAINING: self.train_score_.tolist()}
        if n_validation_sets or not self.do_early_stopping_:
            scores[VALIDATION] = self.validation_score_.tolist()
        for index, earlier in enumerate(self._other_validation_scores):
            if index < n_validation_sets - 1 or not self.do_early_stopping_:
                scores[_other_set_name(index)] = earlier.tolist()
        return BoostingHistory(scores, n_rounds_on_other_rows=self._n_rounds_on_other_rows)

    def _publish_scores(self, scores: Mapping[str, list[float]]) -> None:
        self.train_score_ = np.array(scores.get(TRAINING, []))
        self.validation_score_ = np.array(scores.get(VALIDATION, []))
        self._other_validation_scores = [
            np.array(scores[name]) for name in scores if name not in (TRAINING, VALIDATION)
        ]

    def _publish_rounds(self, history: BoostingHistory, wrap: Callable[..., Any]) -> None:
        """Bring the fitted attributes up to date. The trees are packed only if they are used."""
        self._publish(history, wrap)
        self._n_rounds_on_other_rows = history.n_rounds_on_other_rows
        self._derive_from_scores()
        self._has_unpacked_trees = bool(self._trees)

    def _keep_rounds(self, n_rounds: int) -> None:
        n_dropped = len(self._learning_rates) - n_rounds
        if n_dropped > 0:
            super()._keep_rounds(n_rounds)
            self.train_score_ = self.train_score_[:-n_dropped]
            self.validation_score_ = self.validation_score_[:-n_dropped]
            others = self._other_validation_scores
            self._other_validation_scores = [own[:-n_dropped] for own in others]
        self._derive_from_scores()

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        super()._keep_first(size, X, y)
        if self.restore_best:
            self._keep_rounds(self.best_iteration_)

    def _check_names(self, X: Any) -> None:
        # A scorer gets an array, even if `fit` got a frame. That is no cause for a warning.
        if self._scored_rows is None or not isinstance(X, np.ndarray):
            super()._check_names(X)

    def _conform(self, X: Any) -> Matrix:
        if self._has_unpacked_trees:  # a scorer or a callback predicts during the fit
            self._derive()
        return super()._conform(X)

    def _predict_raw(self, X: Any, init_score: Any = None) -> Floats:
        if self._scored_rows is not None and X is self._scored_rows.X and init_score is None:
            return self._scored_rows.raw.T.copy()
        return super()._predict_raw(X, init_score)

    def _scorer_metric(self, data: Dataset, publish: Callable[[], None]) -> RawMetric:
        """Return the metric that calls the user's scorer on this model and these rows."""
        scorer = check_scoring(self, self.scoring)
        X = decoded(data.X, self._schema)
        score_params = {"sample_weight": data.sample_weight} if np.ptp(data.sample_weight) else {}

        def score(raw: Floats) -> float:
            publish()
            self._scored_rows = _ScoredRows(X, raw)
            try:
                return float(scorer(self, X, self._decode_y(data.y), **score_params))
            finally:
                del self._scored_rows

        return score

    def _starting_samples(self, data: Dataset) -> Samples:
        """Return the rows with the raw predictions of the model so far."""
        raw = self._raw_of_matrix(data.X)
        if data.init_score is not None:
            raw += data.init_score
        # Once frozen, they need no conversion in each round.
        return Samples(frozen(data.y, float), frozen(data.sample_weight, float), raw.T.copy())

    def _validation_metric(
        self, data: Dataset, samples: Samples, loss: BoostingLoss, publish: Callable[[], None]
    ) -> Callable[[], float]:
        if self.scoring == "loss":
            own_loss = self._loss_on(loss, data)
            return lambda: -own_loss.mean_loss(samples, self.n_jobs)
        metric = self._raw_metric(data) or self._scorer_metric(data, publish)
        return lambda: metric(samples.raw)

    def _evaluation(
        self,
        grower_metrics: Mapping[str, Callable[[], float]],
        validation: Sequence[Dataset],
        loss: BoostingLoss,
        publish: Callable[[], None],
    ) -> Evaluation:
        """Return what each round measures: the rows that the grower holds, and then these sets.

        The training loss must be first, because it updates Huber's δ.
        """
        metrics = dict(grower_metrics)
        validation_sets = []
        for index, data in enumerate(validation):
            samples = self._starting_samples(data)
            validation_sets.append(ValidationSet(data.X, samples, self.n_jobs))
            name = VALIDATION if index == len(validation) - 1 else _other_set_name(index)
            metrics[name] = self._validation_metric(data, samples, loss, publish)
        early_stopping = EarlyStopping(
            VALIDATION if VALIDATION in metrics else TRAINING,
            self.n_iter_no_change,
            self.tol,
            scales_tol=self.scoring == "loss",
        )
        return Evaluation(
            metrics=metrics,
            validation_sets=validation_sets,
            early_stopping=early_stopping,
            includes_start=True,
        )
