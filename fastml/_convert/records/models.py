"""Linear models, naive Bayes, projections and baselines, which document what they predict with."""

from typing import Any

import numpy as np

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record


def linear(*optional: str) -> Record:
    """Return the record of a linear model that reports these attributes too."""
    return Record(("coef_", "intercept_"), ("classes_", "n_iter_", *optional), predicts_with=())


def _ridge_classifier(*optional: str) -> Record:
    return linear(*optional)._replace(private={"label_binarizer": "_label_binarizer"})


def _counted(*fitted: str) -> Record:
    return Record(("classes_", "class_count_", "class_log_prior_", "feature_log_prob_", *fitted))


def _share_intercepts(model: Any, state: Fields) -> None:
    """With averaging, `intercept_` is one of the two, and `partial_fit` writes through it."""
    for name in ("latest_intercept", "mean_intercept"):
        if name in state and np.array_equal(state[name], state["intercept_"]):
            model.intercept_ = state[name]


_RIDGE_PATH = ("alpha_", "best_score_", "cv_results_")
_LASSO_PATH = linear("alpha_", "alphas_", "l1_ratio_", "mse_path_", "dual_gap_")
# With averaging, `partial_fit` goes on from both the latest and the mean coefficients.
_SGD = linear("t_")._replace(
    private={
        "latest_coef": "_standard_coef",
        "latest_intercept": "_standard_intercept",
        "mean_coef": "_average_coef",
        "mean_intercept": "_average_intercept",
    },
    restore=_share_intercepts,
    scratch=("_expanded_class_weight", "_loss_function_"),
    predicts_with=("loss",),
)
_PROJECTION = ("explained_variance_", "explained_variance_ratio_", "singular_values_")
RECORDS = {
    "BayesianRidge": linear("alpha_", "lambda_", "sigma_", "scores_", "X_offset_", "X_scale_"),
    "ElasticNet": linear("dual_gap_"),
    "ElasticNetCV": _LASSO_PATH,
    "Lasso": linear("dual_gap_"),
    "LassoCV": _LASSO_PATH,
    "LinearRegression": linear("rank_", "singular_"),
    "LogisticRegression": linear(),
    "LogisticRegressionCV": linear(
        "C_", "Cs_", "l1_ratio_", "l1_ratios_", "coefs_paths_", "scores_"
    )._replace(predicts_with=("scoring",)),
    "Perceptron": _SGD,
    "Ridge": linear("solver_"),
    "RidgeCV": linear(*_RIDGE_PATH),
    "RidgeClassifier": _ridge_classifier("solver_"),
    "RidgeClassifierCV": _ridge_classifier(*_RIDGE_PATH),
    "SGDClassifier": _SGD,
    "SGDRegressor": _SGD,
    "BernoulliNB": _counted("feature_count_"),
    "CategoricalNB": _counted("category_count_", "n_categories_"),
    "ComplementNB": _counted("feature_count_", "feature_all_"),
    "GaussianNB": Record(
        ("classes_", "class_prior_", "theta_", "var_"), ("class_count_", "epsilon_")
    ),
    "MultinomialNB": _counted("feature_count_"),
    "PCA": Record(
        ("components_", "mean_", "n_components_"),
        (*_PROJECTION, "noise_variance_", "n_samples_"),
        per_column=("mean_",),
        scratch=("_fit_svd_solver",),
        predicts_with=("whiten",),
    ),
    "TruncatedSVD": Record(("components_",), _PROJECTION, predicts_with=()),
    "DummyClassifier": Record(
        ("classes_", "class_prior_", "n_classes_", "n_outputs_", "sparse_output_"),
        private={"fitted_strategy": "_strategy"},
    ),
    "DummyRegressor": Record(("constant_", "n_outputs_")),
}
