"""The exporters of the truncated SVD and of NMF, whose graph runs `solve_rows`'s iterations.

A loop of a graph carries one matrix, so what is known of each row rides in columns after W's.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastml._onnx.answers import Answers, exports
from fastml._onnx.functions import clip, hstack, log, sqrt, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, conformed
from fastml.decomposition import NMF, TruncatedSVD
from fastml_kernels.factorization.coefficients import DESCENT_MARGIN, MULTIPLICATIVE_MARGIN
from fastml_kernels.factorization.least_squares import suits_descent, triangular_form, unit_gram
from fastml_kernels.factorization.nmf import CHECK_INTERVAL
from fastml_kernels.factorization.problem import Objective
from fastml_kernels.runtime.arrays import Floats

# From W and a number of iterations: the new W, and each row's distance from converged.
Round: TypeAlias = Callable[[Tensor, int], tuple[Tensor, Tensor]]
# The active-set method adds or drops a component in a step. A graph runs so many for each.
STEPS_PER_COMPONENT = 4


def _coordinates(model: Any, table: Table, values: Tensor) -> Answers:
    dtype = table.float_dtype if model.components_.dtype == np.float32 else np.float64
    return {"transform": Table.of(values.astype(dtype), len(model.components_))}


@exports(TruncatedSVD)
def _truncated_svd(model: Any, table: Table) -> Answers:
    return _coordinates(model, table, conformed(model, table) @ model.components_.T)


def _at_least(x: Tensor, low: float) -> Tensor:
    return clip(x, low, np.inf)


def _row_sums(x: Tensor) -> Tensor:
    return x.sum(axis=1, keepdims=True)


def _fractions(parts: Tensor, wholes: Tensor) -> Tensor:
    return parts / where(wholes > 0, wholes, np.inf)


def _repeat(step: Callable[[Tensor], Tensor], state: Tensor, n_times: int) -> Tensor:
    if not n_times:
        return state
    return state.graph.fold(lambda old, _: step(old), state, state.like(np.zeros(n_times)))


def _converge(W: Tensor, k: int, improve: Round, max_iter: int, limit: float) -> Tensor:
    """Run all the rounds, of which each changes only the rows that have not converged."""

    def one_round(state: Tensor, n_iter: int = CHECK_INTERVAL) -> Tensor:
        improved = hstack(improve(state.take(np.arange(k), axis=1), n_iter))
        return where(state.take([k], axis=1) > limit, improved, state)

    n_rounds, n_left = divmod(max_iter, CHECK_INTERVAL)
    state = _repeat(one_round, hstack([W, _row_sums(W) * 0 + np.inf]), n_rounds)
    return (one_round(state, n_left) if n_left else state).take(np.arange(k), axis=1)


def _descent(products: Tensor, gram: Floats) -> Round:
    k, graph = len(gram), products.graph
    at_zero = _row_sums(_at_least(products, 0))

    def update(state: Tensor, t: Tensor, gram_column: Tensor) -> Tensor:
        W, violation = state.take(np.arange(k), axis=1), state.take([k], axis=1)
        w, gradient = W.take(t, axis=1), W @ gram_column - products.take(t, axis=1)
        projected = where((w > 0) | (gradient < 0), abs(gradient), 0)
        updated = where(t.equals(np.arange(k)), _at_least(w - gradient, 0), W)
        return hstack([updated, violation + projected])

    def sweep(state: Tensor) -> Tensor:
        components = graph.integers(np.arange(k)[:, None])
        cleared = state * np.append(np.ones(k), 0)
        return graph.fold(update, cleared, components, graph.constant(gram[:, :, None]))

    def improve(W: Tensor, n_iter: int) -> tuple[Tensor, Tensor]:
        state = _repeat(sweep, hstack([W, at_zero]), n_iter)
        return state.take(np.arange(k), axis=1), _fractions(state.take([k], axis=1), at_zero)

    return improve


def _fit_free_columns(R: Floats, targets: Tensor, is_free: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's least-squares w on its free columns of R, and the negative gradient.

    This is modified Gram-Schmidt on the columns of [R target; −I 0], which are a row's vectors
    here. The last one ends as the residual above w.
    """
    k, graph = len(R), targets.graph
    upper, lower = np.arange(k), np.arange(k, 2 * k)
    columns = np.vstack([np.hstack([R.T, -np.eye(k)]), np.zeros(2 * k)])
    is_last = np.eye(k + 1)[:, k:]
    vectors = hstack([targets, targets * 0]).expand_dims(1) * is_last + columns

    def project_out(vectors: Tensor, t: Tensor) -> Tensor:
        pivot = vectors.take(t, axis=1)
        dots = (vectors * (pivot * np.repeat([1, 0], k))).sum(axis=2, keepdims=True)
        multiples = dots / dots.take(t, axis=1) * is_free.take(t, axis=1).expand_dims(2)
        return vectors - multiples * pivot

    vectors = graph.fold(project_out, vectors, graph.integers(upper[:, None]))
    tops = vectors.take(upper, axis=2)
    descents = (tops.take(upper, axis=1) * tops.take([k], axis=1)).sum(axis=2)
    return vectors.take(k, axis=1).take(lower, axis=1), descents


