"""The linear-chain conditional random field."""

import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import check_lengths, check_products
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml._base.tokens import Closed, Sequences, Vocabulary, encode, is_matrix
from fastml.crf._training import DEFAULTS, RULES, train
from fastml_kernels.chain import inference
from fastml_kernels.chain.field import Features, Field, Loss, Tokens, observed_features
from fastml_kernels.runtime.arrays import Floats, Ints, csr_of
from fastml_kernels.runtime.blas import single_threaded_blas


def _flat_labels(y: Any, lengths: Ints, is_flat: bool) -> list[Any]:
    """Return each token's label, from a list for each sequence or, for a matrix, a flat one."""
    if y is None:
        raise ValueError("CRF requires y to be passed, but the target y is None.")
    items = y.tolist() if isinstance(y, np.ndarray) else list(y)
    if is_flat and (not items or np.ndim(items[0]) == 0):
        items, lengths = [items], lengths.sum(keepdims=True)
    if len(items) != len(lengths):
        raise ValueError(f"X has {len(lengths)} sequences, but y has {len(items)}.")
    for s, (labels, length) in enumerate(zip(items, lengths.tolist(), strict=True)):
        if isinstance(labels, str) or not hasattr(labels, "__len__"):
            raise ValueError(
                f"y must have a list of labels for each sequence, but item {s} is {labels!r}."
            )
        if len(labels) != length:
            raise ValueError(f"Sequence {s} has {length} tokens, but {len(labels)} labels.")
    return list(itertools.chain.from_iterable(items))


def _coded(labels: list[Any]) -> tuple[list[Any], Ints]:
    """Return the classes in the order in which they first come, and each label's code."""
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    classes = [label.item() if isinstance(label, np.generic) else label for label in codes]
    for label in classes:
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"A label is a string or a number, but y holds {label!r}.")
    return classes, np.fromiter(map(codes.__getitem__, labels), int, len(labels))


def _by_sequence(items: list[Any], lengths: Ints) -> np.ndarray:
    ends = lengths.cumsum().tolist()
    return np.array([items[a:b] for a, b in zip([0, *ends], ends, strict=False)], object)


