"""Sequential minimal optimisation of the working set.

Each step raises the variable i of least slope, and lowers by as much the j that gains most,

    gain = (slopeⱼ − slopeᵢ)² / (Kᵢᵢ + Kⱼⱼ − 2·Kᵢⱼ)

(Fan, Chen and Lin, 2005). Ties, to within rounding, go to the first variable. Where such steps
zigzag for long, as they do on unscaled columns, they take turns with Newton's steps in
`face.py`.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    fma,
    full_like,
    lane_min,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.svm.dual import BLUR, blur_for
from fastml_kernels.svm.face import Face, face_cost, step_on_face
from fastml_kernels.svm.local import Local, least_curvature, shift, stop

# Steps for each variable before Newton's method is tried. Most working sets need fewer.
PATIENCE = 3
# Gains are compared without their last bits, as slopes are by `blur_for`.
BLURRED_BITS = 32


@inline
def _first_least(values: Vector, places: Vector) -> int:
    return int(lane_min(where(values == lane_min(values), places, 2.0**30)))


@inline
def _move(K: Floats, local: Local, i: int, j: int, step: float, blur: float) -> tuple[int, float]:
    """Add step·(K[i] − K[j]) to the gradient. Return who rises most cheaply, and the top slope."""
    width = strip_lanes(local.gradient)
    lowest = full_like(zeros(local.gradient, width), np.inf)
    highest, place = -lowest, convert(lane_numbers(lowest), lowest)
    best = place
    for t in range(0, K.shape[1], width):
        change = convert(load(K, (i, t), width), lowest) - convert(load(K, (j, t), width), lowest)
        gradient = fma(change, step, load(local.gradient, t, width))
        store(local.gradient, t, gradient)
        rising = gradient + load(local.rising, t, width) + blur
        best, lowest = where(rising < lowest, place, best), minimum(rising, lowest)
        highest = maximum(gradient + load(local.falling, t, width), highest)
        place += width
    return _first_least(lowest, best), -lane_min(-highest)


@inline
def _partner(K: Floats, local: Local, i: int, low: float, flattest: float) -> int:
    """Return the variable whose lowering gains most, when i rises with slope `low`."""
    width = strip_lanes(local.gradient)
    most = zeros(local.gradient, width)
    best = place = convert(lane_numbers(most), most)
    for t in range(0, K.shape[1], width):
        excess = load(local.gradient, t, width) + load(local.falling, t, width) - low
        curvature = fma(convert(load(K, (i, t), width), most), -2, load(local.diagonal, t, width))
        gain = excess * abs(excess) / maximum(curvature + local.diagonal[i], flattest)
        gain = reinterpret((reinterpret(gain) + (1 << BLURRED_BITS - 1)) & -(1 << BLURRED_BITS))
        best, most = where(gain > most, place, best), maximum(gain, most)
        place += width
    return _first_least(-most, best)


@kernel
def _pair_steps(K: Floats, local: Local, epsilon: float, tol: float, most: int) -> tuple[int, bool]:
    """Take at most `most` steps. Return how many, and whether the violation is within `tol`."""
    flattest, blur = least_curvature(local, len(K)), blur_for(tol)
    i = j = count = 0
    step = 0.0
    while True:
        i, high = _move(K, local, i, j, step, blur)
        low = local.gradient[i] + local.rising[i]
        is_done = not high - low > tol * (1 - 4 * BLUR)
        if is_done or count >= most:
            return count, is_done
        j = _partner(K, local, i, low, flattest)
        curvature = max(local.diagonal[i] + local.diagonal[j] - 2.0 * K[i, j], flattest)
        step = min(
            (local.gradient[j] + local.falling[j] - low) / curvature,
            stop(local, i, True) - local.beta[i],
            local.beta[j] - stop(local, j, False),
        )
        shift(local, i, step, epsilon)
        shift(local, j, -step, epsilon)
        count += 1


@inline
def improve(K: Floats, local: Local, face: Face, epsilon: float, tol: float, most: int) -> int:
    """Bring the violation within `tol` in at most `most` steps, and return how many it took.

    K is the working set's padded Gram matrix. Newton's steps count as the pair steps that would
    take as long, and get no more time than those have had.
    """
    count, credit, turn = 0, 0, PATIENCE * len(K)
    while count < most:
        n_steps, done = _pair_steps(K, local, epsilon, tol, min(turn, most - count))
        count, credit = count + n_steps, credit + n_steps
        if done or count == most:
            break
        turn = face_cost(local, len(K)) - credit
        if turn <= 0:
            turn = step_on_face(K, local, face, epsilon)
            count, credit = count + turn, 0
    return min(count, most)