def _active_set(R: Floats, targets: Tensor) -> Tensor:
    """Return the w ≥ 0 that minimises |R·w − t| for each row t, by Lawson and Hanson's method."""
    k = len(R)

    def of_block(block: Tensor) -> Tensor:
        def step(state: Tensor) -> Tensor:
            W, is_free = state.take(np.arange(k), axis=1), state.take(np.arange(k, 2 * k), axis=1)
            best, descents = _fit_free_columns(R, block, is_free)
            # Go towards the best w until an entry reaches zero, and drop that one.
            limits = where(best < 0, W / (W - best), np.inf)
            length = clip(limits.reduce("ReduceMin", 1, keepdims=True), 0, 1)
            is_dropped = ~(limits > length)
            W = where(is_dropped, 0, _at_least(W + length * (best - W), 0))
            # If there is none, add the column of steepest descent.
            is_steepest = descents.argmax().expand_dims(1).equals(np.arange(k))
            is_added = is_steepest & (descents > 0) & length.equals(1)
            return hstack([W, where(is_added, 1, where(is_dropped, 0, is_free))])

        start = hstack([block, block]) * 0
        return _repeat(step, start, STEPS_PER_COMPONENT * k).take(np.arange(k), axis=1)

    return targets.graph.by_blocks(of_block, targets, 2 * k * (k + 1))


def _least_squares(X: Tensor, H: Floats, objective: Objective, max_iter: int, tol: float) -> Tensor:
    gram, scales = unit_gram(H, objective.on_W)
    if not suits_descent(gram):
        Q, R, offset = triangular_form(H, scales, objective.on_W)
        return _active_set(R, X @ Q - offset) * scales
    products = (X @ H.T - objective.on_W.l1) * scales
    improve = _descent(products, gram)
    return _converge(products * 0, len(H), improve, max_iter, DESCENT_MARGIN * tol) * scales


def _errors(X: Tensor, Y: Tensor, objective: Objective) -> Tensor:
    """Return √(2·D) of each row."""
    beta, floored = objective.beta, _at_least(Y, objective.floor)
    if beta == 1:
        terms = X * log(where(X > 0, X / floored, 1)) - X + Y
    elif beta == 0:
        terms = X / floored - log(X / floored) - 1
    else:
        of_fit = (Y if beta > 0 else floored).apply("Pow", beta)
        crossed = X * floored.apply("Pow", beta - 1)
        terms = (X.apply("Pow", beta) + of_fit * (beta - 1) - crossed * beta) / (beta * (beta - 1))
    return sqrt(_at_least(_row_sums(terms), 0) * 2)


def _multiplicative(X: Tensor, H: Floats, objective: Objective) -> Round:
    beta, penalty = objective.beta, objective.on_W
    sizes = sqrt(_row_sums(X.apply("Pow", beta)))
    components, transposed = X.like(H), X.like(H.T)

    def update(W: Tensor) -> Tensor:
        Y = W @ components
        floored = _at_least(Y, objective.floor) if beta < 2 else Y
        numerators = (X * floored.apply("Pow", beta - 2)) @ transposed
        denominators = (Y if beta > 1 else floored).apply("Pow", beta - 1) @ transposed
        ratios = _fractions(numerators, denominators + penalty.l1 + W * penalty.l2)
        W = W * ratios.apply("Pow", objective.exponent)
        return where(objective.negligible > W, 0, W) if beta < 1 else W

    def improve(W: Tensor, n_iter: int) -> tuple[Tensor, Tensor]:
        improved = _repeat(update, W, n_iter)
        before, after = (_errors(X, each @ components, objective) for each in (W, improved))
        return improved, _fractions(abs(before - after), sizes)

    return improve


@exports(NMF)
def _nmf(model: Any, table: Table) -> Answers:
    X, objective = conformed(model, table), model._objective(n_samples=1)
    if objective.beta > 0:
        X = X.graph.unless(X < 0, "NMF takes no negative values", X)
    else:
        X = X.graph.unless(~(X > 0), "NMF with beta_loss <= 0 takes only positive values", X)
    H = model.components_.astype(float)
    k, max_iter = len(H), int(model.max_iter)
    if objective.beta == 2:
        W = _least_squares(X, H, objective, max_iter, model.tol)
    else:
        start = _row_sums(X) / (H.sum() or 1) * np.ones(k)
        improve = _multiplicative(X, H, objective)
        W = _converge(start, k, improve, max_iter, MULTIPLICATIVE_MARGIN * model.tol)
    return _coordinates(model, table, W)
