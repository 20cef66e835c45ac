"""The jobs of the race: their work, data and peers."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from asv_bench.benchmarks._data import (
    blobs,
    fashion_mnist,
    queries,
    raw_table,
    real_frame,
    real_points,
    real_queries,
    real_table,
    sms_spam,
    table,
    towns,
    weighted_texts,
    word_counts,
)
from asv_bench.race.work import (
    accuracy,
    baum_welch,
    boosting,
    classify,
    coded_table,
    density,
    dual_objective,
    fashion_in_unit_range,
    fit,
    forest_on_frame,
    forest_predict,
    gaussian_mixture,
    gibbs,
    held_out_score,
    hierarchy,
    kmeans_on_workers,
    kohonen_map,
    logistic_objective,
    logistic_on_workers,
    manhattan,
    marginals,
    neighbours,
    oversampling,
    perceptrons,
    principal_components,
    ranking,
    restarts,
    restricted_machine,
    rounds_from_given_centres,
    scoring,
    seeding,
    silhouette,
    split_table,
    squared_hinge_objective,
    structure,
    svc_predict,
    tagging,
    viterbi,
)

SCIKIT_LEARN = {"scikit-learn": "sklearn"}
WITH_INTELEX = {**SCIKIT_LEARN, "intelex": "sklearnex"}
WITH_FAISS = {**WITH_INTELEX, "faiss": "asv_bench.race.faiss_models"}
LIGHTGBM = {"LightGBM": "asv_bench.race.lightgbm_models"}
BOOSTERS = LIGHTGBM | {
    "XGBoost": "asv_bench.race.xgboost_models",
    "CatBoost": "asv_bench.race.catboost_models",
}
WITH_DBSCAN = {**WITH_INTELEX, "dbscan": "asv_bench.race.dbscan_models"}
WITH_FASTCLUSTER = {**SCIKIT_LEARN, "fastcluster": "asv_bench.race.fastcluster_models"}
HMMLEARN = {"hmmlearn": "hmmlearn"}
WITH_SCALING = {**HMMLEARN, "its scaling": "asv_bench.race.hmmlearn_models"}
PGMPY = {"pgmpy": "asv_bench.race.pgmpy_models"}
MINISOM = {"MiniSom": "asv_bench.race.minisom_models"}
PYAGRUM = {"pyAgrum": "asv_bench.race.pyagrum_models"}


class Job(NamedTuple):
    make: Callable
    quality: str
    peers: dict  # name: package. The first is the usual choice.

    def prepare(self, contestant):
        package = {"fastml": "fastml", **self.peers}[contestant]

        def find(path):
            module, _, name = path.rpartition(".")
            adapter = package.startswith("asv_bench")
            return getattr(
                importlib.import_module(package if adapter else f"{package}.{module}"), name
            )

        return self.make(find)

    def varied(self, *first, **settings):
        """Return the job with these in place of its first arguments and of its settings."""
        function, arguments, keywords = self.make.func, self.make.args, self.make.keywords
        make = functools.partial(function, *first, *arguments[len(first) :], **keywords | settings)
        return self._replace(make=make)


def job(function, *arguments, quality, peers, **settings):
    return Job(functools.partial(function, *arguments, **settings), quality, peers)


def fit_job(load, path, judge, quality=None, peers=SCIKIT_LEARN, **settings):
    """Return the job of one fit. Its quality has the judge's name, unless another is given."""
    quality = quality or judge.__name__.replace("_", " ")
    return job(fit, load, path, judge, quality=quality, peers=peers, **settings)


def kernel_machine(load, name="SVC", judge=dual_objective, **settings):
    return fit_job(load, f"svm.{name}", judge, peers=WITH_INTELEX, **settings)


def trees(load, path, peers=WITH_INTELEX, quality="accuracy", **settings):
    return job(
        fit, load, path, held_out_score, quality=quality, peers=peers, random_state=0, **settings
    )


def booster(load, kind="Classifier", only_predicts=False, **settings):
    quality = "log loss" if kind == "Classifier" else "RMSE"
    peers = BOOSTERS if settings else SCIKIT_LEARN | BOOSTERS  # scikit-learn samples no rows
    return job(boosting, load, kind, only_predicts, quality=quality, peers=peers, **settings)


