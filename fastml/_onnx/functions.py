"""Functions of tensors that several exporters need. Matrices have a row for each sample."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastml._onnx.graph import ML_DOMAIN, TEXT, Tensor
from fastml_kernels.runtime.arrays import Floats, Ints, dense


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    """Choose by the condition. One of the two choices must be a tensor."""
    model = if_true if isinstance(if_true, Tensor) else if_false
    return condition.apply("Where", model.like(if_true), model.like(if_false), dtype=model.dtype)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """Clip the values, and keep NaN, which ONNX's own operator need not do."""
    return where(x < low, low, where(x > high, high, x))


def exp(x: Tensor) -> Tensor:
    return x.apply("Exp")


def log(x: Tensor) -> Tensor:
    return x.apply("Log")


def log1p(x: Tensor) -> Tensor:
    """Return ln(1 + x), corrected for the rounding of that sum."""
    rounded = 1 + x
    return where(rounded.equals(1), x, log(rounded) * (x / (rounded - 1)))


def expm1(x: Tensor) -> Tensor:
    """Return exp(x) − 1, in a form that does not cancel near 0."""
    return (exp(x) + 1) * (x / 2).apply("Tanh")


def sqrt(x: Tensor) -> Tensor:
    return x.apply("Sqrt")


def expit(x: Tensor) -> Tensor:
    """Return the logistic function. Unlike `Sigmoid`, this keeps the digits of a small result."""
    return 1 / (1 + exp(-x))


def softmax(scores: Tensor) -> Tensor:
    return scores.apply("Softmax", axis=1)


def hstack(matrices: Sequence[Tensor]) -> Tensor:
    return matrices[0].apply("Concat", *matrices[1:], axis=1) if len(matrices) > 1 else matrices[0]


def column_stack(vectors: Iterable[Tensor]) -> Tensor:
    return hstack([vector.expand_dims(1) for vector in vectors])


def total(tensors: Iterable[Tensor]) -> Tensor:
    """Return the sum, from the first to the last."""
    return functools.reduce(operator.add, tensors)


def normalised(weights: Tensor) -> Tensor:
    """Divide each row by its sum. A row of zeros stays."""
    sums = weights.sum(axis=1, keepdims=True)
    return weights / where(sums.equals(0), 1, sums)


def linear(X: Tensor, coef: Any, intercept: Any) -> Tensor:
    """Return X·coefᵀ + intercept, where `coef` is (n_outputs, n_features) and may be sparse."""
    return X @ dense(coef).T + intercept


def rows_of(table: Any, indices: Tensor) -> Tensor:
    """Return `table[indices]`, for an array of numbers."""
    return indices.graph.constant(table).take(indices, axis=0)


def squared_distances(X: Tensor, points: Floats) -> Tensor:
    """Return Σ (x − p)² from the differences, which keeps the digits of rows far from zero.

    This holds `points.size` values for each row, so call it on blocks.
    """
    return (X.expand_dims(1) - points).reduce("ReduceSumSquare", axis=2)


def manhattan_distances(X: Tensor, points: Floats) -> Tensor:
    """Return Σ |x − p|. Call it on blocks."""
    return (X.expand_dims(1) - points).reduce("ReduceL1", axis=2)


def look_up(values: Tensor, keys: np.ndarray, codes: Any, default: int) -> Tensor:
    """Return the code of the key that each value equals. The keys have the values' dtype."""
    if not len(keys):  # the operator needs one
        keys, codes = np.array(["" if values.dtype == TEXT else 0], values.dtype), [default]
    return values.apply(
        "LabelEncoder",
        dtype=np.int64,
        domain=ML_DOMAIN,
        keys_tensor=keys,
        values_tensor=np.array(codes, np.int64),
        default_tensor=np.array([default], np.int64),
    )


def search_sorted(edges: Floats, x: Tensor) -> Tensor:
    """Return how many of the edges are at most each value of a column, (n_samples, 1)."""

    def of_block(block: Tensor) -> Tensor:
        return (~(block < edges)).astype(float).sum(axis=1, keepdims=True)

    return x.graph.by_blocks(of_block, x, len(edges)).astype(np.int64)


def one_hot(codes: Tensor, n_codes: int) -> Tensor:
    """Return the indicators of the codes, in float64 along a new last axis."""
    return codes.expand_dims(-1).equals(np.arange(n_codes)).astype(float)


def class_codes(outputs: Tensor, n_outputs: int) -> Tensor:
    """Return the class of the greatest output, or by its sign if there is only one."""
    return outputs.argmax() if n_outputs > 1 else (outputs.take(0, axis=1) > 0).astype(np.int64)


def class_probabilities(logits: Tensor, n_outputs: int) -> Tensor:
    """Return the softmax, or both classes' probabilities if there is only one output."""
    return softmax(logits) if n_outputs > 1 else expit(logits * [-1, 1])


def flat_if_single(outputs: Tensor, n_outputs: int) -> Tensor:
    """Return a matrix of one column as a vector."""
    return outputs.take(0, axis=1) if n_outputs == 1 else outputs


def difference_if_binary(scores: Tensor, n_classes: int) -> Tensor:
    """Return the second class's lead if there are two, and else the scores."""
    return scores.take(1, axis=1) - scores.take(0, axis=1) if n_classes == 2 else scores


def pair_indicators(n_classes: int) -> tuple[Ints, Ints]:
    """Return the first class and the second of each pair, one-hot as (n_pairs, n_classes)."""
    first, second = np.triu_indices(n_classes, 1)
    identity = np.eye(n_classes, dtype=int)
    return identity[first], identity[second]


def pair_votes(first_wins: Tensor, n_classes: int) -> Tensor:
    """Return each class's votes, given whether each pair's first class wins."""
    first, second = pair_indicators(n_classes)
    return first_wins.astype(float) @ (first - second) + second.sum(axis=0)


def pair_scores(first_wins: Tensor, confidences: Tensor, n_classes: int) -> Tensor:
    """Return the votes, with ties broken by the confidences in each pair's first class."""
    first, second = pair_indicators(n_classes)
    sums = confidences @ (first - second)
    return pair_votes(first_wins, n_classes) + sums / (3 * (abs(sums) + 1))
