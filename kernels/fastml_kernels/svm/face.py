"""Newton's steps on a face of the box: all the free variables move at once, and the rest stay.

Pair steps crawl when K is ill conditioned, and Newton's method does not care. One free variable,
the *anchor* r, takes up what the others change, so that Σβ stays zero. For the others,

    H[a, b] = K[a, b] − K[a, r] − K[r, b] + K[r, r]    and    H·d = slope[r] − slope[a]

A variable that meets its stop on the way leaves the face, and the rest go on.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.svm.local import Local, least_curvature, shift, stop

# Multiply-adds here that take as long as one variable's part in a pair step.
STEP_COST = 8
FEWEST_STEPS = 8


class Face(NamedTuple):
    """Scratch space."""

    free: Ints  # the anchor comes last
    factor: Floats  # upper triangular R, with RᵀR = H
    direction: Floats
    change: Floats  # of the gradient, along the direction


def new_face(size: int) -> Face:
    """Return room for this many variables."""
    return Face(np.empty(size, np.int64), np.empty((size, size)), np.empty(size), np.empty(size))


@inline
def _is_free(local: Local, t: int) -> bool:
    return local.rising[t] == local.falling[t] and local.beta[t] != 0


@inline
def _add_multiple(target: Floats, source: Floats, multiple: float) -> None:
    for k in range(len(target)):
        target[k] += multiple * source[k]


@kernel
def face_cost(local: Local, size: int) -> int:
    """Return how many pair steps take as long as factorising the face."""
    n_free = 0
    for t in range(size):
        n_free += _is_free(local, t)
    return FEWEST_STEPS + n_free**3 // (6 * STEP_COST * size)


@inline
def _factorise(K: Floats, free: Ints, R: Floats, flattest: float) -> None:
    """Cholesky's method, with Gill and Murray's larger pivots where H is not positive definite."""
    m, r, largest = len(free) - 1, free[-1], flattest
    for a in range(m):
        offset = np.float64(K[r, r]) - K[free[a], r]
        for b in range(a, m):
            R[a, b] = np.float64(K[free[a], free[b]]) - K[r, free[b]] + offset
            largest = max(largest, abs(R[a, b]))
    for a in range(m):
        pivot = abs(R[a, a]) + m * flattest
        for b in range(a + 1, m):
            pivot = max(pivot, R[a, b] ** 2 / largest)
        R[a, a] = root = math.sqrt(pivot)
        for b in range(a + 1, m):
            R[a, b] /= root
        for b in range(a + 1, m):
            _add_multiple(R[b, b:m], R[a, b:m], -R[a, b])


@inline
def _leave(R: Floats, m: int, gone: int) -> None:
    """Cut one variable loose in the factor, by rotating its row into those below."""
    for a in range(gone):
        R[a, gone] = 0
    for a in range(gone + 1, m):
        length = math.hypot(R[a, a], R[gone, a])
        cosine, sine, row, spare = R[a, a] / length, R[gone, a] / length, R[a, a:m], R[gone, a:m]
        for k in range(len(row)):
            row[k], spare[k] = cosine * row[k] + sine * spare[k], cosine * spare[k] - sine * row[k]
        R[gone, a] = 0


@inline
def _aim(local: Local, free: Ints, R: Floats, d: Floats) -> float:
    """Write Newton's direction to d, and return the objective's slope along it."""
    m, r = len(free) - 1, free[-1]
    for a in range(m):
        t = free[a]
        excess = local.gradient[t] + local.rising[t] - local.gradient[r] - local.rising[r]
        d[a] = -excess if _is_free(local, t) else 0
    slope = d[m] = 0.0
    for a in range(m):
        d[a] /= R[a, a]
        slope -= d[a] * d[a]
        _add_multiple(d[a + 1 : m], R[a, a + 1 : m], -d[a])
    for a in range(m - 1, -1, -1):
        rest = d[a]
        for b in range(a + 1, m):
            rest -= R[a, b] * d[b]
        d[a] = rest / R[a, a]
        d[m] -= d[a]
    return slope


@kernel
def step_on_face(K: Floats, local: Local, face: Face, epsilon: float) -> int:
    """Minimise over the free variables. Return how many pair steps would have taken as long."""
    size, cost = len(K), face_cost(local, len(K))
    n_free, anchor, most_room = 0, 0, 0.0
    for t in range(size):
        if _is_free(local, t):
            room = min(stop(local, t, True) - local.beta[t], local.beta[t] - stop(local, t, False))
            anchor, most_room = n_free if room > most_room else anchor, max(room, most_room)
            face.free[n_free], n_free = t, n_free + 1
    if n_free < 3:
        return cost
    free, d, change = face.free[:n_free], face.direction, face.change[:size]
    free[anchor], free[-1] = free[-1], free[anchor]
    _factorise(K, free, face.factor, least_curvature(local, size))
    for _ in range(n_free):
        cost += 1 + n_free * (size + 4 * n_free) // (STEP_COST * size)
        slope = _aim(local, free, face.factor, d)
        if not -np.inf < slope < 0:
            break
        for t in range(size):
            change[t] = 0
        for a in range(n_free):
            _add_multiple(change, K[free[a]], d[a])
        curvature, length, blocker = 0.0, np.inf, 0
        for a, t in enumerate(free):
            curvature += d[a] * change[t]
            reach = (stop(local, t, d[a] > 0) - local.beta[t]) / d[a]
            if d[a] and reach < length:
                length, blocker = reach, a
        if curvature * length > -slope:
            length, blocker = -slope / curvature, n_free
        _add_multiple(local.gradient[:size], change, length)
        for a, t in enumerate(free):
            if d[a]:
                shift(local, t, length * d[a], epsilon)
        if blocker == n_free or not _is_free(local, free[-1]):
            break
        for a in range(n_free - 1):
            if d[a] and not _is_free(local, free[a]):
                _leave(face.factor, n_free - 1, a)
    return cost