class CRF(Estimator):
    """A linear-chain conditional random field, trained by L-BFGS.

    X is a list of sequences, each a list of tokens. A token is a list of strings, or a dict:
    ``{"word": "a", "length": 1.5, "is_title": True}`` has the *attributes* ``word:a``, ``length``
    and ``is_title``. X may also be a matrix with a row for each token, given with `lengths`.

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
    _state: ClassVar = {
        "classes_": Value(list),
        "_names": Value(list | None),  # of the attributes, unless they are a matrix's columns
        "_states": Array("i", None),
        "_edges": Array("i", None),
        "_moves": Array("i", None),
        "_weights": Array("f", ("features",)),
        "_log": Value(list),
    }
    _derived: ClassVar = ("_field", "_numbers", "training_log_")

    all_possible_states: bool | None
    all_possible_transitions: bool | None
    max_iterations: int | None
    edge_attributes: Any
    verbose: Any
    n_jobs: int | None
    _names: Any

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

    def _features(self) -> Features:
        check_is_fitted(self)
        return Features(self._states, self._edges, self._moves)

    def _verify(self) -> None:
        n, d = len(self.classes_), self.n_features_in_
        for lines, limits in zip(self._features(), ([d, n], [d, n, n], [n, n]), strict=True):
            self._require(
                lines.shape[1:] == (len(limits),) and ((lines >= 0) & (lines < limits)).all(),
                "features",
            )
            self._require((np.diff(np.ravel_multi_index(lines.T, limits)) > 0).all(), "features")
        self._require(sum(map(len, self._features())) == len(self._weights), "weights")
        self._require(n and np.isfinite(self._weights).all(), "weights")
        self._require(self._names is None or max(1, len(self._names)) == d, "attributes")

    def _derive(self) -> None:
        self._field = Field(self._features(), self.n_features_in_, len(self.classes_))
        self._numbers = Closed((name, j) for j, name in enumerate(self._names or ()))
        self.training_log_ = Bunch(
            iterations=self._log, last_iteration=self._log[-1] if self._log else None
        )

    def _sequences(
        self, X: Any, lengths: Any, numbers: dict[str, int], is_new: bool = False
    ) -> Sequences:
        if not is_new and is_matrix(X) != (self._names is None):
            kind = "sequences of tokens" if is_matrix(X) else "a matrix"
            raise TypeError(f"The CRF was fitted on {kind}, and needs the same.")
        if is_matrix(X):
            matrix = self._learn_columns(X) if is_new else self._conform(X)
            self._checked(matrix)
            return Sequences(
                csr_of(matrix).astype(float, copy=False), check_lengths(lengths, matrix.shape[0])
            )
        if lengths is not None:
            raise ValueError(
                "lengths goes with an array, a frame or a sparse matrix, not with lists of tokens."
            )
        found = encode(X, numbers)
        check_products(abs(found.X.data).max(initial=0))
        if is_new:
            self._adopt(Schema(found.X.shape[1], None, {}))
        return found

    def _attribute_names(self) -> Any:
        return (
            self._schema.names or range(self.n_features_in_) if self._names is None else self._names
        )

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
        self.classes_, codes = _coded(_flat_labels(y, data.lengths, is_matrix(X)))
        if not len(codes):
            raise ValueError("X has no tokens: at least one is required.")
        settings = {
            k: default if vars(self)[k] is None else vars(self)[k]
            for k, default in DEFAULTS.items()
        }
        options = (
            settings["min_freq"],
            bool(self.all_possible_states),
            bool(self.all_possible_transitions),
        )
        features, observed = observed_features(
            data.X, codes, data.lengths, len(self.classes_), self._edge_flags(), *options
        )
        field, held = Field(features, self.n_features_in_, len(self.classes_)), None
        if X_dev is not None:
            held = self._sequences(X_dev, lengths_dev, Closed(numbers))
            truth = np.array(_flat_labels(y_dev, held.lengths, is_matrix(X)), object)

        def judge(weights: Floats) -> dict[str, float]:
            if held is None:
                return {}
            found = np.array(self.classes_, object)[
                self._infer(inference.best_paths, field, weights, held)
            ]
            return {"item_accuracy_float": float((found == truth).sum() / max(1, len(truth)))}

        loss = Loss(
            field, features, observed, data.X, field.plan(*data, self.n_jobs), settings["c2"]
        )
        with single_threaded_blas:
            weights, self._log, converged = train(loss, settings, judge, self.verbose)
        parts = np.split(weights != 0, np.cumsum([len(lines) for lines in features[:2]]))
        self._states, self._edges, self._moves = (
            lines[kept] for lines, kept in zip(features, parts, strict=True)
        )
        self._weights = weights[weights != 0]
        if not converged:
            message = (
                f"CRF stopped at max_iterations={settings['max_iterations']} before it converged."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _answer(self, question: Callable[..., Any], X: Any, lengths: Any) -> tuple[Any, Ints]:
        check_is_fitted(self)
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
        return _by_sequence(labels, lengths)

    def predict_single(self, xseq: Any) -> list[Any]:
        """Return the labels of one sequence's best path."""
        return self._labels(xseq if is_matrix(xseq) else [xseq], None)[0]

    def _dicts(self, table: Floats) -> list[dict[Any, float]]:
        return [dict(zip(self.classes_, line, strict=True)) for line in table.tolist()]

    def predict_marginals(self, X: Any, *, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return a dict of probabilities for each token or, for a matrix, (rows, classes)."""
        table, lengths = self._answer(inference.posteriors, X, lengths)
        return table if is_matrix(X) else _by_sequence(self._dicts(table), lengths)

    def predict_marginals_single(self, xseq: Any) -> list[dict[Any, float]]:
        """Return those dicts for one sequence."""
        return self._dicts(
            self._answer(inference.posteriors, xseq if is_matrix(xseq) else [xseq], None)[0]
        )

    def score(self, X: Any, y: Any, *, lengths: ArrayLike | None = None) -> float:
        """Return the share of the tokens that get the right label."""
        found, lengths = self._labels(X, lengths)
        pairs = zip(found, _flat_labels(y, lengths, is_matrix(X)), strict=True)
        return float(sum(a == b for a, b in pairs) / max(1, len(found)))

    def _by_name(self, kind: int) -> dict[tuple[Any, ...], float]:
        features, labels = self._features(), self.classes_
        first = sum(map(len, features[:kind]))
        names = labels if kind == 2 else self._attribute_names()
        keys: Iterable[Any] = (
            (names[a], *(labels[b] for b in rest)) for a, *rest in features[kind].tolist()
        )
        return dict(zip(keys, self._weights[first:].tolist(), strict=False))

    @property
    def state_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (attribute, label)."""
        return self._by_name(0)

    @property
    def edge_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (attribute, previous label, label)."""
        return self._by_name(1)

    @property
    def transition_features_(self) -> dict[tuple[Any, ...], float]:
        """The weights by (previous label, label)."""
        return self._by_name(2)

    @property
    def attributes_(self) -> list[Any]:
        """The attributes that have a weight."""
        (states, edges, _), names = self._features(), self._attribute_names()
        return [names[j] for j in np.union1d(states[:, 0], edges[:, 0]).tolist()]

    @property
    def num_attributes_(self) -> int:
        """Their number."""
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The bytes of the features and their weights."""
        return sum(lines.nbytes for lines in self._features()) + self._weights.nbytes
