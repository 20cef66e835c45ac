"""Probabilities from the outputs of one-against-one machines.

Each pair gets Platt's sigmoid, P(first class) = 1 / (1 + exp(A·output + B)), and the pairs are
coupled by Wu, Lin and Weng's second method. That alone may favour another class than the votes do.
So the chosen class is then pooled with those ahead of it, which is the least change that puts it
first.
"""

import numpy as np
from scipy.special import expit

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

N_FOLDS, MOST_STEPS = 5, 100
# The least slope of a sigmoid, and the lead of a class that had to be pooled.
SLIGHT = 1e-6
# No pair is more certain than this, so that every class keeps some probability.
LEAST_CHANCE = 1e-7


def folds(signs: Floats, random: np.random.Generator) -> list[tuple[Ints, Ints]]:
    """Return stratified training and test rows. A class of one row can't be left out at all."""
    everyone = np.arange(len(signs))
    n_folds = min(N_FOLDS, (signs > 0).sum(), (signs < 0).sum())
    if n_folds < 2:
        return [(everyone, everyone)]
    fold = np.empty_like(everyone)
    fold[np.lexsort((random.random(len(signs)), signs))] = everyone % n_folds
    return [(everyone[fold != k], everyone[fold == k]) for k in range(n_folds)]


def fit_sigmoid(outputs: Floats, signs: Floats, weights: Floats) -> tuple[float, float]:
    """Return A < 0 and B of greatest weighted likelihood, for Platt's softened targets."""
    n_first, n_second = (signs > 0).sum(), (signs < 0).sum()
    targets = np.where(signs > 0, (n_first + 1) / (n_first + 2), 1 / (n_second + 2))
    weights, mean, spread = weights / weights.sum(), outputs.mean(), outputs.std()
    x = (outputs - mean) / spread if spread else np.zeros(len(outputs))

    def loss(slope: float, level: float) -> float:
        z = slope * x + level
        return float((weights * (np.logaddexp(0, z) - targets * z)).sum())

    share = (weights * targets).sum()
    prior = np.log(share / (1 - share))
    slope, level = 0.0, prior
    for _ in range(MOST_STEPS):
        chances = expit(slope * x + level)
        errors, curvatures = weights * (chances - targets), weights * chances * (1 - chances)
        # About the curvatures' own mean, the two Newton steps are independent.
        centred = x - (centre := (curvatures * x).sum() / curvatures.sum())
        turn = -(errors * centred).sum() / ((curvatures * centred**2).sum() or 1)
        lift, before = -errors.sum() / curvatures.sum() - turn * centre, loss(slope, level)
        while abs(turn) + abs(lift) > 1e-6 and loss(slope + turn, level + lift) > before:
            turn, lift = turn / 2, lift / 2
        slope, level = slope + turn, level + lift
        if abs(turn) + abs(lift) <= 1e-6:
            break
    if slope <= 0:  # the outputs tell nothing, but must not count against the machine's own answer
        return -SLIGHT, -float(prior)
    return -float(slope / spread), -float(level - slope * mean / spread)


def _couple(chances: Floats, n_classes: int) -> Floats:
    """Minimise Σ (r[j, i]·pᵢ − r[i, j]·pⱼ)² over p that sums to 1, for each row's pairs r."""
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((len(chances), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = chances, 1 - chances
    # Adding (Σp)² changes nothing on the constraint, and makes the matrix definite.
    Q = 1 - r * r.transpose(0, 2, 1)
    Q[:, range(n_classes), range(n_classes)] += np.square(r).sum(axis=1)
    with single_threaded_blas:
        p = np.linalg.solve(Q, np.ones((len(Q), n_classes, 1)))[:, :, 0]
    p = np.maximum(p, LEAST_CHANCE * SLIGHT)
    return p / p.sum(axis=1, keepdims=True)


def _put_first(p: Floats, chosen: Ints) -> Floats:
    """Pool each row's chosen class with the classes ahead of it, and give it a slight lead."""
    is_chosen = np.arange(p.shape[1]) == chosen[:, None]
    ranked = -np.sort(np.where(is_chosen, -np.inf, -p), axis=1)
    ranked[:, 0] = own = p[is_chosen]
    level = (ranked.cumsum(axis=1) / np.arange(1, p.shape[1] + 1)).max(axis=1, keepdims=True)
    pooled = np.where(is_chosen, level * (1 + SLIGHT), np.minimum(p, level))
    return np.where((own > ranked[:, 1])[:, None], p, pooled / pooled.sum(axis=1, keepdims=True))


def probabilities(outputs: Floats, sigmoids: Floats, chosen: Ints, n_classes: int) -> Floats:
    """Return each row's probabilities, from the pairs' (n_pairs, n_rows) outputs."""
    logits = -(sigmoids[:, :1] * outputs + sigmoids[:, 1:])
    if n_classes > 2:
        chances = expit(logits.T).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        return _put_first(_couple(chances, n_classes), chosen)
    # With two classes, pooled rows keep the order of their outputs.
    side, lead = 1 - 2 * chosen, SLIGHT * (SLIGHT + np.abs(outputs[0]))
    logit = side * np.maximum(side * logits[0], lead)
    return expit(np.column_stack([logit, -logit]))
