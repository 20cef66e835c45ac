"""The parameters that searches and cross-validation share."""

PARTS = {
    "estimator": """estimator : estimator
        One of fastml's, or a `Pipeline` that ends in one, shares work and runs on threads. Any
        other is left to scikit-learn.""",
    "rows": """X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Their labels or targets, or None for an estimator that takes none.
    groups : array-like of shape (n_samples,), default=None
        For a splitter such as `GroupKFold`. With metadata routing, put it in `params`.
    params : dict, default=None
        Arguments of the estimator's `fit`, and with metadata routing, of the scorer and the
        splitter too. Those with a value for each row are split as X is.""",
    "folds": """cv : int, splitter or iterable of (train, test), default=None
        None is 5. That many folds are not shuffled, and are stratified for a classifier.
    n_jobs : int, default=None
        The most fits that run at once. None is all cores, but for an estimator that is left to
        scikit-learn, where it is 1.
    verbose : int, default=0
        1 shows a progress bar, 2 prints a line for each fit, and 3 adds its scores.""",
    "pre_dispatch": """pre_dispatch : int or str, default="2*n_jobs"
        How many fits wait for joblib's processes, if the estimator is left to scikit-learn.""",
    "error_score": """error_score : float or "raise", default=np.nan
        The score of a fit or a scorer that fails.""",
    "scoring": """scoring : str or callable, default=None
        A scorer's name, or ``scorer(estimator, X, y)``. None is the estimator's `score`.""",
    "scorings": """scoring : str, callable, list, tuple or dict, default=None
        A scorer's name or ``scorer(estimator, X, y)``, a list of names, or a dict of either. None
        is the estimator's `score`.
    return_train_score : bool, default=False
        Whether the training rows are scored too.""",
    "refit": """refit : bool, str or callable, default=True
        Whether the best candidate is fitted on all the rows, for `predict` and the like. With
        several scorers, the name of the one that chooses it. A callable takes `cv_results_`, and
        returns the index of its choice.""",
    "attributes": """cv_results_ : dict of arrays of shape (n_candidates,)
        The candidates' parameters, scores, ranks and times, ready for `pandas.DataFrame`. The time
        of shared work is divided equally among those that share it.
    best_estimator_ : estimator
        The best candidate, fitted on all the rows.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its mean test score.
    best_index_ : int
        Its place in `cv_results_`.
    scorer_ : callable or dict
        The scorer, or each one by its name.
    multimetric_ : bool
        Whether there are several scorers.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        The seconds that fitting `best_estimator_` took.
    classes_ : ndarray of shape (n_classes,)
        The labels of `best_estimator_`, if it is a classifier.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.""",
}
