"""The peers' own test modules, and the names in them that become fastml's."""

import re
from typing import NamedTuple

import fastml


class Suite(NamedTuple):
    tests: tuple[str, ...]  # modules that the peer installs
    theirs: str  # the module whose names are swapped
    ours: str
    names: tuple[str, ...]


SUITES = [
    Suite(
        ("sklearn.cluster.tests.test_k_means",),
        "sklearn.cluster",
        "fastml.cluster",
        ("KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"),
    ),
    Suite(
        ("sklearn.cluster.tests.test_hdbscan",), "sklearn.cluster", "fastml.cluster", ("HDBSCAN",)
    ),
    Suite(
        ("sklearn.cluster.tests.test_dbscan", "sklearn.cluster.tests.test_hierarchical"),
        "sklearn.cluster",
        "fastml.cluster",
        ("DBSCAN", "dbscan", "AgglomerativeClustering"),
    ),
    Suite(
        tuple(
            f"sklearn.metrics.cluster.tests.test_{name}"
            for name in ("supervised", "unsupervised", "common")
        ),
        "sklearn.metrics.cluster",
        "fastml.metrics",
        (
            "adjusted_rand_score",
            "davies_bouldin_score",
            "fowlkes_mallows_score",
            "rand_score",
            "silhouette_samples",
            "silhouette_score",
        ),
    ),
    Suite(
        (
            "sklearn.neighbors.tests.test_neighbors",
            "sklearn.neighbors.tests.test_graph",
            "sklearn.neighbors.tests.test_neighbors_pipeline",
        ),
        "sklearn.neighbors",
        "fastml.neighbors",
        (
            "NearestNeighbors",
            "KNeighborsClassifier",
            "KNeighborsRegressor",
            "KNeighborsTransformer",
            "kneighbors_graph",
            "radius_neighbors_graph",
        ),
    ),
    Suite(
        ("sklearn.neighbors.tests.test_lof",),
        "sklearn.neighbors",
        "fastml.neighbors",
        ("LocalOutlierFactor",),
    ),
    Suite(
        ("sklearn.metrics.tests.test_pairwise",),
        "sklearn.metrics.pairwise",
        "fastml.metrics",
        ("pairwise_distances", "pairwise_kernels"),
    ),
    Suite(
        ("sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"),
        "sklearn.svm",
        "fastml.svm",
        ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"),
    ),
    Suite(
        ("sklearn.linear_model.tests.test_perceptron",),
        "sklearn.linear_model",
        "fastml.linear_model",
        ("Perceptron",),
    ),
    Suite(
        ("sklearn.linear_model.tests.test_sgd",),
        "sklearn.linear_model",
        "fastml.linear_model",
        ("SGDClassifier", "SGDRegressor"),
    ),
    Suite(
        tuple(f"sklearn.tree.tests.test_{name}" for name in ("tree", "monotonic_tree", "export")),
        "sklearn.tree",
        "fastml.tree",
        (
            "DecisionTreeClassifier",
            "DecisionTreeRegressor",
            "export_graphviz",
            "export_text",
            "plot_tree",
        ),
    ),
    Suite(
        tuple(
            f"sklearn.ensemble.tests.test_{name}"
            for name in ("forest", "iforest", "bagging", "weight_boosting")
        ),
        "sklearn.ensemble",
        "fastml.ensemble",
        tuple(
            name for name in fastml.ensemble.__all__ if re.search("Forest|Trees|Bagging|Ada", name)
        ),
    ),
    Suite(
        (
            "sklearn.ensemble.tests.test_gradient_boosting",
            "sklearn.ensemble._hist_gradient_boosting.tests.test_gradient_boosting",
            "sklearn.ensemble._hist_gradient_boosting.tests.test_warm_start",
        ),
        "sklearn.ensemble",
        "fastml.ensemble",
        tuple(
            name for name in fastml.ensemble.__all__ if re.search("Gradient.*(Class|Regr)", name)
        ),
    ),
    Suite(
        ("sklearn.mixture.tests.test_gaussian_mixture", "sklearn.mixture.tests.test_mixture"),
        "sklearn.mixture",
        "fastml.mixture",
        ("GaussianMixture",),
    ),
    Suite(
        tuple(
            f"sklearn.linear_model.tests.test_{name}"
            for name in (
                "base",
                "ridge",
                "coordinate_descent",
                "sparse_coordinate_descent",
                "logistic",
            )
        ),
        "sklearn.linear_model",
        "fastml.linear_model",
        (
            *("LinearRegression", "Ridge", "Lasso", "ElasticNet", "LogisticRegression"),
            *("RidgeCV", "RidgeClassifier", "LassoCV", "ElasticNetCV", "LogisticRegressionCV"),
        ),
    ),
    Suite(
        ("sklearn.tests.test_discriminant_analysis",),
        "sklearn.discriminant_analysis",
        "fastml.discriminant_analysis",
        ("LinearDiscriminantAnalysis",),
    ),
    Suite(
        tuple(
            f"sklearn.preprocessing.tests.test_{name}" for name in ("encoders", "target_encoder")
        ),
        "sklearn.preprocessing",
        "fastml.preprocessing",
        ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"),
    ),
    Suite(
        ("sklearn.decomposition.tests.test_pca",),
        "sklearn.decomposition",
        "fastml.decomposition",
        ("PCA",),
    ),
    Suite(
        ("sklearn.decomposition.tests.test_kernel_pca",),
        "sklearn.decomposition",
        "fastml.decomposition",
        ("KernelPCA",),
    ),
    Suite(
        ("sklearn.neighbors.tests.test_nca",),
        "sklearn.neighbors",
        "fastml.neighbors",
        ("NeighborhoodComponentsAnalysis",),
    ),
    Suite(("sklearn.manifold.tests.test_t_sne",), "sklearn.manifold", "fastml.manifold", ("TSNE",)),
    Suite(
        ("sklearn.decomposition.tests.test_truncated_svd", "sklearn.decomposition.tests.test_nmf"),
        "sklearn.decomposition",
        "fastml.decomposition",
        ("TruncatedSVD", "NMF", "non_negative_factorization"),
    ),
    Suite(
        ("sklearn.manifold.tests.test_mds", "sklearn.manifold.tests.test_classical_mds"),
        "sklearn.manifold",
        "fastml.manifold",
        ("MDS", "ClassicalMDS"),
    ),
    Suite(
        ("sklearn.manifold.tests.test_spectral_embedding",),
        "sklearn.manifold",
        "fastml.manifold",
        ("SpectralEmbedding", "spectral_embedding"),
    ),
    Suite(
        ("sklearn.cluster.tests.test_spectral",),
        "sklearn.cluster",
        "fastml.cluster",
        ("SpectralClustering", "spectral_clustering"),
    ),
    Suite(
        ("sklearn.tests.test_naive_bayes",),
        "sklearn.naive_bayes",
        "fastml.naive_bayes",
        ("GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"),
    ),
    Suite(
        ("sklearn.preprocessing.tests.test_data", "sklearn.preprocessing.tests.test_common"),
        "sklearn.preprocessing",
        "fastml.preprocessing",
        ("StandardScaler", "MinMaxScaler"),
    ),
    Suite(
        ("sklearn.impute.tests.test_impute", "sklearn.impute.tests.test_common"),
        "sklearn.impute",
        "fastml.impute",
        ("SimpleImputer",),
    ),
    Suite(
        ("sklearn.compose.tests.test_column_transformer",),
        "sklearn.compose",
        "fastml.compose",
        ("ColumnTransformer", "make_column_transformer"),
    ),
    Suite(
        ("sklearn.neural_network.tests.test_mlp", "sklearn.neural_network.tests.test_rbm"),
        "sklearn.neural_network",
        "fastml.neural_network",
        ("MLPClassifier", "MLPRegressor", "BernoulliRBM"),
    ),
    Suite(
        tuple(
            f"sklearn.metrics.tests.test_{name}"
            for name in ("classification", "ranking", "regression")
        ),
        "sklearn.metrics",
        "fastml.metrics",
        (
            *("accuracy_score", "zero_one_loss", "log_loss", "confusion_matrix"),
            *("precision_score", "recall_score", "f1_score", "fbeta_score"),
            *("precision_recall_curve", "roc_curve", "roc_auc_score", "ndcg_score"),
            *("mean_squared_error", "mean_absolute_error", "r2_score"),
        ),
    ),
    Suite(
        (
            "sklearn.inspection.tests.test_permutation_importance",
            "sklearn.inspection.tests.test_partial_dependence",
            "sklearn.inspection._plot.tests.test_plot_partial_dependence",
        ),
        "sklearn.inspection",
        "fastml.inspection",
        ("permutation_importance", "partial_dependence", "PartialDependenceDisplay"),
    ),
    Suite(
        tuple(f"sklearn.model_selection.tests.test_{name}" for name in ("search", "validation")),
        "sklearn.model_selection",
        "fastml.model_selection",
        (
            *("GridSearchCV", "RandomizedSearchCV"),
            *("cross_validate", "cross_val_score", "cross_val_predict", "validation_curve"),
        ),
    ),
    Suite(
        ("hmmlearn.tests.test_categorical_hmm", "hmmlearn.tests.test_gaussian_hmm"),
        "hmmlearn.hmm",
        "fastml.hmm",
        ("CategoricalHMM", "GaussianHMM"),
    ),
]
