"""Exporting models to ONNX. `docs/exporting.md` describes the graphs.

Each class has an *exporter*, which restates its prediction with the tensors of `graph.py`. The
operators that ONNX has for whole models, such as `LinearClassifier` and `SVMRegressor`, hold their
weights in float32, and so does much of skl2onnx. It serves the classes that have no exporter.
"""

import os
from typing import Any


def to_onnx(model: Any, X_sample: Any) -> Any:
    """Return an ONNX graph that predicts as a fitted model does.

    The graph takes any number of rows. It is run on the sample in onnxruntime, and is returned only
    if it agrees with the model. This needs the extra ``fastml-numba[onnx]``.

    Parameters
    ----------
    model : estimator
        Fitted. It may be a pipeline, a search or an ensemble, with parts from scikit-learn.
    X_sample : array, sparse matrix or frame of shape (n_samples, n_features)
        Rows that the model takes, which give the inputs their names and dtypes. A matrix of numbers
        becomes the dense input "X". Each column of a frame becomes a vector with the column's name.
        A missing number is NaN, and missing text is the empty string.

    Returns
    -------
    onnx.ModelProto
        Its outputs have the names and shapes of the model's own "predict", "predict_proba",
        "decision_function" and "transform". For several targets, the probabilities are
        "predict_proba_0", "predict_proba_1" and so on.

    Raises
    ------
    ValueError
        If a part of the model has no exact graph. The message names it.

    Examples
    --------
    >>> import fastml
    >>> import numpy as np
    >>> X = np.array([[0.0], [1.0], [8.0], [np.nan]])
    >>> model = fastml.tree.DecisionTreeClassifier().fit(X, ["low", "low", "high", "high"])
    >>> graph = fastml.to_onnx(model, X)
    >>> import onnxruntime
    >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
    >>> labels, probabilities = session.run(["predict", "predict_proba"], {"X": X[1:]})
    >>> labels.tolist(), probabilities[0].tolist()
    (['low', 'high', 'high'], [0.0, 1.0])
    """
    # onnxruntime reports to its maker by default, which checking a graph must not bring about.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        from fastml._onnx.assembly import checked_graph
    except ModuleNotFoundError as error:
        message = f"to_onnx needs {error.name}. Install it with: pip install 'fastml-numba[onnx]'"
        raise ModuleNotFoundError(message, name=error.name) from error
    return checked_graph(model, X_sample)
