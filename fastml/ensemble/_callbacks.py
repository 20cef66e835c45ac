"""Telling the user of a booster's rounds: by a progress bar, and by scikit-learn's callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.callback import CallbackContext

from fastml_kernels.boosting.early_stopping import EarlyStopping
from fastml_kernels.boosting.rounds import BoostingHistory
from fastml_kernels.runtime.progress import Advance, silent


@contextmanager
def progress_with_score(
    label: str,
    n_rounds: int,
    verbose: int,
    history: BoostingHistory,
    early_stopping: EarlyStopping | None,
) -> Iterator[Advance]:
    """Yield a function that moves a bar, which ends in the score that early stopping follows."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=n_rounds, unit="round") as bar:

        def advance(steps: int) -> None:
            if early_stopping is not None:
                name = early_stopping.metric
                bar.set_postfix_str(f"{name} score {history.scores[name][-1]:.6g}", refresh=False)
            bar.update(steps)

        yield advance
        bar.total = bar.n  # stopping early still completes the work


class CallbackTasks:
    """A fit as scikit-learn's callbacks see it: the task "fit", with a subtask for each "round".

    `publish` brings the model's fitted attributes up to the latest round. X, y and the weights are
    handed to the hooks that ask for them.
    """

    def __init__(
        self,
        model: Any,
        n_rounds: int,
        publish: Callable[[], None],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> None:
        self._publish = publish
        self._has_callbacks = bool(getattr(model, "_skl_callbacks", None))
        self._fit: CallbackContext = model._init_callback_context(max_subtasks=n_rounds)
        self._round: CallbackContext
        self._arguments = {
            "estimator": model,
            "X": X,
            "y": y,
            "metadata": {} if sample_weight is None else {"sample_weight": sample_weight},
            # `fitted_estimator` is a plain copy of the model, and None until that has a tree.
            "reconstruction_attributes": lambda: {} if model._trees else None,
        }

    def begin_fit(self) -> None:
        """Call the hooks for the start of the fit."""
        self._fit.call_on_fit_task_begin(**self._arguments)

    def begin_round(self) -> None:
        """Call the hooks for the start of a round."""
        if self._has_callbacks:
            self._round = self._fit.subcontext(task_name="round")
            self._round.call_on_fit_task_begin(**self._arguments)

    def end_round(self, history: BoostingHistory) -> bool:
        """Call the hooks for the end of a round, and return whether one of them asks to stop."""
        if not self._has_callbacks:
            return False
        self._publish()
        return bool(self._round.call_on_fit_task_end(**self._arguments))

    def end_fit(self) -> None:
        """Call the hooks for the end of the fit."""
        self._fit.call_on_fit_task_end(**self._arguments)
