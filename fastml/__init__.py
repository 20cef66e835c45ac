"""Classical machine learning behind scikit-learn's API, on Numba SIMD kernels.

Submodules are named as in scikit-learn, and load when first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fastml import _missing

if TYPE_CHECKING:
    from fastml import (
        bayesnet,
        cluster,
        crf,
        dask,
        decomposition,
        discriminant_analysis,
        ensemble,
        hmm,
        imbalance,
        linear_model,
        manifold,
        metrics,
        mixture,
        model_selection,
        mrf,
        multiclass,
        naive_bayes,
        neighbors,
        neural_network,
        optimize,
        plot,
        stats,
        svm,
        tree,
    )
    from fastml._compare import compare, warmup
    from fastml._saving import load, save
    from fastml_kernels.runtime.threads import thread_limit

__version__ = "0.1.0"
__all__ = [
    "bayesnet",
    "cluster",
    "compare",
    "crf",
    "dask",
    "decomposition",
    "discriminant_analysis",
    "ensemble",
    "hmm",
    "imbalance",
    "linear_model",
    "load",
    "manifold",
    "metrics",
    "mixture",
    "model_selection",
    "mrf",
    "multiclass",
    "naive_bayes",
    "neighbors",
    "neural_network",
    "optimize",
    "plot",
    "save",
    "stats",
    "svm",
    "thread_limit",
    "tree",
    "warmup",
]

_HOMES = {
    "compare": "fastml._compare",
    "load": "fastml._saving",
    "save": "fastml._saving",
    "thread_limit": "fastml_kernels.runtime.threads",
    "warmup": "fastml._compare",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"fastml.{name}")
    return _missing.refuse(__name__, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
