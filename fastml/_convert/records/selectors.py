"""Feature selectors."""

from fastml._convert.records.record import Record

_BY_SCORE = Record(("scores_", "pvalues_"), per_column=("scores_", "pvalues_"))
_BY_ELIMINATION = Record(
    ("estimator_", "support_", "ranking_", "n_features_"),
    ("cv_results_",),
    per_column=("support_", "ranking_"),
    predicts_with=(),
)
RECORDS = {
    "GenericUnivariateSelect": _BY_SCORE,
    "RFE": _BY_ELIMINATION,
    "RFECV": _BY_ELIMINATION,
    "SelectFdr": _BY_SCORE,
    "SelectFpr": _BY_SCORE,
    "SelectFromModel": Record(("estimator_",), ("max_features_",)),
    "SelectFwe": _BY_SCORE,
    "SelectKBest": _BY_SCORE,
    "SelectPercentile": _BY_SCORE,
    "SequentialFeatureSelector": Record(
        ("support_", "n_features_to_select_"), per_column=("support_",), predicts_with=()
    ),
    "VarianceThreshold": Record(("variances_",), per_column=("variances_",)),
}
