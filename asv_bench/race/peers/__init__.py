"""The race's contestants. A module here gives a library the names and the API that the jobs use."""

import importlib
from typing import NamedTuple


class Contestant(NamedTuple):
    name: str
    distribution: str  # whose version is recorded
    module: str  # where its classes are. A "{}" stands for fastml's name of their module.
    compiles: bool = False  # so its first run is no measure

    def find(self, path):
        """Return its counterpart of a name of fastml's, such as "cluster.KMeans"."""
        module, _, name = path.rpartition(".")
        return getattr(importlib.import_module(self.module.format(module)), name)


FASTML = Contestant("fastml", "fastml-numba", "fastml.{}", compiles=True)

CATBOOST = Contestant("CatBoost", "catboost", f"{__name__}.catboost")
CONIFEREST = Contestant("coniferest", "coniferest", f"{__name__}.coniferest")
CRFSUITE = Contestant("CRFsuite", "python-crfsuite", "sklearn_crfsuite")
DASK_ML = Contestant("dask-ml", "dask-ml", "dask_ml.{}")
DBSCAN = Contestant("dbscan", "dbscan", f"{__name__}.dbscan")
FAISS = Contestant("faiss", "faiss-cpu", f"{__name__}.faiss")
FAST_HDBSCAN = Contestant("fast-hdbscan", "fast-hdbscan", f"{__name__}.fast_hdbscan", compiles=True)
FASTCLUSTER = Contestant("fastcluster", "fastcluster", f"{__name__}.fastcluster")
HMMLEARN = Contestant("hmmlearn", "hmmlearn", "hmmlearn.{}")
HMMLEARN_SCALING = Contestant("hmmlearn's scaling", "hmmlearn", f"{__name__}.hmmlearn")
IMBALANCED_LEARN = Contestant("imbalanced-learn", "imbalanced-learn", "imblearn.over_sampling")
INTELEX = Contestant("intelex", "scikit-learn-intelex", "sklearnex.{}")
LIGHTGBM = Contestant("LightGBM", "lightgbm", f"{__name__}.lightgbm")
MINISOM = Contestant("MiniSom", "minisom", f"{__name__}.minisom")
OPENTSNE = Contestant("openTSNE", "openTSNE", "openTSNE.sklearn")
PGMPY = Contestant("pgmpy", "pgmpy", f"{__name__}.pgmpy")
PYAGRUM = Contestant("pyAgrum", "pyagrum", f"{__name__}.pyagrum")
PYNNDESCENT = Contestant("pynndescent", "pynndescent", f"{__name__}.pynndescent", compiles=True)
SCIKIT_LEARN = Contestant("scikit-learn", "scikit-learn", "sklearn.{}")
SCIPY = Contestant("SciPy", "scipy", f"{__name__}.scipy")
SHAP = Contestant("shap", "shap", f"{__name__}.shap")
UMAP_LEARN = Contestant("umap-learn", "umap-learn", "umap", compiles=True)
WOODELF = Contestant("woodelf", "woodelf-explainer", f"{__name__}.woodelf")
XGBOOST = Contestant("XGBoost", "xgboost-cpu", f"{__name__}.xgboost")

WITH_INTELEX = (SCIKIT_LEARN, INTELEX)
