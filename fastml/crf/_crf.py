"""The linear-chain conditional random field."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_lengths, check_products
from fastml._base.estimator import fits, keep_params
from fastml._base.schema import Schema
from fastml._shared.tokens import Closed, Sequences, Vocabulary, encode, is_matrix
from fastml.crf._features import WeightedFeatures
from fastml.crf._labels import by_sequence, coded, flat_labels
from fastml.crf._training import DEFAULTS, RULES, train
from fastml_kernels.chain import inference
from fastml_kernels.chain.crf import Field, Tokens, observed_features
from fastml_kernels.chain.crf_loss import Loss
from fastml_kernels.runtime.arrays import Floats, Ints, csr_of
from fastml_kernels.runtime.blas import single_threaded_blas


class CRF(WeightedFeatures):
    """A linear-chain conditional random field, trained by L-BFGS.

    X is a list of sequences, each a list of tokens. A token is a list of strings, or a dict:
    ``{"word": "a", "length": 1.5, "is_title": True}`` has the *attributes* ``word:a``, ``length``
    and ``is_title``. Each attribute and label that occur together make a feature, even where the
    value is 0 or False. A sequence may be a data frame, whose rows are the dicts. X may also be one
    matrix with a row for each token, given with `lengths`, in which 0 is an absent attribute.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd"}, default=None
        Both minimise the same loss, and both run L-BFGS.
    min_freq : float, default=None
        Leave out the features whose absolute values add up to less. None is 0.
    all_possible_states, all_possible_transitions : bool, default=None
        Also learn the pairs of attribute and label, or of two labels, that the data lack.
    c1, c2 : float, default=None
        The loss is −ln P(y | X) + c1·Σ|w| + c2·Σw². None is 0 and 1.
    max_iterations, num_memories, max_linesearch : int, default=None
        The most iterations, remembered steps, and trials in a line search: 10,000, 6 and 20.
    epsilon, period, delta : float, int and float, default=None
        Stop when the gradient is within `epsilon` of the weights' norm, or when `period` iterations
        lower the loss by less than the share `delta`: 1e-5, 10 and 1e-5.
    linesearch, calibration_eta, calibration_rate, calibration_samples, keep_tempfiles
        Hints to CRFsuite's solvers, which are checked and have no effect.
    calibration_candidates, calibration_max_trials
        The same.
    pa_type, c, error_sensitive, averaging, variance, gamma, model_filename, trainer_cls
        Must be None. They belong to CRFsuite's online algorithms and its files.
    verbose : bool, default=False
        Shows a progress bar.
    edge_attributes : "all" or list, default=None
        The attributes that also get weights for pairs of the previous label and the label: the
        features t(y_prev, y, x, i). ``"word"`` takes in ``word:a``. For a matrix, give columns.
    n_jobs : int, default=None
        The threads, which share the sequences. None is all that the process may use.

    Attributes
    ----------
    classes_ : list
        The labels, in the order in which they first come.
    state_features_, transition_features_, edge_features_ : dict
        The weights that are not zero, by (attribute, label), by (previous label, label), and by
        (attribute, previous label, label).
    attributes_, num_attributes_ : list and int
        The attributes that have such a weight, and their number.
    training_log_ : Bunch
        `iterations` has a dict for each, and `last_iteration` is the last of those.
    size_ : int
        The bytes of the features and their weights.
    n_features_in_, feature_names_in_
        The attributes that were seen, or the matrix's columns and their names.

    Examples
    --------
    >>> from fastml.crf import CRF
    >>> X = [[{"word": word} for word in text.split()] for text in ("they can fish", "a can rusts")]
    >>> model = CRF(c2=0.1).fit(X, [["PRON", "AUX", "VERB"], ["DET", "NOUN", "VERB"]])
    >>> model.predict_single([{"word": "a"}, {"word": "can"}])
    ['DET', 'NOUN']
    """

    _is_row_wise = False
    _rules: ClassVar = {
        **RULES,
        "verbose": params.VERBOSE,
        "edge_attributes": params.one_of("all") | params.ARRAY | params.NONE,
        "n_jobs": params.N_JOBS,
    }

    all_possible_states: bool | None
    all_possible_transitions: bool | None
    max_iterations: int | None
    edge_attributes: Any
    verbose: Any
    n_jobs: int | None

    def __init__(
        self,
        algorithm: str | None = None,
        min_freq: float | None = None,
        all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None,
        c1: float | None = None,
        c2: float | None = None,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        linesearch: str | None = None,
        max_linesearch: int | None = None,
        calibration_eta: float | None = None,
        calibration_rate: float | None = None,
        calibration_samples: int | None = None,
        calibration_candidates: int | None = None,
        calibration_max_trials: int | None = None,
        pa_type: None = None,
        c: None = None,
        error_sensitive: None = None,
        averaging: None = None,
        variance: None = None,
        gamma: None = None,
        verbose: bool = False,
        model_filename: None = None,
        keep_tempfiles: bool = False,
        trainer_cls: None = None,
        *,
        edge_attributes: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _sequences(
        self, X: Any, lengths: Any, numbers: dict[str, int], is_new: bool = False
    ) -> Sequences:
        if not is_new and is_matrix(X) != (self._names is None):
            kind = "sequences of tokens" if is_matrix(X) else "a matrix"
            raise TypeError(f"The CRF was fitted on {kind}, and needs the same.")
        if is_matrix(X):
            matrix = self._learn_columns(X) if is_new else self._conform(X)
            rows = csr_of(self._checked(matrix)).astype(float, copy=False)
            if not rows.data.all():  # a stored zero would count as an attribute that was seen
                (rows := rows.copy()).eliminate_zeros()
            return Sequences(rows, check_lengths(lengths, rows.shape[0]))
        if lengths is not None:
            raise ValueError(
                "lengths goes with an array, a frame or a sparse matrix, not with lists of tokens."
            )
        found = encode(X, numbers, keep_zeros=is_new)
        check_products(abs(found.X.data).max(initial=0))
        if is_new:
            self._adopt(Schema(found.X.shape[1], None, {}))
        return found

    def _edge_flags(self) -> Ints:
        given, names = self.edge_attributes, self._attribute_names()
        flags = np.full(self.n_features_in_, isinstance(given, str))
        for key in () if given is None or isinstance(given, str) else given:
            if isinstance(key, str):
                chosen = [j for j, name in enumerate(names) if f"{name}:".startswith(f"{key}:")]
            else:
                chosen = [int(key)] if self._names is None and key in range(len(names)) else []
            if not chosen:
                raise ValueError(f"edge_attributes names {key!r}, which no token has.")
            flags[chosen] = True
        return flags

    def _infer(
        self, question: Callable[..., Any], field: Field, weights: Floats, data: Sequences
    ) -> Any:
        tokens = Tokens(field, weights, field.uses(data.X))
        return question(tokens.chain, tokens, field.plan(*data, self.n_jobs))[1]

    def _judge(
        self, field: Field, X: Any, y: Any, lengths: Any, numbers: dict[str, int]
    ) -> Callable[[Floats], float]:
        """Return a function that gives some weights' accuracy on held-out sequences."""
        held = self._sequences(X, lengths, Closed(numbers))
        truth = np.array(flat_labels(y, held.lengths, is_matrix(X)), object)

        def accuracy(weights: Floats) -> float:
            codes = self._infer(inference.best_paths, field, weights, held)
            n_right = (np.array(self.classes_, object)[codes] == truth).sum()
            return float(n_right / max(1, len(truth)))

        return accuracy

    @fits
    def fit(
        self,
        X: Any,
        y: Any,
        X_dev: Any = None,
        y_dev: Any = None,
        *,
        lengths: ArrayLike | None = None,
        lengths_dev: ArrayLike | None = None,
    ) -> Self:
        """Learn from labelled sequences. The accuracy on `X_dev` is noted in `training_log_`."""
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev to use the holdout data")
        data = self._sequences(X, lengths, numbers := Vocabulary(), is_new=True)
        self._names = None if is_matrix(X) else list(numbers)
        self.classes_, codes = coded(flat_labels(y, data.lengths, is_matrix(X)))
        if not len(codes):
            raise ValueError("X has no tokens: at least one is required.")
        given = {name: getattr(self, name) for name in DEFAULTS}
        settings = DEFAULTS | {name: value for name, value in given.items() if value is not None}
        k, has_all = len(self.classes_), (self.all_possible_states, self.all_possible_transitions)
        choice = self._edge_flags(), settings["min_freq"], bool(has_all[0]), bool(has_all[1])
        features, observed = observed_features(data.X, codes, data.lengths, k, *choice)
        if not is_matrix(X):  # zeros have named their features, and add nothing to a score
            data.X.eliminate_zeros()
        field = Field(features, self.n_features_in_, k)
        judge = None if X_dev is None else self._judge(field, X_dev, y_dev, lengths_dev, numbers)
        plan = field.plan(*data, self.n_jobs)
        loss = Loss(field, features, observed, data.X, plan, settings["c2"])
        with single_threaded_blas:
            weights, self._log, converged = train(loss, settings, judge, self.verbose)
        self._keep(features, weights)
        if not converged:
            message = (
                f"CRF stopped at max_iterations={settings['max_iterations']} before it converged."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _answer(self, question: Callable[..., Any], X: Any, lengths: Any) -> tuple[Any, Ints]:
        self._require_fitted()
        data = self._sequences(X, lengths, self._numbers)
        if self._field.n_labels != len(self.classes_):
            raise ValueError(f"classes_ must list the {self._field.n_labels} labels.")
        return self._infer(question, self._field, self._weights, data), data.lengths

    def _labels(self, X: Any, lengths: Any) -> tuple[list[Any], Ints]:
        codes, lengths = self._answer(inference.best_paths, X, lengths)
        return np.array(self.classes_, object)[codes].tolist(), lengths

    def predict(self, X: Any, *, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the labels of each sequence's best path. For a matrix, return one for each row."""
        labels, lengths = self._labels(X, lengths)
        if is_matrix(X):
            return np.array(labels, None if len(set(map(type, self.classes_))) == 1 else object)
        return by_sequence(labels, lengths)

    def predict_single(self, xseq: Any) -> list[Any]:
        """Return the labels of one sequence's best path."""
        return self._labels(xseq if is_matrix(xseq) else [xseq], None)[0]

    def _dicts(self, table: Floats) -> list[dict[Any, float]]:
        return [dict(zip(self.classes_, line, strict=True)) for line in table.tolist()]

    def predict_marginals(self, X: Any, *, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return a dict of probabilities for each token or, for a matrix, (rows, classes)."""
        table, lengths = self._answer(inference.posteriors, X, lengths)
        return table if is_matrix(X) else by_sequence(self._dicts(table), lengths)

    def predict_marginals_single(self, xseq: Any) -> list[dict[Any, float]]:
        """Return those dicts for one sequence."""
        return self._dicts(
            self._answer(inference.posteriors, xseq if is_matrix(xseq) else [xseq], None)[0]
        )

    def score(self, X: Any, y: Any, *, lengths: ArrayLike | None = None) -> float:
        """Return the share of the tokens that get the right label."""
        found, lengths = self._labels(X, lengths)
        pairs = zip(found, flat_labels(y, lengths, is_matrix(X)), strict=True)
        return float(sum(a == b for a, b in pairs) / max(1, len(found)))
