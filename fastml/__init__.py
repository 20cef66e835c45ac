"""Classical machine learning behind scikit-learn's API, on Numba SIMD kernels.

Submodules are named as in scikit-learn, and load when first used. A public name of scikit-learn
that fastml lacks gives scikit-learn's own object.
"""

from typing import TYPE_CHECKING

from fastml import _lazy
from fastml_kernels.runtime.thread_limits import thread_limit

if TYPE_CHECKING:
    from sklearn import *  # noqa: F403

    from fastml import (
        bayesnet,
        cluster,
        compose,
        crf,
        decomposition,
        discriminant_analysis,
        ensemble,
        hmm,
        imbalance,
        impute,
        inspection,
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
        preprocessing,
        stats,
        svm,
        tree,
    )
    from fastml._compare import compare
    from fastml._convert import from_sklearn, to_sklearn
    from fastml._onnx import to_onnx
    from fastml._patch import load_ipython_extension as load_ipython_extension
    from fastml._patch import patch_sklearn, unpatch_sklearn
    from fastml._patch import unload_ipython_extension as unload_ipython_extension
    from fastml._saving import load, save
    from fastml._warmup import warmup

__version__ = "0.1.0"
__all__ = [
    "bayesnet",
    "cluster",
    "compare",
    "compose",
    "crf",
    "decomposition",
    "discriminant_analysis",
    "ensemble",
    "from_sklearn",
    "hmm",
    "imbalance",
    "impute",
    "inspection",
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
    "patch_sklearn",
    "plot",
    "preprocessing",
    "save",
    "stats",
    "svm",
    "thread_limit",
    "to_onnx",
    "to_sklearn",
    "tree",
    "unpatch_sklearn",
    "warmup",
]
__getattr__, __dir__ = _lazy.exports(__name__)