def logistic(load, **settings):
    path, peers = "linear_model.LogisticRegression", WITH_INTELEX
    return job(fit, load, path, logistic_objective, quality="objective", peers=peers, **settings)


REAL = {
    "letter": (functools.partial(real_table, "letter"), 26),
    "covertype": (functools.partial(real_table, "covertype_part"), 64),
    "fashion": (fashion_mnist, 64),
}
BOOSTED_TABLES = {
    "adult": (functools.partial(real_frame, "adult"), "Classifier"),
    "magic": (functools.partial(real_table, "magic"), "Classifier"),
    "letter": (REAL["letter"][0], "Classifier"),
    "shuttle": (functools.partial(real_table, "shuttle"), "Classifier"),
    "covertype": (REAL["covertype"][0], "Classifier"),
    "diamonds": (functools.partial(real_frame, "diamonds"), "Regressor"),
    "housing": (functools.partial(real_frame, "california_housing"), "Regressor"),
}
TUNED_BOOSTER = {
    "max_iter": 300,
    "max_leaf_nodes": 63,
    "learning_rate": 0.05,
    "subsample": 0.7,
    "max_features_per_tree": 0.8,
    "random_state": 0,
}
FOREST = {"n_estimators": 50, "n_jobs": -1}
JOBS = {
    "kmeans": job(
        rounds_from_given_centres,
        functools.partial(blobs, 1_000_000, 32, spread=1, dtype=np.float32),
        64,
        quality="inertia",
        peers=WITH_FAISS,
    ),
    "kmeans-restarts": job(restarts, REAL["letter"][0], 12, quality="inertia", peers=WITH_INTELEX),
    "kmeans-seeding": job(seeding, 500_000, quality="inertia", peers=WITH_INTELEX),
    "knn-wide": job(
        neighbours, 100_000, 10_000, 64, np.float32, quality="distance", peers=WITH_FAISS
    ),
    "knn-narrow": job(
        neighbours, 500_000, 500_000, 3, np.float64, quality="distance", peers=WITH_INTELEX
    ),
    "manhattan": job(
        manhattan,
        8000,
        quality="distance",
        peers={**SCIKIT_LEARN, "SciPy": "asv_bench.race.scipy_models"},
    ),
    "svc": kernel_machine(functools.partial(table, 20_000, 32)),
    "svc-real": kernel_machine(REAL["letter"][0], judge=accuracy, C=10),
    "svc-predict": job(svc_predict, 4000, quality="accuracy", peers=WITH_INTELEX),
    "svr": kernel_machine(functools.partial(table, 15_000, 16, classes=False), "SVR"),
    "linear-svc": job(
        fit,
        functools.partial(table, 500_000, 64),
        "svm.LinearSVC",
        squared_hinge_objective,
        quality="objective",
        peers=SCIKIT_LEARN,
    ),
    "perceptron": job(
        fit,
        functools.partial(table, 1_000_000, 32),
        "linear_model.Perceptron",
        accuracy,
        quality="accuracy",
        peers=SCIKIT_LEARN,
        max_iter=5,
        tol=None,
    ),
    "tree": trees(
        functools.partial(split_table, 200_000), "tree.DecisionTreeClassifier", SCIKIT_LEARN
    ),
    "forest": trees(
        functools.partial(split_table, 100_000), "ensemble.RandomForestClassifier", **FOREST
    ),
    "forest-small": trees(
        functools.partial(real_table, "magic"), "ensemble.RandomForestClassifier", **FOREST
    ),
    "forest-real": trees(
        functools.partial(real_table, "california_housing", classes=False),
        "ensemble.RandomForestRegressor",
        quality="R²",
        **FOREST,
    ),
    "forest-predict": job(forest_predict, 20_000, 1, 50, quality="accuracy", peers=WITH_INTELEX),
    "forest-one-row": job(forest_predict, 1, 200, 100, quality="accuracy", peers=WITH_INTELEX),
    "adaboost": trees(
        functools.partial(split_table, 100_000), "ensemble.AdaBoostClassifier", SCIKIT_LEARN
    ),
    "forest-adult": job(
        forest_on_frame,
        "adult",
        "ensemble.RandomForestClassifier",
        quality="accuracy",
        peers=WITH_INTELEX,
    ),
    "forest-diamonds": job(
        forest_on_frame,
        "diamonds",
        "ensemble.RandomForestRegressor",
        quality="R²",
        peers=WITH_INTELEX,
    ),
    "forest-covertype": trees(REAL["covertype"][0], "ensemble.RandomForestClassifier", **FOREST),
    "forest-sms": trees(sms_spam, "ensemble.RandomForestClassifier", SCIKIT_LEARN, **FOREST),
    "extra-trees": trees(
        functools.partial(split_table, 100_000), "ensemble.ExtraTreesClassifier", **FOREST
    ),
    "boosting": booster(functools.partial(split_table, 1_000_000, 100_000, 28)),
    "boosting-real": booster(*BOOSTED_TABLES["adult"]),
    "boosting-small": booster(*BOOSTED_TABLES["magic"]),
    "boosting-classes": booster(*BOOSTED_TABLES["letter"]),
    "boosting-sampled": booster(*BOOSTED_TABLES["housing"], **TUNED_BOOSTER),
    "boosting-predict": booster(
        functools.partial(split_table, 200_000, 100_000, 28), only_predicts=True
    ),
    **{
        name: job(boosting, load, "Classifier", False, quality="log loss", peers=LIGHTGBM)
        for name, load in [("boosting-sms", sms_spam), ("boosting-text", weighted_texts)]
    },
    "boosting-wide": booster(functools.partial(split_table, 10_000, 20_000, 100)),
    **{
        f"boosting-{name}": booster(*BOOSTED_TABLES[name])
        for name in ("shuttle", "covertype", "diamonds", "housing")
    },
    **{
        f"boosting-sampled-{name}": booster(*BOOSTED_TABLES[name], **TUNED_BOOSTER)
        for name in ("adult", "magic", "letter", "shuttle", "covertype", "diamonds")
    },
    **{
        name: job(
            ranking,
            functools.partial(*load),
            quality="NDCG@10",
            peers={peer: BOOSTERS[peer] for peer in ("LightGBM", "XGBoost")},
        )
        for name, *load in [
            ("ranking", queries, 250_000),
            (
                "ranking-housing",
                real_queries,
                "california_housing",
                {"latitude": 0.2, "longitude": 0.2},
            ),
            ("ranking-diamonds", real_queries, "diamonds", {"carat": 0.01, "cut": None}),
        ]
    },
    "gmm-full": job(
        gaussian_mixture, 200_000, "full", quality="log-likelihood", peers=SCIKIT_LEARN
    ),
    "gmm-diag": job(
        gaussian_mixture, 200_000, "diag", quality="log-likelihood", peers=SCIKIT_LEARN
    ),
    "hmm-categorical": job(
        baum_welch, 1000, "CategoricalHMM", quality="log-likelihood", peers=WITH_SCALING
    ),
    "hmm-gaussian": job(
        baum_welch, 1000, "GaussianHMM", quality="log-likelihood", peers=WITH_SCALING
    ),
    "viterbi": job(viterbi, 4000, quality="log-probability", peers=HMMLEARN),
    "crf": job(tagging, quality="accuracy", peers={"CRFsuite": "asv_bench.race.crfsuite_models"}),
    "logistic": logistic(functools.partial(table, 1_000_000, 64)),
    "logistic-real": logistic(functools.partial(real_table, "letter"), max_iter=10_000),
    "logistic-fashion": logistic(fashion_in_unit_range),
    "logistic-shuttle": logistic(functools.partial(raw_table, "shuttle")),
    "least-squares": job(
        fit,
        functools.partial(table, 1_000_000, 64, classes=False),
        "linear_model.LinearRegression",
        lambda model, X, y: model.score(X, y),
        quality="R²",
        peers=WITH_INTELEX,
    ),
    "pca": job(principal_components, 1_000_000, quality="variance", peers=WITH_INTELEX),
    "pca-wide": job(
        principal_components, 2000, n_columns=4000, quality="variance", peers=WITH_INTELEX
    ),
    "dbscan": job(
        density,
        functools.partial(towns, 500_000),
        0.2,
        10,
        quality="clusters",
        # intelex races on the smaller, real sets.
        peers={name: path for name, path in WITH_DBSCAN.items() if name != "intelex"},
    ),
    **{
        f"linkage-{linkage}": job(
            hierarchy,
            lambda: blobs(12_000, 16)[0],
            linkage,
            quality="mean height",
            peers=WITH_FASTCLUSTER,
        )
        for linkage in ("average", "ward", "single")
    },
    **{
        name: job(
            fit, load, f"naive_bayes.{kind}", accuracy, quality="accuracy", peers=SCIKIT_LEARN
        )
        for name, kind, load in [
            ("gaussian-nb", "GaussianNB", functools.partial(table, 2_000_000, 32)),
            ("multinomial-nb", "MultinomialNB", functools.partial(word_counts, 200_000)),
            ("bernoulli-nb", "BernoulliNB", functools.partial(word_counts, 200_000)),
            ("categorical-nb", "CategoricalNB", coded_table),
        ]
    },
    "bayesnet": job(structure, 100_000, quality="BIC", peers={**PGMPY, **PYAGRUM}),
    **{
        f"marginals-{name}": job(marginals, name, quality="mean peak", peers={**PGMPY, **PYAGRUM})
        for name in ("asia", "alarm", "insurance", "hailfinder", "hepar2")
    },
    "gibbs": job(gibbs, "asia", quality="mean peak", peers=PGMPY),
    "mlp": job(
        perceptrons,
        functools.partial(split_table, 100_000),
        max_iter=10,
        quality="accuracy",
        peers=SCIKIT_LEARN,
    ),
    "mlp-images": job(
        perceptrons,
        functools.partial(fashion_in_unit_range, 30_000),
        hidden_layer_sizes=(256, 128),
        max_iter=5,
        quality="accuracy",
        peers=SCIKIT_LEARN,
    ),
    "rbm": job(restricted_machine, quality="pseudo-likelihood", peers=SCIKIT_LEARN),
    **{
        name: job(kohonen_map, load, shape, quality="quantisation error", peers=MINISOM)
        for name, load, shape in [
            ("som", lambda: blobs(20_000, 32)[0], (10, 10)),
            ("som-fashion", lambda: fashion_mnist()[0][:4000].astype(float), (15, 15)),
        ]
    },
    "roc-auc": job(scoring, "roc_auc_score", 5_000_000, 0, quality="AUC", peers=WITH_INTELEX),
    **{
        f"{short}{size}": job(
            scoring, name, n_rows, k, n_calls=n_calls, quality="value", peers=SCIKIT_LEARN
        )
        for short, name, k in [("confusion", "confusion_matrix", 10), ("f1", "f1_score", 2)]
        for size, n_rows, n_calls in [("", 5_000_000, 1), ("-small", 100, 1000)]
    },
    "smote": job(
        oversampling, quality="spread", peers={"imbalanced-learn": "asv_bench.race.imblearn_models"}
    ),
    "dask-kmeans": job(kmeans_on_workers, quality="inertia", peers={"dask-ml": "dask_ml"}),
    "dask-logistic": job(logistic_on_workers, quality="objective", peers={"dask-ml": "dask_ml"}),
    "silhouette": job(silhouette, quality="score", peers=SCIKIT_LEARN),
    **{
        f"dbscan-{short}": job(
            density,
            functools.partial(real_points, name),
            *settings,
            quality="clusters",
            peers=WITH_DBSCAN,
        )
        for short, name, *settings in [
            ("mopsi", "mopsi_finland", 500, 10),
            ("t4", "chameleon_t4_8k", 8.5, 15),
            ("t7", "chameleon_t7_10k", 10, 12),
        ]
    },
    **{
        f"linkage-{short}": job(
            hierarchy,
            functools.partial(real_points, name),
            linkage,
            quality="mean height",
            peers=WITH_FASTCLUSTER,
        )
        for short, name, linkage in [
            ("mopsi", "mopsi_finland", "ward"),
            ("t7", "chameleon_t7_10k", "average"),
        ]
    },
    "svc-magic": kernel_machine(functools.partial(real_table, "magic")),
    "svc-shuttle": kernel_machine(functools.partial(real_table, "shuttle"), judge=accuracy),
    "svc-sms": kernel_machine(sms_spam),
    "svc-100k": kernel_machine(functools.partial(table, 100_000, 32)),
    **{
        f"kmeans-{name}": job(
            rounds_from_given_centres, load, k, quality="inertia", peers=WITH_INTELEX
        )
        for name, (load, k) in REAL.items()
    },
    **{
        f"knn-{name}": job(
            classify, load, "neighbors.KNeighborsClassifier", quality="accuracy", peers=WITH_INTELEX
        )
        for name, (load, _) in REAL.items()
    },
}
