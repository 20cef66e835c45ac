"""The linear-chain conditional random field."""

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
from fastml._warnings import warn
from fastml.crf._features import FittedFeatures
from fastml.crf._labels import encode_labels, flatten_labels, split_by_sequence
from fastml.crf._training import RULES, TrainingSettings, train
from fastml_kernels.chain import inference
from fastml_kernels.chain.crf import CRFPotentials, FeatureLayout, extract_features
from fastml_kernels.chain.crf_loss import CRFLoss
from fastml_kernels.runtime.arrays import Floats, Ints, csr_of
from fastml_kernels.runtime.blas import single_threaded_blas


class CRF(FittedFeatures):
    """A linear-chain conditional random field, trained by L-BFGS.

    X is a list of sequences, each a list of tokens. A token is a list of strings, or a dict:
    ``{"word": "a", "length": 1.5, "is_title": True}`` has the *attributes* ``word:a``, ``length``
    and ``is_title``. Each attribute and label that occur together make a feature, even where the
    value is 0 or False. A sequence may be a data frame, whose rows are the dicts. X may also be one
    matrix with a row for each token, given with `lengths`, in which 0 is an absent attribute.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd"}, default=None
        Both minimise the same loss, and both are run by L-BFGS.
    min_freq : float, default=None
        Features whose absolute values sum to less than this are dropped. None means 0.
    all_possible_states : bool, default=None
        Whether the pairs of an attribute and a label that never occur together in the training data
        also get weights. None means False.
    all_possible_transitions : bool, default=None
        Whether the pairs of labels that are never neighbours in the training data also get weights.
        None means False.
    c1 : float, default=None
        The L1 penalty in the loss ``−ln P(y | X) + c1·Σ|w| + c2·Σw²``. None means 0.
    c2 : float, default=None
        The L2 penalty in that loss. None means 1.
    max_iterations : int, default=None
        The maximum number of iterations. None means 10,000.
    num_memories : int, default=None
        The number of correction pairs that L-BFGS keeps. None means 6.
    epsilon : float, default=None
        Training stops when the gradient's norm is at most this times that of the weights. None
        means 1e-5.
    period : int, default=None
        The number of iterations over which `delta` is measured. None means 10, and 0 turns that
        test off.
    delta : float, default=None
        Training also stops when `period` iterations lower the loss by less than this fraction. None
        means 1e-5.
    linesearch : {"MoreThuente", "Backtracking", "StrongBacktracking"}, default=None
        CRFsuite's choice of line search. It has no effect.
    max_linesearch : int, default=None
        The maximum number of trials in a line search. None means 20.
    calibration_eta, calibration_rate : float, default=None
        They tune the learning rate of CRFsuite's SGD, and have no effect.
    calibration_samples, calibration_candidates, calibration_max_trials : int, default=None
        They limit the work of that tuning, and have no effect.
    pa_type, c, error_sensitive, averaging, variance, gamma : None, default=None
        They must be None, because they belong to CRFsuite's online algorithms.
    verbose : bool, default=False
        Whether to show a progress bar.
    model_filename : None, default=None
        It must be None, because no CRFsuite file is written. Use `fastml.save` or pickle.
    keep_tempfiles : bool, default=False
        It has no effect, because there are no temporary files.
    trainer_cls : None, default=None
        It must be None, because CRFsuite's trainer is not used.
    edge_attributes : "all" or list, default=None
        The attributes that also get weights for pairs of the previous label and the label: the
        features t(y_prev, y, x, i). ``"word"`` includes ``word:a``. For a matrix, list columns.
    n_jobs : int, default=None
        The number of threads, which divide the sequences among them. None uses all that the process
        may use.

    Attributes
    ----------
    classes_ : list
        The labels, in order of first appearance.
    state_features_ : dict
        The nonzero weights of the state features, keyed by (attribute, label).
    transition_features_ : dict
        The nonzero weights of the transitions, keyed by (previous label, label).
    edge_features_ : dict
        The nonzero weights of the edge features, keyed by (attribute, previous label, label).
    attributes_ : list
        The attributes that have a nonzero weight.
    num_attributes_ : int
        The number of those attributes.
    training_log_ : Bunch
        `iterations` has a dict for each iteration, and `last_iteration` is the last of them.
    size_ : int
        The size of the features and their weights, in bytes.
    n_features_in_ : int
        The number of attributes in the training data.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was one data frame.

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

    def _check_sequences(
        self, X: Any, lengths: Any, vocabulary: dict[str, int], is_fit: bool = False
    ) -> Sequences:
        """Return the tokens as a CSR matrix of attributes, and the sequences' lengths."""
        if not is_fit and is_matrix(X) != (self._names is None):
            fitted_on = "sequences of tokens" if is_matrix(X) else "a matrix"
            raise TypeError(f"The CRF was fitted on {fitted_on}, and needs the same.")
        if is_matrix(X):
            matrix = self._learn_columns(X) if is_fit else self._conform(X)
            tokens = csr_of(self._checked(matrix)).astype(float, copy=False)
            if not tokens.data.all():  # a stored zero would count as an occurrence
                tokens = tokens.copy()
                tokens.eliminate_zeros()
            return Sequences(tokens, check_lengths(lengths, tokens.shape[0]))
        if lengths is not None:
            raise ValueError(
                "lengths goes with an array, a frame or a sparse matrix, not with lists of tokens."
            )
        sequences = encode(X, vocabulary, keep_zeros=is_fit)
        check_products(abs(sequences.X.data).max(initial=0))
        if is_fit:
            self._adopt(Schema(sequences.X.shape[1], None, {}))
        return sequences

    def _edge_attribute_mask(self) -> Ints:
        """Return whether `edge_attributes` selects each attribute."""
        if isinstance(self.edge_attributes, str):  # "all"
            return np.ones(self.n_features_in_, bool)
        mask = np.zeros(self.n_features_in_, bool)
        if self.edge_attributes is None:
            return mask
        names = self._attribute_names()
        for key in self.edge_attributes:
            if isinstance(key, str):
                columns = [j for j, name in enumerate(names) if f"{name}:".startswith(f"{key}:")]
            elif self._names is None and key in range(len(names)):
                columns = [int(key)]
            else:
                columns = []
            if not columns:
                raise ValueError(f"edge_attributes names {key!r}, which no token has.")
            mask[columns] = True
        return mask

    def _infer(
        self, driver: Callable[..., Any], layout: FeatureLayout, weights: Floats, data: Sequences
    ) -> Any:
        """Run `viterbi_paths` or `posteriors`, and return its result for each token."""
        potentials = CRFPotentials(layout, weights, layout.occurrences(data.X))
        _, result = driver(
            potentials.chain, potentials, layout.plan(data.X, data.lengths, self.n_jobs)
        )
        return result

    def _holdout_scorer(
        self, layout: FeatureLayout, X: Any, y: Any, lengths: Any, vocabulary: dict[str, int]
    ) -> Callable[[Floats], float]:
        """Return a function that gives the token accuracy of weights on held-out sequences."""
        holdout = self._check_sequences(X, lengths, Closed(vocabulary))
        y_true = np.array(flatten_labels(y, holdout.lengths, is_matrix(X)), object)

        def accuracy(weights: Floats) -> float:
            codes = self._infer(inference.viterbi_paths, layout, weights, holdout)
            n_correct = (np.array(self.classes_, object)[codes] == y_true).sum()
            return float(n_correct / max(1, len(y_true)))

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
        """Train on labelled sequences.

        Parameters
        ----------
        X : list of sequences of tokens, or matrix of shape (n_tokens, n_features)
            A token is a dict or a list of strings, and a sequence may be a data frame. A matrix may
            be dense, sparse or a frame, and holds the sequences end to end.
        y : list of lists of labels
            A label for each token of each sequence. With a matrix, it may be one flat list.
        X_dev : list of sequences of tokens, or matrix, default=None
            Held-out sequences, whose accuracy in each iteration is recorded in `training_log_`.
        y_dev : list of lists of labels, default=None
            The labels of `X_dev`.
        lengths : array-like of shape (n_sequences,), default=None
            Only for a matrix: the number of rows of each sequence. None is one sequence.
        lengths_dev : array-like of shape (n_dev_sequences,), default=None
            The number of rows of each sequence of `X_dev`, if that is a matrix.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev to use the holdout data")
        vocabulary = Vocabulary()
        data = self._check_sequences(X, lengths, vocabulary, is_fit=True)
        self._names = None if is_matrix(X) else list(vocabulary)
        self.classes_, codes = encode_labels(flatten_labels(y, data.lengths, is_matrix(X)))
        if not len(codes):
            raise ValueError("X has no tokens: at least one is required.")
        n_labels = len(self.classes_)
        settings = TrainingSettings.of(self)
        features, empirical = extract_features(
            data.X,
            codes,
            data.lengths,
            n_labels,
            is_edge_attribute=self._edge_attribute_mask(),
            min_freq=settings.min_freq,
            all_possible_states=bool(self.all_possible_states),
            all_possible_transitions=bool(self.all_possible_transitions),
        )
        if not is_matrix(X):  # the zeros have created their features, and add nothing to a score
            data.X.eliminate_zeros()
        layout = FeatureLayout(features, self.n_features_in_, n_labels)
        holdout_accuracy = None
        if X_dev is not None:
            holdout_accuracy = self._holdout_scorer(layout, X_dev, y_dev, lengths_dev, vocabulary)
        plan = layout.plan(data.X, data.lengths, self.n_jobs)
        loss = CRFLoss(layout, features, empirical, data.X, plan, settings.c2)
        with single_threaded_blas:
            weights, self._log, converged = train(loss, settings, holdout_accuracy, self.verbose)
        self._store_nonzero(features, weights)
        if not converged:
            limit = settings.max_iterations
            message = f"CRF stopped at max_iterations={limit} before it converged."
            warn(message, ConvergenceWarning)
        return self

    def _predict_tokens(self, driver: Callable[..., Any], X: Any, lengths: Any) -> tuple[Any, Ints]:
        """Return `_infer` under the fitted weights, and the sequences' lengths."""
        self._require_fitted()
        data = self._check_sequences(X, lengths, self._vocabulary)
        if self._layout.n_labels != len(self.classes_):
            raise ValueError(f"classes_ must list the {self._layout.n_labels} labels.")
        return self._infer(driver, self._layout, self._weights, data), data.lengths

    def _predict_labels(self, X: Any, lengths: Any) -> tuple[list[Any], Ints]:
        codes, lengths = self._predict_tokens(inference.viterbi_paths, X, lengths)
        return np.array(self.classes_, object)[codes].tolist(), lengths

    def predict(self, X: Any, *, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return the most probable labels of each sequence, by Viterbi.

        For a matrix, return one label for each row.

        Parameters
        ----------
        X : list of sequences of tokens, or matrix of shape (n_tokens, n_features)
            The sequences, in the form that `fit` was given.
        lengths : array-like of shape (n_sequences,), default=None
            Only for a matrix: the number of rows of each sequence. None is one sequence.
        """
        labels, lengths = self._predict_labels(X, lengths)
        if is_matrix(X):
            has_one_type = len(set(map(type, self.classes_))) == 1
            return np.array(labels, None if has_one_type else object)
        return split_by_sequence(labels, lengths)

    def predict_single(self, xseq: Any) -> list[Any]:
        """Return the most probable labels of one sequence.

        Parameters
        ----------
        xseq : list of tokens, or matrix of shape (n_tokens, n_features)
            The sequence.
        """
        labels, _ = self._predict_labels(xseq if is_matrix(xseq) else [xseq], None)
        return labels

    def _as_dicts(self, marginals: Floats) -> list[dict[Any, float]]:
        return [dict(zip(self.classes_, row, strict=True)) for row in marginals.tolist()]

    def predict_marginals(self, X: Any, *, lengths: ArrayLike | None = None) -> np.ndarray:
        """Return a dict of the labels' marginal probabilities for each token, by forward-backward.

        For a matrix, return an array of shape (n_tokens, n_classes).

        Parameters
        ----------
        X : list of sequences of tokens, or matrix of shape (n_tokens, n_features)
            The sequences, in the form that `fit` was given.
        lengths : array-like of shape (n_sequences,), default=None
            Only for a matrix: the number of rows of each sequence. None is one sequence.
        """
        marginals, lengths = self._predict_tokens(inference.posteriors, X, lengths)
        return marginals if is_matrix(X) else split_by_sequence(self._as_dicts(marginals), lengths)

    def predict_marginals_single(self, xseq: Any) -> list[dict[Any, float]]:
        """Return a dict of the labels' marginal probabilities for each token of one sequence.

        Parameters
        ----------
        xseq : list of tokens, or matrix of shape (n_tokens, n_features)
            The sequence.
        """
        X = xseq if is_matrix(xseq) else [xseq]
        marginals, _ = self._predict_tokens(inference.posteriors, X, None)
        return self._as_dicts(marginals)

    def score(self, X: Any, y: Any, *, lengths: ArrayLike | None = None) -> float:
        """Return the token accuracy: the fraction of the tokens that get the correct label.

        Parameters
        ----------
        X : list of sequences of tokens, or matrix of shape (n_tokens, n_features)
            The sequences, in the form that `fit` was given.
        y : list of lists of labels
            A label for each token of each sequence. With a matrix, it may be one flat list.
        lengths : array-like of shape (n_sequences,), default=None
            Only for a matrix: the number of rows of each sequence. None is one sequence.
        """
        y_pred, lengths = self._predict_labels(X, lengths)
        y_true = flatten_labels(y, lengths, is_matrix(X))
        n_correct = sum(a == b for a, b in zip(y_pred, y_true, strict=True))
        return float(n_correct / max(1, len(y_pred)))
